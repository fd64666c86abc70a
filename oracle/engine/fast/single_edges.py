"""Many edges, each patched alone, on the fast path.

One edge changes one receiver's input by one sender's difference. That input is the same for every head of a
layer, so one pass of attention over it serves all their queries, keys and values. Each receiver's change is
then added to the cached stream, and the run resumes from there as an ordinary batch.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from truepatch.oracle.core.effects import Flags
from truepatch.oracle.engine.fast.edges import FastEdges
from truepatch.oracle.engine.fast.layers import HeadValues, Stream, attend, mlp, project
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.fast.singles import Entering, Read, Screened, Slope, resume, slopes_of
from truepatch.oracle.engine.shared.precision import at_least_float32
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.records.tracks.edges import Graph


class SingleEdges(FastEdges):
    """The `Singles` of one pair."""

    def run_alone(self, wanted: Flags, batch_size: int) -> Iterator[Prediction]:
        return resume(self.runs, self._entering(np.flatnonzero(wanted)), batch_size)

    def _entering(self, edges: np.ndarray) -> Iterator[Entering]:
        runs, graph = self.runs, self.graph
        for number, stage in enumerate(graph.stages):
            chosen = edges[slice(*np.searchsorted(edges, [stage.start, stage.span.stop]))] - stage.start
            if not len(chosen):
                continue
            receivers, senders = np.divmod(chosen, stage.n_senders)
            distinct, rows = np.unique(senders, return_inverse=True)
            differences = self.lone_differences[distinct].permute(2, 0, 1, 3)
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

    def screen(self, read: Read, batch_size: int) -> Screened:
        runs, graph = self.runs, self.graph
        slopes, found = slopes_of(runs, read), []
        for number, stage in enumerate(graph.stages):
            layer, is_mlp = divmod(number, 2)
            by_senders = []  # each [2, receiver, sender, pair]
            for part in self.lone_differences[: stage.n_senders].split(batch_size):
                differences = part.permute(2, 0, 1, 3)
                if layer == graph.n_layers:  # exact
                    change = read(runs.predict((runs.layers[-1].after_block + differences)[-1])) - read(
                        runs.base
                    )
                    by_senders.append(torch.stack([change, torch.zeros_like(change)])[:, None])
                elif is_mlp:
                    by_senders.append(slopes[number].of(mlp_response(runs, layer, differences))[:, None])
                else:
                    by_senders.append(
                        torch.cat(list(self._screen_heads(layer, differences, slopes[number])), dim=1)
                    )
            found.append(torch.cat(by_senders, dim=2).flatten(1, 2))
        return torch.cat(found, dim=1)

    def _screen_heads(self, layer: int, differences: Stream, slope: Slope) -> Iterator[Tensor]:
        """[2, receiver, sender, pair], for some receivers at a time."""
        weights, graph = self.runs.weights, self.graph
        heads = HeadResponses(self.runs, graph, layer, differences)
        if not weights.has_plain_outlets:
            for receiver in range(graph.stages[2 * layer].n_receivers):
                yield slope.of(heads.change(receiver, np.arange(differences.shape[1])))[:, None]
            return
        # Δ = Δz·W_O is d_model wide. Taking g and the norm back through W_O keeps all of it d_head wide.
        for port in range(3):
            units = graph.n_groups if port else graph.n_heads
            w_o = at_least_float32(weights.w_o(layer)).reshape(units, -1, weights.shape.d_model)
            z = at_least_float32(heads.z_changes(port)).flatten(3).unflatten(3, (units, -1))
            through = torch.einsum("udm,tpm->tpud", w_o, slope.gradient[-len(z) :, 0])
            products = (z * through[:, None]).sum(-1)
            squares = (torch.einsum("tspud,ude->tspue", z, w_o @ w_o.mT) * z).sum(-1)
            by_receiver = (part.permute(0, 3, 1, 2).flatten(1, 2) for part in (products, squares))
            yield slope.joined(*by_receiver).unflatten(1, (units, -1))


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
