"""Files of pairs as other tools publish them."""

import json
from pathlib import Path

import pandas as pd
import pytest
import tiny

import truepatch
from truepatch import TruepatchError
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.task import Reading
from truepatch.tasks.tokenizer import Tokenizer

YEARS = [f"{year:02d}" for year in range(100)]
BACKEND = tiny.word_tokenizer([*tiny.WORDS, *YEARS, "1795", "1701", "A", "B", "1", "2", ":"])
FOX, GUM, FAN = BACKEND.convert_tokens_to_ids([" fox", " gum", " fan"])
PROMPTS = {"clean": "ban cet", "corrupted": "ban dip"}
OURS = {"clean": "ban cet", "corrupt": "ban dip", "answer": " fox", "distractor": " gum"}


def read(rows, suffix="csv", **options):
    frame, path = pd.DataFrame(rows), Path(f"rows.{suffix}")
    path.write_text(frame.to_csv() if suffix == "csv" else frame.to_json(orient="records", lines=True))
    return Tokenizer(BACKEND, 64).tokenize_all(Catalog(None, Reading.checked(**options)).find(path)[0].pairs)


def sides(pair):
    return [BACKEND.convert_ids_to_tokens(ids) for ids in (pair.answer_ids, pair.distractor_ids)]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(
    "row",
    [
        PROMPTS | {"corrupted_hard": "can", "correct_idx": FOX, "incorrect_idx": GUM},
        PROMPTS | {"clean_answer_idx": FOX, "corrupted_answer_idx": GUM, "label": 1},
        PROMPTS
        | {"country": "fox", "country_idx": FOX, "corrupted_country": "gum", "corrupted_country_idx": GUM},
        PROMPTS | {"answers": ["fox"], "corrupted_answers": ["gum"]},
        PROMPTS
        | {"answers": ["fox"], "answers_idx": [FOX], "corrupted_answers": ["gum"]}
        | {"corrupted_answers_idx": [GUM]},
        {
            "clean_prefix": "ban cet",
            "patch_prefix": "ban dip",
            "clean_answer": " fox",
            "patch_answer": " gum",
        },
        {"base": ["<|endoftext|>", "ban", " cet"], "src": ["<|endoftext|>", "ban", " dip"]}
        | {"base_label": " fox", "src_label": " gum", "base_type": "a", "src_type": "b"},
    ],
    ids=lambda row: [*row][-1],
)
def test_each_layout_gives_the_tokens_of_ours(row, suffix):
    assert read([row], suffix)[0].tokens == read([OURS])[0].tokens


def test_a_refusal_suggests_columns_and_they_serve():
    row = {"Text": "ban cet", "other text": "ban dip", "target": " fox", "answer": " fan", "foil": " gum"}
    for suffix in ("csv", "jsonl"):
        with pytest.raises(TruepatchError, match="--columns"):
            read([row], suffix)
    columns = "clean=text, corrupt=Other Text,answer=target,distractor=foil"
    assert read([row], columns=columns)[0].tokens == read([OURS])[0].tokens


@pytest.mark.parametrize(
    ("columns", "message"),
    [("answer=gone", "has no column 'gone'"), ("clean", "Cannot read"), ("klean=a", "Cannot read")],
)
def test_wrong_columns_are_refused(columns, message):
    with pytest.raises(TruepatchError, match=message):
        read([OURS], columns=columns)


def test_causalgyms_spans_are_regions_and_its_types_labels():
    row = {
        "base": ["<|endoftext|>", "ban", " cet", " fan"],
        "src": ["<|endoftext|>", "ban", " dip dan", " fan"],
    }
    (pair,) = read([row | {"base_label": " fox", "src_label": " gum", "base_type": "a", "src_type": "b"}])
    assert [(own.clean, own.corrupt) for own in pair.token_regions][1:] == [
        ((2, 3), (2, 4)),
        ((3, 4), (4, 5)),
    ]
    assert pair.labels == ("a", "b")


@pytest.mark.parametrize("column", ["label", "correct_idx"])
def test_greater_than_sets_the_later_years_against_the_rest(column):
    (pair,) = read([{"clean": "ban 1795 can 17", "corrupted": "ban 1701 can 17", column: 95}])
    assert sides(pair) == [YEARS[96:], YEARS[:96]]


@pytest.mark.parametrize(
    "answers",
    [
        json.dumps({"0": ["fox", "fan", "dan dip"], "1": ["gum"]}),
        "```\nsing,plur\nfox,gum\nfan,\ndan dip,\n```",
    ],
)
def test_a_file_of_answers_serves_rows_that_have_only_a_class(caplog, answers):
    rows = [PROMPTS | {"plural": 0}, PROMPTS | {"clean": "can", "plural": 1}]
    with pytest.raises(TruepatchError, match="--answers"):
        read(rows)
    Path("answers").write_text(answers)
    singular, plural = map(sides, read(rows, answers="answers"))
    assert singular == plural[::-1] == [[" fox", " fan"], [" gum"]]
    assert "not one token are left out" in caplog.text


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ('{"0": ["fox"]}', "two or more classes"),
        ('{"0": [], "1": ["gum"]}', "not a list of words"),
        ('{"a": ["fox"], "b": ["gum"]}', "line 2: its label is"),
        ("fox\ngum\n", "neither JSON nor a table"),
    ],
)
def test_a_bad_file_of_answers_is_refused(answers, message):
    Path("answers").write_text(answers)
    with pytest.raises(TruepatchError, match=message):
        read([PROMPTS | {"plural": 1}], answers="answers")


@pytest.mark.parametrize(
    "ids",
    [
        {"correct_idx": FOX - 1, "incorrect_idx": GUM - 1},  # with no space, they would go on with the word
        {"country": "fox", "country_idx": FAN, "corrupted_country": "gum", "corrupted_country_idx": GUM},
        {"correct_idx": FOX, "incorrect_idx": 50_000},
    ],
)
def test_another_tokenizers_ids_are_refused(ids):
    with pytest.raises(TruepatchError, match="line 2: the token ids are another tokenizer's"):
        read([PROMPTS | ids])


def test_mibs_choices_are_tokenised_alone_and_a_null_costs_only_its_row(caplog):
    question = {"prompt": "ban:", "choices": {"label": ["A", "B"]}, "answerKey": 1}
    symbols = {"prompt": "can:", "choices": {"label": ["1", "2"]}, "answerKey": 1}
    others = {"noun_counterfactual": question | {"prompt": "dan:"}, "color_counterfactual": None}
    rows = [question | others | {"symbol_counterfactual": own} for own in (symbols, None)]
    (pair,) = read(rows, "jsonl")
    assert (pair.corrupt, sides(pair)) == ("can:", [["B"], ["2"]])
    assert "line 2: left out, since it has no 'symbol_counterfactual'" in caplog.text


def test_kept_pairs_are_read_back_as_the_same_tokens():
    rows = [
        {"clean": p.clean, "corrupted": p.corrupt, "plural": i % 2}
        for i, p in enumerate(tiny.random_pairs(8))
    ]
    Path("answers.json").write_text('{"0": ["fox", "fan"], "1": ["gum"]}')
    model = tiny.saved("gpt2")
    before = truepatch.check(rows, answers="answers.json", model=model, keep="kept.jsonl")
    after = truepatch.check("kept.jsonl", model=model)
    assert (after["accuracy"], len(after["pairs"])) == (1, round(8 * before["accuracy"]))
