"""The methods that train a mask or sweep a threshold, and the runs under masks that they rest on."""

from dataclasses import replace
from functools import cache

import brute_edges
import brute_force
import numpy as np
import planted
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from truepatch import Claim, Subject
from truepatch.methods import matryoshka_attribution, ugs
from truepatch.methods.harness.discovery import find_method
from truepatch.methods.parts import training, worst_case
from truepatch.methods.parts.requirements import positive_numbers
from truepatch.oracle.engine.shared.cost import FlopCounter

CLOSE = {"atol": 3e-4, "rtol": 2e-3, "check_dtype": False}


@cache
def planted_model():
    network = planted.hf_model()
    unembedding = network.lm_head.weight.data
    unembedding *= 4 * (unembedding.norm(dim=1, keepdim=True) < 0.51)  # KL would see the decoys' logits
    return tiny.wrap(network)


def planted_subject(track):
    model = planted_model()
    pairs = model.tokenizer.tokenize_all(planted.pairs(8))
    return Subject(model, pairs[:4], pairs[4:], np.random.default_rng(0), track)


def claim_of(name, subject, **parameters):
    torch.manual_seed(0)
    return find_method(name).method(subject, **parameters)


def best(subject, claim, count):
    return {subject.sites[index].name for index in torch.as_tensor(claim.scores).topk(count).indices}


@pytest.mark.parametrize("track", ["nodes", "edges"])
@pytest.mark.parametrize("family", ["gpt2", "neox", "llama", "gemma2", "qwen2-hooks"])
def test_each_pair_under_its_own_sparse_mask_has_the_value_and_slope_of_brute_force(family, track):
    model, network = tiny.model(family), tiny.hf_model(family).double()
    pairs = tiny.labelled_pairs(model, 4, seed=1)
    subject = Subject(model, pairs, (), np.random.default_rng(0), track)
    generator = torch.Generator().manual_seed(0)
    is_open = torch.rand(len(subject.sites), generator=generator) < (0.5 if track == "nodes" else 0.3)
    masks = (is_open * (0.1 + 0.9 * torch.rand(4, len(is_open), generator=generator))).requires_grad_()
    shortfalls = training.runner_of(subject, pairs).masked(masks)
    (slopes,) = torch.autograd.grad(shortfalls.sum(), masks)

    for pair, mask, shortfall, slope in zip(pairs, masks.detach().double(), shortfalls, slopes, strict=True):
        gates = (1 - mask).requires_grad_()
        if track == "nodes":
            masked = brute_force.metric(network, pair, gates, "clean")
        else:
            masked = brute_edges.metric(network, pair, brute_edges.named(subject.edges, gates), "clean")
        whole = pair.contrast(network(torch.tensor([pair.clean_ids])).logits[0, -1])
        assert shortfall.item() == pytest.approx((whole - masked).item(), abs=3e-4)
        assert_close(slope[is_open], torch.autograd.grad(masked, gates)[0][is_open], **CLOSE)


@pytest.mark.parametrize("track", ["nodes", "edges"])
def test_a_sparse_mask_costs_only_its_own_nodes_and_its_divergence_is_the_subjects(track):
    subject = planted_subject(track)
    runner, truth = training.runner_of(subject, subject.pairs), planted.NODES | planted.EDGES
    sparse = torch.tensor([0.7 * (site.name in truth) for site in subject.sites])
    expected = subject.divergence(1 - sparse, base="clean")
    assert_close(runner.masked(sparse, divergence=True), expected, **CLOSE)
    assert_close(runner.masked(0 * sparse), torch.from_numpy(runner.gaps), **CLOSE)
    with FlopCounter() as few:
        runner.masked(sparse)
    with FlopCounter() as every:
        runner.masked(subject.gates(0.7))
    assert few.flops < every.flops / 2


@pytest.mark.parametrize("track", ["nodes", pytest.param("edges", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("subnetwork-probing", {"steps": 60, "exponents": "0.65"}),
        ("edge-pruning", {"steps": 150, "exponents": "0.65"}),
        ("ugs", {"steps": 80, "exponents": "0.9"}),
        ("matryoshka-attribution", {"steps": 80}),
        ("matryoshka-attribution", {"steps": 120, "sizes": "log", "loss": "cmd"}),
        ("matryoshka-attribution", {"steps": 120, "sizes": "log", "loss": "worst"}),
        ("nested-circuits", {"effort": 0.1}),
        ("acdc-sweep", {"thresholds": "10, 0.001"}),
    ],
)
def test_the_planted_circuit_is_ranked_first(name, parameters, track):
    subject, truth = planted_subject(track), planted.NODES if track == "nodes" else planted.EDGES
    assert best(subject, claim_of(name, subject, **parameters), len(truth)) == set(truth)


@pytest.mark.parametrize(("track", "exponent"), [("nodes", 0.75), ("edges", 0.5)])
def test_edge_pruning_reaches_its_target_size(track, exponent):
    subject = planted_subject(track)
    claim = claim_of("edge-pruning", subject, exponents=str(exponent))
    assert len(claim.circuit) == pytest.approx(len(subject.sites) ** exponent, rel=0.2)


def test_a_sweep_keeps_the_ranking_that_is_best_on_train_and_reads_no_other_pairs():
    subject = planted_subject("nodes")
    subject.pairs = ()
    right = torch.tensor([planted.NODES.get(site.name, 0.0) for site in subject.sites])
    claims = {1: Claim(1 - right), 2: Claim(right, diagnostics={"kept": 4}), 3: Claim(right.roll(1))}
    chosen = training.best_of_sweep(subject, "value", claims)
    assert chosen.scores is right
    assert (chosen.diagnostics["value"], chosen.diagnostics["kept"]) == (2, 4)
    # Of the sizes 2, 2, 3, 3, 4, …, two sites carry nothing and three carry ¾.
    assert chosen.diagnostics["train_f_at_2"] == pytest.approx((2 * 0.75 + 8) / 12, abs=0.02)


def test_masks_are_not_trained_on_the_pairs_that_choose_among_them():
    model = tiny.model("gpt2")
    pairs = model.tokenizer.tokenize_all(replace(p, group=i) for i, p in enumerate(tiny.random_pairs(120)))
    subject = Subject(model, pairs[:16], pairs[16:], np.random.default_rng(0))
    trained, choosing = training.training_pairs(subject), training.choosing_pairs(subject)
    assert (len(trained), len(choosing), trained[:16]) == (64, 16, subject.pairs)
    assert not set(map(id, trained)) & set(map(id, choosing))


def test_the_cost_of_a_sweep_is_that_of_all_its_values_and_a_limit_on_tests_ends_it():
    def run(**parameters):
        with FlopCounter() as counted:
            return claim_of("acdc-sweep", planted_subject("nodes"), **parameters), counted.flops

    (_, one), (_, three) = run(thresholds="0.001"), run(thresholds="0.001 0.002 0.003")
    assert three > 1.3 * one  # the unpatched runs are shared
    claim, _ = run(thresholds="0.001 0.002 0.003", tests=16)
    assert [key for key in claim.diagnostics if "_at_" in key] == ["train_f_at_0.001", "train_f_at_0.002"]


@pytest.mark.parametrize("text", ["", "0.1;0.2", "0", "-1", "nan", "inf", "low"])
def test_a_sweep_of_anything_but_positive_numbers_is_refused(text):
    with pytest.raises(ValueError, match="thresholds must be numbers above 0"):
        positive_numbers("thresholds", text)


@given(st.lists(st.floats(-3, 3), min_size=3, max_size=9), st.floats(0.1, 0.9))
def test_the_soft_top_k_sums_to_k_and_has_the_slope_of_its_finite_differences(values, share):
    scores, k = torch.tensor(values).double().requires_grad_(), torch.tensor([[share * len(values)]]).double()
    mask = matryoshka_attribution.sigmoid_top_k(scores, k)[0]
    assert mask.sum().item() == pytest.approx(k.item(), abs=1e-5)
    step = 1e-2 * torch.eye(len(values))[0]
    above, below = (matryoshka_attribution.sigmoid_top_k(scores + s * step, k)[0, 1] for s in (1, -1))
    assert torch.autograd.grad(mask[1], scores)[0][0].item() == pytest.approx(
        (above - below).item() / 2e-2, abs=1e-3
    )


def test_the_gradient_of_ugs_is_what_a_site_is_worth_though_the_loss_is_flat_at_both_ends():
    torch.manual_seed(0)
    theta = torch.tensor([0.1, 0.5, 0.9], requires_grad=True)
    masks = ugs.draw_masks(theta, 100_000)
    assert_close(masks.detach().mean(0), theta.detach(), atol=0.01, rtol=0)
    (3 * masks**2 - 2 * masks**3).sum(1).mean().backward()  # from 0 to 1
    assert_close(theta.grad, torch.ones(3), atol=0.03, rtol=0)


@pytest.mark.parametrize("motif", planted.MOTIFS)
def test_nested_circuits_are_as_good_as_the_true_one_where_single_patches_mislead(motif):
    model, truth = tiny.wrap(planted.motif_model(motif)), planted.MOTIFS[motif]
    pairs = model.tokenizer.tokenize_all(planted.pairs(24, both_ways=False))
    subject = Subject(model, pairs, (), np.random.default_rng(0))
    found = best(subject, claim_of("nested-circuits", subject, effort=0.5), len(truth))
    circuits = np.array([[site.name in members for site in subject.sites] for members in (found, truth)])
    ours, true = training.runner_of(subject, pairs).recovery(circuits)
    assert ours > true - 0.02 > 0.8


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("nested-circuits", {"effort": 0.5}),
        ("matryoshka-attribution", {"steps": 100, "sizes": "log", "loss": "worst"}),
    ],
)
def test_training_on_the_worst_case_keeps_two_sites_whose_errors_cancel(name, parameters):
    model = tiny.wrap(planted.motif_model("cancelling"))
    pairs = model.tokenizer.tokenize_all(planted.pairs(8, both_ways=False))
    subject = Subject(model, pairs, (), np.random.default_rng(0))
    assert best(subject, claim_of(name, subject, **parameters), 3) == set(planted.MOTIFS["cancelling"])


def test_the_three_cases_are_the_circuits_that_the_score_runs():
    model = tiny.wrap(planted.motif_model("cancelling"))
    pairs = model.tokenizer.tokenize_all(planted.pairs(2, both_ways=False))
    subject = Subject(model, pairs, (), np.random.default_rng(0))
    (batch,) = training.Minibatches(subject, 2, copies=worst_case.CASES).all
    mask = torch.tensor([float(site.name == "a0.h0") for site in subject.sites]).expand(2, -1)
    errors = (batch.masked(worst_case.Cases(subject).masks(mask)) / subject.gap).view(3, 2)
    # The heads write 1, −0.3, 0.3 and six times 0.01.
    expected = torch.tensor([0.06, -0.3, 0.36]) / 1.06
    assert errors.mean(1).tolist() == pytest.approx(expected.tolist(), abs=0.02)
