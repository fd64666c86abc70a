"""Diagnostics that compare a claim with the oracle: familiar measures of agreement, and a method's checks.

For the checks, the true set is the fewest sites that hold 90% of the exact effects.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from truepatch.base.correlation import pearson, spearman
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.scoring.site_scores import named_sites, ranking, shares, skill, tie_averaged


def agreement(scores: Floats, named: Flags, effects: Floats, bank: Flags, joint: Floats) -> dict[str, float]:
    """Return each measure of agreement. A claim with no negative score gets NaN where signs matter."""
    scores = np.sign(scores) * shares(scores)  # every measure is free of scale, and this cannot overflow
    measures = {"spearman": spearman(np.abs(scores), np.abs(effects))}
    for k in (5, 10, 20):
        measures[f"precision_at_{k}"] = _precision(scores, effects, k)
    if not (scores < 0).any():
        return measures | dict.fromkeys(("pearson", "sign_agreement", "prediction"), math.nan)
    fitted = scores * (scores @ effects) / (scores @ scores)
    return measures | {
        "pearson": pearson(scores, effects),
        "sign_agreement": float(shares(effects) @ (np.sign(scores) == np.sign(effects))),
        "prediction": skill(fitted * named, bank, joint) if len(bank) else math.nan,
    }


def _precision(scores: Floats, effects: Floats, k: int) -> float:
    """Return the share of the claim's top k that is in the true top k, tied sites sharing their mean."""
    if k > len(scores):
        return math.nan
    is_top = np.isin(np.arange(len(effects)), ranking(effects)[:k]).astype(np.float64)
    return float(tie_averaged(np.abs(scores), is_top)[ranking(scores)[:k]].mean())


PREFIX = "oracle_"
NO_EFFECT = 0.01
"""The share of the gap under which a site counts as having no effect."""


def _share(part: Flags, whole: Flags) -> float | None:
    return float((part & whole).sum() / whole.sum()) if whole.any() else None


CHECKS: dict[str, Callable[[Flags, Flags, Floats], float | None]] = {
    "iou": lambda named, true, _: _share(named & true, named | true),
    "precision": lambda named, true, _: _share(true, named),
    "recall": lambda named, true, _: _share(named, true),
    "false": lambda named, true, _: float((named & ~true).sum()),
    "missed": lambda named, true, _: float((true & ~named).sum()),
    "no_effect": lambda named, _, effects: _share(np.abs(effects) < NO_EFFECT, named),
}


def run_checks(wanted: Iterable[str], named: Flags, effects: Floats) -> dict[str, float | None]:
    true = named_sites(effects, effects)
    return {PREFIX + name: CHECKS[name](named, true, effects) for name in wanted}
