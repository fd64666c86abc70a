"""Half precision, and a device with too little memory."""

from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

import truepatch
from truepatch.oracle.core.models import resolve_model
from truepatch.oracle.engine.fast import nodes
from truepatch.oracle.engine.loading import load_model
from truepatch.oracle.engine.patcher import Patcher


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("family", ["gpt2", "gemma2", "granite"])
def test_half_precision_halves_the_weights_and_reports_its_error(study, family, dtype):
    tiny.write_pairs(path := Path("four.jsonl"), tiny.pairs_with_a_gap(tiny.model(family), 4))
    arguments = {"task": path, "model": tiny.saved(family, "own")}
    exact, rounded = (truepatch.patch(**arguments, dtype=own) for own in ("float32", dtype))
    assert {p.itemsize for p in load_model(resolve_model("own"), dtype=dtype).network.parameters()} == {2}
    assert "precision" not in exact
    # Here the sample is every site and pair.
    error = max(abs(rounded["effects"][site] - effect) for site, effect in exact["effects"].items())
    assert rounded["precision"] == {
        "dtype": dtype,
        "sites": 15,
        "pairs": 4,
        "error": pytest.approx(error, abs=1e-5),
    }
    assert 0 < error < 0.2


def test_a_record_in_half_precision_stands_beside_the_one_in_float32(study, cli):
    full, half = (
        truepatch.run("attribution-patching", **study, dtype=own) for own in ("float32", "bfloat16")
    )
    assert (full.get("engine", {}), half["engine"]) == ({}, {"dtype": "bfloat16"})
    assert len(truepatch.leaderboard(task=study["task"], model="tiny")) == 2
    assert "bfloat16" in cli("leaderboard", **study).out


def test_an_oracle_in_half_precision_says_so_in_its_records(study, cli):
    assert "bfloat16" in cli("oracle", **study, dtype="bfloat16", out="half").out
    record = truepatch.score(np.arange(15), **study, out="half")
    assert record["oracle"]["precision"]["error"] > 0
    assert "--force" in cli("oracle", **study, out="half").err


@pytest.mark.parametrize("most", [4, 0])
def test_a_batch_that_does_not_fit_is_halved(monkeypatch, most):
    model = tiny.wrap(tiny.hf_model("gpt2"))
    patcher = Patcher(model, model.tokenizer.tokenize_all(tiny.random_pairs(3)), budget_bytes=2**20)
    expected, passes, run = patcher.measure(torch.eye(15)), model.passes.forward, nodes.FastNodes.run

    def cramped(batch, gates):
        if len(gates) > most:
            raise torch.OutOfMemoryError
        return run(batch, gates)

    monkeypatch.setattr(nodes.FastNodes, "run", cramped)
    if not most:
        with pytest.raises(truepatch.TruepatchError, match="too little memory"):
            patcher.measure(torch.eye(15))
        return
    torch.testing.assert_close(patcher.measure(torch.eye(15)).patched, expected.patched)
    assert model.halvings > 0
    assert model.passes.forward == 2 * passes  # the failed tries are not charged
