"""Circuit faithfulness, sufficiency and minimality, as docs/scoring.md defines them. numpy alone.

With m(C, p) the metric on pair p when every site outside C is corrupted, a circuit's *error* on p is
|m(C, p) − m(all, p)|, and

    recovery(C) = 1 − Σₚ error(C, p) / Σₚ error(∅, p)

A *curve* is a ranking's recovery at each of the twelve sizes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import cast

import numpy as np

from truepatch.base.storage import sha256
from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.scoring.estimates import draw_weights, resample_groups
from truepatch.oracle.scoring.site_scores import ranking, top_sets
from truepatch.records.scores import CIRCUIT_F, CIRCUIT_M, CIRCUIT_S, CIRCUIT_SCORES, Score
from truepatch.records.tracks import NODES, Track
from truepatch.records.types import (
    CircuitErrors,
    CircuitEstimates,
    CircuitScores,
    Estimate,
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

    def pack_errors(self, of_members: Floats, of_empty: Floats, groups: Sequence[int]) -> CircuitErrors:
        """Return each circuit's error on each pair, and the empty circuit's, as a record stores them."""
        in_units = of_members * _UNITS / of_empty.mean()
        of_rankings, of_sets = np.split(in_units, [len(in_units) - len(self._sets)])
        by_size = of_rankings.reshape(len(self._rankings), N_SIZES, SHUFFLES, len(of_empty)).mean(2)
        return {
            "claim": self.sha256,
            "sites": self.members.shape[1],
            "groups": list(groups),
            "empty": (of_empty * _UNITS / of_empty.mean()).round().astype(int).tolist(),
            "rankings": by_size.round().astype(int).tolist(),
            "sets": of_sets.round().astype(int).tolist(),
            "set_sizes": [int(members.sum()) for members in self._sets],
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

    # Each score that exists is [1 + resample, draw].
    values: dict[Score, Floats] = {}
    reasons = {CIRCUIT_F: "the claim has no scores to rank", CIRCUIT_S: no_best, CIRCUIT_M: no_best}
    apart: SetScores | None = None
    if errors["sets"]:
        values[CIRCUIT_S] = recovery = 1 - weights @ np.transpose(errors["sets"]) / empty[:, None]
        if best and best_size and recovery[0].min() >= _LEAST_FOR_M:
            best_curves = np.broadcast_to(best.recovery, (*recovery.shape, N_SIZES))
            needed = first_size(best_curves, np.minimum(recovery, _MOST_FOR_M), n_sites)
            values[CIRCUIT_M] = needed / np.array(errors["set_sizes"])
        elif best_size:
            reasons[CIRCUIT_M] = f"its set recovers under {_LEAST_FOR_M}"
        estimates = _estimate(values, reasons)[0]
        size = fmean(errors["set_sizes"])
        apart = {"size": size, "sufficiency": estimates["sufficiency"], "minimality": estimates["minimality"]}

    curve: list[float] = []
    if errors["rankings"]:
        curves = 1 - np.einsum("rp,dsp->rds", weights, errors["rankings"]) / empty[:, None, None]
        curve = curves[0].mean(0).round(4).tolist()
        values = {CIRCUIT_F: curves.clip(0).mean(-1)}
        if best_size:
            values[CIRCUIT_S] = recovery_at(curves, best_size, n_sites)
            values[CIRCUIT_M] = best_size / first_size(curves, TARGET, n_sites)

    estimates, resampled = _estimate(values, reasons)
    return {
        **estimates,
        "source": "measured",
        "sizes": circuit_sizes(n_sites).tolist() if curve else [],
        "recovery": curve,
        "set": apart,
        "pairs": len(errors["empty"]),
        "best_known_size": best_size and round(best_size, 3),
        "claim": errors["claim"],
        "best_known": best.sha256 if best else None,
        "emulator": None,
        **resampled,
    }


def _estimate(values: dict[Score, Floats], reasons: dict[Score, str]) -> tuple[CircuitEstimates, Resampled]:
    """Average each score over the draws. One that has no values gets its reason."""
    estimates: dict[str, Estimate | None] = {}
    resampled: Resampled = {"reasons": {}, "replicates": {}}
    for score in CIRCUIT_SCORES:
        if score not in values:
            estimates[score.name], resampled["reasons"][score.name] = None, reasons[score]
            continue
        value, *replicates = (values[score] * draw_weights(values[score].shape[1])).sum(1).tolist()
        resampled["replicates"][score.name] = np.round(replicates, 4).tolist()
        estimates[score.name] = score.estimate(round(value, 6), resampled["replicates"][score.name])
    return cast(CircuitEstimates, estimates), resampled
