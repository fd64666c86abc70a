import json
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest
import tiny

from truepatch import TruepatchError
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.pair import Pair
from truepatch.tasks.tokenizer import Tokenizer

ROW = {"clean": "Zoë is", "corrupt": "They are", "answer": " here", "distractor": " there"}
LINE = json.dumps(ROW, ensure_ascii=False)


def task(content):
    Path("my pairs.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Catalog().find("my pairs.jsonl")[0]


@pytest.mark.parametrize(
    "content",
    [
        *(LINE.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        f"\r\n  {LINE}\r\n\r\n",
        json.dumps({f" {key.upper()}": value for key, value in ROW.items()}),
        json.dumps({"id": "x", "positions": {"IO": [0, 3]}, "meta": {"pattern": "ABBA"}, **ROW}),
    ],
)
def test_files_as_people_save_them_are_the_same_task(content):
    assert task(content).key == task(LINE + "\n").key


def test_a_line_separator_inside_a_prompt_is_text():
    assert task(LINE.replace("Zoë is", "a\u2028b")).pairs[0].clean == "a\u2028b"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: expected a pair"),
        ("clean,corrupt\n", "line 1: expected a pair"),
        (json.dumps([ROW]), "line 1: expected a pair"),
        (f"{LINE}\n\n{LINE[:-1]}", "line 3: not valid JSON"),
        (f"{LINE}\n7", "line 2: expected a pair"),
        (LINE.replace("answer", "label"), 'line 1: "answer" is missing; the keys are clean, corrupt, label'),
        (json.dumps(ROW | {"answer": 7}), '"answer" is empty or not text'),
        (json.dumps(ROW | {"clean": " "}), '"clean" is empty or not text'),
        (json.dumps(ROW | {"Clean": "x"}), '"clean" is given twice'),
        (json.dumps(ROW | {"clean": "\ud83d"}), "surrogate"),
        (json.dumps(ROW | {"clean": "x" * 60_000}), "limit of 50,000 characters"),
        ("{}\n" * 100_001, "limit is 100,000"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_file_gets_its_line_and_cause(content, message):
    with pytest.raises(TruepatchError, match=message):
        task(content)


def halves(pairs):
    (from_file,) = Catalog().find(tiny.write_pairs(Path("pairs.jsonl"), pairs))
    return from_file.draw(Tokenizer(tiny.word_tokenizer(), 64), None)


def test_swapped_pairs_stay_in_one_half():
    pairs = tiny.random_pairs(10)
    swapped = [
        replace(p, clean=p.corrupt, corrupt=p.clean, answer=p.distractor, distractor=p.answer) for p in pairs
    ]
    splits = halves(pairs + swapped)
    assert len(splits.explain) == len(splits.heldout) == 10
    assert {pair.clean for pair in splits.explain} == {pair.corrupt for pair in splits.explain}


def among(words):
    return [Pair(clean=a, corrupt=b, answer=" fox", distractor=" gum") for a, b in combinations(words, 2)]


def test_pairs_that_share_a_prompt_stay_in_one_half():
    splits = halves([pair for start in range(0, 30, 3) for pair in among(tiny.WORDS[start : start + 3])])
    explain, heldout = (
        {w for p in half for w in (p.clean, p.corrupt)} for half in (splits.explain, splits.heldout)
    )
    assert len(explain) == len(heldout) == 15
    assert not explain & heldout


def test_a_file_that_cannot_be_split_by_prompt_says_so(caplog):
    splits = halves(among(tiny.WORDS[:8]))
    assert len(splits.explain) == len(splits.heldout) == 14
    assert "held-out prompts occur in explain too" in caplog.text


@pytest.mark.parametrize("pairs", [tiny.random_pairs(15), tiny.random_pairs(2) * 10])
def test_too_few_pairs_for_an_oracle(pairs):
    with pytest.raises(TruepatchError, match="an oracle needs 16 pairs"):
        halves(pairs)
