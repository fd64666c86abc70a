import json
import random
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny

from truepatch import TruepatchError
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.pair import Pair
from truepatch.tasks.tokenizer import Tokenizer

ROW = {"clean": "Zoë is", "corrupt": "They are", "answer": " here", "distractor": " there"}
LINE = json.dumps(ROW, ensure_ascii=False)
TABLE = "clean,corrupt,answer,distractor\nZoë is,They are, here, there\n"
AUTO_CIRCUIT = {"clean": "Zoë is", "corrupt": "They are", "answers": [" here"], "wrong_answers": [" there"]}
MIB_IOI = {
    "prompt": "Zoë is",
    "choices": [" there", " here"],
    "answerKey": 1,
    "abc_counterfactual": {"prompt": "We are", "choices": [" there", " here"], "answerKey": -1},
    "s2_io_flip_counterfactual": {"prompt": "They are", "choices": [" there", " here"], "answerKey": 0},
}


def task(content):
    Path("my pairs.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Catalog().find("my pairs.jsonl")[0]


@pytest.mark.parametrize(
    "content",
    [
        *(LINE.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        f"\r\n  {LINE}\r\n\r\n",
        json.dumps({f" {key.upper()}": value for key, value in ROW.items()}),
        json.dumps({"id": "x", "meta": {"pattern": "ABBA"}, **ROW}),
        json.dumps([ROW], indent=1),
        json.dumps({"seq_labels": [], "prompts": [AUTO_CIRCUIT]}, indent=1),
        json.dumps(MIB_IOI),
        TABLE,
        TABLE.replace(",", "\t").encode("utf-16"),
        TABLE.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        "Pairs, v2;;;\n;;;\nClean;CORRUPT;Answer ;Distractor;x\n\nZoë is;They are; here; there;0,5\n;;;\n",
        'clean, corrupt, answer, distractor\nZoë is , They are, " here", " there"\n',
        pd.DataFrame([AUTO_CIRCUIT]).to_csv(),
        pd.DataFrame([MIB_IOI]).to_csv(),
    ],
)
def test_files_as_people_save_them_are_the_same_task(content):
    assert task(content).key == task(LINE + "\n").key


def test_a_line_separator_inside_a_prompt_is_text():
    assert task(LINE.replace("Zoë is", "a\u2028b")).pairs[0].clean == "a\u2028b"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "found no header"),
        ("a,b\n1,2\n", "found no header .* begins with a, b"),
        ("clean,corrupt\n", "has no pairs"),
        ("[7]", "item 1: expected a pair"),
        ("[" * 100_000, "nested too deeply"),
        (TABLE + "\nWell, no,b,c,d\n", "line 4: has 5 cells"),
        (TABLE + '"Hi" he said,b,c,d\n', "line 3: .* must be doubled"),
        (TABLE + '"a\nb",c,d,e\nf,g,h\n', 'line 5: "distractor" is empty'),
        (TABLE + "a,b,c,d\n" * 100_001, "limit is 100,000"),
        ("clean,corrupted,correct_idx,incorrect_idx\na,b,-1,2\n", 'line 2: "correct_idx" is not a token id'),
        (json.dumps({"prompt": "a", "x_counterfactual": {}, "y_counterfactual": {}}), "cannot tell which"),
        (json.dumps(ROW | {"answer": ["a"] * 1001}), "limit is 1,000"),
        (
            json.dumps(ROW | {"split": "explain"}) + "\n" + json.dumps(ROW | {"split": "heldot"}),
            "line 2: the split",
        ),
        (f"{LINE}\n\n{LINE[:-1]}", "line 3: not valid JSON"),
        (f"{LINE}\n7", "line 2: expected a pair"),
        (LINE.replace("answer", "label"), 'line 1: "answer" is missing; the keys are clean, corrupt, label'),
        (json.dumps(ROW | {"answer": 7.5}), '"answer" is empty or not text'),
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


def split(pairs):
    (from_file,) = Catalog().find(tiny.write_pairs(Path("pairs.jsonl"), pairs))
    return from_file.draw(Tokenizer(tiny.word_tokenizer(), 64), None)


def test_swapped_pairs_stay_in_one_half():
    pairs = tiny.random_pairs(10)
    swapped = [
        replace(p, clean=p.corrupt, corrupt=p.clean, answer=p.distractor, distractor=p.answer) for p in pairs
    ]
    splits = split(pairs + swapped)
    assert len(splits.explain) == len(splits.heldout) == 10
    assert {pair.clean for pair in splits.explain} == {pair.corrupt for pair in splits.explain}


def among(words):
    return [Pair(clean=a, corrupt=b, answer=" fox", distractor=" gum") for a, b in combinations(words, 2)]


def test_pairs_that_share_a_prompt_stay_in_one_half():
    splits = split([pair for start in range(0, 30, 3) for pair in among(tiny.WORDS[start : start + 3])])
    explain, heldout = (
        {w for p in half for w in (p.clean, p.corrupt)} for half in (splits.explain, splits.heldout)
    )
    assert len(explain) == len(heldout) == 15
    assert not explain & heldout


def test_a_file_that_cannot_be_split_by_prompt_says_so(caplog):
    splits = split(among(tiny.WORDS[:8]))
    assert len(splits.explain) == len(splits.heldout) == 14
    assert "held-out prompts occur in explain too" in caplog.text


@pytest.mark.parametrize("pairs", [tiny.random_pairs(15), tiny.random_pairs(2) * 10])
def test_too_few_pairs_for_an_oracle(pairs):
    with pytest.raises(TruepatchError, match="an oracle needs 16 pairs"):
        split(pairs)


def test_a_dataframe_is_the_same_task_as_its_file():
    frame = pd.DataFrame([ROW | {"note": float("nan")}, dict.fromkeys(ROW)])
    frame.attrs["name"] = "my pairs"
    assert Catalog().find(frame)[0].key == task(LINE).key
    (pair,) = (
        Catalog().find(pd.DataFrame([ROW | {"answer": 45.0, "distractor": np.array([12, 13])}]))[0].pairs
    )
    assert (pair.answers, pair.distractors) == (("45",), ("12", "13"))


def test_mibs_other_rows():
    options = {"label": ["A", "B", "C"], "text": ["red", "green", "blue"]}
    question = {"prompt": "a", "choices": options, "answerKey": 2}
    rows = [
        question
        | {"symbol_counterfactual": {"prompt": "b", "choices": {"label": ["1", "2", "3"]}, "answerKey": 2}},
        question | {"noun_counterfactual": question | {"prompt": "b"}},
        {"prompt": "1 + 2 =", "label": 3, "random_counterfactual": {"prompt": "4 + 4 =", "label": 8}},
    ]
    found = [(pair.answers, pair.distractors, pair.labels) for pair in task(json.dumps(rows)).pairs]
    assert found == [(("C",), ("3",), None), (("C",), ("A", "B"), None), (("3",), ("8",), None)]


def tokenized(content):
    return Tokenizer(tiny.word_tokenizer(), 64).tokenize_all(task(content).pairs)


def test_eap_igs_token_ids_are_used_as_they_are(caplog):
    (pair,) = tokenized(",clean,corrupted,correct_idx,incorrect_idx\n0,ban bet,can bet,4,7.0\n")
    assert (pair.answer_id, pair.distractor_id, pair.answer) == (4, 7, "ban")  # no space is added
    assert "reads the token ids as 'ban' and ' bet'" in caplog.text
    with pytest.raises(TruepatchError, match=r"line 2: .*5000 is past"):
        tokenized("clean,corrupted,correct_idx,incorrect_idx\nban bet,can bet,4,5000\n")


def test_lists_are_compared_at_the_first_token_that_differs():
    row = {"clean": "ban", "corrupt": "can", "answer": ["fox bet", "fox bip cum"], "distractor": "fox dan"}
    (pair,) = tokenized(json.dumps(row))
    assert pair.clean_tokens[1:] == ("ban", " fox")
    assert tiny.word_tokenizer().convert_ids_to_tokens(pair.answer_ids + pair.distractor_ids) == [
        " bet",
        " bip",
        " dan",
    ]
    with pytest.raises(TruepatchError, match=r"line 1: .* begins with ' bip'"):
        tokenized(json.dumps(row | {"distractor": "fox bip dan"}))


def test_a_repeated_row_is_pointed_out(caplog):
    assert len(tokenized("clean,corrupt,answer,distractor\n" + "ban,can, fox, gum\n" * 2)) == 2
    assert "line 3: this repeats an earlier pair" in caplog.text


def with_columns(count, **columns):
    rows = [{key: getattr(pair, key) for key in ROW} for pair in tiny.random_pairs(count)]
    frame = pd.DataFrame(rows).assign(**{key: list(map(own, range(count))) for key, own in columns.items()})
    return task(frame.to_csv()), task(frame.drop(columns=list(columns)).to_csv())


@pytest.mark.parametrize(
    ("names", "sizes"),
    [(["explain", "Held-out", "train"], (8, 8, 8)), (["train", "train", "test"], (16, 8, 0))],
)
def test_the_split_column_is_honoured(names, sizes):
    given, plain = with_columns(24, split=lambda index: names[index % 3])
    splits = given.draw(Tokenizer(tiny.word_tokenizer(), 64), None)
    assert (len(splits.explain), len(splits.heldout), len(splits.train)) == sizes
    assert splits.explain[0].clean == plain.pairs[0].clean
    assert given.key != plain.key


def marked(index):
    return "train" if index < 20 else "test"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"split": lambda i: "" if i == 3 else marked(i)}, "line 5: .* '' is not explain"),
        ({"split": lambda i: "tset" if i == 30 else marked(i)}, "line 32: .* 'tset' is not explain"),
        ({"split": lambda i: "test" if i >= 20 else None}, "line 2: .* '' is not explain"),
        ({"split": lambda i: i % 2}, "'0' is not explain"),
        ({"split": lambda i: "test" if i < 7 else "train"}, "does not give 8 pairs"),
        ({"split": lambda _: "test"}, "does not give 8 pairs"),
        ({"group": lambda i: i % 7}, "need 8 groups"),
        ({"group": lambda i: "" if i == 9 else i // 2}, "line 11: .* blank"),
        ({"split": lambda _: "train", "group": lambda i: i % 7}, "need 8 groups"),
        (
            {"split": marked, "group": lambda i: i // 3},
            "line 22: is in heldout, but its group '6' .* line 20",
        ),
        ({"split": marked, "group": lambda i: "aA"[i // 20]}, "line 22: is in heldout, but its group 'A'"),
    ],
)
def test_pairs_are_not_divided_against_their_columns(columns, message):
    given, _ = with_columns(40, **columns)
    assert len(given.pairs) == 40
    for use in (given.require_splittable, lambda: given.draw(Tokenizer(tiny.word_tokenizer(), 64), None)):
        with pytest.raises(TruepatchError, match=message):
            use()


@pytest.mark.parametrize(
    "columns",
    [
        {"split": lambda _: "train"},
        {"split": lambda _: "pilot"},
        {"split": marked, "group": lambda i: i // 10},
        {"split": marked, "group": lambda i: i if i % 5 else ""},
    ],
)
def test_a_column_that_holds_nothing_back_does_not_stop_the_division(columns):
    splits = with_columns(40, **columns)[0].draw(Tokenizer(tiny.word_tokenizer(), 64), None)
    assert len(splits.explain) == len(splits.heldout) == 20


@pytest.mark.parametrize("seed", range(40))
def test_no_test_row_or_its_group_is_ever_explained(seed):
    rng = random.Random(seed)
    pairs = among(tiny.WORDS[:9]) if seed % 4 == 0 else tiny.random_pairs(36)
    rows = [{key: getattr(pair, key) for key in ROW} for pair in pairs]
    size = rng.choice([1, 2, 3, 4, 9])
    for index, row in enumerate(rows):
        row |= {"group": index // size} | ({"split": "train" if index < 18 else "test"} if seed % 2 else {})
    for _ in range(rng.randrange(3)):
        row, other = rng.sample(rows, 2)
        twin = {"clean": other["corrupt"], "corrupt": other["clean"]}
        row |= rng.choice([twin, twin, {"split": None}, {"group": other["group"]}])
    try:
        splits = Catalog().find(rows)[0].draw(Tokenizer(tiny.word_tokenizer(), 64), None)
    except TruepatchError:
        return
    held, seen = (
        [rows[int(pair.origin.split()[-1])] for pair in part]
        for part in (splits.heldout, splits.explain + splits.train)
    )
    assert splits.flaw is None
    assert all(row.get("split") != "test" for row in seen)
    for key in (lambda row: row["group"], lambda row: frozenset((row["clean"], row["corrupt"]))):
        assert {*map(key, held)}.isdisjoint(map(key, seen))


def test_groups_stay_together_and_labels_reach_both_prompts():
    given, _ = with_columns(30, group=lambda index: index // 3, label=lambda index: "abAB"[index % 4])
    splits = given.draw(Tokenizer(tiny.word_tokenizer(), 64), None)
    held = {pair.clean for pair in splits.heldout}
    assert {sum(pair.clean in held for pair in given.pairs[at : at + 3]) for at in range(0, 30, 3)} == {0, 3}
    assert [pair.labels for pair in given.pairs[:4]] == [("a", "b"), ("b", "a")] * 2


@pytest.mark.parametrize(
    "column",
    [
        {"split": lambda _: "test"},
        {"group": lambda i: i % 2},
        {"label": lambda i: i},
        {"positions": lambda _: {"a": 3}},
    ],
    ids=lambda column: next(iter(column)),
)
def test_a_column_that_means_something_else_is_ignored_aloud(caplog, column):
    given, plain = with_columns(20, **column)
    assert given.key == plain.key
    assert f'the column "{next(iter(column))}" is ignored' in caplog.text


@pytest.mark.parametrize("bos", ["", "<s>"])
@pytest.mark.parametrize("subject", ["dan", "dan det", "dan det dip"])
def test_positions_are_carried_to_the_corrupt_prompt(bos, subject):
    spans = {"end": (12, 15), "subject": (4, 7)}
    row = {
        "clean": f"{bos}ban can fan gan",
        "corrupt": f"{bos}ban {subject} fan gan",
        "answer": " fox",
        "distractor": " gum",
    }
    positions = {name: [end + len(bos) for end in span] for name, span in spans.items()}
    (pair,) = tokenized(json.dumps(row | {"positions": positions}))
    found = {
        own.name: ["".join(pair.corrupt_tokens[slice(*own.corrupt)]), own.clean] for own in pair.token_regions
    }
    assert found == {"subject": [f" {subject}", (2, 3)], "end": [" gan", (4, 5)]}


@pytest.mark.parametrize(("corrupt", "span"), [("1701", (6, 8)), ("901", None)])
def test_a_span_inside_a_word_is_carried_over_if_the_words_are_as_long(corrupt, span):
    row = {"clean": "the 1732 war", "corrupt": f"the {corrupt} war", "answer": " a", "distractor": " b"}
    Path("years.jsonl").write_text(json.dumps(row | {"positions": {"YY": [6, 8]}}))
    (pair,) = Catalog().find("years.jsonl")[0].pairs
    assert [region.corrupt for region in pair.regions] == ([span] if span else [])
