"""`run --no-oracle`, and `verify` of a list of sites."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import brute_force
import numpy as np
import pytest
import tiny
import torch

import truepatch
from truepatch.oracle.measure import preview
from truepatch.oracle.measure.circuits import estimate_helpers
from truepatch.records.tracks import NODES

FROM_A_FILE = """
import numpy, truepatch

@truepatch.method
def mine(subject):
    return truepatch.Claim(numpy.load("scores.npy"))
"""


@pytest.mark.parametrize(("name", "track"), [("attribution-patching", "nodes"), ("eap-ig-inputs", "edges")])
def test_a_run_gives_the_claim_and_the_circuit_f_that_its_record_would_have(edge_study, cli, name, track):
    bare = truepatch.run(name, **edge_study, no_oracle=True, out="bare")
    assert [path.name for path in Path("bare").iterdir()] == ["claims"]
    assert json.loads(Path(bare["path"]).read_text()) | {"path": bare["path"]} == bare
    record = truepatch.run(name, **edge_study)
    assert bare["oracle"] is None
    assert all(bare[key] == record[key] for key in ("schema_version", "method", "model", "task", "seed"))
    Path("printed.json").write_text(json.dumps(bare))
    assert bare["scores"]["circuit"]["alone"] == record["scores"]["circuit"]["alone"]
    for result in (
        truepatch.run(name, **edge_study, no_oracle=True),
        *(truepatch.score(one, **edge_study) for one in (bare, bare["path"], "printed.json")),
    ):
        assert result["track"] == track
        assert result["scores"]["circuit"]["faithfulness"] == record["scores"]["circuit"]["faithfulness"]
    assert cli("validate", ".").code == 0


def test_with_no_oracle_the_sites_that_help_come_from_integrated_gradients_and_the_result_says_so(study, cli):
    for out, source in (("bare", "integrated-gradients"), ("results", "oracle")):
        found = truepatch.run("layer-prior", **study, no_oracle=True, out=out)
        assert found["scores"]["circuit"]["helpers_from"] == source
        said = cli("run", "layer-prior", "--no-oracle", **study, out=out).out
        assert ("integrated gradients chose" in said) == (out == "bare")


@pytest.mark.parametrize("is_reversed", [False, True])
def test_those_sites_have_a_positive_integral_whichever_prompt_is_the_better(is_reversed):
    model, reference = tiny.model("gpt2"), tiny.hf_model("gpt2").double().requires_grad_(False)
    pairs = tiny.pairs_with_a_gap(model, 2)
    step, path = 1e-4 * torch.eye(15).double(), torch.tensor([1, 3, 5, 7]).double()[:, None, None] / 8
    rises = [brute_force.metrics(reference, pairs, (path + sign * step).flatten(0, 1)) for sign in (1, -1)]
    expected = (rises[0] - rises[1]).view(4, 15, -1).sum((0, 2)).numpy() > 0
    if is_reversed:
        pairs = [replace(pair, answer_id=pair.distractor_id, distractor_id=pair.answer_id) for pair in pairs]
    assert estimate_helpers(model, NODES, pairs).sites.tolist() == expected.tolist()


def test_another_claim_of_the_same_run_replaces_none_and_no_board_shows_them(study, cli):
    Path("mine.py").write_text(FROM_A_FILE)
    for scores in (np.arange(15.0), np.arange(15.0)[::-1]):
        np.save("scores.npy", scores)
        assert "circuit F" in cli("run", "mine.py", "--no-oracle", **study).out
    assert len([*Path("results/claims").rglob("*.json")]) == 2
    truepatch.score(scores, **study, name="scored", measure=False)
    assert [row["method"] for row in truepatch.leaderboard("results/claims", **study)] == ["scored"]


def test_a_failing_method_fails_the_command(study, cli):
    finished = cli("run", "integrated-gradients", "--no-oracle", "--param", "steps=0", **study)
    assert (finished.code, "steps must be at least 1" in finished.err) == (1, True)


def test_a_long_build_is_announced_with_the_ways_around_it(study, cli, monkeypatch):
    assert "--no-oracle" not in cli("run", "layer-prior", **study, out="short").err
    monkeypatch.setattr(preview, "_SURELY_SHORT", 0)
    monkeypatch.setattr(preview, "_estimate_seconds", lambda *_: 4200)
    said = cli("run", "layer-prior", **study, out="long").err
    assert all(words in said for words in ("about 70 minutes", "--no-oracle", "--tolerance"))
    record = truepatch.run("layer-prior", **study, tolerance=0.01, out="screened")
    assert record["oracle"]["screen"]["tolerance"] == 0.01


@pytest.mark.parametrize("sites", [["m0", "L1H2"], ["input->m0", "m0->logits"]])
def test_a_list_of_sites_is_verified_as_its_record_is(edge_study, cli, sites):
    of_record = truepatch.verify(truepatch.score(sites, **edge_study), model="tiny")
    shutil.rmtree("results")
    found = truepatch.verify(sites, **edge_study)
    for key in ("sufficiency", "comprehensiveness", "f1"):
        own, expected = found["results"][key], of_record["results"][key]
        assert own["value"] == pytest.approx(expected["value"], abs=1e-4)
        assert own["ci"] == pytest.approx(
            expected["ci"], rel=2e-3, abs=1e-4
        )  # a resample's gap can be near 0
    drops, expected = (
        {site: drop["value"] for site, drop in one["drops"].items()} for one in (found, of_record)
    )
    assert drops == pytest.approx(expected, abs=1e-4)
    assert found["results"]["worst"]["value"] == pytest.approx(
        found["circuit"]["set"]["worst"]["value"], abs=1e-3
    )
    assert found["circuit"]["sufficiency"] == of_record["circuit"]["sufficiency"]
    assert cli("verify", ",".join(sites), "--json", **edge_study).json == found
    assert not Path("results").exists()


def test_a_few_pairs_are_all_used(study):
    tiny.write_pairs(Path("few.jsonl"), tiny.random_pairs(5))
    assert truepatch.verify(["m0.n1", "m1.n2"], task="few.jsonl", model="tiny")["pairs"] == 5


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("verify m0,m1", "Name it with --task"),
        ("verify m0 --task core", "on one task"),
        ("verify m0,a7.h0 --task pairs.jsonl --model tiny", "not among"),
        ("verify record.json --metric kl", "Add --task"),
        ("run das --no-oracle --task pairs.jsonl --model tiny", "no circuits to run"),
        ("run random --no-oracle --tolerance 0.1 --task pairs.jsonl", "Leave out that or"),
    ],
)
def test_what_cannot_be_measured_is_refused(study, cli, command, message):
    finished = cli(*command.split())
    assert (finished.code, message in finished.err) == (1, True)
