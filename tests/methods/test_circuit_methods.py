import brute_edges
import brute_force
import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

from truepatch import Skip, Subject
from truepatch.methods.harness.discovery import find_method
from truepatch.tasks.pair import Pair

CLOSE = {"atol": 1e-4, "rtol": 1e-3, "check_dtype": False}
PAIR = Pair(clean="ban cet dip fox", corrupt="ban gum dip fox", answer=" fox", distractor=" gum")


def subject_of(model, track, pairs=None):
    return Subject(model, pairs or model.tokenizer.tokenize_all([PAIR]), (), np.random.default_rng(0), track)


def run(name, subject, **parameters):
    return find_method(name).method(subject, **parameters)


def gap(reference, pair):
    return (brute_edges.metric(reference, pair, {}, "clean") - brute_edges.metric(reference, pair, {})).item()


def attribution(reference, subject, gates):
    names, probes = [edge.name for edge in subject.edges], subject.gates().double().requires_grad_()
    metric = brute_edges.metric(
        reference, subject.pairs[0], gates, probes=dict(zip(names, probes, strict=True))
    )
    return torch.autograd.grad(metric, probes)[0] / gap(reference, subject.pairs[0])


@pytest.fixture(scope="module")
def planted():
    """Only a1.h2 and m2 write anything, and they write a lot."""
    model = tiny.hf_model("gpt2")
    for layer, block in enumerate(model.transformer.h):
        block.attn.c_proj.weight.data *= 3 * (torch.arange(32) // 8 == 2)[:, None] * (layer == 1)
        block.mlp.c_proj.weight.data *= layer == 2
    return tiny.wrap(model)


def test_eap_is_the_difference_times_the_gradient(tiny_model):
    subject, reference = subject_of(tiny_model("gpt2"), "edges"), tiny.hf_model("gpt2").double()
    assert_close(
        run("edge-attribution-patching", subject).scores, attribution(reference, subject, {}), **CLOSE
    )


def test_eap_ig_over_inputs_averages_it_as_the_embedding_moves(tiny_model):
    subject, reference = subject_of(tiny_model("neox"), "edges"), tiny.hf_model("neox").double()
    from_input = [edge.name for edge in subject.edges if edge.sender == "input"]
    expected = (
        sum(attribution(reference, subject, dict.fromkeys(from_input, alpha)) for alpha in (0.5, 1)) / 2
    )
    assert_close(run("eap-ig-inputs", subject, steps=2).scores, expected, **CLOSE)


def test_eap_ig_over_activations_adds_up_to_each_mlps_exact_effect(tiny_model):
    subject, reference = subject_of(tiny_model("gpt2"), "edges"), tiny.hf_model("gpt2").double()
    scores = run("eap-ig-activations", subject, steps=100).scores
    totals = [scores[[edge.sender == f"m{layer}" for edge in subject.edges]].sum() for layer in range(3)]
    exact = brute_force.effects(reference, subject.pairs, torch.eye(15)[[4, 9, 14]])
    assert_close(torch.stack(totals), exact, atol=0.02, rtol=0.02, check_dtype=False)


@pytest.mark.parametrize(
    ("family", "metric", "threshold"), [("gpt2", "kl", 0.002), ("llama", "logit-diff", 0.02)]
)
@pytest.mark.slow
def test_acdc_decides_as_a_plain_walk_does(tiny_model, family, metric, threshold):
    model, reference = tiny_model(family), tiny.hf_model(family).double()
    subject = subject_of(model, "edges")
    (pair,), removed, expected = subject.pairs, {}, {}

    @torch.no_grad()
    def loss(gates):
        if metric == "logit-diff":
            return -brute_edges.metric(reference, pair, gates, "clean").item()
        return (
            (full.exp() * (full - brute_edges.logits(reference, pair, gates, "clean").log_softmax(-1)))
            .sum()
            .item()
        )

    full, current = brute_edges.logits(reference, pair, {}, "clean").log_softmax(-1).detach(), None
    for edge in reversed(subject.edges):  # every edge: one into a silent node changes nothing, and goes
        current = loss(removed) if current is None else current
        without = loss(removed | {edge.name: 1.0})
        expected[edge.name] = without - current
        if without - current < threshold:
            removed[edge.name], current = 1.0, without

    claim = run("acdc", subject, threshold=threshold, metric=metric)
    assert 3 < len(claim.circuit) < claim.diagnostics["tested"] < len(subject.edges)
    assert {edge.name for edge in claim.circuit} == expected.keys() - removed.keys()
    assert_close(claim.scores, torch.tensor([expected[edge.name] for edge in subject.edges]), **CLOSE)


def test_path_patching_measures_exactly_the_paths_that_it_reaches(planted):
    subject = subject_of(planted, "edges")
    claim, exact = run("path-patching", subject, threshold=0.001), subject.effects_alone(base="clean")
    reached = torch.tensor([edge.node in ("logits", "m2", "a1.h2") for edge in subject.edges])
    assert_close(claim.scores, exact * reached, **CLOSE)
    assert {"a1.h2->logits", "a1.h2->m2", "input->a1.h2<v>"} <= {edge.name for edge in claim.circuit}
    assert {edge.sender for edge in claim.circuit} == {"input", "a1.h2", "m2"}


@pytest.mark.parametrize(
    ("name", "track", "parameters"),
    [
        ("acdc", "nodes", {"threshold": 1e-5}),
        ("learned-mask", "nodes", {"sparsity": 0.02}),
        ("learned-mask", "edges", {"sparsity": 0.2}),
    ],
)
def test_the_planted_circuit_is_found(planted, name, track, parameters):
    torch.manual_seed(0)
    circuit = run(name, subject_of(planted, track), **parameters).circuit
    assert {site.name.partition("->")[0] for site in circuit} - {"input"} == {"a1.h2", "m2"}


def test_the_minimum_faithful_circuit_reports_real_interventions(tiny_model):
    model, reference = tiny_model("gpt2"), tiny.hf_model("gpt2").double()
    pairs = [
        pair
        for pair in tiny.pairs_with_a_gap(model, 20)
        if brute_force.metrics(reference, [pair], torch.zeros(1, 15), "clean") > 0
    ]
    claim = run("minimum-faithful-circuit", subject_of(model, "nodes", pairs))
    inside = torch.tensor([site in claim.circuit for site in model.sites])
    is_head = torch.tensor([site.head is not None for site in model.sites])
    gates = torch.stack([inside & False, ~inside, inside & is_head])
    clean, alone, removed = brute_force.metrics(reference, pairs, gates, "clean").mean(1).tolist()
    assert inside[~is_head].all()
    assert 0 < claim.diagnostics["heads"] < 12
    assert claim.diagnostics["sufficiency"] == pytest.approx(alone / clean, abs=1e-4)
    assert claim.diagnostics["comprehensiveness"] == pytest.approx(1 - removed / clean, abs=1e-4)
    assert alone / clean >= 0.85


def test_the_published_circuit_is_only_for_gpt2(tiny_model):
    with pytest.raises(Skip, match="about gpt2"):
        run("published-ioi-circuit", subject_of(tiny_model("gpt2"), "nodes"))
