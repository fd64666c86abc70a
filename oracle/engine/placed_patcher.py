"""Gates that act at some *places* only: at regions or positions, or with None everywhere."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.engine.fast.edges import FastEdges
from truepatch.oracle.engine.fast.nodes import FastNodes
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.hooks.edges import HookedEdges
from truepatch.oracle.engine.hooks.runs import HookedNodes
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import BatchedPatcher
from truepatch.oracle.engine.shared.interventions import Ablation, Batch
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.records.tracks.positions import position_sites
from truepatch.records.tracks.track import Site
from truepatch.tasks.alignment import REST, find_positions, regions_of
from truepatch.tasks.pair import Run, TokenizedPair

Place = str | None
Masks = Float[Tensor, "pair position place"]


class _AtPlaces:
    """A token's gate is the sum of those of its places, from 0 to 1. So −1 spares a place."""

    def __init__(self, batch: FastNodes | FastEdges | HookedNodes | HookedEdges, masks: Masks) -> None:
        self._batch, self._masks, self.base, self.other = batch, masks, batch.base, batch.other

    def run(self, flat: Float[Tensor, "intervention pair site*place"]) -> Prediction:
        by_place = torch.unflatten(flat, -1, (-1, self._masks.shape[-1]))
        return self._batch.run_by_token((self._masks @ by_place.mT).clamp(0, 1))


class PlacedNodes(BatchedPatcher[Batch]):
    """It has a gate for each node at each of `places`. An `ablation` takes the other run's place."""

    def __init__(
        self,
        model: Model,
        pairs: Sequence[TokenizedPair],
        base: Run = "corrupt",
        *,
        places: Sequence[Place],
        ablation: Ablation | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, pairs, base, **options)
        self._places, self._ablation = places, ablation

    def _reused_tokens(self, pair: TokenizedPair) -> int:
        return 0 if self._ablation else super()._reused_tokens(pair)

    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> Batch:
        return _AtPlaces(self._unplaced(pairs), self._masks(pairs))

    def _unplaced(self, pairs: Sequence[TokenizedPair]) -> FastNodes | FastEdges | HookedNodes | HookedEdges:
        model = self._model
        if model.weights is None:
            return HookedNodes(model.bridge, pairs, self._base, self._ablation)
        return FastNodes(model.weights, pairs, self._base, model.passes, self._ablation)

    def _masks(self, pairs: Sequence[TokenizedPair]) -> Masks:
        """Of the tokens that are run again, of which a batch's pairs have equally many."""
        masks = []
        for pair in pairs:
            mask = torch.zeros(len(pair.ids(self._base)), len(self._places))
            for column, place in enumerate(self._places):
                mask[[*find_positions(pair, self._base, place)], column] = 1
            masks.append(mask[self._reused_tokens(pair) :])
        return torch.stack(masks).to(self._model.device, self._model.dtype)


class PlacedEdges(PlacedNodes):
    """It has a gate for each edge at each of `places`: where its sender's output is read."""

    _rests_on = "edges"

    def _unplaced(self, pairs: Sequence[TokenizedPair]) -> FastEdges | HookedEdges:
        model, base, ablation = self._model, self._base, self._ablation
        if model.weights is None:
            return HookedEdges(model.hooked("edges"), model.architecture, pairs, base, model.graph, ablation)
        return FastEdges(PairedRuns(model.weights, pairs, base, model.passes, ablation), model.graph)

    def _chunks(
        self, batch: Batch, gates: Tensor, order: Tensor, tokens: int, gradient: bool
    ) -> Sequence[Tensor]:
        return self._budget.split_on_edges(order, tokens, len(self._model.graph.senders), gradient)

    def _split_pairs(self, members: Tensor, longest: int, window: int) -> Sequence[Tensor]:
        return self._budget.split_pairs_on_edges(
            members, longest, window, len(self._model.graph.senders), True
        )


class PositionPatcher(PlacedNodes):
    """The positions track's. A token that two regions share belongs to the later one."""

    def __init__(
        self, model: Model, pairs: Sequence[TokenizedPair], *, sites: Sequence[Site], **options: Any
    ) -> None:
        super().__init__(model, pairs, places=[*dict.fromkeys(site.region for site in sites)], **options)

    @classmethod
    def list_sites(cls, model: Model, explain: Sequence[TokenizedPair]) -> tuple[Site, ...]:
        """Return the sites, with the regions in the order in which the first pair has them."""
        regions = [region.name for region in regions_of(explain[0])]
        return position_sites(model.sites, [*dict.fromkeys([*regions, REST])])

    def _masks(self, pairs: Sequence[TokenizedPair]) -> Masks:
        masks = super()._masks(pairs)
        return masks * (masks.cumsum(-1) == masks.sum(-1, keepdim=True))
