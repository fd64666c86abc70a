"""The edge track's interventions on fixed pairs: gates as on any track, and many edges each alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from truepatch.base.errors import TruepatchError
from truepatch.oracle.core.effects import Flags
from truepatch.oracle.engine.budget import within_memory
from truepatch.oracle.engine.fast.edges import FastEdges
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.fast.single_edges import SingleEdges
from truepatch.oracle.engine.fast.singles import Singles
from truepatch.oracle.engine.hooks.edges import HookedEdges
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import BatchedPatcher, Measurement
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.records.tracks.edges import MAX_EDGES
from truepatch.records.tracks.track import Site
from truepatch.tasks.pair import TokenizedPair

EdgeBatch = FastEdges | HookedEdges


class EdgePatcher(BatchedPatcher[EdgeBatch]):
    @classmethod
    def list_sites(cls, model: Model, explain: Sequence[TokenizedPair]) -> tuple[Site, ...]:
        if model.graph.n_edges > MAX_EDGES:
            raise TruepatchError(
                f"{model.ref.name} has {model.graph.n_edges:,} edges, and the limit is {MAX_EDGES:,}. "
                "Use --track nodes."
            )
        model.require("edges")
        return model.graph.edges

    @classmethod
    def describe_sites(cls, model: Model) -> str | None:
        is_coupled = model.architecture.has_coupled_heads
        return "an edge into a query or a key reaches its own head alone" if is_coupled else None

    def measure_alone(
        self, indices: Sequence[int], sets: Flags, advance: Callable[[int], object]
    ) -> Measurement:
        alone = self.alone(indices, advance)
        if not len(sets):
            return alone
        joint = self.measure(torch.from_numpy(sets), advance=advance)
        return replace(alone, patched=torch.vstack([alone.patched, joint.patched]))

    def alone(self, edges: Sequence[int], advance: Callable[[int], object] = lambda _: None) -> Measurement:
        """As `measure` with one gate of 1 in each row. Those rows would take 4 GB in GPT-2."""
        return within_memory(self._model, lambda: self._alone(edges, advance), self._kept.clear)

    @torch.no_grad()
    def _alone(self, edges: Sequence[int], advance: Callable[[int], object]) -> Measurement:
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

    def _singles(self) -> Iterator[tuple[list[int], int, Singles]]:
        """Each pair's unpatched runs are kept, under a key that no batch has. Its differences are not."""
        for index, pair in enumerate(self._pairs):
            batch = self._kept[-1 - index] = self._kept.get(-1 - index) or self._new_batch([pair])
            assert isinstance(batch, FastEdges)
            yield [index], self._count_singles(pair), SingleEdges(batch.runs, batch.graph)

    def _count_singles(self, pair: TokenizedPair) -> int:
        return self._budget.interventions(len(pair.ids(self._base)) - pair.shared)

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

        return self.measure_with(gates, read, True, advance)

    def _run_alone(self, batch: EdgeBatch, pair: TokenizedPair, edges: np.ndarray) -> Iterator[Prediction]:
        graph, length = batch.graph, len(pair.ids(self._base))
        if isinstance(batch, FastEdges):
            wanted = np.isin(np.arange(graph.n_edges), edges)
            yield from SingleEdges(batch.runs, graph).run_alone(wanted, self._count_singles(pair))
            return
        for chunk in self._budget.split_on_edges(torch.from_numpy(edges), length, len(graph.senders), False):
            yield batch.run(
                F.one_hot(chunk, graph.n_edges).to(self._model.device, self._model.dtype)[:, None]
            )

    def _chunks(
        self, batch: EdgeBatch, gates: Tensor, order: Tensor, tokens: int, gradient: bool
    ) -> Sequence[Tensor]:
        nodes = len(batch.graph.senders)
        if isinstance(batch, FastEdges) and len(gates) > 1 and not gradient:
            nodes = int(batch.nodes_to_run(gates).sum())
        return self._budget.split_on_edges(order, tokens, nodes, gradient)

    def _split_pairs(self, members: Tensor, longest: int, window: int) -> Sequence[Tensor]:
        nodes = len(self._model.graph.senders)
        return self._budget.split_pairs_on_edges(members, longest, window, nodes, True)

    def _new_batch(self, pairs: Sequence[TokenizedPair]) -> EdgeBatch:
        model = self._model
        if model.weights is None:
            return HookedEdges(model.hooked("edges"), model.architecture, pairs, self._base, model.graph)
        return FastEdges(PairedRuns(model.weights, pairs, self._base, model.passes), model.graph)
