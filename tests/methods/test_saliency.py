"""Saliency methods against autograd on the Hugging Face model in float64, and against their axioms."""

import dataclasses
from itertools import pairwise, product

import brute_force
import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

from truepatch import Skip, Subject
from truepatch.methods.harness.discovery import find_method
from truepatch.tasks.alignment import last_tokens

CLOSE = {"atol": 2e-4, "rtol": 2e-3, "check_dtype": False}
FAMILIES = ("gpt2", "neox", "llama")


def claim_of(name, subject, **parameters):
    return find_method(name).method(subject, **parameters)


def clean_traces(model, subject):
    return [brute_force.traced(model, p, brute_force.embedding(model, p.clean_ids)) for p in subject.pairs]


def dot(first, second):
    return torch.stack([(a * b).sum() for a, b in zip(first, second, strict=True)])


def minus(first, second):
    return [a - b for a, b in zip(first, second, strict=True)]


def brightness(gradients):
    return torch.stack([own.abs().amax(1).sum() for own in gradients])


def mean(rows):
    return torch.stack(list(rows)).mean(0)


def conductance(model, pair, baseline, steps=24):
    """By the midpoint rule, where the methods use trapezoids."""
    embedded = brute_force.embedding(model, pair.clean_ids)
    path = [
        brute_force.traced(model, pair, baseline.lerp(embedded, k / steps / 2)) for k in range(2 * steps + 1)
    ]
    stretches = zip(pairwise(path[::2]), path[1::2], strict=True)
    return sum(dot(minus(end[1], start[1]), middle[2]) for (start, end), middle in stretches)


@pytest.mark.parametrize("family", FAMILIES)
def test_vanilla_gradient_and_gradient_x_input_are_autograds(subject_of, family):
    subject = subject_of(family)
    traces = clean_traces(tiny.hf_model(family).double(), subject)
    assert_close(
        claim_of("vanilla-gradient", subject).scores, mean(brightness(t[2]) for t in traces), **CLOSE
    )
    assert_close(claim_of("gradient-x-input", subject).scores, mean(dot(*t[1:]) for t in traces), **CLOSE)


@pytest.mark.parametrize(
    "name",
    ["vanilla-gradient", "gradient-x-input", "deeplift", "guided-backprop", "attention-rollout", "grad-cam"],
)
def test_a_saliency_method_sees_only_the_clean_prompt(subject_of, tiny_model, name):
    subject = subject_of()
    others = [dataclasses.replace(pair, corrupt_ids=pair.corrupt_ids[::-1]) for pair in subject.pairs]
    changed = Subject(tiny_model("gpt2"), others, (), subject.rng)
    assert_close(claim_of(name, changed).scores, claim_of(name, subject).scores)


def test_smoothgrad_averages_gradients_before_it_takes_their_size(subject_of):
    subject, model = subject_of().subset([0]), tiny.hf_model("gpt2").double()
    (pair,) = subject.pairs
    embedded = brute_force.embedding(model, pair.clean_ids)
    torch.manual_seed(0)
    draws = [torch.randn(embedded.shape) * (torch.arange(len(embedded)) > 0)[:, None] for _ in range(3)]
    spread = 0.2 * (embedded.max() - embedded.min())
    gradients = [brute_force.traced(model, pair, embedded + spread * own)[2] for own in draws]
    torch.manual_seed(0)
    scores = claim_of("smoothgrad", subject, samples=3, noise=0.2).scores
    assert_close(scores, brightness(map(mean, zip(*gradients, strict=True))), **CLOSE)


def test_guided_backprop_passes_positive_gradients_through_active_neurons():
    class Guided(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.active = x > 0
            return x.relu()

        @staticmethod
        def backward(ctx, gradient):
            return gradient.relu() * ctx.active

    wrapped = tiny.wrap(tiny.hf_model("gpt2", activation_function="relu"))
    subject = Subject(wrapped, tiny.pairs_with_a_gap(wrapped, 3), (), np.random.default_rng(0))
    model = tiny.hf_model("gpt2", activation_function="relu").double()
    for block in model.transformer.h:
        block.mlp.act.forward = Guided.apply
    expected = mean(brightness(trace[2]) for trace in clean_traces(model, subject))
    assert_close(claim_of("guided-backprop", subject).scores, expected, **CLOSE)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_randomisation_check_changes_the_map_and_gives_the_weights_back(subject_of, family):
    subject = subject_of(family)
    before = {name: own.clone() for name, own in subject.bridge.named_parameters()}
    diagnostics = claim_of("guided-backprop", subject).diagnostics
    assert list(diagnostics) == [f"similarity_with_{count}_random" for count in (1, 2, 3)]
    assert diagnostics["similarity_with_3_random"] < 0.999
    assert_close(dict(subject.bridge.named_parameters()), before, atol=0, rtol=0)


@pytest.mark.parametrize("family", [*FAMILIES, "qwen2-hooks"])
def test_deeplift_sums_to_the_difference_from_its_reference(subject_of, family):
    assert claim_of("deeplift", subject_of(family)).diagnostics["completeness_error"] < 1e-4


def test_deeplifts_check_notices_a_step_that_has_no_rule(subject_of, monkeypatch):
    monkeypatch.setattr("truepatch.methods.parts.backward_rules.softmaxes", lambda architecture: ())
    with pytest.raises(Skip, match="has no rule"):
        claim_of("deeplift", subject_of())


def test_deeplift_is_the_gradient_times_the_difference_when_that_is_small():
    def near_bos():
        model = tiny.hf_model("gpt2")
        table = model.get_input_embeddings().weight.data
        model.lm_head.weight = torch.nn.Parameter(100 * table.clone())
        table[1:] = table[0] + 0.003 * table[1:]
        return model

    wrapped, model = tiny.wrap(near_bos()), near_bos().double()
    (pair,) = wrapped.tokenizer.tokenize_all(tiny.random_pairs(1))
    clean, blank = (
        brute_force.traced(model, pair, brute_force.embedding(model, ids))
        for ids in (pair.clean_ids, [0] * len(pair.clean_ids))
    )
    expected = dot(minus(clean[1], blank[1]), clean[2])
    scores = claim_of("deeplift", Subject(wrapped, [pair], (), np.random.default_rng(0))).scores
    assert (scores - expected).norm() < 0.02 * expected.norm()


@pytest.mark.slow
def test_the_sweep_is_the_conductance_from_each_baseline(subject_of):
    subject, model = subject_of().subset([1]), tiny.hf_model("gpt2").double()
    (pair,) = subject.pairs
    embedded = brute_force.embedding(model, pair.clean_ids)
    claim = claim_of("integrated-gradients-sweep", subject, steps=48)
    for name, token in (("zero", 0 * embedded[0]), ("padding", embedded[0]), ("blur", embedded[1:].mean(0))):
        expected = conductance(model, pair, torch.vstack([embedded[0], token.expand_as(embedded[1:])]))
        assert (claim.site_diagnostics[name] - expected).norm() < 0.01 * expected.norm()
        assert claim.diagnostics[f"completeness_error_{name}"] < 0.01
    assert_close(claim.scores, mean(claim.site_diagnostics.values()))
    coarse = claim_of("integrated-gradients-sweep", subject_of(), baselines="zero", steps=1)
    assert coarse.diagnostics["completeness_error_zero"] > 0.05


def test_expected_gradients_is_the_mean_conductance_from_the_tasks_prompts(tiny_model):
    wrapped, model = tiny_model("gpt2"), tiny.hf_model("gpt2").double()
    pair = next(p for p in tiny.pairs_with_a_gap(wrapped, 9) if len(p.clean_ids) == len(p.corrupt_ids))
    subject = Subject(wrapped, [pair] * 32, (), np.random.default_rng(0))
    # Half of the baselines are the clean prompt itself, and conduct nothing.
    expected = conductance(model, pair, brute_force.embedding(model, pair.corrupt_ids)) / 2
    scores = claim_of("expected-gradients", subject).scores
    assert (scores - expected).norm() < 0.15 * expected.norm()


def test_rollout_adds_up_the_paths_through_each_head(subject_of):
    subject = subject_of().subset([0])
    ids = subject.pairs[0].clean_ids
    patterns = tiny.hf_model("gpt2").double()(torch.tensor([ids]), output_attentions=True).attentions
    ways = [[*(own[0].detach() / 8), torch.eye(len(ids)).double() / 2] for own in patterns]
    expected, on_bos = torch.zeros(3, 5).double(), 0
    for path in product(range(5), repeat=3):
        flow = (ways[2][path[2]] @ ways[1][path[1]] @ ways[0][path[0]])[-1]
        expected[[0, 1, 2], list(path)] += flow[1:].sum()
        on_bos += flow[0].item()
    expected[:, 4] = 0  # the fifth way was the skip connection, and the fifth site is the MLP
    claim = claim_of("attention-rollout", subject)
    assert_close(claim.scores, expected.flatten(), **CLOSE)
    assert claim.diagnostics["on_bos"] == pytest.approx(on_bos, abs=1e-5)


def test_grad_cam_pools_the_gradient_and_keeps_what_is_positive(tiny_model):
    wrapped, model = tiny_model("neox"), tiny.hf_model("neox").double()
    pairs = tiny.labelled_pairs(wrapped, 2)[:1]
    nodes, residual = (
        Subject(wrapped, pairs, (), np.random.default_rng(0), own) for own in ("nodes", "residual")
    )
    ((_, values, gradients),) = clean_traces(model, nodes)
    expected = [(a[1:] @ g[1:].mean(0)).relu().sum() for a, g in zip(values, gradients, strict=True)]
    assert_close(claim_of("grad-cam", nodes).scores, torch.stack(expected), **CLOSE)

    streams, ends = brute_force.streams(model, pairs[0].clean_ids), last_tokens(pairs[0], "clean")
    expected = [
        (streams[site.layer, ends[site.region]] @ gradients[5 * site.layer + 4][1:].mean(0)).relu().item()
        if site.region in ends
        else 0
        for site in residual.sites
    ]
    assert_close(claim_of("grad-cam", residual).scores, torch.tensor(expected), **CLOSE)
