"""How far a mean of runs can be trusted, from the resampling of its pairs and the spread between its seeds.

    variance = var(the mean's replicates) + Σ s² / n

The sum is over groups of tasks that have the same n seeds, and s² is the variance between those seeds of the
group's part in the mean. The interval takes Student's t, with Welch and Satterthwaite's degrees of freedom.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truepatch.records.scores import UNBOUNDED, Z_95, Score, clipped
from truepatch.records.types import Estimate

ROUNDING = 1e-4
"""Replicates have four decimals, so a smaller difference is none."""


class Run(NamedTuple):
    """One record's score."""

    task: str
    seed: int
    estimate: Estimate | None
    replicates: Any


@dataclass(frozen=True)
class Mean:
    value: float
    replicates: NDArray[np.float64]
    """[resample]. All methods have the same resamples, so these subtract in pairs."""
    between_seeds: Sequence[tuple[float, int]] = ()
    """Variances, each with its degrees of freedom."""

    @classmethod
    def of(cls, runs: Iterable[Run]) -> "Mean":
        """Each task counts equally, however many seeds it has. Every run must have an estimate."""
        values, replicates = defaultdict(list), defaultdict(list)
        for run in sorted(runs, key=lambda run: run.seed):
            assert run.estimate is not None
            values[run.task].append((run.seed, run.estimate["value"]))
            replicates[run.task].append(run.replicates)
        # A seed that is lucky on one task may be so on the next, so tasks do not count as more seeds.
        by_seeds = defaultdict(list)
        for of_task in values.values():
            seeds, found = zip(*of_task, strict=True)
            by_seeds[seeds].append(found)
        parts = [[sum(one) / len(values) for one in zip(*tasks, strict=True)] for tasks in by_seeds.values()]
        return cls(
            fmean(fmean(value for _, value in of_task) for of_task in values.values()),
            np.mean([np.mean(seeds, axis=0) for seeds in replicates.values()], axis=0),
            [(variance(part) / len(part), len(part) - 1) for part in parts if len(set(part)) > 1],
        )

    def __sub__(self, other: "Mean") -> "Mean":
        """Two methods' seeds are independent, whatever their numbers."""
        spreads = [*self.between_seeds, *other.between_seeds]
        return Mean(self.value - other.value, self.replicates - other.replicates, spreads)

    @property
    def margin(self) -> float:
        """Half of the 95% interval."""
        if not self.between_seeds:
            return Z_95 * self._error
        from scipy.special import stdtrit  # slow to import

        return float(stdtrit(self._freedom, 0.975)) * self._error

    @property
    def p_value(self) -> float:
        """Two-sided, against a true value of 0."""
        from scipy.special import stdtr

        if abs(self.value) <= ROUNDING:
            return 1.0
        return float(2 * stdtr(self._freedom, -abs(self.value) / self._error)) if self._error else 0.0

    def estimate(self, bounds: tuple[float, float] = UNBOUNDED) -> Estimate:
        return clipped(self.value, self.margin, bounds)

    @property
    def _error(self) -> float:
        return math.sqrt(np.var(self.replicates, ddof=1) + sum(spread for spread, _ in self.between_seeds))

    @property
    def _freedom(self) -> float:
        weight = sum(spread**2 / freedom for spread, freedom in self.between_seeds)
        return self._error**4 / weight if weight else math.inf


def mean_estimate(score: Score, runs: Sequence[Run]) -> Estimate | None:
    """None if any run lacks the score."""
    if not runs or not all(run.estimate for run in runs):
        return None
    if len(runs) == 1 and (only := runs[0].estimate):
        return {"value": only["value"], "ci": [*only["ci"]]}
    return Mean.of(runs).estimate(score.bounds)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjustment: those under α can all be rejected, with a chance under α of any false rejection."""
    adjusted, least = [0.0] * len(p_values), 0.0
    for place, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        least = adjusted[index] = min(1.0, max(least, (len(p_values) - place) * p_values[index]))
    return adjusted
