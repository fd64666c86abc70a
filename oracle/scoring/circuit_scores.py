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
from truepatch.oracle.scoring.site_scores import ranking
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


def top_sets(scores: Floats) -> Flags:
    """[size, shuffle, site]. The shuffles differ only where a size cuts through tied scores."""
    places = np.array([np.argsort(ranking(scores, shuffle=number)) for number in range(SHUFFLES)])
    members: Flags = places < circuit_sizes(len(scores))[:, None, None]
    return members


def why_no_circuits(claims: Sequence[CheckedClaim]) -> str | None:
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
            [*(top_sets(ranked).reshape(-1, len(ranked)) for ranked in self._rankings), *self._sets]
        )
        """[circuit, site]."""

    @cached_property
    def sha256(self) -> str:
        """Equal for two claims that have the same circuits, whatever their scores' scale."""
        return sha256(f"{self._oracle} {len(self._rankings)}".encode() + np.packbits(self.members).tobytes())

    def errors(self, of_members: Floats, of_empty: Floats, groups: Sequence[int]) -> CircuitErrors:
        """From each circuit's error on each pair, and the empty circuit's."""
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
    """Where each of `curves` [..., size] first reaches `level`, interpolated in log size, with 1 at n."""
    x, y = _extended(curves, n_sites)
    level = np.broadcast_to(level, y.shape[:-1])[..., None]
    after = (y >= level).argmax(-1)[..., None]
    before = np.maximum(after - 1, 0)
    low, high = (np.take_along_axis(y, index, -1) for index in (before, after))
    part = np.divide(level - low, high - low, out=np.zeros_like(low), where=high > low)
    return np.asarray(np.exp(x[before] + part * (x[after] - x[before]))[..., 0])


def recovery_at(curves: Floats, size: float, n_sites: int) -> Floats:
    x, y = _extended(curves, n_sites)
    return np.asarray(y @ [np.interp(np.log(size), x, unit) for unit in np.eye(len(x))])


def _extended(curves: Floats, n_sites: int) -> tuple[Floats, Floats]:
    whole = np.ones((*curves.shape[:-1], 1))
    return np.log([*circuit_sizes(n_sites), n_sites]), np.concatenate([curves, whole], axis=-1)


Values = dict[Score, Floats | str]
"""Each score as [1 + resample, draw], or why there is none."""


def score_circuits(errors: CircuitErrors, best: BestCurve | None, track: Track = NODES) -> CircuitScores:
    n_sites, weights = errors["sites"], resample_groups(errors["groups"], 1)
    empty = np.maximum(weights @ errors["empty"], 1)

    absent = NO_BEST_KNOWN if track.search else "the track has no best-known circuits"
    best_size: float | str = absent if best is None else f"no best-known circuit recovers {TARGET}"
    if best is not None and best.recovery.max() >= TARGET:
        best_size = float(first_size(best.recovery, TARGET, n_sites))

    of_set: Values = {}
    if errors["sets"]:
        recovery = 1 - weights @ np.transpose(errors["sets"]) / empty[:, None]
        of_set = {CIRCUIT_F: "the claim has no scores to rank", CIRCUIT_S: recovery}
        if best is None or isinstance(best_size, str):
            of_set[CIRCUIT_M] = str(best_size)
        elif recovery[0].min() < _LEAST_FOR_M:
            of_set[CIRCUIT_M] = f"its set recovers under {_LEAST_FOR_M}"
        else:
            best_curves = np.broadcast_to(best.recovery, (*recovery.shape, N_SIZES))
            needed = first_size(best_curves, np.minimum(recovery, _MOST_FOR_M), n_sites)
            of_set[CIRCUIT_M] = needed / np.array(errors["set_sizes"])

    of_ranking: Values = {}
    curve: list[float] = []
    if errors["rankings"]:
        curves = 1 - np.einsum("rp,dsp->rds", weights, errors["rankings"]) / empty[:, None, None]
        curve = curves[0].mean(0).round(4).tolist()
        of_ranking = {CIRCUIT_F: curves.clip(0).mean(-1)}
        if isinstance(best_size, str):
            of_ranking |= {CIRCUIT_S: best_size, CIRCUIT_M: best_size}
        else:
            of_ranking[CIRCUIT_S] = recovery_at(curves, best_size, n_sites)
            of_ranking[CIRCUIT_M] = best_size / first_size(curves, TARGET, n_sites)

    apart: SetScores | None = None
    if of_set:
        estimates = _estimates(of_set)[0]
        apart = {
            "size": fmean(errors["set_sizes"]),
            "sufficiency": estimates["sufficiency"],
            "minimality": estimates["minimality"],
        }
    estimates, resampled = _estimates(of_ranking or of_set)
    return {
        **estimates,
        "source": "measured",
        "sizes": circuit_sizes(n_sites).tolist() if curve else [],
        "recovery": curve,
        "set": apart,
        "pairs": len(errors["empty"]),
        "best_known_size": None if isinstance(best_size, str) else round(best_size, 3),
        "claim": errors["claim"],
        "best_known": best.sha256 if best else None,
        "emulator": None,
        **resampled,
    }


def _estimates(values: Values) -> tuple[CircuitEstimates, Resampled]:
    estimates: dict[str, Estimate | None] = {}
    resampled: Resampled = {"reasons": {}, "replicates": {}}
    for score in CIRCUIT_SCORES:
        if isinstance(by_draw := values[score], str):
            estimates[score.name], resampled["reasons"][score.name] = None, by_draw
            continue
        value, *replicates = (by_draw * draw_weights(by_draw.shape[1])).sum(1).tolist()
        resampled["replicates"][score.name] = np.round(replicates, 4).tolist()
        estimates[score.name] = score.estimate(round(value, 6), resampled["replicates"][score.name])
    return cast(CircuitEstimates, estimates), resampled
