"""Each method against an independent computation of what it claims to be."""

import brute_force
import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

from truepatch import Skip
from truepatch.methods.harness.discovery import find_method

EYE = torch.eye(15, dtype=torch.float64)
CLOSE = {"atol": 1e-4, "rtol": 1e-3, "check_dtype": False}


def claim_of(name, subject, **parameters):
    return find_method(name).method(subject, **parameters)


def exact(subject, gates):
    return brute_force.effects(tiny.hf_model("gpt2").double(), subject.pairs, gates)


def slopes(subject, at):
    """Central differences in float64."""
    return (exact(subject, at + 1e-4 * EYE) - exact(subject, at - 1e-4 * EYE)) / 2e-4


def test_activation_patching_is_each_site_alone(subject_of):
    subject = subject_of()
    assert_close(claim_of("activation-patching", subject).scores, exact(subject, EYE), **CLOSE)


def test_attribution_patching_is_the_slope_at_the_corrupt_run(subject_of):
    subject = subject_of()
    assert_close(claim_of("attribution-patching", subject).scores, slopes(subject, 0), **CLOSE)


def test_integrated_gradients_is_complete_and_says_when_it_is_not(subject_of):
    subject = subject_of()
    total = exact(subject, torch.ones(1, 15)).item()
    fine, coarse = (claim_of("integrated-gradients", subject, steps=steps) for steps in (16, 1))
    assert fine.scores.sum().item() == pytest.approx(total, abs=1e-4)
    assert_close(coarse.scores, slopes(subject, 0.5), **CLOSE)  # one node is the midpoint rule
    assert coarse.diagnostics["completeness_error"] == pytest.approx(
        coarse.scores.sum().item() - total, abs=1e-4
    )
    assert abs(coarse.diagnostics["completeness_error"]) > 1e-3  # ten times the tolerance above


@pytest.mark.parametrize("family", [*tiny.FAST_FAMILIES, "qwen2-hooks"])
def test_direct_logit_attribution_sums_to_the_logit_difference(subject_of, family):
    subject = subject_of(family)
    claim = claim_of("direct-logit-attribution", subject)
    clean = brute_force.metrics(tiny.hf_model(family).double(), subject.pairs, EYE[:1] * 0, "clean").mean()
    total = claim.scores.sum() + claim.diagnostics["embedding_and_biases"]
    assert total.item() == pytest.approx(clean.item(), abs=1e-5)


def test_activation_magnitude_is_the_norm_of_the_difference(subject_of):
    subject, model, seen = subject_of(), tiny.hf_model("gpt2"), []
    projection = model.transformer.h[1].attn.c_proj
    projection.register_forward_pre_hook(
        lambda _, z: seen.append(z[0][0, :, 16:24] @ projection.weight[16:24])
    )
    norms = []
    for pair in subject.pairs:
        for ids in (pair.clean_ids, pair.corrupt_ids):
            model(torch.tensor([ids]))
        norms.append(torch.stack([seen[-2][a] - seen[-1][b] for a, b in pair.alignment]).norm().item())
    assert claim_of("activation-magnitude", subject).scores[7].item() == pytest.approx(
        np.mean(norms), rel=1e-4
    )


def test_the_controls(subject_of):
    subject = subject_of()
    prior = dict(
        zip((site.name for site in subject.sites), claim_of("layer-prior", subject).scores, strict=True)
    )
    assert (
        prior["m0"]
        > prior["m2"]
        > prior["m1"]
        > prior["a2.h0"]
        == prior["a2.h3"]
        > prior["a1.h0"]
        > prior["a0.h0"]
    )
    assert claim_of("whole-state", subject).circuit == subject.sites
    draws = [tuple(claim.scores) for seed in (0, 1) for claim in claim_of("random", subject_of(seed=seed))]
    assert len(set(draws)) == 40


def test_a_loss_on_the_metric_differentiates_through_the_callers_own_graph(subject_of):
    subject, reference = subject_of(), tiny.hf_model("gpt2").double()
    logits = torch.linspace(-1, 1, 15, requires_grad=True)
    (ours,) = torch.autograd.grad(subject.metric(logits.sigmoid(), base="clean").square().sum(), logits)
    loss = sum(brute_force.metric(reference, pair, logits.sigmoid(), "clean") ** 2 for pair in subject.pairs)
    assert_close(ours, torch.autograd.grad(loss, logits)[0], **CLOSE)


def test_the_effect_of_noising_runs_from_clean_to_corrupt(subject_of):
    subject, reference = subject_of(), tiny.hf_model("gpt2").double()
    clean, noised = brute_force.metrics(
        reference, subject.pairs, torch.stack([EYE[4] * 0, EYE[4]]), "clean"
    ).mean(1)
    corrupt = brute_force.metrics(reference, subject.pairs, EYE[:1] * 0).mean()
    assert_close(subject.effect(EYE[4], base="clean"), (noised - clean) / (corrupt - clean), **CLOSE)


def test_train_is_other_pairs_and_skips_when_there_are_none(subject_of):
    subject = subject_of()
    assert subject.train.metric(subject.gates()).shape == (2,)
    with pytest.raises(Skip, match="no train split"):
        _ = subject.train.train
