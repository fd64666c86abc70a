"""Choosing which single patches to run exactly, so that every mean effect is within a tolerance.

A *cell* is one site on one pair. Each has a linear estimate, and a scale for that estimate's error:

    scale = √(risk × (|estimate| + the site's mean |estimate|)),  plus half of the site's mean scale

A site's cells are run from the largest scale down, until the rest's total scale, times a margin, times the
error for each unit of scale seen so far, is under the tolerance. A site with few cells run leans on the
worst rates among all sites. A random sample of sites is then finished; if one of them was off by more than
the tolerance, the margin is doubled. So the tolerance is measured, not proved.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from truepatch.oracle.core.effects import Flags, Floats
from truepatch.records.types import Screen

_MARGIN = 3.0
_PRIOR_QUANTILE = 0.97
_FIRST_SITES, _FIRST_SHARE = 16, 1 / 8
_AUDITED = (4, 128)
"""The fewest and the most sites; between them, one in fifty."""
_MOST_PAIRS, _MOST_CELLS = 64, 2**23


def pairs_at_once(n_sites: int) -> int:
    """The more pairs are screened together, the fewer of a site's cells show what it does."""
    return max(1, min(_MOST_PAIRS, _MOST_CELLS // n_sites))


def screened(
    estimates: Floats, risks: Floats, exact: Callable[[Flags], Floats], tolerance: float
) -> tuple[Floats, Screen]:
    """All are [site, pair], in units of effect. `exact` gives the values of the cells that are set."""
    n_sites, n_pairs = estimates.shape
    scales = np.sqrt(np.abs(risks) * (np.abs(estimates) + np.abs(estimates).mean(1, keepdims=True)))
    scales += scales.mean(1, keepdims=True) / 2
    places = np.argsort(-scales, axis=1).argsort(axis=1)
    left = np.sort(scales, axis=1).cumsum(1)[:, ::-1] / n_pairs  # [site, how many cells have been run]
    values, done = estimates.copy(), np.zeros(n_sites, dtype=int)

    def run_to(counts: NDArray[np.int_]) -> None:
        wanted = (places >= done[:, None]) & (places < counts[:, None])
        values[wanted] = exact(wanted)[wanted]
        np.maximum(done, counts, out=done)

    first = max(1, int(n_pairs * _FIRST_SHARE))
    run_to(first * np.isin(np.arange(n_sites), np.argsort(-left[:, 0])[: max(_FIRST_SITES, n_sites // 100)]))
    rng, margin = np.random.default_rng(0), _MARGIN
    while True:
        rates = np.abs(values - estimates).sum(1) / np.maximum(
            np.sum(scales, 1, where=places < done[:, None]), 1e-30
        )
        prior = np.quantile(rates[done > 0], _PRIOR_QUANTILE)
        bounds = margin * (rates * done / (done + 1) + prior / (done + 1) ** 1.5)[:, None] * left
        counts = np.minimum((bounds > tolerance).sum(1), np.where(done > 0, n_pairs, first))
        if (counts > done).any():
            run_to(counts)
            continue
        unfinished = np.flatnonzero(done < n_pairs)
        audited = rng.permutation(unfinished)[: np.clip(len(unfinished) // 50, *_AUDITED)]
        before = values[audited].mean(1)
        run_to(n_pairs * np.isin(np.arange(n_sites), audited))
        error = float(np.abs(values[audited].mean(1) - before).max(initial=0))
        if not error > tolerance:
            return values, {
                "tolerance": tolerance,
                "exact_share": float(done.mean() / n_pairs),
                "audit_error": error,
            }
        margin *= 2


def unscreened(tolerance: float) -> Screen:
    return {"tolerance": tolerance, "exact_share": 1.0, "audit_error": 0.0}


def combined(groups: Sequence[tuple[Screen, int]]) -> Screen:
    """Each group comes with its number of pairs."""
    screens, pairs = zip(*groups, strict=True)
    return {
        "tolerance": screens[0]["tolerance"],
        "exact_share": float(np.average([screen["exact_share"] for screen in screens], weights=pairs)),
        "audit_error": max(screen["audit_error"] for screen in screens),
    }
