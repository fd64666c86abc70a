"""Ranks and correlations. scipy.stats has them, but takes longer to import than `score` takes to run."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Numbers = Sequence[float] | NDArray[np.float64]


def ranks(values: Numbers) -> NDArray[np.float64]:
    """Return each value's rank, from 0 for the smallest. Tied values share their mean."""
    _, tie, size = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(size) - (size + 1) / 2)[tie]


def pearson(first: Numbers, second: Numbers) -> float:
    """Return Pearson's correlation, or NaN if either side is constant."""
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else math.nan


def spearman(first: Numbers, second: Numbers) -> float:
    """Return Spearman's rank correlation, or NaN if either side is constant."""
    return pearson(ranks(first), ranks(second))
