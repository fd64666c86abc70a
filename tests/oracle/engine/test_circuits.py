"""Circuits that run only their own nodes, against hooks on the whole model."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

from truepatch.oracle.engine.tracks import patcher_class
from truepatch.oracle.measure.circuits import CircuitRunner
from truepatch.records.tracks import EDGES, NODES


def circuits_of_every_density(n_sites):
    rng = np.random.default_rng(0)
    nested = rng.random(n_sites) < np.linspace(0, 1, 7)[:, None]
    return np.vstack([nested, rng.random((9, n_sites)) < rng.random((9, 1)) ** 2, nested[:2]])


@pytest.mark.parametrize("track", [NODES, EDGES], ids=lambda track: track.name)
@pytest.mark.parametrize("family", tiny.FAST_FAMILIES)
def test_a_circuit_gives_what_hooks_give(tiny_model, family, track):
    model = tiny_model(family)
    pairs = model.tokenizer.tokenize_all(tiny.random_pairs(12))
    # A token without a partner, after one that has been patched, needs every node.
    longest = max(pairs, key=lambda pair: len(pair.alignment) - pair.shared)
    pairs.append(replace(longest, alignment=(*longest.alignment[:-2], longest.alignment[-1])))
    runner = CircuitRunner(model, track, pairs)
    circuits = circuits_of_every_density(runner.n_sites)
    hooked = patcher_class(track)(tiny.on_hooks(model), pairs, "clean")
    expected = hooked.measure(torch.from_numpy(~circuits))
    np.testing.assert_allclose(runner.shortfalls(circuits), expected.clean - expected.patched, atol=2e-5)


@pytest.mark.parametrize("track", [NODES, EDGES], ids=lambda track: track.name)
@pytest.mark.parametrize("family", tiny.FAST_FAMILIES)
def test_its_slopes_are_those_of_hooks(tiny_model, family, track):
    model = tiny_model(family)
    pairs = model.tokenizer.tokenize_all(tiny.random_pairs(12))
    pairs = [pair for pair in pairs if len(pair.clean_ids) == len(pair.corrupt_ids)]
    runner = CircuitRunner(model, track, pairs)
    circuits = circuits_of_every_density(runner.n_sites)[::2]
    hooked = patcher_class(track)(tiny.on_hooks(model), pairs, "clean")
    expected = hooked.measure(torch.from_numpy(~circuits), gradient=True)
    np.testing.assert_allclose(runner.slopes(circuits)[1], -expected.gradient, atol=5e-5)
