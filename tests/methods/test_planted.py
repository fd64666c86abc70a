"""On a transformer with a planted circuit, the oracle and the perturbation methods have closed forms."""

from pathlib import Path

import numpy as np
import planted
import pytest
import tiny
from numpy.testing import assert_allclose

import truepatch
from truepatch import Subject
from truepatch.methods.harness.discovery import find_method
from truepatch.oracle.store import load_oracle

CHAIN = ("m0", "a1.h2", "m2")


@pytest.fixture(scope="module")
def model():
    return tiny.wrap(planted.hf_model())


@pytest.fixture
def subject(model):
    return Subject(model, model.tokenizer.tokenize_all(planted.pairs(4)), (), np.random.default_rng(0))


@pytest.fixture
def saved(tmp_path):
    planted.hf_model().save_pretrained(tmp_path / "planted")
    tiny.word_tokenizer().save_pretrained(tmp_path / "planted")
    tiny.write_pairs(tmp_path / "pairs.jsonl", planted.pairs(32))
    return {"task": "pairs.jsonl", "model": "planted"}


def claim_of(name, subject, **parameters):
    return find_method(name).method(subject, **parameters)


def spread(subject, chain, direct):
    by_name = dict.fromkeys(CHAIN, chain) | {"a0.h3": direct}
    return np.array([by_name.get(site.name, 0) for site in subject.sites])


@pytest.mark.parametrize(("track", "circuit"), [("nodes", planted.NODES), ("edges", planted.EDGES)])
def test_the_oracle_finds_the_circuit_and_nothing_else(saved, track, circuit):
    sites = truepatch.oracle(**saved, track=track)["sites"]
    (folder,) = Path("results/oracles").glob(f"*/*/{track}")
    oracle = load_oracle(folder)
    for split in (oracle.explain, oracle.heldout):
        assert_allclose(split.effects(), [circuit.get(site, 0) for site in sites], atol=2e-3)


def test_the_decoys_are_as_active_as_the_circuit(subject):
    changes = claim_of("activation-magnitude", subject).scores.numpy()
    assert changes[spread(subject, 1, 1) == 0].min() > 0.25


def test_kernel_shap_shares_a_route_among_its_members(subject):
    claim = claim_of("kernel-shap", subject, samples=4096)
    assert_allclose(claim.scores, spread(subject, 0.25, 0.25), atol=0.03)
    assert claim.scores.sum() == pytest.approx(1, abs=2e-3)
    assert claim.diagnostics["disagreement_at_512"] < claim.diagnostics["disagreement_at_128"]
    assert abs(claim.diagnostics["efficiency_error"]) > 0.01  # no additive model fits a chain


@pytest.mark.parametrize("keep", [0.5, 0.8])
def test_rise_is_the_mean_output_given_that_a_site_is_kept(subject, keep):
    expected = spread(subject, 0.75 * (keep**2 - keep**3), 0.25 * (1 - keep))
    assert_allclose(claim_of("rise", subject, masks=2000, keep=keep).scores, expected, atol=0.012)


def test_lime_is_the_weighted_regression_over_all_masks(subject):
    masks = (np.arange(2**15)[:, None] >> np.arange(15)) & 1
    output = 0.75 * masks[:, spread(subject, 1, 0) > 0].prod(1) + 0.25 * masks @ spread(subject, 0, 1)
    cosine = masks.sum(1) / np.sqrt(15 * np.maximum(masks.sum(1), 1))
    root = np.exp(-((1 - cosine) ** 2) / 0.15**2) ** 0.25
    design = np.column_stack([masks, np.ones(len(masks))])
    expected = np.linalg.lstsq(design * root[:, None], output * root)[0][:-1]
    assert expected[4] > 0.75 / 4 + 0.06  # which is what an unweighted fit gives
    many, few = (claim_of("lime", subject, samples=samples, width=0.15) for samples in (4096, 16))
    assert_allclose(many.scores, expected, atol=0.03)
    assert few.diagnostics["stability_spearman"] < many.diagnostics["stability_spearman"] < 1


def test_occlusion_blurs_credit_over_its_square(subject):
    assert_allclose(claim_of("occlusion", subject, size=1).scores, spread(subject, 0.75, 0.25), atol=2e-3)
    # The squares of layers 0-1 take 0, ¾, 1 and 1 from left to right, and those of layers 1-2 0, ¾, ¾ and ¾.
    upper, lower = np.array([0, 3 / 8, 7 / 8, 1, 1]), np.array([0, 3 / 8, 3 / 4, 3 / 4, 3 / 4])
    assert_allclose(claim_of("occlusion", subject).scores, [*upper, *(upper + lower) / 2, *lower], atol=2e-3)


def test_the_extremal_mask_is_the_smallest_that_keeps_everything(saved):
    record = truepatch.run("extremal-perturbation", **saved, params={"steps": 48, "learning_rate": 0.1})
    named, diagnostics = record["claims"][0]["named"], record["diagnostics"]
    assert set(planted.NODES) <= set(named)
    assert (len(named), diagnostics["area"]) == (6, 0.4)
    assert diagnostics["preserved_at_0.2"] == pytest.approx(0.75, abs=2e-3)  # three sites: the chain
    assert diagnostics["oracle_iou"] in (3 / 6, 4 / 6)  # the chain holds just 90% of the effects


def test_one_link_of_the_chain_is_a_minimal_counterfactual(subject):
    claim = claim_of("minimal-counterfactual", subject)
    assert claim.diagnostics == {"validity": 1, "size": 1}
    assert claim.scores[spread(subject, 1, 0) > 0].sum() == 1


def test_budgeted_patching_is_exact_where_every_pair_agrees(model):
    subject = Subject(model, model.tokenizer.tokenize_all(planted.pairs(24)), (), np.random.default_rng(0))
    assert_allclose(claim_of("budgeted-patching", subject).scores, spread(subject, 0.75, 0.25), atol=2e-3)
