import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from truepatch.oracle.core.effects import draw_bank
from truepatch.oracle.scoring import site_scores
from truepatch.oracle.scoring.agreement import agreement

EFFECTS = np.array([0.6, -0.25, 0.1, 0.05])
SCORES = np.array([4, 0.2, -3, 0.2])
HELDOUT = np.array([0.5, -0.3, 0.1, 0.1])
BANK = np.array([[1, 1, 0, 0], [0, 1, 1, 0], [1, 0, 0, 1]], dtype=bool)
JOINT = np.array([0.25, -0.2, 0.55])


def vectors(low, high, size=5):
    return st.lists(st.integers(low, high), min_size=size, max_size=size).map(
        lambda v: np.array(v, dtype=float)
    )


def test_the_worked_example():
    named = site_scores.named_sites(SCORES, EFFECTS)
    assert named.tolist() == [True, False, True, False]
    assert site_scores.faithfulness(SCORES, EFFECTS) == pytest.approx(0.8169, abs=1e-4)
    assert site_scores.sufficiency(named, HELDOUT, BANK, JOINT) == pytest.approx(0.4444, abs=1e-4)
    assert site_scores.minimality(named, EFFECTS) == pytest.approx(0.7)


@given(scores=vectors(-2, 2), effects=vectors(-50, 50))
def test_faithfulness_is_the_mean_over_all_ways_to_break_ties(scores, effects):
    assume(len(set(np.abs(effects))) > 1)
    share, n = np.abs(effects) / np.abs(effects).sum(), len(effects)

    def gain(order):
        return sum((sum(share[i] for i in order[:k]) - k / n) / k for k in range(1, n + 1))

    orders = list(itertools.permutations(range(n)))
    allowed = [o for o in orders if all(abs(scores[a]) >= abs(scores[b]) for a, b in itertools.pairwise(o))]
    expected = np.mean([gain(order) for order in allowed]) / max(map(gain, orders))
    assert site_scores.faithfulness(scores, effects) == pytest.approx(expected, abs=1e-9)


@given(effects=vectors(-50, 50), named=vectors(0, 1))
def test_minimality_is_within_one_site_of_the_smallest_set_that_does_as_much(effects, named):
    named = named.astype(bool)
    assume(named.any() and effects.any())
    share = np.abs(effects) / np.abs(effects).sum()
    target = min(share[named].sum(), 0.9) - 1e-12
    smallest = next(k for k in range(6) if any(sum(c) >= target for c in itertools.combinations(share, k)))
    assert smallest - 1 < site_scores.minimality(named, effects) * named.sum() <= smallest + 1e-9


@given(named=vectors(0, 1, 4), noise=vectors(-3, 3, 3))
def test_sufficiency_matches_a_plain_loop(named, noise):
    joint = JOINT + noise / 100

    def skill(sites):
        errors = [
            abs(y - sum(HELDOUT[i] for i in sites if row[i])) for row, y in zip(BANK, joint, strict=True)
        ]
        return 1 - sum(errors) / sum(abs(joint))

    expected = min(1, max(-1, skill(np.flatnonzero(named)) / skill(range(4))))
    assert site_scores.sufficiency(named.astype(bool), HELDOUT, BANK, joint) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1e-300, -1, 4e307])
def test_scale_and_sign_change_nothing(scale):
    assert site_scores.faithfulness(SCORES * scale, EFFECTS) == site_scores.faithfulness(SCORES, EFFECTS)
    assert site_scores.named_sites(SCORES * scale, EFFECTS).tolist() == [True, False, True, False]


def test_flat_scores_name_no_more_than_the_oracle_needs_and_not_simply_the_first():
    effects = np.array([10.0] * 10 + [0.0] * 90)
    named = site_scores.named_sites(np.ones(100), effects)
    assert named.sum() == 9
    assert named[:10].sum() < 5
    assert not site_scores.named_sites(np.zeros(100), effects).any()


def test_agreement_matches_scipy_and_least_squares():
    rng = np.random.default_rng(0)
    effects = rng.normal(size=40)
    scores = (3 * effects + rng.normal(size=40)).round()  # with ties
    bank = draw_bank(40, 0)
    joint = bank @ effects
    measures = agreement(scores, np.ones(40, dtype=bool), effects, bank, joint)
    assert measures["pearson"] == pytest.approx(stats.pearsonr(scores, effects)[0])
    assert measures["spearman"] == pytest.approx(stats.spearmanr(abs(scores), abs(effects))[0])
    scale = np.linalg.lstsq(scores[:, None], effects)[0]
    assert measures["prediction"] == pytest.approx(
        1 - abs(joint - bank @ (scale * scores)).sum() / abs(joint).sum()
    )


def test_precision_and_sign_agreement_by_hand():
    effects = np.array([9.0, -8, 7, 6, 5, 4, 1])
    arguments = (np.ones(7, dtype=bool), effects, np.eye(7, dtype=bool), effects)
    signed = agreement(np.array([9.0, 8, 7, 6, 1, -5, 2]), *arguments)
    assert (signed["precision_at_5"], signed["sign_agreement"]) == pytest.approx((4 / 5, 28 / 40))
    assert np.isnan(agreement(np.abs(effects), *arguments)["pearson"])


@given(n_sites=st.integers(2, 400))
def test_the_bank_uses_sites_equally_in_sets_of_the_stated_size(n_sites):
    bank = draw_bank(n_sites, seed=0)
    assert len(bank) >= 256
    assert np.ptp(bank.sum(0)) <= 1
    assert max(2, n_sites / 100) <= bank.sum(1).min() <= bank.sum(1).max() <= max(2, n_sites / 10)
