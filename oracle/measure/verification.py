"""A claim's circuit, checked on the model. docs/guides/verify.md defines each number.

f(circuit) = (m(circuit) − m(empty)) / (m(full) − m(empty)), where m is the mean metric of the clean run with
every site outside the circuit corrupted (Mueller et al. 2025, arXiv 2504.13151).
"""

from typing import Any, cast

import numpy as np

from truepatch.base.progress import progress_bar
from truepatch.oracle.core.effects import Flags, Floats, checked_gap
from truepatch.oracle.measure.circuits import CircuitRunner
from truepatch.oracle.scoring.estimates import resamples
from truepatch.oracle.scoring.site_scores import ranking, top_named, top_sets
from truepatch.records.scores import UNBOUNDED, VERIFIED_SCORES, estimate
from truepatch.records.types import Estimate, VerifiedCircuit, VerifiedEstimates

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
"""MIB's grid of circuit sizes."""
TOP = 20


def verify_claim(
    runner: CircuitRunner, named: Flags, scores: Floats | None, effects: Floats
) -> VerifiedCircuit:
    """Test the `named` sites as a circuit, and the ranking if there are `scores`.

    `effects` order the sites of a claim that has no scores.
    """
    top = top_named(named, scores, effects, TOP)
    circuits = {
        "empty": np.zeros_like(named)[None],
        "alone": named[None],
        "removed": ~named[None],
        "drops": named & (np.arange(len(named)) != top[:, None]),
    }
    by_size = np.zeros((0, len(named)), dtype=bool)
    if scores is not None:
        sizes = [int(share * len(named)) for share in SHARES]  # rounded down, as in MIB
        by_size, signed = top_sets(ranking(scores), sizes), top_sets(ranking(scores, signed=True), sizes)
        circuits |= {"signed": signed, "absolute": by_size, "deletion": ~by_size}
    every = np.vstack([*circuits.values()])
    with progress_bar("Verifying", (len(every) + len(by_size)) * len(runner.pairs)) as bar:
        runner.shortfalls(every, bar.update)  # in one call, which shares their work
        restored = runner.restore(by_size, bar.update)

    # From here each array's first axis has the mean over all pairs, and then over each resample.
    weights = resamples(runner.pairs, 1)
    weights /= weights.sum(1, keepdims=True)
    short = {key: weights @ runner.shortfalls(members).T for key, members in circuits.items()}
    full, corrupt = weights @ restored.clean[:, None], weights @ restored.corrupt[:, None]
    metric = {"full": full, "empty": full - short["empty"], "corrupt": corrupt}
    checked_gap(full[0, 0], metric["empty"][0, 0])
    with np.errstate(divide="ignore", invalid="ignore"):  # a resample's gap can be zero
        f = {key: 1 - values / short["empty"] for key, values in short.items()}
        of_clean = {"sufficiency": 1 - short["alone"] / full, "comprehensiveness": short["removed"] / full}
        results = {"sufficiency": f["alone"][:, 0], "comprehensiveness": 1 - f["removed"][:, 0]}
        results["f1"] = harmonic_mean(results["sufficiency"], results["comprehensiveness"])
        drops = f["alone"] - f["drops"]
        curves = {}
        if scores is not None:
            curves = {key: f[key] for key in ("signed", "absolute", "deletion")}
            curves["insertion"] = (weights @ restored.patched.T - corrupt) / (full - corrupt)
            results |= _areas(curves)

    estimates = {
        score.name: as_estimate(results[score.name], score.bounds) if score.name in results else None
        for score in VERIFIED_SCORES
    }
    return {
        "named": int(named.sum()),
        "metric": {key: float(means[0, 0]) for key, means in metric.items()},
        "results": cast(VerifiedEstimates, estimates),
        "of_clean": {key: as_estimate(values[:, 0]) for key, values in of_clean.items()},
        "drops": {
            runner.sites[index].name: as_estimate(drop) for index, drop in zip(top, drops.T, strict=True)
        },
        "curves": {"shares": list(SHARES)}
        | {key: curve[0].round(6).tolist() for key, curve in curves.items()},
        "replicates": {key: _finite(values[1:]).round(4).tolist() for key, values in results.items()},
    }


def harmonic_mean(first: Any, second: Any) -> Any:
    """Return the F1 of a sufficiency and a comprehensiveness, each clipped to [0, 1]."""
    first, second = np.clip(first, 0, 1), np.clip(second, 0, 1)
    return 2 * first * second / np.maximum(first + second, 1e-12)


def _areas(curves: dict[str, Floats]) -> dict[str, Floats]:
    heights = {
        "insertion_auc": curves["insertion"],
        "deletion_auc": curves["deletion"],
        "cpr": curves["signed"],
        "cmd": np.abs(1 - curves["absolute"]),
    }
    return {key: np.trapezoid(height, SHARES) for key, height in heights.items()}


def as_estimate(values: Floats, bounds: tuple[float, float] = UNBOUNDED) -> Estimate:
    """Make an estimate from the value on all pairs, which is followed by its resamples."""
    values = _finite(values)
    return estimate(round(float(values[0]), 6), values[1:], bounds)


def _finite(values: Floats) -> Floats:
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0)
