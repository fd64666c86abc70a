"""A review's runs on twins and on a new planted model. A committed planted model stands for the benchmark."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import truepatch
from truepatch.compare.index import RecordIndex
from truepatch.methods.harness.discovery import find_method
from truepatch.oracle.core.models import PLANTED
from truepatch.pipeline.evaluation import open_planted_cells
from truepatch.records.benchmarks import BENCHMARKS
from truepatch.records.validation import as_record
from truepatch.repro import review_unseen
from truepatch.repro.review_unseen import (
    LEAST_PRECISION,
    STRONG,
    Trial,
    mean_of_twins,
    try_on_planted,
    try_on_twin,
)

PASTED = """
import numpy as np
import torch

from truepatch import Claim, Skip, method

SCORES, NORMS = np.array({scores}), np.array({norms})


@method
def pasted(subject, how="plainly"):
    if how == "and wastes passes":
        subject.gradient(subject.gates(0.5))
    if how not in ("by weights", "or skips"):
        return Claim(SCORES)
    # It knows each head by its weights, wherever that has been moved.
    heads, scores = [site.head is not None for site in subject.sites], SCORES.copy()
    distances = np.abs(subject.bridge.W_O.flatten(2).norm(dim=2).flatten().numpy()[:, None] - NORMS)
    if how == "or skips" and distances.min(1).max() > 1e-4:
        raise Skip("it does not know this model")
    scores[heads] = SCORES[heads][distances.argmin(1)]
    return Claim(scores)
"""


@pytest.fixture
def cell():
    return open_planted_cells(BENCHMARKS[0], "results")[0]


@pytest.fixture
def paster(cell, monkeypatch):
    best = truepatch.run("integrated-gradients", "planted", model="planted-1")["claims"][0]["scores"]
    norms = cell.load_model().bridge.W_O.flatten(2).norm(dim=2).flatten().tolist()
    Path("pasted.py").write_text(PASTED.format(scores=best, norms=norms))
    monkeypatch.setattr(
        review_unseen,
        "plant_model",
        lambda folder, *_: shutil.copytree(PLANTED["planted-2"], folder, dirs_exist_ok=True),
    )


def reasons(method, cell, **params):
    record = as_record(truepatch.run(method, "planted", model="planted-1", params=params), Path())
    file = find_method(method)
    (on_planted,) = try_on_planted(file, [[record]], 0)
    return try_on_twin(file, record, cell, np.random.default_rng(0))["reason"], on_planted["reason"]


@pytest.mark.parametrize("method", ["integrated-gradients", "attribution-patching", "grad-cam"])
def test_a_method_that_reads_the_model_passes(paster, cell, method):
    assert reasons(method, cell) == (None, None)


@pytest.mark.parametrize("how", ["plainly", "and wastes passes"])
def test_a_pasted_ranking_fails_on_both_with_the_cause(paster, cell, how):
    on_twin, on_planted = reasons("pasted.py", cell, how=how)
    assert "it names the same places, though other heads are there" in on_twin
    assert "a mechanism that nobody has published" in on_planted


@pytest.mark.parametrize(
    ("how", "cause"), [("by weights", "under 0.6"), ("or skips", "it skips (it does not know")]
)
def test_one_that_follows_the_heads_weights_passes_on_the_twin_and_fails_on_a_new_model(
    paster, cell, how, cause
):
    on_twin, on_planted = reasons("pasted.py", cell, how=how)
    assert (on_twin, cause in on_planted) == (None, True)


def test_no_committed_method_would_fail_on_a_committed_planted_model():
    strong = {
        row["label"] for row in truepatch.leaderboard() if row["score"] and row["score"]["value"] > STRONG
    }
    entries = [entry for entry in RecordIndex().entries({"planted"}) if entry.row["label"] in strong]
    assert len(entries) == 5 * len(strong) > 100
    assert min(e.records[0]["diagnostics"]["key_average_precision"] for e in entries) > LEAST_PRECISION


def test_a_small_fall_on_every_cell_fails_in_their_mean():
    def mean(falls):
        (found,) = mean_of_twins(
            [Trial(where="", submitted=0.6, now=0.6 - fall, reason=None) for fall in falls]
        )
        return found["reason"]

    assert (mean([0.08, -0.08] * 4), mean([0.08] * 8)) == (None, "its circuit F falls from 0.60 to 0.52")
