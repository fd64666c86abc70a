"""Patchers for circuits: the clean run, with every site outside a set corrupted."""

from collections.abc import Sequence
from typing import Any

from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.engine.edge_patcher import EdgeBatch, EdgePatcher
from truepatch.oracle.engine.fast.circuits import EdgeCircuits, NodeCircuits, can_skip_nodes
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.patcher import BatchedPatcher, Measurement, Patcher
from truepatch.oracle.engine.shared.interventions import Batch
from truepatch.tasks.pair import TokenizedPair

_LIVE_SHARE = 3
"""About one node in this many is in a circuit, so that many times as many circuits fill a batch."""
_EDGE_CIRCUITS_AT_ONCE = 20
"""They take no more memory than one, but progress is reported only between such chunks."""


def untouched_tokens(pair: TokenizedPair) -> int:
    """Count the clean prompt's tokens that come before the first that can be patched."""
    shared = pair.shared
    return min((at for at in pair.partners("clean") if at >= shared), default=len(pair.clean_ids) - 1)


def _window(pairs: Sequence[TokenizedPair]) -> int:
    return max(len(pair.clean_ids) - untouched_tokens(pair) for pair in pairs)


def measure_masks(
    patcher: BatchedPatcher[Any], gates: Float[Tensor, "pair site"], divergence: bool
) -> Measurement:
    """Run each pair under gates of its own. The gradient holds for those under 1 only."""

    def read(batch: Batch, pairs: Sequence[TokenizedPair], of_batch: Tensor) -> tuple[Tensor, Tensor]:
        run = batch.run_mask if isinstance(batch, NodeCircuits | EdgeCircuits) else batch.run
        prediction = run(of_batch.requires_grad_())
        return batch.base.divergence(prediction) if divergence else prediction.contrast(pairs), of_batch

    return patcher.measure_with(gates[None], read, gradient=True)


class NodeCircuitPatcher(Patcher):
    """On the fast path only. Its base run is the clean one, and its gates are 0 or 1."""

    def _reused_tokens(self, pair: TokenizedPair) -> int:
        return untouched_tokens(pair)

    def _chunks(
        self, batch: Batch, gates: Tensor, order: Tensor, tokens: int, gradient: bool
    ) -> Sequence[Tensor]:
        is_sparse = isinstance(batch, NodeCircuits) and can_skip_nodes(batch) and not gradient
        return super()._chunks(
            batch, gates, order, -(-tokens // _LIVE_SHARE) if is_sparse else tokens, gradient
        )

    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> Batch:
        assert self._model.weights is not None
        return NodeCircuits(self._model.weights, pairs, "clean", self._model.passes, length=_window(pairs))


class EdgeCircuitPatcher(EdgePatcher):
    """On the fast path only. Its base run is the clean one, and it runs one circuit at a time."""

    _budgets_in_a_batch = 2  # since pairs alone make up the rows of its products

    def _reused_tokens(self, pair: TokenizedPair) -> int:
        return untouched_tokens(pair)

    def _chunks(
        self, batch: EdgeBatch, gates: Tensor, order: Tensor, tokens: int, gradient: bool
    ) -> Sequence[Tensor]:
        is_shared = isinstance(batch, EdgeCircuits) and can_skip_nodes(batch.runs) and not gradient
        return order.split(_EDGE_CIRCUITS_AT_ONCE if is_shared else 1) if len(order) else ()

    def _split_pairs(self, members: Tensor, longest: int, window: int) -> Sequence[Tensor]:
        nodes = len(self._model.graph.senders)
        return self._budget.split_pairs_on_edges(members, longest, window, nodes, False)

    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> EdgeBatch:
        model = self._model
        assert model.weights is not None
        runs = PairedRuns(model.weights, pairs, "clean", model.passes, length=_window(pairs))
        return EdgeCircuits(runs, model.graph)
