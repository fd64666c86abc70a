"""The leaderboard shows the rows of the file and the model that were named, whatever they are called."""

import re
import shutil
from pathlib import Path

import pytest
import stored
import tiny

import truepatch
from truepatch import TruepatchError
from truepatch.compare.audit import problems
from truepatch.compare.index import RecordIndex
from truepatch.records.store import COMMITTED


def oracles(**filters):
    return {row["oracle"] for row in truepatch.leaderboard(**filters)}


def run(**given):
    return truepatch.run("layer-prior", **given)["oracle"]["sha256"]


def test_an_edited_file_does_not_answer_with_the_old_files_rows(study, cli):
    old = run(**study)
    shutil.copy("pairs.jsonl", "copy.jsonl")
    tiny.write_pairs(Path("pairs.jsonl"), tiny.random_pairs(30))
    with pytest.raises(TruepatchError, match="No record matches"):
        oracles(task="pairs.jsonl")
    new = run(**study)
    assert [oracles(task=name) for name in ("pairs.jsonl", "copy.jsonl", "pairs")] == [
        {new},
        {old},
        {old, new},
    ]
    printed = cli("leaderboard", task="pairs").out
    assert f"(oracle {old[:8]})" in printed
    assert f"(oracle {new[:8]})" in printed
    assert not re.search(r"\b2 tasks", printed)


def test_folders_of_one_name_are_two_models(study, cli):
    made = {
        folder: run(task="pairs.jsonl", model=tiny.saved(family, folder))
        for family, folder in (("gpt2", "a/final"), ("llama", "b/final"))
    }
    assert {folder: oracles(model=folder) for folder in made} == {f: {own} for f, own in made.items()}
    printed = cli("leaderboard", task="pairs.jsonl").out
    assert len({line for line in printed.splitlines() if "final@" in line}) == 2
    assert not re.search(r"\b2 tasks", printed)


def test_every_reading_of_a_file_is_shown_under_its_own_title(study):
    made = {run(**study, **{flag: True}) for flag in ("verbatim", "no_bos")} | {run(**study)}
    rows = truepatch.leaderboard(task="pairs.jsonl")
    assert {row["oracle"] for row in rows} == made
    assert {row["task"] for row in rows} == {"pairs", "pairs (verbatim)", "pairs (no BOS)"}


def test_a_tasks_name_takes_in_a_larger_model_only_if_it_is_asked_for_or_has_the_users_rows(cli):
    def models(**filters):
        return {row["model"] for row in truepatch.leaderboard(task="ioi", **filters)}

    def compared(**filters):
        (found,) = truepatch.versus("integrated-gradients", "gim", task="ioi", score="site F", **filters)
        return {one["model"] for one in found["tasks"]}

    assert models() == models(track="all") == compared() == {"gpt2"}
    assert models(model="all") == compared(model="all") == {"gpt2", "gpt2-medium"}
    assert "--model gpt2-medium shows more" in cli("leaderboard", task="ioi").err
    truepatch.score(list(range(408)), "ioi", model="gpt2-medium", name="mine", measure=False)
    assert models() == {"gpt2", "gpt2-medium"}


def test_the_users_exact_oracle_takes_the_place_of_a_committed_screened_one():
    def copy(name, is_exact):
        record = stored.stored_json(source) | {"seed": 7}
        if is_exact:
            record["oracle"]["sha256"] = "f" * 64
            del record["oracle"]["screen"]
        stored.save_signed(record, Path("results/records", name))

    (source,) = COMMITTED.glob("gpt2/capital/edges/eap-??????????.json")
    (screened,) = oracles(task="capital", track="edges")
    copy("exact.json", is_exact=True)
    assert oracles(task="capital", track="edges") == {"f" * 64}
    assert not problems(RecordIndex([Path("results")]).entries(["capital"]))
    copy("screened.json", is_exact=False)
    assert oracles(task="capital", track="edges") == {"f" * 64, screened}


def test_a_tasks_screened_tables_come_after_its_exact_ones():
    rows = truepatch.leaderboard(task="ioi-abc", track="all")
    assert (rows[0]["track"], rows[-1]["track"]) == ("nodes", "edges")
