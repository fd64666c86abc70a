import brute_edges
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from truepatch.base.errors import TruepatchError
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.engine.shared.cost import FlopCounter
from truepatch.records.tracks import canonical_name
from truepatch.records.tracks.edges import Graph
from truepatch.tasks.pair import Pair

CLOSE = {"atol": 3e-5, "rtol": 1e-4, "check_dtype": False}
EQUAL = Pair(clean="ban cet dip fan fox", corrupt="ban gum dip fan fox", answer=" fox", distractor=" gum")
UNEQUAL = Pair(clean="ban cet dip fox", corrupt="ban gum fan cip fox", answer=" fox", distractor=" gum")
PATHS = [
    *((family, True) for family in tiny.FAST_FAMILIES),
    *((family, True) for family in ("qwen3", "gemma2", "gemma3", "phi3", "olmo2")),
    ("gemma2", False),
    ("granite", False),
    ("gpt2", False),
    ("neox", False),
    ("qwen2-hooks", False),
]


def on_path(model, tuned):
    return model if tuned else tiny.on_hooks(model)


def pairs_for(model):
    return model.tokenizer.tokenize_all([EQUAL, UNEQUAL])


def some_gates(n_edges):
    """Fractions, a few gates, a sparse circuit run alone, and everything."""
    draws = torch.rand(3, n_edges, generator=torch.Generator().manual_seed(0))
    return torch.vstack([draws[0], draws[1] < 0.02, draws[2] < 0.8, torch.ones(n_edges)])


def test_the_graphs_have_the_sizes_and_names_of_mib():
    gpt2, pythia = Graph(12, 12, 12, False), Graph(6, 8, 8, True)
    names = [edge.name for edge in gpt2.edges]
    assert len(set(names)) == gpt2.n_edges == 32491
    assert {"a5.h5->a8.h6<v>", "input->m0", "m11->logits", "a3.h0->m3"} <= set(names)
    assert "a3.h0->m3" not in {edge.name for edge in pythia.edges}
    assert [canonical_name(name) for name in names[::97]] == names[::97]


@pytest.mark.parametrize("spelling", ["5.5 -> 8.6v", "L5H5→L8H6.v", "A5.H5->A8.H6<V>"])
def test_an_edge_may_be_spelt_as_people_do(spelling):
    assert canonical_name(spelling) == "a5.h5->a8.h6<v>"


@pytest.mark.parametrize("base", ["corrupt", pytest.param("clean", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("family", "tuned"), PATHS)
def test_gated_edges_match_brute_force(tiny_model, family, tuned, base):
    model = on_path(tiny_model(family), tuned)
    pairs, edges = pairs_for(model), model.graph.edges
    gates, patcher = some_gates(len(edges)), EdgePatcher(model, pairs, base)
    expected = brute_edges.metrics(tiny.hf_model(family).double(), pairs, edges, gates, base)
    assert_close(patcher.measure(gates).patched, expected, **CLOSE)
    # Alone in its batch, a row runs only the nodes that it needs.
    assert_close(torch.cat([patcher.measure(row[None]).patched for row in gates]), expected, **CLOSE)


@pytest.mark.parametrize(("family", "tuned"), PATHS)
def test_each_edge_alone_matches_its_gate_and_brute_force(tiny_model, family, tuned):
    model = on_path(tiny_model(family), tuned)
    pairs, edges = pairs_for(model), model.graph.edges
    singles, patcher = torch.eye(len(edges)), EdgePatcher(model, pairs, budget_bytes=2**18 if tuned else None)
    alone = patcher.alone(range(len(edges))).patched
    assert_close(alone, EdgePatcher(model, pairs).measure(singles).patched, **CLOSE)
    sample = list(range(len(edges) - 1, 0, -23))
    expected = brute_edges.metrics(tiny.hf_model(family).double(), pairs, edges, singles[sample])
    assert_close(alone[sample], expected, **CLOSE)
    assert_close(patcher.alone(sample).patched, expected, **CLOSE)


@pytest.mark.parametrize("family", [*tiny.FAST_FAMILIES, *tiny.NEWER_FAMILIES])
def test_all_edges_out_of_a_node_equal_that_nodes_patch(tiny_model, family):
    model = tiny_model(family)
    pairs = model.tokenizer.tokenize_all(tiny.random_pairs(6))
    gates = torch.tensor([[edge.sender == site.name for edge in model.graph.edges] for site in model.sites])
    expected = Patcher(model, pairs).measure(torch.eye(len(model.sites))).patched
    assert_close(EdgePatcher(model, pairs).measure(gates).patched, expected, **CLOSE)


@pytest.mark.parametrize(
    ("family", "tuned"), [("gpt2", True), ("neox", True), ("llama", True), ("gpt2", False)]
)
def test_gradients_and_attributions_match_brute_force(tiny_model, family, tuned):
    model, reference = on_path(tiny_model(family), tuned), tiny.hf_model(family).double()
    pairs, edges = pairs_for(model), model.graph.edges
    gates, patcher = some_gates(len(edges))[:1], EdgePatcher(model, pairs)
    measured = patcher.measure(gates, gradient=True).gradient[0], patcher.attribution(gates).gradient[0]
    for index, pair in enumerate(pairs):
        own, probes = gates[0].double().requires_grad_(), torch.zeros(len(edges)).double().requires_grad_()
        by_name = [dict(zip((edge.name for edge in edges), values, strict=True)) for values in (own, probes)]
        metric = brute_edges.metric(reference, pair, by_name[0], probes=by_name[1])
        for found, expected in zip(measured, torch.autograd.grad(metric, [own, probes]), strict=True):
            assert_close(found[index], expected, **CLOSE)


@pytest.mark.parametrize("tuned", [True, False])
def test_divergence_is_kl_from_the_base_run(tiny_model, tuned):
    model, reference = on_path(tiny_model("gpt2"), tuned), tiny.hf_model("gpt2").double()
    pairs, edges = pairs_for(model), model.graph.edges
    gates = some_gates(len(edges))[:1]
    measured = EdgePatcher(model, pairs, "clean").measure(gates, divergence=True, gradient=True)
    for index, pair in enumerate(pairs):
        own = gates[0].double().requires_grad_()
        p, q = (
            brute_edges.logits(reference, pair, by_name, "clean").log_softmax(-1)
            for by_name in ({}, brute_edges.named(edges, own))
        )
        expected = (p.exp() * (p - q)).sum()
        assert_close(measured.patched[0, index], expected.detach(), **CLOSE)
        assert_close(measured.gradient[0, index], torch.autograd.grad(expected, own)[0], **CLOSE)


@settings(max_examples=25)
@given(family=st.sampled_from(tiny.FAST_FAMILIES), seed=st.integers(0, 999), share=st.floats(0, 1))
def test_skipping_nodes_never_changes_a_result(tiny_model, family, seed, share):
    model = tiny_model(family)
    gates = torch.rand(1, model.graph.n_edges, generator=torch.Generator().manual_seed(seed)) < share
    patcher = EdgePatcher(model, pairs_for(model), "clean")
    assert_close(patcher.measure(gates).patched, patcher.measure(gates, gradient=True).patched, **CLOSE)


def test_a_sparse_circuit_costs_less_than_a_dense_one(tiny_model):
    model = tiny_model("gpt2")
    patcher = EdgePatcher(model, pairs_for(model)[:1], "clean", kept_batches=1)
    sparse = torch.tensor([[edge.name not in ("input->m0", "m0->logits") for edge in model.graph.edges]])
    flops = []
    for gates in (sparse, sparse, sparse * 0.5):
        with FlopCounter() as counter:
            patcher.measure(gates)
        flops.append(counter.flops)
    assert flops[1] < flops[2] / 3


@pytest.mark.parametrize("family", ["gemma2", "olmo2", "granite", "bloom"])
def test_all_of_a_senders_edges_are_its_node(tiny_model, family):
    model = tiny_model(family)
    pairs = model.tokenizer.tokenize_all([EQUAL])
    gates = torch.tensor([[edge.sender == site.name for edge in model.graph.edges] for site in model.sites])
    nodes = Patcher(model, pairs).measure(torch.eye(len(gates)))
    assert_close(EdgePatcher(model, pairs).measure(gates).patched, nodes.patched, **CLOSE)


def test_a_model_whose_stream_is_no_sum_is_refused(tiny_model):
    model = tiny_model("opt-post-norm")
    with pytest.raises(TruepatchError, match="do not add up to block 0"):
        EdgePatcher(model, pairs_for(model)).alone([0])
