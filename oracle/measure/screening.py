"""Choosing which single patches to run exactly, so that every mean effect is within a tolerance.

A *cell* is one site on one pair. Each has a linear estimate, and a scale for that estimate's error:

    scale = its risk + half of the site's mean risk + the tolerance

A site's *rate* is its error for each unit of scale, in the cells that have been run. A site with few of those
leans on the *bad rate*, which 99% of the sites are under. The error allowed for in a site's other cells is

    bound = (4 × its rate × their total scale + 20 × the bad rate × their largest scale) / the number of pairs

The second term is for one cell that is far worse than the rest, which few pairs do not average away. A site
with no cell run gets four times that bound. A site's cells are run from the largest scale down until its
bound is under the tolerance, so a site that cannot be vouched for is run on every pair. An audit then
finishes a random sample of the sites. If one was off by more than its bound, all bounds are doubled, and the
screen goes on. So the tolerance is measured, not proved.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from truepatch.oracle.core.effects import Flags, Floats
from truepatch.records.types import Screen

RULE = 2
"""Raise it when the risks or the choice change, so that no build goes on from another rule's checkpoints."""

_MARGIN, _OUTLIER_MARGIN = 4.0, 20.0
_UNTRIED_MARGIN = 4.0
"""The worst of all sites may be among those that have not been run on any pair."""
_BAD_QUANTILE = 0.99
_LEAST_BAD_RATE = 0.01
"""The first cells may all be lucky ones."""
_FIRST_SITES, _FIRST_SHARE = 16, 1 / 8
_AUDITED = (4, 128)
"""The fewest and the most sites; between them, one in fifty."""
_MOST_PAIRS, _MOST_CELLS = 64, 2**23
_COARSEST_STEP = 2.5e-5
"""Under a wide tolerance, the small sites' estimates still order them."""


def pairs_at_once(n_sites: int) -> int:
    """Return how many pairs to screen together. The more there are, the smaller a share is run exactly."""
    return max(1, min(_MOST_PAIRS, _MOST_CELLS // n_sites))


def storage_step(tolerance: float) -> float:
    """Return the step, in effect, to which a large oracle's screened values are rounded."""
    return min(tolerance / 4, _COARSEST_STEP)


def screened(
    estimates: Floats, risks: Floats, exact: Callable[[Flags], Floats], tolerance: float, step: float = 0
) -> tuple[Floats, Screen]:
    """Return `estimates` with enough cells replaced by their exact values, and what the screen reports.

    All arrays are [site, pair], in units of effect. `exact` gives the values of the cells that are set. If
    the values will be rounded to `step`, half of that counts toward the error.
    """
    n_sites, n_pairs = estimates.shape
    if n_pairs == 1:  # if that pair's gradient is saturated, nothing shows what a site can do
        return exact(np.ones(estimates.shape, dtype=bool)), unscreened(tolerance)
    scales = np.abs(risks)
    # With the tolerance added, float32's noise in a cell without risk is not taken for a vast rate.
    scales += scales.mean(1, keepdims=True) / 2 + tolerance
    places = np.argsort(-scales, axis=1).argsort(axis=1)
    # Of the cells that are left, each [site, how many cells have been run].
    largest = np.pad(-np.sort(-scales, axis=1), [(0, 0), (0, 1)]) / n_pairs
    total = largest[:, ::-1].cumsum(1)[:, ::-1]
    values, done, sites = estimates.copy(), np.zeros(n_sites, dtype=int), np.arange(n_sites)

    def run_to(counts: NDArray[np.int_]) -> None:
        wanted = (places >= done[:, None]) & (places < counts[:, None])
        values[wanted] = exact(wanted)[wanted]
        np.maximum(done, counts, out=done)

    def bound_errors() -> Floats:
        seen = np.sum(scales, 1, where=places < done[:, None])
        rates = np.abs(values - estimates).sum(1) / np.maximum(seen, 1e-30)
        bad = np.maximum(np.quantile(rates[done > 0], _BAD_QUANTILE), _LEAST_BAD_RATE)
        rates = rates * done / (done + 1) + bad / (done + 1) ** 1.5
        bounds: Floats = _MARGIN * rates[:, None] * total + _OUTLIER_MARGIN * bad * largest
        bounds[:, 0] *= _UNTRIED_MARGIN
        # A gradient that has overflowed vouches for nothing.
        return np.where(total == 0, 0, np.where(np.isnan(bounds), np.inf, bounds))

    first = max(1, int(n_pairs * _FIRST_SHARE))
    run_to(first * np.isin(sites, np.argsort(-total[:, 0])[: max(_FIRST_SITES, n_sites // 100)]))
    rng, caution, has_passed = np.random.default_rng(0), 1, False
    while True:
        bounds = caution * bound_errors()
        counts = np.minimum((bounds > tolerance - step / 2).sum(1), np.where(done > 0, n_pairs, first))
        if (counts > done).any():
            run_to(counts)
            continue
        allowed = bounds[sites, done]
        if has_passed:
            return values, {
                "tolerance": tolerance,
                "exact_share": float(done.mean() / n_pairs),
                "audit_error": float(allowed.max() + step / 2),
            }
        unfinished = np.flatnonzero(done < n_pairs)
        audited = rng.permutation(unfinished)[: np.clip(len(unfinished) // 50, *_AUDITED)]
        before = values[audited].mean(1)
        run_to(n_pairs * np.isin(sites, audited))
        has_passed = bool((np.abs(values[audited].mean(1) - before) <= allowed[audited]).all())
        if not has_passed:
            caution *= 2


def unscreened(tolerance: float) -> Screen:
    return {"tolerance": tolerance, "exact_share": 1.0, "audit_error": 0.0}


def combined(groups: Sequence[tuple[Screen, int]]) -> Screen:
    """Return one report for groups that were screened apart. Each comes with its number of pairs."""
    screens, pairs = zip(*groups, strict=True)
    return {
        "tolerance": screens[0]["tolerance"],
        "exact_share": float(np.average([screen["exact_share"] for screen in screens], weights=pairs)),
        "audit_error": max(screen["audit_error"] for screen in screens),
    }
