"""The neuron track, against plain hooks in float64."""

import brute_fine
import numpy as np
import pytest
import tiny
import torch

import truepatch
from truepatch import Subject, TruepatchError
from truepatch.methods.harness.discovery import find_method
from truepatch.oracle.engine.neuron_patcher import NeuronPatcher
from truepatch.oracle.measure.circuits import CircuitRunner
from truepatch.records.tracks import NEURONS

FAST = [*tiny.FAST_FAMILIES, "gemma2"]


def as_sites(model, indices):
    return [(i // model.shape.d_mlp, "neuron", i % model.shape.d_mlp, None) for i in indices]


def subject_of(family):
    model = tiny.model(family)
    return Subject(model, tiny.pairs_with_a_gap(model, 3), (), np.random.default_rng(0), "neurons")


@pytest.mark.parametrize("family", [*FAST, "gpt2-hooks", "qwen2-hooks"])
def test_sets_and_circuits_are_what_plain_hooks_give(family):
    model, exact = tiny.model(family), tiny.hf_model(family).double()
    pairs, n_sites = tiny.pairs_with_a_gap(model, 3), 3 * model.shape.d_mlp
    sets = np.random.default_rng(0).random((2, n_sites)) < [[0.3], [0.8]]
    for gates in (
        sets,
        sets & (np.arange(n_sites) >= n_sites // 3),
        sets & (np.arange(n_sites) > n_sites - 9),
    ):
        expected = [brute_fine.metrics(exact, pairs, as_sites(model, np.flatnonzero(row))) for row in gates]
        found = NeuronPatcher(model, pairs).measure(torch.from_numpy(gates)).patched
        np.testing.assert_allclose(found, expected, atol=1e-4)
    outside = as_sites(model, np.flatnonzero(~sets[0]))
    whole, alone = (brute_fine.metrics(exact, pairs, sites, "clean") for sites in ([], outside))
    np.testing.assert_allclose(
        CircuitRunner(model, NEURONS, pairs).shortfalls(sets)[0], whole - alone, atol=1e-4
    )


@pytest.mark.parametrize("family", FAST)
def test_the_screen_runs_cells_exactly_and_estimates_by_attribution_patching(family):
    subject, model = subject_of(family), tiny.model(family)
    patcher, exact = NeuronPatcher(model, subject.pairs, budget_bytes=2**16), tiny.hf_model(family).double()
    wanted = np.random.default_rng(1).random((len(subject.sites), 3)) < 0.3
    cells = patcher.cells(wanted)
    for site in np.flatnonzero(wanted.any(1))[::17]:
        expected = brute_fine.metrics(exact, subject.pairs, as_sites(model, [site])).numpy()
        np.testing.assert_allclose(cells[site, wanted[site]], expected[wanted[site]], atol=1e-4)
    estimates = patcher.estimated().changes.mean(1) / subject.gap
    np.testing.assert_allclose(estimates, subject.gradient(subject.gates()), atol=1e-5)


@pytest.mark.parametrize("family", ["neox", "qwen2-hooks"])
def test_the_gradient_is_the_slope_of_the_effect(family):
    subject = subject_of(family)
    middle = subject.gates(0.4)
    step = subject.gradient(middle).sign() / 200
    slope = (subject.effect(middle + step) - subject.effect(middle - step)) / 2
    assert subject.gradient(middle) @ step == pytest.approx(slope.item(), rel=0.02)


@pytest.mark.parametrize("family", ["neox", "llama"])
def test_methods_that_read_activations_agree_with_their_formulas(family):
    subject, exact = subject_of(family), tiny.hf_model(family).double()
    norms = []
    for pair in subject.pairs:
        clean, corrupt = (brute_fine.values(exact, ids) for ids in (pair.clean_ids, pair.corrupt_ids))
        here, there = map(list, zip(*pair.alignment, strict=True))
        changes = [clean[layer, "neuron"][here] - corrupt[layer, "neuron"][there] for layer in range(3)]
        norms.append(torch.cat(changes, 1)[..., 0].norm(dim=0))
    magnitudes = find_method("activation-magnitude").method(subject).scores
    np.testing.assert_allclose(magnitudes, torch.stack(norms).mean(0), atol=1e-4)
    relevance = find_method("relevance-patching").method
    of_nodes = relevance(Subject(tiny.model(family), subject.pairs, (), subject.rng)).scores
    np.testing.assert_allclose(relevance(subject).scores.view(3, -1).sum(1), of_nodes[4::5], atol=1e-4)


def test_experts_have_no_neurons():
    with pytest.raises(TruepatchError, match="no one layer of neurons"):
        subject_of("mixtral")


def test_a_record_is_screened_ranked_by_its_circuits_and_read_back(study, cli):
    records = [truepatch.run(name, **study, track="neurons") for name in ("integrated-gradients", "random")]
    assert records[0]["oracle"]["screen"]["tolerance"] == NEURONS.tolerance
    assert records[0]["oracle"]["neurons"] == {"n_layers": 3, "d_mlp": 128}
    shown = cli("leaderboard", **study, track="neurons", format="md").out
    assert "Site scores are screened" in shown
    assert "Ranks are by circuit F" in shown
    assert all(report["valid"] for report in truepatch.validate("results"))
    again = truepatch.score(records[0], **study, name="again")
    assert again["scores"]["circuit"]["faithfulness"] == records[0]["scores"]["circuit"]["faithfulness"]
    assert truepatch.verify(records[0], model="tiny")["drops"]
    exact = truepatch.patch(**study, track="neurons", tolerance=0)["effects"]
    assert truepatch.patch(**study, track="neurons")["effects"] == pytest.approx(exact, abs=3e-4)
    assert "Leave out --circuits" in cli("oracle", "--circuits", **study, track="neurons").err
