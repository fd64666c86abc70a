"""How far a mean of runs can be trusted, from the resampling of its pairs and the spread between its seeds.

    variance = var(the mean's replicates) + Σ s² / n

The sum is over groups of tasks that have the same n seeds, and s² is the variance between those seeds of the
group's part in the mean. The interval takes Student's t, with Welch and Satterthwaite's degrees of freedom.
A lead across tasks has one more such term, in which the n tasks take the place of the seeds.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truepatch.compare.rows import grouped
from truepatch.records.scores import SWAP_SCORES, UNBOUNDED, Z_95, Score, clipped
from truepatch.records.types import Estimate, Record

_ROUNDING = 1e-4
"""Replicates have four decimals, so a smaller difference is none."""
_OF_SWAPS = {score.key for score in SWAP_SCORES}


class Run(NamedTuple):
    """One record's score."""

    task: str
    seed: int
    estimate: Estimate
    replicates: Any


@dataclass(frozen=True)
class Mean:
    value: float
    replicates: NDArray[np.float64]
    """[resample]. All methods have the same resamples, so these subtract in pairs."""
    spreads: Sequence[tuple[float, int]] = ()
    """The variances that seeds or tasks add, each with its degrees of freedom."""

    @classmethod
    def of(cls, runs: Iterable[Run]) -> "Mean":
        """Return the mean in which each task counts equally, however many seeds it has."""
        tasks = grouped(sorted(runs, key=lambda run: run.seed), lambda run: run.task).values()
        # A seed that is lucky on one task may be so on the next, so tasks do not count as more seeds.
        parts = [
            [sum(run.estimate["value"] for run in seed) / len(tasks) for seed in zip(*group, strict=True)]
            for group in grouped(tasks, lambda task: tuple(run.seed for run in task)).values()
        ]
        return cls(
            fmean(fmean(run.estimate["value"] for run in task) for task in tasks),
            np.mean([np.mean([run.replicates for run in task], axis=0) for task in tasks], axis=0),
            [(variance(part) / len(part), len(part) - 1) for part in parts if len(set(part)) > 1],
        )

    def __sub__(self, other: "Mean") -> "Mean":
        """Return the paired difference. Two methods' seeds are independent, whatever their numbers."""
        spreads = [*self.spreads, *other.spreads]
        return Mean(self.value - other.value, self.replicates - other.replicates, spreads)

    def across_tasks(self, by_task: Sequence[float]) -> "Mean":
        """Return the mean of these values with the tasks resampled too, as a sample of those it might meet.

        Drawing n of them again and again has the variance s² (n − 1) / n², and s² / n takes out its bias.
        """
        if len(set(by_task)) < 2:
            return self
        spread = variance(by_task) / len(by_task), len(by_task) - 1
        return Mean(self.value, self.replicates, [*self.spreads, spread])

    @property
    def margin(self) -> float:
        """Half of the 95% interval."""
        if not self.spreads:
            return Z_95 * self._error
        from scipy.special import stdtrit  # slow to import

        return float(stdtrit(self._freedom, 0.975)) * self._error

    @property
    def is_clear(self) -> bool:
        """Whether its 95% interval leaves out 0."""
        return abs(self.value) > max(_ROUNDING, self.margin)

    @property
    def p_value(self) -> float:
        """The two-sided p, against a true value of 0."""
        from scipy.special import stdtr

        if abs(self.value) <= _ROUNDING:
            return 1.0
        return float(2 * stdtr(self._freedom, -abs(self.value) / self._error)) if self._error else 0.0

    def estimate(self, bounds: tuple[float, float] = UNBOUNDED) -> Estimate:
        return clipped(self.value, self.margin, bounds)

    @property
    def _error(self) -> float:
        return math.sqrt(np.var(self.replicates, ddof=1) + sum(spread for spread, _ in self.spreads))

    @property
    def _freedom(self) -> float:
        weight = sum(spread**2 / freedom for spread, freedom in self.spreads)
        return self._error**4 / weight if weight else math.inf


def mean_of(score: Score, records: Sequence[Record]) -> Mean:
    """Return the mean of a score that all the records have."""
    runs = _runs(score, records)
    return Mean.of(runs) if len(runs) > 1 else Mean(runs[0].estimate["value"], np.array(runs[0].replicates))


def lead_over(score: Score, ours: Sequence[Record], theirs: Sequence[Record]) -> Mean:
    """Return our mean less theirs, on the same tasks. Over several, it is a lead across tasks."""
    return leads_among(score, [theirs, ours])[1][0]


def leads_among(score: Score, methods: Sequence[Sequence[Record]]) -> list[list[Mean]]:
    """Return each method's `lead_over` each of those before it."""
    means = [mean_of(score, records) for records in methods]
    tasks = (grouped(records, lambda record: record["oracle"]["sha256"]).items() for records in methods)
    by_task = [{task: mean_of(score, records).value for task, records in its} for its in tasks]
    return [
        [
            (means[i] - means[j]).across_tasks([value - by_task[j][task] for task, value in ours.items()])
            for j in range(i)
        ]
        for i, ours in enumerate(by_task)
    ]


def mean_estimate(score: Score, records: Sequence[Record]) -> Estimate | None:
    """Return the score's mean and interval, or None if any of the records lacks it."""
    runs = _runs(score, records)
    if not runs or len(runs) < len(records):
        return None
    if len(runs) == 1:
        return {"value": runs[0].estimate["value"], "ci": [*runs[0].estimate["ci"]]}
    return Mean.of(runs).estimate(score.bounds)


def _runs(score: Score, records: Sequence[Record]) -> list[Run]:
    """Return a run for each record that has the score."""
    runs = []
    for record in records:
        part: Any = record["swaps"] if score.key in _OF_SWAPS else record["scores"]
        if score.within == "verified":
            latest = record["verifications"][-1]
            part = {**latest["results"], "replicates": latest["replicates"]}
        elif score.within and part:
            part = part[score.within]
        if part and (found := part[score.name]):
            replicates = part["replicates"][score.name]
            runs.append(
                Run((record["oracle"] or record["task"])["sha256"], record["seed"], found, replicates)
            )
    return runs


def holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's adjusted p: rejecting all under α has a chance under α of any false rejection."""
    adjusted, least = [0.0] * len(p_values), 0.0
    for place, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        least = adjusted[index] = min(1.0, max(least, (len(p_values) - place) * p_values[index]))
    return adjusted
