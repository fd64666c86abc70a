"""The fast path for circuits, which runs only a circuit's own nodes.

It starts from the stream in which every node's output is the other run's. Each node that is run adds

    δ = its output − its output in the other run

to the receivers that it reaches. That needs a partner for every token of the window, and no norm after
attention. Otherwise the ordinary schedule is used.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.core.effects import Flags
from truepatch.oracle.engine.fast.edges import EdgeGates, FastEdges, written_by_head
from truepatch.oracle.engine.fast.layers import HeadValues, Stream, attend, by_head, mlp
from truepatch.oracle.engine.fast.nodes import FastNodes
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.shared.architecture import normed
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.records.tracks.edges import Graph

ByPair = Float[Tensor, "node pair position d_model"]


def can_skip_nodes(runs: PairedRuns) -> bool:
    return runs.all_have_partners and runs.weights.has_plain_outlets and not runs.weights.has_coupled_heads


def _replaced_streams(runs: PairedRuns, embedded: Stream) -> list[Stream]:
    """Return the stream with no node run: at each layer's attention and its MLP, and at the logits."""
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
                added = self._branch(layer, stream, added, branches[:, 0], branches[:, 1:] > 0)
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
                z = self._attend(layer, groups, x)
                change = (z - cache.other_z[-length:, :, :, heads]) * kept[:, :, layer, heads, None]
                added = added + self._write(layer, heads.tolist(), change)
            if is_open[layer, -1]:
                stream = self._replaced[2 * layer + 1][-length:]
                stream = stream + (before[-length:] if shape.parallel else added)
                added = added + (mlp(block, stream) - cache.other_mlp[-length:]) * kept[:, :, layer, -1:]
        return self.predict(added[-1] + self._replaced[-1][-1] + 0 * gates.sum())  # even if none was run

    def _branch(
        self, layer: int, stream: Stream, added: Stream, parents: np.ndarray, members: Flags
    ) -> Stream:
        """Return Σδ of each branch: its parent's, and that of its `members` [branch, node of the layer]."""
        weights, cache, block = self.weights, self.layers[layer], self.weights.blocks[layer]
        length = self.positions_read(layer)
        added = added[-length:].index_select(1, _indices(parents, added))

        def add(change: Stream, computed: np.ndarray, branches: Flags) -> None:
            if not np.array_equal(computed, parents[branches]):
                change = change.index_select(1, _indices(np.searchsorted(computed, parents[branches]), added))
            added.index_add_(1, _indices(np.flatnonzero(branches), added), change)

        if members[:, :-1].any():
            x = normed(block.attention_norm, stream)
            for group, heads in enumerate(
                np.split(np.arange(weights.shape.n_heads), cache.past.keys.shape[2])
            ):
                if len(computed := np.unique(parents[members[:, heads].any(1)])):
                    z = self._attend(layer, np.array([group]), _pick(x, computed))
                    for offset in np.flatnonzero(members[:, heads].any(0)):
                        head = int(heads[offset])
                        change = z[..., offset, None, :] - cache.other_z[-length:, :, :, head, None]
                        add(self._write(layer, [head], change), computed, members[:, head])
        if len(computed := np.unique(parents[members[:, -1]])):
            output = mlp(block, _pick(stream[-length:], computed))
            add(output.sub_(cache.other_mlp[-length:]), computed, members[:, -1])
        return added

    def _attend(self, layer: int, groups: np.ndarray, x: Stream) -> HeadValues:
        """Return z of the heads that read these groups' keys, from their normed input."""
        weights, block, past = self.weights, self.weights.blocks[layer], self.layers[layer].past
        asking = x[-self.positions_read(layer) :]
        query, keys, values = (
            by_head(weights, linear.parts(groups.tolist(), weights.shape.n_groups)(inputs))
            for linear, inputs in ((block.query, asking), (block.key, x), (block.value, x))
        )
        return attend(block, (query, keys, values), self.window, past.of_groups(groups))[0]

    def _write(self, layer: int, heads: list[int], change: HeadValues) -> Stream:
        """Return what a change in these heads' z adds to the stream."""
        by_input = self.weights.blocks[layer].output.transposed
        return by_input.parts(heads, self.weights.shape.n_heads).transposed(change.flatten(-2))


def _pick(stream: Stream, branches: np.ndarray) -> Stream:
    return stream if len(branches) == stream.shape[1] else stream.index_select(1, _indices(branches, stream))


class _Sent:
    """The δ of each node that has been run, in order, in one buffer that is never copied.

    Row 0 is no δ: it holds the stream that the receivers at hand start from. Row 1 is the input's.
    """

    def __init__(self, runs: PairedRuns, senders: int) -> None:
        of_input = -_by_pair(runs.embedding_change)
        # A pair's rows lie together in memory, since each product reads those of one pair.
        self.changes = of_input.new_empty(of_input.shape[1], 1 + senders, *of_input.shape[2:]).transpose(0, 1)
        self.changes[1:2] = of_input

    @cached_property
    def gradient(self) -> ByPair:
        """By `changes`, summed over the receivers that a backward pass has reached."""
        return torch.zeros_like(self.changes)


class _Receive(torch.autograd.Function):
    """Some receivers' inputs, from their `shares` [pair, receiver, row] of the rows up to the `newest` δ.

    Plain autograd would copy every δ, and make a gradient for it, once for each later layer. Here each call
    depends on the one before through `newest`, so their gradient is whole when a backward pass reaches them.
    """

    @staticmethod
    def forward(ctx: Any, sent: _Sent, shares: Tensor, stream: ByPair, *newest: ByPair) -> ByPair:
        ctx.save_for_backward(shares)
        ctx.sent, ctx.places, length = sent, [], stream.shape[2]
        row = shares.shape[-1] - sum(map(len, newest))
        for part in newest:
            ctx.places.append(np.s_[row : (row := row + len(part)), :, -part.shape[2] :])
            sent.changes[ctx.places[-1]] = part
        sent.changes[:1, :, -length:] = stream
        inputs = stream.new_empty(shares.shape[1], *stream.shape[1:])
        torch.bmm(shares, _as_matrices(sent.changes[:row], length), out=_as_matrices(inputs, length))
        return inputs

    @staticmethod
    def backward(ctx: Any, *gradients: ByPair) -> tuple[Tensor | None, ...]:
        (shares,), (by_inputs,), sent = ctx.saved_tensors, gradients, ctx.sent
        changes, total, by_inputs = (
            _as_matrices(values, by_inputs.shape[2])
            for values in (sent.changes[: shares.shape[-1]], sent.gradient[: shares.shape[-1]], by_inputs)
        )
        torch.baddbmm(total, shares.mT, by_inputs, out=total)
        return None, by_inputs.bmm(changes.mT), None, *(sent.gradient[place] for place in ctx.places)


class EdgeCircuits(FastEdges):
    """Runs the nodes that reach the logits and, for a gradient, those that the input reaches too."""

    def __init__(self, runs: PairedRuns, graph: Graph) -> None:
        super().__init__(runs, graph)
        self._replaced = [*map(_by_pair, _replaced_streams(runs, runs.embedded + runs.embedding_change))]

    def run(self, gates: EdgeGates, probes: EdgeGates | None = None) -> Prediction:
        """Without a gradient, a circuit starts at the first layer in which it differs from the one before."""
        if probes is not None or not can_skip_nodes(self.runs):
            return super().run(gates, probes)
        passed, last = 1 - gates, list[Tensor]()
        nodes = np.array([self._find_nodes(one, every_slope=gates.requires_grad) for one in passed])
        for index, run in enumerate(nodes):
            if index and not gates.requires_grad:
                first = self._count_shared_layers(passed[index - 1 : index + 1], nodes[index - 1] != run)
            else:
                first, sent = 0, _Sent(self.runs, int(nodes.sum(1).max()))
            last.append(self._run_from(first, passed[index], run, sent))
        return self.runs.predict(torch.stack(last))

    def run_mask(self, gates: Float[Tensor, "1 pair edge"]) -> Prediction:
        """Only the nodes that reach the logits are run, so an edge whose gate is 1 may lack its gradient."""
        if not can_skip_nodes(self.runs):
            return super().run(gates)
        passed = 1 - gates[0]
        run = self._find_nodes(passed, every_slope=False)
        return self.runs.predict(self._run_from(0, passed, run, _Sent(self.runs, int(run.sum())))[None])

    def _find_nodes(self, passed: Float[Tensor, "pair edge"], every_slope: bool) -> Flags:
        graph, is_open = self.graph, passed.ne(0).any(0).cpu().numpy()
        run = graph.reaching_logits(is_open)
        if every_slope:
            run |= graph.reached_by_input(is_open)
        of_heads = run[1:].reshape(graph.n_layers, -1)[:, :-1]  # a view; a group's heads are run together
        of_groups = of_heads.reshape(graph.n_layers, graph.n_groups, -1).any(-1)
        of_heads |= of_groups.repeat(graph.n_heads // graph.n_groups, axis=1)
        run[0] = True
        return run

    def _count_shared_layers(self, passed: Float[Tensor, "2 pair edge"], nodes_differ: Flags) -> int:
        graph, edges_differ = self.graph, passed[0].ne(passed[1]).any(0).cpu().numpy()
        for layer in range(graph.n_layers):
            edges, nodes = graph.stages[2 * layer + 2].start, graph.first_sender(layer + 1)
            if edges_differ[:edges].any() or nodes_differ[:nodes].any():
                return layer
        return graph.n_layers

    def _run_from(
        self, first: int, passed: Float[Tensor, "pair edge"], run: Flags, sent: _Sent
    ) -> Float[Tensor, "pair d_model"]:
        """Run the nodes `run` from layer `first` on, and return the last stream. `sent` has those before."""
        graph, runs, weights = self.graph, self.runs, self.runs.weights
        by_stage = passed.split_with_sizes([math.prod(stage.shape) for stage in graph.stages], -1)
        newest: list[ByPair] = []

        def shares_of(number: int) -> Float[Tensor, "pair receiver sender"]:
            stage = graph.stages[number]
            shares = torch.unflatten(by_stage[number], -1, stage.shape)
            for axis, is_run in enumerate((graph.inputs_of(run, number), run[: stage.n_senders]), 1):
                if not is_run.all():
                    shares = shares.index_select(axis, _indices(np.flatnonzero(is_run), shares))
            return shares.expand(sent.changes.shape[1], -1, -1)

        def receive(shares: Tensor, stream: ByPair) -> ByPair:
            shares = F.pad(shares, (1, 0), value=1)
            inputs: ByPair = _Receive.apply(sent, shares, stream, *newest)  # type: ignore[no-untyped-call]
            newest.clear()
            return inputs

        for layer, block in enumerate(weights.blocks[first:], first):
            start, end = graph.first_sender(layer), graph.first_sender(layer + 1) - 1
            heads, earlier = np.flatnonzero(run[start:end]), int(run[:start].sum())
            if not len(heads) and not run[end]:
                continue
            cache, length, stream = runs.layers[layer], runs.positions_read(layer), self._replaced[2 * layer]
            # One pass over the earlier layers' δ serves attention and the MLP.
            to_heads, to_mlp = shares_of(2 * layer), shares_of(2 * layer + 1)
            inputs = receive(torch.cat([to_heads, to_mlp[..., :earlier]], dim=1), stream)
            for_heads, for_mlp = inputs.split_with_sizes([to_heads.shape[1], to_mlp.shape[1]])
            if len(heads):
                z = self._attend(layer, heads, for_heads[None], length)
                change = z - cache.other_z[-length:, :, :, heads]
                newest.append(written_by_head(change, weights.w_o(layer), heads)[0])
            if run[end]:
                x = (for_mlp + (self._replaced[2 * layer + 1] - stream))[:, :, -length:]
                if len(heads) and not graph.parallel:
                    x = x + to_mlp[..., earlier:].bmm(_as_matrices(newest[0], length)).view_as(x)
                newest.append(mlp(block, x) - _by_pair(cache.other_mlp[-length:]))
        return receive(shares_of(2 * graph.n_layers), self._replaced[-1][:, :, -1:])[0, :, 0]


def _as_matrices(values: ByPair, length: int) -> Float[Tensor, "pair node position*d_model"]:
    """Return a view of the last positions."""
    return values[:, :, -length:].flatten(2).transpose(0, 1)


def _indices(rows: np.ndarray, like: Tensor) -> Tensor:
    return torch.as_tensor(rows, device=like.device)


def _by_pair(stream: Stream) -> ByPair:
    return stream.permute(1, 2, 0, 3).contiguous()
