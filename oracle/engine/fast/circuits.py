"""The fast path for circuits, which runs only a circuit's own nodes.

It starts from the stream in which every node's output is the other run's. Each node that is run adds

    δ = its output − its output in the other run

to the receivers that it reaches. That needs a partner for every token of the window, and no norm after
attention. Otherwise the ordinary schedule is used.
"""

from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.core.effects import Flags
from truepatch.oracle.engine.fast.edges import EdgeGates, FastEdges, picked
from truepatch.oracle.engine.fast.layers import Stream, attend, by_head, mlp
from truepatch.oracle.engine.fast.nodes import FastNodes
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.shared.architecture import normed
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.records.tracks.edges import Graph


def can_skip_nodes(runs: PairedRuns) -> bool:
    return runs.all_have_partners and runs.weights.has_plain_outlets and not runs.weights.has_coupled_heads


def _replaced_streams(runs: PairedRuns, embedded: Stream) -> list[Stream]:
    """With no node run: at each layer's attention and its MLP, and last at the logits."""
    streams, stream = [], embedded
    for block, cache in zip(runs.weights.blocks, runs.layers, strict=True):
        after_attention = stream + block.output(cache.other_z.flatten(-2))
        streams += [stream, stream if runs.weights.shape.parallel else after_attention]
        stream = after_attention + cache.other_mlp
    return [*streams, stream]


class NodeCircuits(FastNodes):
    """Gates are 0 or 1. Circuits that agree on the nodes so far share one stream."""

    @cached_property
    def _replaced(self) -> list[Stream]:
        return _replaced_streams(self, self.embedded)

    def run(self, flat: Float[Tensor, "intervention pair site"]) -> Prediction:
        if flat.requires_grad or not can_skip_nodes(self):
            return super().run(flat)
        weights, n_layers = self.weights, len(self.layers)
        members = flat[:, 0].eq(0).cpu().numpy().reshape(len(flat), n_layers, -1)
        is_head = np.arange(weights.shape.n_heads + 1) < weights.shape.n_heads
        stages = [is_head | True] if weights.shape.parallel else [is_head, ~is_head]
        added, branch_of = torch.zeros_like(self.embedded), np.zeros(len(flat), dtype=int)
        for layer in range(n_layers):
            for number, in_stage in enumerate(stages):
                keys = np.column_stack([branch_of, members[:, layer] & in_stage])
                branches, branch_of = np.unique(keys, axis=0, return_inverse=True)
                stream = added + self._replaced[2 * layer + number][-len(added) :]
                added = self._branched(layer, stream, added, branches[:, 0], branches[:, 1:] > 0)
        return self.predict((added[-1] + self._replaced[-1][-1])[branch_of])

    def run_mask(self, gates: Float[Tensor, "1 pair site"]) -> Prediction:
        """Gates from 0 to 1. A node whose gate is 1 on every pair is not run, and has no gradient."""
        if not can_skip_nodes(self):
            return super().run(gates)
        weights, shape, added = self.weights, self.weights.shape, torch.zeros_like(self.embedded)
        kept = torch.unflatten(1 - gates, -1, (shape.n_layers, -1))
        is_open = kept.ne(0).any(dim=(0, 1)).cpu().numpy()
        for layer, (block, cache) in enumerate(zip(weights.blocks, self.layers, strict=True)):
            length, before = self.positions_read(layer), added
            added = added[-length:]
            by_group = np.arange(shape.n_heads).reshape(shape.n_groups, -1)
            if len(groups := np.flatnonzero(is_open[layer, by_group].any(1))):
                heads = by_group[groups].ravel()
                x = normed(block.attention_norm, before + self._replaced[2 * layer])
                query, keys, values = (
                    by_head(weights, linear.parts(groups.tolist(), shape.n_groups)(inputs))
                    for linear, inputs in ((block.query, x[-length:]), (block.key, x), (block.value, x))
                )
                z = attend(block, (query, keys, values), self.window, cache.past.of_groups(groups))[0]
                change = (z - cache.other_z[-length:, :, :, heads]) * kept[:, :, layer, heads, None]
                added = added + change.flatten(-2) @ picked(weights.w_o(layer), heads).flatten(0, 1)
            if is_open[layer, -1]:
                stream = (before if shape.parallel else added)[-length:] + self._replaced[2 * layer + 1][
                    -length:
                ]
                added = added + (mlp(block, stream) - cache.other_mlp[-length:]) * kept[:, :, layer, -1:]
        return self.predict(added[-1] + self._replaced[-1][-1] + 0 * gates.sum())  # even if none was run

    def _branched(
        self, layer: int, stream: Stream, added: Stream, parents: np.ndarray, members: Flags
    ) -> Stream:
        """Σδ of each branch: its parent's, and that of its `members` [branch, node of the layer]."""
        weights, cache, block = self.weights, self.layers[layer], self.weights.blocks[layer]
        length = 1 if block is weights.blocks[-1] else len(stream)
        added = added[-length:].index_select(1, self._indices(parents))

        def add(change: Stream, computed: np.ndarray, branches: Flags) -> None:
            if not np.array_equal(computed, parents[branches]):
                change = change.index_select(1, self._indices(np.searchsorted(computed, parents[branches])))
            added.index_add_(1, self._indices(np.flatnonzero(branches)), change)

        if members[:, :-1].any():
            x = normed(block.attention_norm, stream)
            for group, heads in enumerate(
                np.split(np.arange(weights.shape.n_heads), cache.past.keys.shape[2])
            ):
                if len(computed := np.unique(parents[members[:, heads].any(1)])):
                    z = self._attend(layer, group, self._rows(x, computed), length)
                    for offset in np.flatnonzero(members[:, heads].any(0)):
                        head = heads[offset]
                        change = z[..., offset, :] - cache.other_z[-length:, :, :, head]
                        add(change @ weights.w_o(layer)[head], computed, members[:, head])
        if len(computed := np.unique(parents[members[:, -1]])):
            output = mlp(block, self._rows(stream[-length:], computed))
            add(output.sub_(cache.other_mlp[-length:]), computed, members[:, -1])
        return added

    def _attend(self, layer: int, group: int, x: Stream, queries: int) -> Tensor:
        """z of the heads that share one group's keys."""
        weights, block, past = self.weights, self.weights.blocks[layer], self.layers[layer].past
        query, keys, values = (
            by_head(weights, linear.part(group, weights.shape.n_groups)(inputs))
            for linear, inputs in ((block.query, x[-queries:]), (block.key, x), (block.value, x))
        )
        return attend(block, (query, keys, values), self.window, past.of_groups(slice(group, group + 1)))[0]

    def _rows(self, stream: Stream, rows: np.ndarray) -> Stream:
        return stream if len(rows) == stream.shape[1] else stream.index_select(1, self._indices(rows))

    def _indices(self, rows: np.ndarray) -> Tensor:
        return torch.as_tensor(rows, device=self.embedded.device)


class EdgeCircuits(FastEdges):
    """Runs the nodes that reach the logits and, for a gradient, those that the input reaches too."""

    def __init__(self, runs: PairedRuns, graph: Graph) -> None:
        super().__init__(runs, graph)
        self._replaced = [
            _by_pair(stream) for stream in _replaced_streams(runs, runs.embedded + runs.embedding_change)
        ]

    def run(self, gates: EdgeGates, probes: EdgeGates | None = None) -> Prediction:
        if probes is not None or not can_skip_nodes(self.runs):
            return super().run(gates, probes)
        return self.runs.predict(
            torch.stack([self._last_stream(1 - one, gates.requires_grad) for one in gates])
        )

    def run_mask(self, gates: Float[Tensor, "1 pair edge"]) -> Prediction:
        """Only the nodes that reach the logits are run, so an edge whose gate is 1 may lack its gradient."""
        if not can_skip_nodes(self.runs):
            return super().run(gates)
        return self.runs.predict(self._last_stream(1 - gates[0], every_slope=False)[None])

    def _last_stream(
        self, passed: Float[Tensor, "pair edge"], every_slope: bool
    ) -> Float[Tensor, "pair d_model"]:
        graph, runs, weights = self.graph, self.runs, self.runs.weights
        is_open = passed.ne(0).any(0).cpu().numpy()
        run = graph.reaching_logits(is_open)
        if every_slope:
            run |= graph.reached_by_input(is_open)
        of_heads = run[1:].reshape(graph.n_layers, -1)[:, :-1]  # a view; a group's heads are run together
        of_groups = of_heads.reshape(graph.n_layers, graph.n_groups, -1).any(-1)
        of_heads |= of_groups.repeat(graph.n_heads // graph.n_groups, axis=1)
        run[0] = True
        by_stage = passed.split_with_sizes(
            [stage.n_receivers * stage.n_senders for stage in graph.stages], -1
        )
        changes: list[Float[Tensor, "pair node position d_model"]] = [-_by_pair(runs.embedding_change)]

        def inputs(number: int) -> Float[Tensor, "pair receiver position d_model"]:
            stage, length = graph.stages[number], changes[0].shape[2]
            rows, columns = (
                np.flatnonzero(graph.inputs_of(run, number)),
                np.flatnonzero(run[: stage.n_senders]),
            )
            mixing = by_stage[number].unflatten(-1, stage.shape)[:, rows[:, None], columns]
            result, start = self._replaced[number][:, :, -length:].flatten(2), 0
            for part in changes:
                if start < len(columns):
                    share = mixing[..., start : start + part.shape[1]].expand(len(part), -1, -1)
                    result = torch.baddbmm(result, share, part.flatten(2))
                start += part.shape[1]
            return torch.unflatten(result, 2, (length, -1))

        for layer, (block, cache) in enumerate(zip(weights.blocks, runs.layers, strict=True)):
            start, end = graph.first_sender(layer), graph.first_sender(layer + 1) - 1
            length = 1 if layer == graph.n_layers - 1 else changes[0].shape[2]
            if len(heads := np.flatnonzero(run[start:end])):
                z = self._attend(layer, heads, inputs(2 * layer).transpose(0, 1)[None], length)
                change = (z - cache.other_z[-length:, :, :, heads])[:, 0]
                changes.append(torch.einsum("tphd,hdm->phtm", change, picked(weights.w_o(layer), heads)))
            changes = [part[:, :, -length:] for part in changes]
            if run[end]:
                output = mlp(block, inputs(2 * layer + 1))
                changes.append(output - _by_pair(cache.other_mlp[-length:]))
            if len(changes) > 1:
                changes = [torch.cat(changes, dim=1)]
        return inputs(2 * graph.n_layers)[:, 0, -1]


def _by_pair(stream: Stream) -> Float[Tensor, "pair 1 position d_model"]:
    return stream.permute(2, 1, 0, 3).contiguous()
