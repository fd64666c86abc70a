"""A claim's circuit, checked on the model. docs/circuits.md defines each number.

f(circuit) = (m(circuit) − m(empty)) / (m(full) − m(empty)), where m is the mean metric of the clean run with
every site outside the circuit corrupted (Mueller et al. 2025, arXiv 2504.13151).
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch

from truepatch.base.progress import progress_bar
from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.core.effects import Flags, Floats, Patches, checked_gap
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.tracks import patcher_class
from truepatch.oracle.scoring.estimates import resamples
from truepatch.oracle.scoring.site_scores import ranking, top_named
from truepatch.records.scores import UNBOUNDED, VERIFIED_SCORES, estimate
from truepatch.records.tracks import Track
from truepatch.records.tracks.track import Site
from truepatch.records.types import Estimate, VerifiedCircuit, VerifiedEstimates
from truepatch.tasks.pair import Pair, Run, TokenizedPair

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
"""MIB's grid of circuit sizes."""
TOP = 20

Measure = Callable[[Flags, Run], Patches]
"""Runs the model with each row's sites patched, from the given base run."""


def measure_on(
    model: Model, track: Track, sites: Sequence[Site], pairs: Sequence[TokenizedPair], description: str
) -> Measure:
    def measure(sets: Flags, base: Run) -> Patches:
        with progress_bar(description, len(sets) * len(pairs)) as bar:
            patcher = patcher_class(track)(model, pairs, base=base, sites=sites)
            return patcher.measure(torch.from_numpy(sets), advance=bar.update).as_patches()

    return measure


def verify_claim(
    claim: CheckedClaim,
    named: Flags,
    effects: Floats,
    sites: Sequence[str],
    pairs: Sequence[Pair],
    measure: Measure,
) -> VerifiedCircuit:
    top = top_named(named, claim.scores, effects, TOP)
    corrupted = {
        "empty": np.ones_like(named)[None],
        "alone": ~named[None],
        "removed": named[None],
        "drops": ~named | (np.arange(len(sites)) == top[:, None]),
    }
    if claim.scores is not None:
        by_size = _top_sets(ranking(claim.scores))
        corrupted |= {
            "signed": ~_top_sets(ranking(claim.scores, signed=True)),
            "absolute": ~by_size,
            "deletion": by_size,
        }

    weights = resamples(pairs, 1)
    weights /= weights.sum(1, keepdims=True)
    noised, m = _means(corrupted, "clean", measure, weights)
    full, corrupt = ((weights @ metric)[:, None] for metric in (noised.clean, noised.corrupt))
    checked_gap(full[0, 0], m["empty"][0, 0])
    with np.errstate(divide="ignore", invalid="ignore"):  # a resample's gap can be zero
        f = {key: (means - m["empty"]) / (full - m["empty"]) for key, means in m.items()}
        of_clean = {"sufficiency": m["alone"] / full, "comprehensiveness": 1 - m["removed"] / full}
        results = {"sufficiency": f["alone"][:, 0], "comprehensiveness": 1 - f["removed"][:, 0]}
        results["f1"] = harmonic_mean(results["sufficiency"], results["comprehensiveness"])
        curves = {}
        if claim.scores is not None:
            restored = _means({"insertion": by_size}, "corrupt", measure, weights)[1]["insertion"]
            curves = {key: f[key] for key in ("signed", "absolute", "deletion")}
            curves["insertion"] = (restored - corrupt) / (full - corrupt)
            heights = {
                "insertion_auc": curves["insertion"],
                "deletion_auc": curves["deletion"],
                "cpr": curves["signed"],
                "cmd": np.abs(1 - curves["absolute"]),
            }
            results |= {key: np.trapezoid(height, SHARES) for key, height in heights.items()}
        drops = f["alone"] - f["drops"]

    estimates = {
        score.name: _estimate(results[score.name], score.bounds) if score.name in results else None
        for score in VERIFIED_SCORES
    }
    return {
        "named": int(named.sum()),
        "metric": {
            "full": float(full[0, 0]),
            "empty": float(m["empty"][0, 0]),
            "corrupt": float(corrupt[0, 0]),
        },
        "results": cast(VerifiedEstimates, estimates),
        "of_clean": {key: _estimate(values[:, 0]) for key, values in of_clean.items()},
        "drops": {sites[index]: _estimate(drop) for index, drop in zip(top, drops.T, strict=True)},
        "curves": {"shares": list(SHARES)}
        | {key: curve[0].round(6).tolist() for key, curve in curves.items()},
        "replicates": {key: _finite(values[1:]).round(4).tolist() for key, values in results.items()},
    }


def harmonic_mean(first: Any, second: Any) -> Any:
    """F1 of a sufficiency and a comprehensiveness, each clipped to [0, 1]."""
    first, second = np.clip(first, 0, 1), np.clip(second, 0, 1)
    return 2 * first * second / np.maximum(first + second, 1e-12)


def _top_sets(order: np.ndarray) -> Flags:
    """[share, site]. Sizes are rounded down, as in MIB."""
    sizes = np.array([int(share * len(order)) for share in SHARES])
    members: Flags = np.argsort(order) < sizes[:, None]
    return members


def _means(
    groups: dict[str, Flags], base: Run, measure: Measure, weights: Floats
) -> tuple[Patches, dict[str, Floats]]:
    """Each group's mean metrics, [resample, row]. A set that occurs twice is run once."""
    rows = np.vstack(list(groups.values()))
    distinct = {row.tobytes(): row for row in rows}
    position = {key: index for index, key in enumerate(distinct)}
    patches = measure(np.array(list(distinct.values())), base)
    means = weights @ patches.patched[[position[row.tobytes()] for row in rows]].T
    ends = np.cumsum([len(rows) for rows in groups.values()])
    return patches, dict(zip(groups, np.split(means, ends[:-1], axis=1), strict=True))


def _estimate(values: Floats, bounds: tuple[float, float] = UNBOUNDED) -> Estimate:
    """From the value on all pairs, followed by its resamples."""
    values = _finite(values)
    return estimate(round(float(values[0]), 6), values[1:], bounds)


def _finite(values: Floats) -> Floats:
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0)
