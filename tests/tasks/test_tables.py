"""Every shape of a table gives the same pairs, and a large wrong file is refused without being built."""

import json
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest

from truepatch import TruepatchError
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.readers import tables as reader
from truepatch.tasks.task import Reading

ROWS = [
    {"clean": f"a {n}", "corrupt": f"b {n}", "answer": [" x", " y"], "distractor": " z", "split": split}
    for n, split in enumerate(["explain", "heldout"] * 10)
]
FRAME = pd.DataFrame(ROWS, index=range(120, 100, -1))
KEYED = {f"id-{n}": row for n, row in enumerate(ROWS)}
SHAPES = {
    **{orient: FRAME.to_json(orient=orient) for orient in ("index", "columns", "split", "table", "records")},
    "lines": FRAME.to_json(orient="records", lines=True),
    "lists": json.dumps(FRAME.to_dict("list")),
    "ids": json.dumps(KEYED, indent=1),
    "wrapped ids": json.dumps({"version": 1, "data": KEYED}),
    "wrapped columns": json.dumps({"data": FRAME.to_dict("list")}),
    "an id first": FRAME.reset_index().to_json(),
}


def read(content, name="pairs.json", **options):
    Path(name).write_text(content)
    return Catalog(None, Reading.checked(**options)).find(name)[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_json_is_the_same_task(shape):
    assert read(SHAPES[shape]).key == Catalog().find(ROWS)[0].key
    renamed = SHAPES[shape].replace('"clean"', '"Good text"')
    assert read(renamed, columns="clean=good_text").key == Catalog().find(ROWS)[0].key
    with pytest.raises(TruepatchError, match='"clean" is missing'):
        read(renamed)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_good_document_passes_wherever_its_preview_ends(shape, monkeypatch):
    text = SHAPES[shape]
    monkeypatch.setattr(reader, "_PREVIEWS", range(len(text) // 3, len(text), 7))
    assert len(read(text).pairs) == len(ROWS)


@pytest.mark.parametrize("orient", ["dict", "list", "split", "tight", "index"])
def test_a_dict_is_the_same_task(orient):
    assert Catalog().find(FRAME.to_dict(orient))[0].key == Catalog().find(ROWS)[0].key


def test_one_row_of_chat_messages_is_not_taken_for_columns():
    chats = {key: [{"role": "user", "content": key}] for key in ("clean", "corrupt")}
    (pair,) = read(json.dumps(chats | {"answer": ["x"], "distractor": ["y"]})).pairs
    assert pair.chats


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (KEYED | {"id-3": None}, "row id-3: expected a pair"),
        (KEYED | {"id-3": ROWS[3] | {"answer": ""}}, 'row id-3: "answer" is empty'),
        (FRAME.to_dict("list") | {"answer": ["x"]}, "'answer' has 1 items and 'clean' has 20"),
        (FRAME.to_dict() | {"answer": {120: "x"}}, 'row 119: "answer" is empty'),
        ({"columns": ["clean", "corrupt"], "data": [["a"]]}, "item 1: is not a list of 2 cells"),
        ({"columns": ["clean", "clean"], "data": [["a", "b"]]}, "given twice"),
        ({"prompts": []}, "has no pairs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_table_gets_its_row_and_cause(document, message):
    with pytest.raises(TruepatchError, match=message):
        read(json.dumps(document))


HEADER = "clean,corrupt,answer,distractor"
LINE = json.dumps(ROWS[0])


@pytest.mark.parametrize(
    ("name", "start", "repeated", "message"),
    [
        ("a.csv", "", "12,", "found no header"),
        ("a.csv", f"{HEADER}\n", "12,", "line 2: is over the limit"),
        ("a.csv", "clean,corrupt" + ",x" * 999 + "\n", "a,b" + ",12" * 999 + "\n", '"answer" is missing'),
        ("a.csv", f"{HEADER}\n", ",,,\n", "blank rows"),
        ("a.json", "[", "{},", "too many rows"),
        ("a.json", "[", f"{LINE},", "too many rows"),
        ("a.json", '{"data": [', "[1, 2],", "too many rows"),
        ("a.json", "[", '{"text": [' + "[]," * 99 + "1]},", "no clean and corrupt prompt .* keys are text"),
        ("a.json", '{"version": 1, "weights": [', "0.5,", "keys are version, weights"),
        ("a.jsonl", "", "{}\n", "too many rows"),
        ("a.jsonl", "", '{"text": [' + "[]," * 999 + "1]}\n", 'line 1: "clean" is missing'),
    ],
    ids=lambda value: value[:14],
)
def test_a_large_wrong_file_takes_little_more_memory_than_its_text(
    name, start, repeated, message, monkeypatch
):
    """At a twentieth of every limit."""
    for limit in ("MAX_PAIRS", "MAX_ROW_CHARACTERS", "MAX_BLANK_ROWS"):
        monkeypatch.setattr(reader, limit, getattr(reader, limit) // 20)
    monkeypatch.setattr(reader, "_PREVIEWS", [size // 20 for size in reader._PREVIEWS])
    size = 3_000_000
    Path(name).write_text(start + repeated * (size // len(repeated)))
    monkeypatch.setattr("truepatch.tasks.catalog.read_text", Path.read_text)  # which reserves no 64 MiB
    tracemalloc.start()
    try:
        with pytest.raises(TruepatchError, match=message):
            Catalog().find(name)
        assert tracemalloc.get_traced_memory()[1] < 4 * size
    finally:
        tracemalloc.stop()


def test_a_file_of_answers_has_a_limit_of_its_own():
    Path("words.json").write_text("[" + "{}," * 3_000_000)
    with pytest.raises(TruepatchError, match="limit of 8 MiB"):
        read(LINE, answers="words.json")
