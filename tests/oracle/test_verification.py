import json
from pathlib import Path
from types import SimpleNamespace

import brute_edges
import brute_force
import numpy as np
import pytest
import tiny
import torch

import truepatch
from truepatch import Claim
from truepatch.oracle.core.effects import Patches
from truepatch.oracle.measure.verification import verify_claim
from truepatch.oracle.store import load_oracle
from truepatch.tasks.pair import Pair

GRID = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]
PAIRS = [Pair(clean="a", corrupt="b", answer="c", distractor="d", group=str(i)) for i in range(8)]


def area(heights):
    return sum(
        (b - a) * (y + z) / 2 for a, b, y, z in zip(GRID, GRID[1:], heights, heights[1:], strict=False)
    )


def verified_on_a_sum(effects, scores, named):
    """A model whose metric is −1 + 2 × the effects of the sites that are clean."""

    def metric(clean_sites):
        return np.outer(2 * clean_sites @ effects - 1, np.ones(8))

    runner = SimpleNamespace(
        pairs=PAIRS,
        sites=[SimpleNamespace(name=f"m{index}") for index in range(len(effects))],
        shortfalls=lambda circuits, *_: 1 - metric(circuits),
        restore=lambda sets, _: Patches(np.ones(8), -np.ones(8), metric(sets)),
    )
    return verify_claim(runner, named, scores, effects)


def test_an_additive_model_gives_the_closed_forms():
    effects = np.random.default_rng(0).normal(0.2, 1, 1500)
    effects /= effects.sum()
    named = effects > np.sort(effects)[-31]
    found = verified_on_a_sum(effects, effects, named)
    signed, absolute = (
        [effects[np.argsort(-key)][: int(share * 1500)].sum() for share in GRID]
        for key in (effects, abs(effects))
    )
    share = effects[named].sum()
    assert {key: score["value"] for key, score in found["results"].items()} == pytest.approx(
        {
            "sufficiency": share,
            "comprehensiveness": share,
            "f1": share,
            "insertion_auc": area(absolute),
            "deletion_auc": area([1 - f for f in absolute]),
            "cpr": area(signed),
            "cmd": area([abs(1 - f) for f in absolute]),
        },
        abs=1e-5,
    )
    assert found["of_clean"]["comprehensiveness"]["value"] == pytest.approx(2 * share, abs=1e-5)
    top = np.argsort(-effects)[:20]
    assert {k: v["value"] for k, v in found["drops"].items()} == pytest.approx(
        {f"m{i}": effects[i] for i in top}, abs=1e-5
    )


def test_a_set_has_no_areas_and_an_empty_one_does_nothing():
    found = verified_on_a_sum(np.full(10, 0.1), None, np.zeros(10, dtype=bool))
    assert [score and score["value"] for score in found["results"].values()] == [
        0,
        0,
        0,
        None,
        None,
        None,
        None,
    ]
    assert found["drops"] == {}


@pytest.mark.parametrize("track", ["nodes", "edges"])
def test_verify_is_brute_force_on_the_held_out_pairs(edge_study, tiny_model, cli, track):
    oracle, reference = (
        load_oracle(*Path("results/oracles").glob(f"*/*/{track}")),
        tiny.hf_model("gpt2").double(),
    )
    circuit = oracle.sites[::3]
    truepatch.score(Claim(circuit=circuit), name="thirds", **edge_study)
    (path,) = Path("results/records").rglob("thirds-*.json")
    before, found = json.loads(path.read_text()), cli("verify", path, "--json", model="tiny").json

    inside = torch.tensor([site in circuit for site in oracle.sites])
    gates, pairs = torch.stack([inside & False, inside | True, ~inside, inside]), oracle.splits.heldout
    if track == "nodes":
        metrics = brute_force.metrics(reference, pairs, gates, "clean")
    else:
        metrics = brute_edges.metrics(reference, pairs, tiny_model("gpt2").graph.edges, gates, "clean")
    full, empty, alone, removed = metrics.mean(1).tolist()
    assert found["results"]["sufficiency"]["value"] == pytest.approx(
        (alone - empty) / (full - empty), abs=1e-3
    )
    assert found["results"]["comprehensiveness"]["value"] == pytest.approx(
        (full - removed) / (full - empty), abs=1e-3
    )
    after = json.loads(path.read_text())
    assert {key for key in after if after[key] != before.get(key)} == {
        "verifications",
        "updated",
        "fingerprint",
    }
    assert [one["results"] for one in after["verifications"]] == [found["results"]]


def test_the_board_shows_a_verification_until_its_record_changes(study, cli):
    record = truepatch.run("attribution-patching", **study)
    assert "CPR" not in cli("leaderboard", model="tiny", format="md").out
    found = truepatch.verify(record, model="tiny")
    (row,) = truepatch.leaderboard(model="tiny")
    assert row["verified"]["cpr"]["ci"] == pytest.approx(found["results"]["cpr"]["ci"], abs=1e-3)
    assert f"{found['results']['cmd']['value']:.2f} ±" in cli("leaderboard", model="tiny", format="md").out
    assert "verified_cpr_low" in cli("leaderboard", model="tiny", format="csv").out
    assert all(report["valid"] for report in truepatch.validate("results"))

    Path("found.json").write_text(json.dumps(found))
    assert truepatch.validate("found.json")[0]["valid"]
    assert "Name it with --task" in cli("verify", "found.json", model="tiny").err
    (path,) = Path("results/records").rglob("*.json")
    text = path.read_text()
    path.write_text(text.replace('"pairs": ', '"pairs": 1'))
    assert "fingerprint" in cli("leaderboard", model="tiny").err
    path.unlink()
    truepatch.run("attribution-patching", seed=1, **study)
    assert truepatch.leaderboard(model="tiny")[0]["verified"] is None


def test_a_residual_record_is_verified_too(gym):
    found = truepatch.verify(truepatch.run("whole-state", track="residual", **gym), model="tiny")
    assert [found["results"][key]["value"] for key in ("sufficiency", "comprehensiveness")] == pytest.approx(
        [1, 1]
    )
