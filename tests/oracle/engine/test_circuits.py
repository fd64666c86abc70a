"""Circuits that run only their own nodes, against hooks on the whole model."""

from dataclasses import replace

import brute_edges
import numpy as np
import pytest
import tiny
import torch

from truepatch.oracle.engine.shared.cost import FlopCounter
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


def even_pairs(model, count):
    pairs = model.tokenizer.tokenize_all(tiny.random_pairs(12))
    return [pair for pair in pairs if len(pair.clean_ids) == len(pair.corrupt_ids)][:count]


@pytest.mark.parametrize("family", tiny.FAST_FAMILIES)
def test_circuits_of_edges_share_their_first_layers_and_match_brute_force(tiny_model, family):
    model = tiny_model(family)
    pairs, graph = even_pairs(model, 1), model.graph
    # Each differs from a dense one at the last edge of one stage; and some lose a node in every layer.
    circuits = np.tile(np.random.default_rng(0).random(graph.n_edges) < 0.6, (len(graph.stages) + 2, 1))
    for circuit, stage in zip(circuits, graph.stages, strict=False):
        circuit[stage.span.stop - 1] ^= True
    circuits[-1] &= [not edge.sender.endswith("h1") for edge in graph.edges]
    together, apart = (CircuitRunner(model, EDGES, pairs) for _ in range(2))
    with FlopCounter() as shared:
        found = together.shortfalls(circuits)
    with FlopCounter() as alone:
        for circuit in circuits:
            apart.shortfalls(circuit[None])
    gates = torch.from_numpy(np.vstack([0 * circuits[:1], ~circuits])).double()
    expected = brute_edges.metrics(tiny.hf_model(family).double(), pairs, graph.edges, gates, "clean")
    np.testing.assert_allclose(found, expected[:1] - expected[1:], atol=2e-5)
    assert shared.flops < 0.85 * alone.flops


@pytest.mark.parametrize("family", tiny.FAST_FAMILIES)
def test_a_mask_of_edges_has_the_gradient_of_brute_force(tiny_model, family):
    model, reference = tiny_model(family), tiny.hf_model(family).double()
    pairs, edges = even_pairs(model, 3), model.graph.edges
    is_open = torch.tensor([edge.sender not in ("a0.h1", "m1") for edge in edges])
    masks = (
        torch.rand(len(pairs), len(edges), generator=torch.Generator().manual_seed(0)) * is_open
    ).requires_grad_()
    [slopes] = torch.autograd.grad(CircuitRunner(model, EDGES, pairs).masked(masks).sum(), masks)
    for pair, mask, slope in zip(pairs, masks, slopes, strict=True):
        gates = (1 - mask.detach().double()).requires_grad_()
        metric = brute_edges.metric(reference, pair, brute_edges.named(edges, gates), "clean")
        np.testing.assert_allclose(slope[is_open], torch.autograd.grad(metric, gates)[0][is_open], atol=5e-5)
