"""Comparing circuits by their heads: with a reference set, and across models."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from truepatch.base.correlation import ranks
from truepatch.oracle.claims.recorded import Recorded
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.scoring.site_scores import ranking
from truepatch.records.tracks.nodes import parse_node
from truepatch.records.tracks.track import Site

RANDOM_CIRCUITS = 2000


@dataclass(frozen=True)
class Heads:
    """One claim, for every head of its model. On edges a head ranks with its best outgoing edge."""

    sites: list[Site]
    importance: Floats | None
    named: Flags

    @classmethod
    def of(cls, recorded: Recorded, scores: Floats | None, named: Flags) -> "Heads":
        senders = [recorded.track.node_of(name) for name in recorded.sites]
        nodes = {name: parse_node(name) for name in dict.fromkeys(senders)}
        heads = {name: site for name, site in nodes.items() if site and site.head is not None}
        position = {name: index for index, name in enumerate(heads)}
        owner = np.array([position.get(name, len(heads)) for name in senders])

        def largest(values: Any) -> Floats:
            by_owner = np.zeros(len(heads) + 1)
            np.maximum.at(by_owner, owner, np.abs(values))
            return by_owner[:-1]

        return cls(list(heads.values()), None if scores is None else largest(scores), largest(named) > 0)

    @property
    def depths(self) -> Floats:
        """Each head's relative depth: layer / (number of layers − 1)."""
        layers = np.array([site.layer for site in self.sites])
        depths: Floats = layers / max(1, layers.max())
        return depths

    def names(self, among: Flags) -> list[str]:
        return [site.name for site, is_among in zip(self.sites, among, strict=True) if is_among]


def overlap_with(heads: Heads, reference: Collection[str]) -> dict[str, float]:
    """Precision and recall of the named heads, and the ROC AUC of the ranking (or else of being named)."""
    is_reference = np.isin([site.name for site in heads.sites], list(reference))
    importance = heads.named.astype(float) if heads.importance is None else heads.importance
    shared, positives, negatives = (
        (heads.named & is_reference).sum(),
        is_reference.sum(),
        (~is_reference).sum(),
    )
    return {
        "heads": float(heads.named.sum()),
        "precision": float(shared / max(1, heads.named.sum())),
        "recall": float(shared / positives),
        # Mann and Whitney: the chance that a reference head outranks another.
        "roc_auc": float(
            (ranks(importance)[is_reference].sum() - positives * (positives - 1) / 2)
            / (positives * negatives)
        ),
    }


def alignment(both: Sequence[Heads], size: int) -> dict[str, Any]:
    """1 − mean |relative depth A − relative depth B| over each model's top `size` heads, matched by rank.

    Glassbox 2.0 calls this the functional circuit alignment score. Random circuits have `size` distinct
    heads of each model, in random order.
    """

    def score(first: Floats, second: Floats) -> Any:
        return 1 - np.abs(first - second).mean(-1)

    tops = [ranking(heads.importance)[:size] for heads in both if heads.importance is not None]
    value = float(score(*(heads.depths[top] for heads, top in zip(both, tops, strict=True))))
    rng = np.random.RandomState(0)
    drawn = [heads.depths[rng.rand(RANDOM_CIRCUITS, len(heads.sites)).argsort()[:, :size]] for heads in both]
    by_chance = score(*drawn)
    return {
        "size": size,
        "alignment": value,
        "random": {"mean": float(by_chance.mean()), "standard_deviation": float(by_chance.std(ddof=1))},
        "p_value": float((1 + (by_chance >= value - 1e-12).sum()) / (1 + RANDOM_CIRCUITS)),
        "matches": [
            [heads.sites[index].name for heads, index in zip(both, rank, strict=True)]
            for rank in zip(*tops, strict=True)
        ],
    }
