"""Success rates of coordinate-swap trials, with their 95% intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import binomtest

from truepatch.records.types import LayerRates, Rate

_RESAMPLES = 10_000


def success_rates(trials: Mapping[str, Sequence[Any]]) -> list[LayerRates]:
    """For each layer, then for all. Only `full_on_all` counts the trials that were skipped."""
    layers, ran = np.array(trials["layer"]), np.array([reason is None for reason in trials["skipped"]])

    def of(arm: str, among: np.ndarray) -> Rate | None:
        successes, ranks = (
            np.array(trials[f"{arm}_{key}"])[among].astype(int) for key in ("success", "rank")
        )
        return rate(int(successes.sum()), len(ranks), float(np.median(ranks))) if len(ranks) else None

    def at(layer: int | None) -> LayerRates:
        here = np.ones_like(ran) if layer is None else layers == layer
        return {
            "layer": layer,
            "trials": int(here.sum()),
            "skipped": int((here & ~ran).sum()),
            "real": of("real", here & ran),
            "control": of("control", here & ran),
            "full": of("full", here & ran),
            "full_on_all": of("full", here),
        }

    return [at(layer) for layer in [*np.unique(layers).tolist(), None]]


def clamped_rates(trials: Mapping[str, Sequence[Any]]) -> dict[str, Rate | None]:
    """A trial for which there was no control token counts in the real arm alone."""

    def of(arm: str) -> Rate | None:
        ranks = [rank for rank in trials[f"{arm}_rank"] if rank is not None]
        successes = sum(map(bool, trials[f"{arm}_success"]))
        return rate(successes, len(ranks), float(np.median(ranks))) if ranks else None

    return {arm: of(arm) for arm in ("real", "control")}


def rate(successes: int, trials: int, median_rank: float) -> Rate:
    """The percentile bootstrap collapses at a rate of 0 or 1. The Clopper-Pearson interval does not."""
    # Resampling the trials is drawing from a binomial. RandomState's stream is the same in every numpy.
    resampled = np.random.RandomState(0).binomial(trials, successes / trials, _RESAMPLES) / trials
    return {
        "successes": successes,
        "value": successes / trials,
        "bootstrap": np.percentile(resampled, [2.5, 97.5]).tolist(),
        "clopper_pearson": [float(end) for end in binomtest(successes, trials).proportion_ci(method="exact")],
        "median_rank": median_rank,
    }
