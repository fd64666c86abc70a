"""Faithfulness, sufficiency and minimality, as docs/reference/scores.md defines them. numpy alone.

Arrays are [site] unless stated. e are the effects on `explain`, h those on `heldout`, and
share = |e| / Σ|e|. Effects may have leading axes, such as one for resamples, and the result then has them
too. A score that does not exist is NaN.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from truepatch.oracle.core.effects import Flags, Floats

COVERAGE = 0.9
"""The share of all effects that a circuit is expected to hold."""
MIN_ADDITIVITY = 0.5

Result = Any
"""A float, or an array with the effects' leading axes."""


def shares(values: Floats) -> Floats:
    """Return each magnitude's share of their sum, or zeros if all are zero."""
    magnitudes = np.abs(values)
    magnitudes = _ratio(magnitudes, magnitudes.max(-1, keepdims=True), 0)  # so that the sum cannot overflow
    normalised: Floats = _ratio(magnitudes, magnitudes.sum(-1, keepdims=True), 0)
    return normalised


class Shares:
    """The true shares of some effects, sorted once for all the claims that are scored on them."""

    def __init__(self, effects: Floats) -> None:
        self.of_site = shares(effects)
        self.ordered = -np.sort(-self.of_site)
        self._held = np.cumsum(self.ordered, axis=-1)

    def fewest_sites(self, share: Any) -> Result:
        """k*(share): the fewest sites whose shares reach `share`, interpolated linearly."""
        share = np.minimum(share, self._held[..., -1])[..., None]
        whole = (self._held < share).sum(-1, keepdims=True)
        held, last = (np.take_along_axis(values, whole, -1) for values in (self._held, self.ordered))
        return (whole + _ratio(share - held + last, last, 0))[..., 0][()]


def ranking(scores: Floats, signed: bool = False, shuffle: int = 0) -> np.ndarray:
    """Order sites by falling |score|, or score. A fixed shuffle breaks ties, so site order cannot help."""
    # RandomState, because numpy guarantees its stream across versions.
    order = np.random.RandomState(shuffle).permutation(len(scores))
    return order[np.argsort(-(scores if signed else np.abs(scores))[order], kind="stable")]


def top_sets(order: np.ndarray, sizes: Sequence[int] | np.ndarray) -> Flags:
    """Return a ranking's first sites at each size, as [size, site]."""
    members: Flags = np.argsort(order) < np.array(sizes)[:, None]
    return members


def tie_averaged(keys: Floats, values: Floats) -> Floats:
    """Return `values`, with those of equal key replaced by their mean."""
    _, tie, size = np.unique(keys, return_inverse=True, return_counts=True)
    averaged: Floats = (np.bincount(tie, weights=values) / size)[tie]
    return averaged


def top_named(named: Flags, scores: Floats | None, effects: Floats, count: int) -> np.ndarray:
    """Return the indices of the best named sites. `effects` order those of a claim that has no scores."""
    order = ranking(effects if scores is None else scores)
    best: np.ndarray = order[named[order]][:count]
    return best


def named_sites(scores: Floats, effects: Floats) -> Flags:
    """Name the top sites up to 90% of the claim's own Σ|score|, but no more than ⌈k*(0.9)⌉."""
    count = min(Shares(values).fewest_sites(COVERAGE) for values in (scores, effects))
    named = np.zeros(len(scores), dtype=bool)
    named[ranking(scores)[: math.ceil(count - 1e-9)]] = True  # rounding error must not add a site
    return named


def faithfulness(scores: Floats, effects: Floats | Shares) -> Result:
    """F = gain(claim) / gain(true order), where gain = Σₖ (c(k) − k/n) / k.

    c(k) is the true share held by the k sites of largest |score|, tied sites sharing their mean. So the
    site of rank j counts with the weight Σ_{k ≥ j} 1/k, and the k/n add up to 1.
    """
    true = _as_shares(effects)
    by_rank = np.cumsum(1 / np.arange(len(scores), 0, -1))[::-1]
    weights = tie_averaged(np.abs(scores), by_rank[np.argsort(np.argsort(-np.abs(scores), kind="stable"))])
    best = true.ordered @ by_rank - 1
    return _ratio(true.of_site @ weights - 1, best * (best > 1e-12), math.nan)


def skill(predictors: Floats, bank: Flags, joint: Floats) -> Result:
    """1 − Σ|Y − Ŷ| / Σ|Y|. Y is `joint` [intervention]; Ŷ adds `predictors` over each row of `bank`."""
    return 1 - _ratio(np.abs(joint - predictors @ bank.T).sum(-1), np.abs(joint).sum(-1), 1)


def additivity(heldout: Floats, bank: Flags, joint: Floats) -> Result:
    """skill(all sites): how nearly single effects add up to joint ones."""
    return skill(heldout, bank, joint)


def sufficiency(named: Flags, heldout: Floats, bank: Flags, joint: Floats) -> Result:
    """S = skill(named) / skill(all sites), clipped to [−1, 1]."""
    ceiling = np.maximum(additivity(heldout, bank, joint), 0)
    return np.clip(_ratio(skill(heldout * named, bank, joint), ceiling, math.nan), -1, 1)


def residual_sufficiency(named: Flags, heldout: Floats, swapped: Floats) -> Result:
    """S = Σ over named sites of min(sign(h)·d, |h|) / Σ|h|, clipped to [−1, 1]. d is `swapped`."""
    credited = np.minimum(np.sign(heldout) * swapped, np.abs(heldout))
    return np.clip(_ratio(credited[..., named].sum(-1), np.abs(heldout).sum(-1), math.nan), -1, 1)


def minimality(named: Flags, effects: Floats | Shares) -> Result:
    """M = k*(min(true share of the named sites, 0.9)) / number named."""
    true = _as_shares(effects)
    needed = true.fewest_sites(np.minimum(true.of_site[..., named].sum(-1), COVERAGE))
    return np.minimum(1, _ratio(needed, named.sum(), math.nan))


def _as_shares(effects: Floats | Shares) -> Shares:
    return effects if isinstance(effects, Shares) else Shares(effects)


def _ratio(above: Any, below: Any, otherwise: float) -> Result:
    return np.divide(above, below, out=np.full(np.shape(above), float(otherwise)), where=below != 0)[()]
