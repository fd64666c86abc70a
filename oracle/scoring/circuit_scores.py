"""Circuit faithfulness, sufficiency and minimality, as docs/reference/scores.md defines them. numpy alone.

With m(C, p) the metric on pair p when every site outside C is corrupted, a circuit's *error* on p is
|m(C, p) − m(all, p)|, and

    recovery(C) = 1 − Σₚ error(C, p) / Σₚ error(∅, p)

A circuit can recover much because the errors of the sites that it leaves out cancel. With H the sites that
help and H′ the rest, its *worst case* is

    worst(C) = min( recovery(C), recovery(C ∪ H), recovery(C ∪ H′) )

A *curve* is one of these for a ranking's top sites, at each of the twelve sizes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, cast

import numpy as np

from truepatch.base.storage import sha256
from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.scoring.estimates import draw_weights, resample_groups
from truepatch.oracle.scoring.site_scores import ranking, top_sets
from truepatch.records.measurement import NO_WORST_CASE
from truepatch.records.scores import ALONE, CIRCUIT_F, CIRCUIT_M, CIRCUIT_S, CIRCUIT_SCORES, Score
from truepatch.records.tracks import NODES, Track
from truepatch.records.types import (
    CircuitErrors,
    CircuitEstimates,
    CircuitScores,
    Errors,
    Estimate,
    HelpersFrom,
    Resampled,
    SetScores,
)

N_SIZES, SHUFFLES, DRAWS = 12, 5, 5
TARGET = 0.8
"""The recovery at which rankings' sizes are compared."""
NO_BEST_KNOWN = "there are no best-known circuits; `truepatch oracle --circuits` finds them"

_LEAST_FOR_M, _MOST_FOR_M = 0.5, 0.95
_UNITS = 10_000
"""Errors are stored as whole numbers, and the empty circuit's mean is this."""


def circuit_sizes(n_sites: int) -> np.ndarray:
    """round(n^(j/16)) for j = 4 … 15."""
    return np.round(n_sites ** (np.arange(4, 16) / 16)).astype(int)


def shuffled_tops(scores: Floats) -> Flags:
    """Return the top sites as [size, shuffle, site]. Shuffles differ only where a size cuts through a tie."""
    sizes = circuit_sizes(len(scores))
    return np.stack([top_sets(ranking(scores, shuffle=number), sizes) for number in range(SHUFFLES)], axis=1)


def why_no_circuits(claims: Sequence[CheckedClaim]) -> str | None:
    if not claims:
        return "there is no claim"
    if any(claim.heads_only for claim in claims):
        return "the claim scores heads alone"
    if all(claim.scores is not None for claim in claims) or all(
        claim.circuit is not None for claim in claims
    ):
        return None
    return "some of its draws are rankings and others are sets"


class Helpers(NamedTuple):
    """The sites whose effect on the `explain` pairs is above 0, and what says so."""

    sites: Flags
    source: HelpersFrom


class ClaimedCircuits:
    """The circuits that stand for a claim's first draws."""

    def __init__(self, claims: Sequence[CheckedClaim], oracle: str) -> None:
        """`oracle` is the hash of the one that they are scored on."""
        self._oracle = oracle
        scores, sets = [claim.scores for claim in claims], [claim.circuit for claim in claims]
        self._rankings = [] if any(one is None for one in scores) else cast(list[Floats], scores[:DRAWS])
        self._sets = [] if any(one is None for one in sets) else cast(list[Flags], sets[:DRAWS])
        self.members: Flags = np.vstack(
            [*(shuffled_tops(ranked).reshape(-1, len(ranked)) for ranked in self._rankings), *self._sets]
        )
        """[circuit, site]."""

    @cached_property
    def sha256(self) -> str:
        """Equal for two claims that have the same circuits, whatever their scores' scale."""
        return sha256(f"{self._oracle} {len(self._rankings)}".encode() + np.packbits(self.members).tobytes())

    def list_circuits(self, helpers: Helpers, earlier: CircuitErrors | None = None) -> Flags:
        """Return what has to be run: no site, its circuits with H, with H′, and alone unless `earlier` is."""
        let_in = [self.members | helpers.sites, self.members | ~helpers.sites]
        return np.vstack([np.zeros_like(helpers.sites), *let_in, *([] if earlier else [self.members])])

    def pack_errors(
        self, errors: Floats, groups: Sequence[int], helpers: Helpers, earlier: CircuitErrors | None = None
    ) -> CircuitErrors:
        """Return the errors [circuit, pair] of `list_circuits`, as a record stores them."""
        in_units = errors * _UNITS / errors[0].mean()
        with_helpers, with_rest, *alone = map(
            self._pack, in_units[1:].reshape(-1, len(self.members), errors.shape[1])
        )
        own: CircuitErrors = earlier or {
            "claim": self.sha256,
            "sites": self.members.shape[1],
            "groups": list(groups),
            "empty": in_units[0].round().astype(int).tolist(),
            "rankings": alone[0]["rankings"],
            "sets": alone[0]["sets"],
            "set_sizes": [int(members.sum()) for members in self._sets],
        }
        return {**own, "let_in": {"helpers_from": helpers.source, "helpers": with_helpers, "rest": with_rest}}

    def _pack(self, errors: Floats) -> Errors:
        of_rankings, of_sets = np.split(errors, [len(errors) - len(self._sets)])
        by_size = of_rankings.reshape(len(self._rankings), N_SIZES, SHUFFLES, errors.shape[1]).mean(2)
        return {
            "rankings": by_size.round().astype(int).tolist(),
            "sets": of_sets.round().astype(int).tolist(),
        }


@dataclass(frozen=True)
class BestCurve:
    """The held-out recovery of the best-known circuit of each size."""

    sha256: str
    recovery: Floats


def first_size(curves: Floats, level: Floats | float, n_sites: int) -> Floats:
    """Return where each of `curves` [..., size] first reaches `level`, interpolated in log size."""
    x, y = _extend(curves, n_sites)
    level = np.broadcast_to(level, y.shape[:-1])[..., None]
    after = (y >= level).argmax(-1)[..., None]
    before = np.maximum(after - 1, 0)
    low, high = (np.take_along_axis(y, index, -1) for index in (before, after))
    part = np.divide(level - low, high - low, out=np.zeros_like(low), where=high > low)
    return np.asarray(np.exp(x[before] + part * (x[after] - x[before]))[..., 0])


def recovery_at(curves: Floats, size: float, n_sites: int) -> Floats:
    x, y = _extend(curves, n_sites)
    return np.asarray(y @ [np.interp(np.log(size), x, unit) for unit in np.eye(len(x))])


def _extend(curves: Floats, n_sites: int) -> tuple[Floats, Floats]:
    """Return the log sizes and the curves, each with the whole model as its last point."""
    whole = np.ones((*curves.shape[:-1], 1))
    return np.log([*circuit_sizes(n_sites), n_sites]), np.concatenate([curves, whole], axis=-1)


def score_circuits(errors: CircuitErrors, best: BestCurve | None, track: Track = NODES) -> CircuitScores:
    """Score a claim's rankings, or its sets if it has none. Any sets are also scored apart."""
    n_sites, weights = errors["sites"], resample_groups(errors["groups"], 1)
    empty = np.maximum(weights @ errors["empty"], 1)
    best_size = None
    if best is None:
        no_best = NO_BEST_KNOWN if track.search else "the track has no best-known circuits"
    else:
        no_best = f"no best-known circuit recovers {TARGET}"
        best_size = (
            float(first_size(best.recovery, TARGET, n_sites)) if best.recovery.max() >= TARGET else None
        )

    let_in = errors.get("let_in")
    cases: list[Errors] = [errors, let_in["helpers"], let_in["rest"]] if let_in else [errors]

    # Each score that exists is [1 + resample, draw]. A worst case is chosen anew in each resample.
    values: dict[Score, Floats] = {}
    reasons = dict.fromkeys((CIRCUIT_F, ALONE), "the claim has no scores to rank")
    reasons |= dict.fromkeys((CIRCUIT_S, CIRCUIT_M), no_best)
    apart: SetScores | None = None
    if errors["sets"]:
        by_case = 1 - np.einsum("rp,cdp->crd", weights, [case["sets"] for case in cases]) / empty[:, None]
        values[CIRCUIT_S] = recovery = by_case[0]
        if best and best_size and recovery[0].min() >= _LEAST_FOR_M:
            best_curves = np.broadcast_to(best.recovery, (*recovery.shape, N_SIZES))
            needed = first_size(best_curves, np.minimum(recovery, _MOST_FOR_M), n_sites)
            values[CIRCUIT_M] = needed / np.array(errors["set_sizes"])
        elif best_size:
            reasons[CIRCUIT_M] = f"its set recovers under {_LEAST_FOR_M}"
        estimates = _estimate(values, reasons)[0]
        apart = {
            "size": fmean(errors["set_sizes"]),
            "worst": _average_draws(CIRCUIT_S, by_case.min(0))[0] if let_in else None,
            "sufficiency": estimates["sufficiency"],
            "minimality": estimates["minimality"],
        }

    curve, worst = list[float](), list[float]()
    if errors["rankings"]:
        totals = np.einsum("rp,cdsp->crds", weights, [case["rankings"] for case in cases], optimize=True)
        by_case = 1 - totals / empty[:, None, None]
        curves, curve = by_case[0], by_case[0, 0].mean(0).round(4).tolist()
        values, reasons[CIRCUIT_F] = {ALONE: curves.clip(0).mean(-1)}, NO_WORST_CASE
        if let_in:
            values[CIRCUIT_F] = by_case.min(0).clip(0).mean(-1)
            worst = by_case[:, 0].min(0).mean(0).round(4).tolist()
        if best_size:
            values[CIRCUIT_S] = recovery_at(curves, best_size, n_sites)
            values[CIRCUIT_M] = best_size / first_size(curves, TARGET, n_sites)

    estimates, resampled = _estimate(values, reasons)
    return {
        **estimates,
        "source": "measured",
        "sizes": circuit_sizes(n_sites).tolist() if curve else [],
        "recovery": curve,
        "worst": worst,
        "set": apart,
        "pairs": len(errors["empty"]),
        "helpers_from": let_in["helpers_from"] if let_in else None,
        "best_known_size": best_size and round(best_size, 3),
        "claim": errors["claim"],
        "best_known": best.sha256 if best else None,
        "emulator": None,
        **resampled,
    }


def _estimate(values: dict[Score, Floats], reasons: dict[Score, str]) -> tuple[CircuitEstimates, Resampled]:
    """Estimate each score. One that has no values gets its reason."""
    estimates: dict[str, Estimate | None] = {}
    resampled: Resampled = {"reasons": {}, "replicates": {}}
    for score in CIRCUIT_SCORES:
        if score not in values:
            estimates[score.name], resampled["reasons"][score.name] = None, reasons[score]
        else:
            estimates[score.name], resampled["replicates"][score.name] = _average_draws(score, values[score])
    return cast(CircuitEstimates, estimates), resampled


def _average_draws(score: Score, values: Floats) -> tuple[Estimate, list[float]]:
    """Return the estimate of `values` [1 + resample, draw], and its replicates."""
    value, *replicates = (values * draw_weights(values.shape[1])).sum(1).tolist()
    rounded = np.round(replicates, 4).tolist()
    return score.estimate(round(value, 6), rounded), rounded
