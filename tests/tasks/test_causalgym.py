import json
import re
from pathlib import Path

import pytest
import tiny

import truepatch
from truepatch import TruepatchError
from truepatch.base.storage import sha256
from truepatch.tasks.builtin import causalgym
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.tokenizer import Tokenizer

BUILT_IN = Path(causalgym.__file__).with_name("causalgym_like.json").read_text()
TOKENIZER = Tokenizer(tiny.word_tokenizer([*tiny.WORDS, *re.findall(r"\w+|[^\w\s]", BUILT_IN)]), 64)

# Two label variables, one of them empty in a class; two variables sampled together; a repeated literal.
ENTRY = {
    "templates": ["{opener}{head} gal {first} gal {linked.left} {linked.right} {last}"],
    "label": ["opener", "head"],
    "result_prepend_space": True,
    "labels": {"long": ["fox"], "short": ["gum", "gox"]},
    "variables": {
        "opener": {"long": ["ban", "bet"], "short": [""]},
        "head": {"long": [" cet"], "short": ["cip"]},
        "first": tiny.WORDS,
        "linked.left": tiny.WORDS[:5],
        "linked.right": tiny.WORDS[5:10],
        "last": tiny.WORDS,
    },
}


def templates(name="mine", encoding="utf-8", **changes):
    path = Path("templates.json")
    path.write_text(json.dumps({name: ENTRY | changes}), encoding=encoding)
    return path


def own_task(**changes):
    return Catalog(templates(**changes)).find("mine")[0]


def test_the_five_families_hold_the_29_tasks():
    groups = Catalog().groups
    families = [members for name, members in groups.items() if name not in ("core", "causalgym")]
    assert [len(members) for members in families] == [4, 7, 6, 4, 8]
    assert sorted(name for members in families for name in members) == sorted(groups["causalgym"])


@pytest.mark.parametrize("task", Catalog().find("causalgym"), ids=lambda task: task.name)
@pytest.mark.slow
def test_splits_are_full_swapped_and_hold_sentences_out(task):
    splits = task.draw(TOKENIZER, None)
    parts = (splits.explain, splits.heldout, splits.train)
    assert [len(part) for part in parts] == [64, 100, 400]
    assert len({(pair.clean, pair.corrupt) for part in parts for pair in part}) == 564
    assert not {pair.clean for pair in splits.heldout} & {
        pair.clean for pair in splits.explain + splits.train
    }
    for part in parts:
        forward = {(p.clean, p.corrupt, p.answer, p.distractor, p.labels, p.group) for p in part}
        assert forward == {
            (p.corrupt, p.clean, p.distractor, p.answer, p.labels[::-1], p.group) for p in part
        }
    for pair in splits.explain:
        assert "  " not in pair.clean
        assert pair.alignment[-1] == (len(pair.clean_ids) - 1, len(pair.corrupt_ids) - 1)


def test_the_format_is_read_as_the_reference_defines_it():
    for pair in own_task().draw(TOKENIZER, None).explain:
        words = {r.name: "".join(pair.clean_tokens[slice(*r.clean)]) for r in pair.token_regions}
        assert list(words) == [
            "opener",
            "head",
            "gal",
            "first",
            "gal-2",
            "linked.left",
            "linked.right",
            "last",
        ]
        assert "".join(words.values()) == pair.clean
        assert tiny.WORDS.index(words["linked.left"][1:]) + 5 == tiny.WORDS.index(words["linked.right"][1:])
        assert pair.clean.split()[-6:] == pair.corrupt.split()[-6:]
        if pair.labels == ("short", "long"):
            assert (words["opener"], words["head"], pair.distractor) == ("", "cip", " fox")
            assert pair.alignment[:2] == ((0, 0), (1, 2))  # the opener has no partner
        else:
            assert (words["head"], pair.answer) == (" cet", " fox")


def test_word_lists_decide_the_oracle_and_layout_does_not():
    plain = own_task()
    resaved = own_task(encoding="utf-16", source="a note", labels=dict(reversed(ENTRY["labels"].items())))
    assert (plain.key, plain.draw(TOKENIZER, None)) == (resaved.key, resaved.draw(TOKENIZER, None))
    assert own_task().key != own_task(labels={"long": ["fox"], "short": ["gum"]}).key
    same_name = Catalog(templates("agr_gender")).find("agr_gender")[0]
    assert same_name.key != Catalog().find("agr_gender")[0].key


def test_own_templates_go_from_a_file_to_a_marked_table(study, cli):
    finished = cli("run", "layer-prior", "--json", task="mine", templates=templates(), model="tiny")
    assert (finished.json["task"]["kind"], finished.json["oracle"]["heldout_pairs"]) == ("templates", 100)
    assert "tiny / mine (templates) / nodes" in cli("leaderboard", task="mine").out


def test_built_in_word_lists_are_marked_in_records_and_tables(cli):
    record = truepatch.score(range(54), "agr_gender", model="pythia-70m", measure=False)
    assert record["task"]["kind"] == "causalgym-like"
    for form in ("table", "md", "csv", "json"):
        assert "causalgym-like" in cli("leaderboard", task="agreement", format=form).out


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"templates": ["{opener}{head} {absent}"]}, "uses absent, which variables lacks"),
        ({"templates": ["{opener}{head} {last"]}, "unmatched brace"),
        ({"templates": ["{opener}{head}", "{head}{opener}"]}, "several templates"),
        ({"templates": ["{opener} {last}"]}, "label variable head is not in the template"),
        ({"labels": {"long": ["fox"]}}, "two or more classes"),
        ({"labels": {"long": ["fox"], "other": ["gum"]}}, "opener needs a list of words for each"),
        ({"labels": {"long": ["fox"], "short": [""]}}, "empty continuation"),
        ({"result_prepend_space": "yes"}, "true or false"),
        (
            {"variables": ENTRY["variables"] | {"linked.left": ["ban"]}},
            "sampled together, but differ in length",
        ),
        ({"variables": ENTRY["variables"] | {"last": [7]}}, "last must be a list of one or more strings"),
        ({"templates": ["{opener}{head} {linked.left}"]}, "gives only .* of the 64 distinct pairs"),
    ],
)
def test_a_bad_template_is_named_with_its_cause(changes, message, monkeypatch):
    monkeypatch.setattr("truepatch.tasks.builtin.causalgym._MAX_TRIES", 2000)
    with pytest.raises(TruepatchError, match=f"templates.json, task mine: .*{message}"):
        own_task(**changes).draw(TOKENIZER, None)


def test_the_official_file_is_checked_cached_and_recognised(monkeypatch, tmp_path):
    source = templates().resolve()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(causalgym, "OFFICIAL_URL", source.as_uri())
    with pytest.raises(TruepatchError, match="do not have the pinned SHA-256"):
        Catalog("official")
    assert not (tmp_path / "cache").exists()

    monkeypatch.setattr(causalgym, "OFFICIAL_SHA256", sha256(source.read_bytes()))
    by_path, downloaded = (Catalog(given).find("mine")[0] for given in (source, "official"))
    assert (by_path.kind, by_path.key) == ("causalgym", downloaded.key)

    source.unlink()
    assert Catalog("official").find("mine")[0].key == downloaded.key
    (tmp_path / "cache/truepatch/syntaxgym.json").write_text("damaged")
    with pytest.raises(TruepatchError, match="Cannot download"):
        Catalog("official")
