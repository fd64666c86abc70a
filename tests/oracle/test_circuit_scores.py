"""The circuit scores' formulas, against numbers worked out by hand and against plain loops."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.scoring.circuit_scores import (
    BestCurve,
    ClaimedCircuits,
    Helpers,
    circuit_sizes,
    first_size,
    recovery_at,
    score_circuits,
    shuffled_tops,
    why_no_circuits,
)
from truepatch.oracle.scoring.estimates import resample_groups
from truepatch.oracle.scoring.site_scores import ranking

N = 2**16
"""Its sizes are 16, 32, … 32,768."""
BEST = BestCurve("best", np.array([0.2, 0.4, 0.6, 1, *[1] * 8]))
"""It reaches 0.8 half way from 64 to 128."""
GAPS = np.array([1.0, 3, 2, 2, 4, 1, 2, 1])
NONE_HELP = Helpers(np.zeros(N, bool), "oracle")


def scored(recovery_of, *, scores=None, size=None, best=BEST, draws=1):
    """Each pair recovers `recovery_of(the circuit's size)` of its gap, whatever is let in."""
    claim = CheckedClaim(scores, None if size is None else np.arange(N) < size)
    circuits = ClaimedCircuits([claim] * draws, "oracle")
    errors = np.abs(1 - np.array([*map(recovery_of, circuits.members.sum(1))]))[:, None] * GAPS
    packed = circuits.pack_errors(np.vstack([GAPS, errors, errors, errors]), range(len(GAPS)), NONE_HELP)
    return score_circuits(packed, best)


def values(circuit):
    return [circuit[key] and circuit[key]["value"] for key in ("faithfulness", "sufficiency", "minimality")]


def by_doubling(size):
    """−0.1 at 16, and 0.1 more with each doubling."""
    return (math.log2(size) - 5) / 10


def test_gpt2s_sizes():
    assert circuit_sizes(156).tolist() == [4, 5, 7, 9, 12, 17, 23, 32, 44, 61, 83, 114]


def test_a_ranking():
    circuit = scored(by_doubling, scores=np.arange(N, dtype=float))
    assert values(circuit) == pytest.approx([5.5 / 12, 0.15, 2**6.5 / 2**13], abs=1e-4)
    assert circuit["recovery"] == pytest.approx(np.arange(-1, 11) / 10, abs=1e-4)
    assert (circuit["source"], circuit["set"]) == ("measured", None)


def test_overshooting_costs_as_much_as_falling_short():
    short, over = (
        scored(lambda _, r=recovery: r, scores=np.arange(N, dtype=float)) for recovery in (0.7, 1.3)
    )
    assert values(short) == values(over)
    assert short["minimality"]["value"] == pytest.approx(2**6.5 / 2 ** (15 + 1 / 3), abs=1e-5)  # r is 1 at n


@pytest.mark.parametrize(
    ("recovery", "size", "minimality"),
    [(0.6, 128, 0.5), (0.6, 32, 2), (1, 256, 2 ** (6 + 7 / 8) / 256), (0.49, 8, None)],
)
def test_a_set(recovery, size, minimality):
    circuit = scored(lambda _: recovery, size=size)
    assert values(circuit) == pytest.approx([None, recovery, minimality], abs=1e-3)
    assert circuit["reasons"].keys() == {"faithfulness", "alone"} | (
        {"minimality"} if minimality is None else set()
    )


def test_a_claim_with_both_is_scored_by_its_ranking_and_its_set_apart():
    scores = np.arange(N, dtype=float)
    both = scored(by_doubling, scores=scores, size=2**11)
    assert values(both) == values(scored(by_doubling, scores=scores))
    assert both["set"] == scored(by_doubling, size=2**11)["set"]
    assert both["set"]["minimality"]["value"] == pytest.approx(64 / 2**11, abs=1e-4)


@pytest.mark.parametrize("best", [None, BestCurve("weak", np.full(12, 0.79))])
def test_without_a_best_known_size_only_what_needs_none_is_given(best):
    assert values(scored(by_doubling, scores=np.ones(N), best=best)) == [pytest.approx(5.5 / 12), None, None]
    assert values(scored(lambda _: 0.9, size=9, best=best)) == [None, pytest.approx(0.9), None]


def on_an_additive_model(effects, claim, earlier=None):
    """`effects` are [site, pair], and a circuit falls short by those of the sites that it lacks."""
    circuits, helpers = ClaimedCircuits([claim], "oracle"), Helpers(effects.sum(1) > 0, "oracle")
    errors = abs(~circuits.list_circuits(helpers, earlier) @ effects)
    return circuits.pack_errors(errors, range(effects.shape[1]), helpers, earlier)


@pytest.mark.parametrize("seed", range(5))
def test_the_worst_case_is_the_least_of_three_totals_in_each_resample(seed):
    rng = np.random.default_rng(seed)
    effects, scores = rng.normal(0.3, 1, (30, 1)) + rng.normal(0, 0.5, (30, 9)), rng.random(30)
    helps, places = effects.sum(1) > 0, np.argsort(np.argsort(-scores))
    found = score_circuits(on_an_additive_model(effects, CheckedClaim(scores, places < 20)), None)

    def worst(size, weights):
        cases = [(places < size) | let_in for let_in in (False, helps, ~helps)]
        return min(
            1 - weights @ abs(effects[~case].sum(0)) / (weights @ abs(effects.sum(0))) for case in cases
        )

    curves = [[worst(size, weights) for size in found["sizes"]] for weights in resample_groups(range(9), 1)]
    areas = np.clip(curves, 0, None).mean(1)
    assert found["worst"] == pytest.approx(curves[0], abs=2e-4)
    assert [found["faithfulness"]["value"], *found["replicates"]["faithfulness"]] == pytest.approx(
        areas, abs=2e-4
    )
    assert found["set"]["worst"]["value"] == pytest.approx(worst(20, np.ones(9)), abs=2e-4)
    assert found["faithfulness"]["value"] <= found["alone"]["value"]


def test_leaving_out_two_sites_that_cancel_wins_the_area_alone_and_loses_circuit_f():
    effects = np.array([5, -5, 4, 3, 2, 1, *[0] * 50])[:, None] * np.ones(4)
    whole, cancelling = (
        score_circuits(on_an_additive_model(effects, CheckedClaim(scores, None)), None)
        for scores in (abs(effects[:, 0]), np.array([0, 0, *range(54, 0, -1)], float))
    )
    assert cancelling["alone"]["value"] > whole["alone"]["value"] + 0.05
    assert cancelling["faithfulness"]["value"] < 0.5 < 0.75 < whole["faithfulness"]["value"]


def test_errors_from_before_the_worst_case_are_kept_and_only_the_new_circuits_are_run():
    effects, claim = np.random.default_rng(0).normal(1, 1, (30, 9)), CheckedClaim(np.arange(30.0), None)
    whole = on_an_additive_model(effects, claim)
    earlier = {key: value for key, value in whole.items() if key != "let_in"}
    assert on_an_additive_model(effects, claim, earlier) == whole
    old, new = score_circuits(earlier, None), score_circuits(whole, None)
    assert (old["faithfulness"], old["worst"], old["alone"]) == (None, [], new["alone"])
    assert "truepatch verify" in old["reasons"]["faithfulness"]


def test_only_the_first_five_draws_count():
    draws = [CheckedClaim(np.random.default_rng(seed).random(40), None) for seed in range(7)]
    assert ClaimedCircuits(draws, "o").sha256 == ClaimedCircuits(draws[:5], "o").sha256
    assert ClaimedCircuits(draws, "o").sha256 != ClaimedCircuits(draws[:4], "o").sha256
    assert ClaimedCircuits(draws, "o").sha256 != ClaimedCircuits(draws, "another").sha256
    assert "rankings and others are sets" in why_no_circuits(
        [draws[0], CheckedClaim(None, np.ones(40, bool))]
    )


@given(st.lists(st.integers(-3, 3), min_size=3, max_size=60))
def test_a_top_set_has_the_largest_magnitudes_whatever_the_shuffle(scores):
    scores = np.array(scores, dtype=float)
    for size, shuffles in zip(circuit_sizes(len(scores)), shuffled_tops(scores), strict=True):
        assert set(np.flatnonzero(shuffles[0])) == set(ranking(scores)[:size])
        for members in shuffles:
            assert sorted(abs(scores[members])) == sorted(abs(scores))[-size:]


@given(
    st.lists(st.floats(-1, 1), min_size=12, max_size=12), st.floats(0.05, 0.95), st.sampled_from([54, 156, N])
)
def test_the_first_size_reaches_its_level_and_no_earlier_one_does(curve, level, n_sites):
    curve, sizes = np.array(curve), circuit_sizes(n_sites)
    size = first_size(curve, level, n_sites)
    assert (curve[sizes < size - 1e-6] < level).all()
    if len(set(sizes)) == 12:
        assert recovery_at(curve, size, n_sites) == pytest.approx(max(level, curve[0]), abs=1e-6)
