"""Many edges, each patched alone, on the fast path.

One edge changes one receiver's input by one sender's difference. That input is the same for every head of a
layer, so one pass of attention over it serves all their queries, keys and values. Each receiver's change is
then added to the cached stream, and the run resumes from there as an ordinary batch.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from truepatch.oracle.engine.fast.edges import FastEdges
from truepatch.oracle.engine.fast.layers import HeadValues, Stream, attend, mlp, project
from truepatch.oracle.engine.fast.resume import Entering, resumed
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.records.tracks.edges import Graph


def run_alone(batch: FastEdges, edges: np.ndarray, batch_size: int) -> Iterator[Prediction]:
    """On one pair. `edges` are ascending indices, and the predictions follow their order."""
    return resumed(batch.runs, _entering(batch, edges), batch_size)


def _entering(batch: FastEdges, edges: np.ndarray) -> Iterator[Entering]:
    runs, graph = batch.runs, batch.graph
    for number, stage in enumerate(graph.stages):
        chosen = edges[slice(*np.searchsorted(edges, [stage.start, stage.span.stop]))] - stage.start
        if not len(chosen):
            continue
        receivers, senders = np.divmod(chosen, stage.n_senders)
        distinct, rows = np.unique(senders, return_inverse=True)
        differences = batch.lone_differences[distinct].permute(2, 0, 1, 3)
        layer, is_mlp = divmod(number, 2)
        changes: Iterable[Stream]
        if layer == graph.n_layers:
            changes = [differences]
        elif is_mlp:
            changes = [mlp_response(runs, layer, differences)]
        else:
            heads = HeadResponses(runs, graph, layer, differences)
            changes = (heads.change(own, rows[receivers == own]) for own in np.unique(receivers).tolist())
        for change in changes:
            only_pair = torch.zeros(change.shape[1], dtype=torch.long, device=change.device)
            yield Entering(min(number, 2 * graph.n_layers - 1), change, only_pair)


def mlp_response(runs: PairedRuns, layer: int, differences: Stream) -> Stream:
    """The stream's change when the MLP's input alone moves by each of `differences`."""
    length = runs.positions_read(layer)
    output = mlp(runs.weights.blocks[layer], runs.mlp_input(layer)[-length:] + differences[-length:])
    return runs.mlp_change(layer, output - runs.layers[layer].mlp[-length:])


class HeadResponses:
    """What a layer's heads do when one receiver's input alone moves by each of `differences`."""

    def __init__(self, runs: PairedRuns, graph: Graph, layer: int, differences: Stream) -> None:
        self._runs, self._graph, self._layer = runs, graph, layer
        self._block, stream = runs.weights.blocks[layer], runs.block_input(layer)
        self._moved, self._unmoved = (
            project(runs.weights, self._block, x, runs.positions_read(layer))
            for x in (stream + differences, stream)
        )
        self._by_port: dict[int, HeadValues] = {}

    def z_changes(self, port: int) -> HeadValues:
        """Every head's Δz when its query input (0), its key input (1) or its value input (2) moves."""
        if port not in self._by_port:
            self._by_port[port] = self._z_change(port)
        return self._by_port[port]

    def change(self, receiver: int, rows: np.ndarray) -> Stream:
        """The stream's, for the differences at `rows`."""
        graph, size = self._graph, self._graph.n_heads // self._graph.n_groups
        port, unit = (
            (0, receiver)
            if receiver < graph.n_heads
            else divmod(receiver - graph.n_heads + graph.n_groups, graph.n_groups)
        )
        heads = slice(unit * size, (unit + 1) * size) if port else slice(unit, unit + 1)
        z_change = self.z_changes(port)[..., heads, :][:, rows]
        shift = z_change.flatten(-2) @ self._runs.weights.w_o(self._layer)[heads].flatten(0, 1)
        return self._runs.attention_change(self._layer, shift)

    def _z_change(self, port: int) -> HeadValues:
        cache, moved = self._runs.layers[self._layer], self._moved[port]
        query, keys, values = (
            moved if index == port else part.expand(-1, moved.shape[1], -1, -1, -1)
            for index, part in enumerate(self._unmoved)
        )
        z, _ = attend(self._block, (query, keys, values), self._runs.window, cache.past)
        return z - cache.z[-len(z) :]
