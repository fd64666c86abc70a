"""The methods that corrupt one site of the clean run."""

import brute_edges
import brute_force
import numpy as np
import planted
import pytest
import tiny
import torch
from torch.testing import assert_close

from truepatch import Subject
from truepatch.methods.harness.discovery import find_method


def claim_of(name, subject, **parameters):
    return find_method(name).method(subject, **parameters)


def test_exact_noising_is_what_each_node_loses_alone(subject_of):
    subject, network = subject_of(), tiny.hf_model("gpt2").double()
    found = torch.as_tensor(brute_force.metrics(network, subject.pairs, torch.eye(16)[:, 1:], "clean")).mean(
        1
    )
    expected = (found[0] - found[1:]).float() / subject.gap
    assert_close(claim_of("exact-noising", subject).scores, expected, atol=1e-4, rtol=0)


def test_screened_edges_are_within_the_tolerance_and_eap_is_their_slope():
    model, network = tiny.model("neox"), tiny.hf_model("neox").double()
    subject = Subject(model, tiny.pairs_with_a_gap(model, 4), (), np.random.default_rng(0), "edges")
    exact, screened = (claim_of("exact-noising", subject, tolerance=one) for one in (0.0, 0.01))
    assert screened.diagnostics["exact_share"] < 1
    assert np.abs(screened.scores - exact.scores.numpy()).max() < 0.02
    largest = exact.scores.abs().argmax()
    gates = torch.tensor([[0], [1e-3], [1]]).double() * torch.eye(len(subject.sites))[largest]
    found = torch.as_tensor(brute_edges.metrics(network, subject.pairs, subject.edges, gates, "clean")).mean(
        1
    )
    slight, whole = ((found[0] - found[1:]) / subject.gap).tolist()
    assert exact.scores[largest].item() == pytest.approx(whole, abs=1e-4)
    assert claim_of("eap", subject).scores[largest].item() == pytest.approx(1e3 * slight, abs=3e-3)


def test_co_ablation_has_the_energies_of_brute_force(subject_of):
    subject, network = subject_of().subset([0]), tiny.hf_model("gpt2").double()
    claim = claim_of("conditional-co-ablation", subject, primaries=2, tokens=9)
    names = [site.name for site in subject.sites]

    def logits(*ablated):
        gates = torch.tensor([float(name in ablated) for name in names])
        return torch.as_tensor(
            brute_force.metric(network, subject.pairs[0], gates, "clean", read=lambda row: row)
        )

    top = logits().topk(9)
    p = top.values.softmax(0)

    def energy(name, *seed):
        change = (logits(name, *seed) - logits(*seed))[top.indices]
        return change @ (p.diag() - p.outer(p)) @ change

    alone = {name: energy(name) for name in names}
    seed = sorted((name for name in names if "h" in name), key=alone.get)[-2:]
    assert set(claim.diagnostics["seed"].split()) == set(seed)
    expected = torch.stack([max(alone[name], energy(name, *seed)) for name in names])
    assert_close(claim.scores, expected.float(), atol=1e-5, rtol=2e-3)


def test_co_ablation_finds_the_backup_that_noising_cannot():
    network = planted.motif_model("backup")
    network.transformer.h[2].attn.c_proj.weight.data[0] *= 0.7  # so that the primary has an effect alone
    model = tiny.wrap(network)
    subject = Subject(model, model.tokenizer.tokenize_all(planted.pairs(4)), (), np.random.default_rng(0))
    backup = [site.name for site in subject.sites].index("a2.h0")
    claim = claim_of("conditional-co-ablation", subject, primaries=1)
    assert claim.diagnostics["seed"] == "a0.h0"
    assert claim.scores.argmax() == claim.site_diagnostics["compensation"].nan_to_num().argmax() == backup
    assert abs(claim_of("exact-noising", subject).scores[backup]) < 1e-3
