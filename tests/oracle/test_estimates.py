import dataclasses

import numpy as np
import pytest

from truepatch import Claim
from truepatch.oracle.claims.claim import check_claim
from truepatch.oracle.scoring import site_scores
from truepatch.oracle.scoring.estimates import resamples, score_claims
from truepatch.records.tracks import NODES
from truepatch.tasks.pair import Pair


def graded(oracle, *claims):
    return score_claims([check_claim(claim, oracle.sites, NODES) for claim in claims], oracle)


def test_the_true_effects_score_one_inside_their_interval(ioi_oracle):
    score = graded(ioi_oracle, Claim(ioi_oracle.explain.effects()))["faithfulness"]
    assert score["ci"][0] < score["value"] == score["ci"][1] == 1


def test_replicates_are_the_scores_of_literally_resampled_pairs(ioi_oracle):
    scores, patches = np.random.default_rng(0).normal(size=156), ioi_oracle.explain
    result = graded(ioi_oracle, Claim(scores))
    expected = []
    for counts in resamples(ioi_oracle.splits.explain, 0)[1:]:
        drawn = np.repeat(np.arange(len(counts)), counts.astype(int))
        corrupt = patches.corrupt[drawn].mean()
        effects = (patches.patched[:, drawn].mean(1) - corrupt) / (patches.clean[drawn].mean() - corrupt)
        expected.append(site_scores.faithfulness(scores, effects))
    expected = np.round(expected, 4)  # as they are stored
    assert result["replicates"]["faithfulness"] == pytest.approx(expected, abs=1e-6)
    low, high = result["faithfulness"]["ci"]
    assert high - low == pytest.approx(2 * 1.96 * np.std(expected, ddof=1), abs=1e-5)


def test_a_group_is_resampled_whole():
    pairs = [Pair(clean="a", corrupt="b", answer="c", distractor="d", group=group) for group in "xyxz"]
    counts = resamples(pairs, 0)
    assert (counts[:, 0] == counts[:, 2]).all()
    assert (counts[:, 0] != counts[:, 1]).any()
    assert (counts[:, [0, 1, 3]].sum(1) == 3).all()


def test_the_interval_of_several_draws_includes_their_spread(ioi_oracle):
    draws = np.random.default_rng(0).random((10, 156))
    each = [site_scores.faithfulness(draw, ioi_oracle.explain.effects()) for draw in draws]
    score = graded(ioi_oracle, *map(Claim, draws))["faithfulness"]
    assert score["value"] == pytest.approx(np.mean(each), abs=1e-8)
    assert score["ci"][1] - score["value"] == pytest.approx(1.96 * np.std(each) / 10**0.5, rel=0.2)


def test_axes_that_do_not_apply_are_null_with_a_reason(ioi_oracle):
    empty = graded(ioi_oracle, Claim(circuit=[]))
    assert (empty["faithfulness"], empty["minimality"], empty["sufficiency"]["value"]) == (None, None, 0)
    assert "no scores" in empty["reasons"]["faithfulness"]
    assert "names no site" in empty["reasons"]["minimality"]

    tangled = dataclasses.replace(ioi_oracle, manifest={**ioi_oracle.manifest, "additivity": 0.3})
    result = graded(tangled, Claim(circuit=["m0"]))
    assert result["sufficiency"] is None
    assert "not additive" in result["reasons"]["sufficiency"]


def test_a_given_circuit_overrides_the_top_scores(ioi_oracle):
    result = graded(ioi_oracle, Claim(ioi_oracle.explain.effects(), circuit=["m0"]))
    assert (result["named"], result["faithfulness"]["value"], result["minimality"]["value"]) == (1, 1, 1)
