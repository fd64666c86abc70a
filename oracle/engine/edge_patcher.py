"""The edge track's interventions on fixed pairs: gates as on any track, and many edges each alone."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.engine.fast.edges import FastEdges
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.fast.single_edges import run_alone
from truepatch.oracle.engine.hooks.edges import HookedEdges
from truepatch.oracle.engine.patcher import BatchedPatcher, Measurement
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.tasks.pair import TokenizedPair

EdgeBatch = FastEdges | HookedEdges


class EdgePatcher(BatchedPatcher[EdgeBatch]):
    @torch.no_grad()
    def alone(self, edges: Sequence[int], advance: Callable[[int], object] = lambda _: None) -> Measurement:
        """As `measure` with one gate of 1 in each row. Those rows would take 4 GB in GPT-2."""
        distinct, rows = np.unique(np.asarray(edges, dtype=int), return_inverse=True)
        values = torch.empty(2 + len(distinct), len(self._pairs), dtype=self._dtype)
        for index, pair in enumerate(self._pairs):  # its edges fill every batch
            batch = self._new_batch([pair])
            column = [self._read(run, batch, [pair]) for run in (batch.base, batch.other)]
            for prediction in self._run_alone(batch, pair, distinct):
                column.append(self._read(prediction, batch, [pair])[:, 0])
                advance(len(column[-1]))
            values[:, index] = torch.cat(column).cpu()
        clean, corrupt = values[:2] if self._base == "clean" else values[:2].flip(0)
        return Measurement(clean, corrupt, values[2:][rows], None)

    def attribution(
        self, gates: Float[Tensor, "intervention edge"], advance: Callable[[int], object] = lambda _: None
    ) -> Measurement:
        """Its `gradient` is each sender's unpatched difference · ∂metric/∂(the receiver's input)."""

        def read(
            batch: EdgeBatch, pairs: Sequence[TokenizedPair], chunk_gates: Tensor
        ) -> tuple[Tensor, Tensor]:
            probes = chunk_gates.new_zeros(
                len(chunk_gates), len(pairs), chunk_gates.shape[-1]
            ).requires_grad_()
            return self._read(batch.run(chunk_gates, probes), batch, pairs), probes

        return self._measured(gates, read, True, advance)

    def _run_alone(self, batch: EdgeBatch, pair: TokenizedPair, edges: np.ndarray) -> Iterator[Prediction]:
        length = len(pair.ids(self._base))
        if isinstance(batch, FastEdges):
            yield from run_alone(batch, edges, self._budget.interventions(length - pair.shared))
            return
        graph = batch.graph
        for chunk in self._budget.split_on_edges(torch.from_numpy(edges), length, len(graph.senders), False):
            yield batch.run(F.one_hot(chunk, graph.n_edges).to(self._model.device, self._dtype)[:, None])

    def _chunks(
        self, batch: EdgeBatch, gates: Tensor, order: Tensor, tokens: int, gradient: bool
    ) -> Sequence[Tensor]:
        nodes = len(batch.graph.senders)
        if isinstance(batch, FastEdges) and len(gates) > 1 and not gradient:
            nodes = int(batch.nodes_to_run(gates).sum())
        return self._budget.split_on_edges(order, tokens, nodes, gradient)

    def _split_pairs(self, members: Tensor, longest: int, window: int) -> Sequence[Tensor]:
        nodes = len(self._model.graph.senders)
        parts = self._budget.split_pairs(members, longest)
        return [batch for part in parts for batch in self._budget.split_on_edges(part, window, nodes, True)]

    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> EdgeBatch:
        model = self._model
        if model.weights is None:
            return HookedEdges(model.bridge, pairs, self._base, model.graph)
        return FastEdges(PairedRuns(model.weights, pairs, self._base, model.passes), model.graph)
