"""Ranks and correlations, against scipy's."""

import numpy as np
import pytest
from scipy.stats import rankdata, spearmanr

from truepatch.base.correlation import ranks, spearman


@pytest.mark.parametrize("distinct", [3, 20, 10**9])
def test_ranks_and_their_correlation_are_scipys_with_and_without_ties(distinct):
    first, second = np.random.default_rng(distinct).integers(distinct, size=(2, 50)) / 7
    assert np.array_equal(ranks(first), rankdata(first) - 1)
    assert spearman(first, second) == pytest.approx(spearmanr(first, second).statistic, abs=1e-12)


def test_nothing_correlates_with_a_constant():
    assert np.isnan([spearman([1, 1, 1], [1, 2, 3]), spearman([1, 2, 3], [0, 0, 0])]).all()
