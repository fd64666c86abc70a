"""The fast path for gated edges.

With D a sender's unpatched difference (other run − base run) and C its change from the base run so far,
a receiver's input is

    base stream + Σ gate × D + Σ (1 − gate) × C

So a node that no gate has reached is not run (its C is 0), and nor is one whose every path to the logits
crosses a gate of 1. A sparse circuit costs what its own nodes do.

Where a norm follows attention or an MLP, each receiver takes these sums before the norm and then applies it.
Where one spans all queries or keys, each receiver applies it to the whole projection of its own input.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.core.effects import Flags
from truepatch.oracle.engine.fast.layers import HeadValues, Stream, attend, mlp
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.shared.architecture import Norm, Outlet, normed
from truepatch.oracle.engine.shared.linear import Linear
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.records.tracks.edges import Graph

EdgeGates = Float[Tensor, "intervention pair edge"]
TokenGates = Float[Tensor, "intervention pair position edge"]
ByNode = Float[Tensor, "intervention node pair position d_model"]


class FastEdges:
    def __init__(self, runs: PairedRuns, graph: Graph) -> None:
        self.runs, self.graph = runs, graph
        self.base, self.other = runs.base, runs.other

    @cached_property
    def differences(self) -> Float[Tensor, "sender pair position d_model"]:
        """D, before any outlet."""
        runs = self.runs
        parts = [_by_node(runs.embedding_change)]
        for layer, cache in enumerate(runs.layers):
            heads = written_by_head(cache.z_change, runs.weights.w_o(layer), np.arange(self.graph.n_heads))
            parts += [heads, _by_node(cache.mlp_change)]
        return torch.cat(parts, dim=1)[0]

    @cached_property
    def lone_differences(self) -> Float[Tensor, "sender pair position d_model"]:
        """What each sender changes in the stream, if it alone is patched."""
        if self.runs.weights.has_plain_outlets:
            return self.differences
        differences = self.differences[None]
        return torch.cat([through(differences[:, span]) for span, through in self._branches], dim=1)[0]

    @cached_property
    def _branches(self) -> list[tuple[slice, Callable[[ByNode], ByNode]]]:
        """Senders whose outputs are added together, and what a shift of that sum does to the stream."""
        if self.runs.weights.has_plain_outlets:
            return [(slice(0, len(self.graph.senders)), lambda shift: shift)]

        def through(outlet: Outlet, output: Stream) -> Callable[[ByNode], ByNode]:
            return lambda shift: outlet.change(_by_node(output[-shift.shape[3] :]), shift)

        found = [(slice(0, 1), through(Outlet(), self.runs.embedded))]
        for layer, (block, cache) in enumerate(zip(self.runs.weights.blocks, self.runs.layers, strict=True)):
            start, end = self.graph.first_sender(layer), self.graph.first_sender(layer + 1)
            found.append((slice(start, end - 1), through(block.attention_outlet, cache.attention)))
            found.append((slice(end - 1, end), through(block.mlp_outlet, cache.mlp)))
        return found

    def nodes_to_run(self, gates: Float[Tensor, "... edge"]) -> Flags:
        """Return [sender]: the nodes that a gate has reached and that reach the logits.

        The heads of a group are run together.
        """
        graph, flat = self.graph, gates.flatten(0, -2)
        is_open = flat.ne(1).any(0).cpu().numpy() | (not self.runs.all_have_partners)
        needed, is_gated = graph.reaching_logits(is_open), flat.ne(0).any(0).cpu().numpy()
        run = np.zeros_like(needed)
        for layer in range(graph.n_layers):
            start, end = graph.first_sender(layer), graph.first_sender(layer + 1) - 1
            attention, to_mlp = graph.stages[2 * layer : 2 * layer + 2]
            gated = is_gated[attention.span].reshape(attention.shape).any(1) | run.any()
            queries, keys, values = np.split(gated, [graph.n_heads, graph.n_heads + graph.n_groups])
            groups = queries.reshape(graph.n_groups, -1).any(1) | keys | values
            groups &= needed[start:end].reshape(graph.n_groups, -1).any(1)
            run[start:end] = groups.repeat(graph.n_heads // graph.n_groups)
            run[end] = needed[end] and (is_gated[to_mlp.span].any() or run[: to_mlp.n_senders].any())
        return run

    def run(self, gates: EdgeGates, probes: EdgeGates | None = None) -> Prediction:
        """`probes` add that multiple of each edge's D to its receiver's input."""
        return self.run_by_token(gates[:, :, None], None if probes is None else probes[:, :, None])

    def run_by_token(self, gates: TokenGates, probes: TokenGates | None = None) -> Prediction:
        """The positions are the window's, or one that stands for all."""
        graph, runs, weights = self.graph, self.runs, self.runs.weights
        everything = gates.requires_grad or probes is not None
        run = np.arange(len(graph.senders)) > 0 if everything else self.nodes_to_run(gates)
        on_differences = gates if probes is None else gates + probes
        changes: ByNode = self.differences.new_empty(len(gates), 0, *self.differences.shape[1:])

        def inputs(number: int, stream: Stream) -> ByNode:
            stage, length = graph.stages[number], changes.shape[3]
            rows = np.flatnonzero(graph.inputs_of(run, number))
            direct, gated = (
                g[:, :, -length:, stage.span].unflatten(-1, stage.shape)[..., rows, :]
                for g in (on_differences, gates)
            )
            result = _by_node(stream[-length:])
            for span, through in self._branches:
                if (start := span.start) < (stop := min(span.stop, stage.n_senders)):
                    differences = self.differences[start:stop, :, -length:]
                    shift = torch.einsum("iptrs,sptm->irptm", direct[..., start:stop], differences)
                    senders, first = start + np.flatnonzero(run[start:stop]), run[:start].sum()
                    own = changes[:, first : first + len(senders)]
                    result = result + through(self._with_changes(shift, gated[..., senders], own))
            return result

        for layer, (block, cache) in enumerate(zip(weights.blocks, runs.layers, strict=True)):
            start, end = graph.first_sender(layer), graph.first_sender(layer + 1) - 1
            length = runs.positions_read(layer)
            added = []
            if len(heads := np.flatnonzero(run[start:end])):
                z = self._attend(layer, heads, inputs(2 * layer, runs.block_input(layer)), length)
                added = [written_by_head(z - cache.z[-length:, :, :, heads], weights.w_o(layer), heads)]
            changes = changes[:, :, :, -length:]
            if added and not graph.parallel:
                changes, added = torch.cat([changes, *added], dim=1), []
            if run[end]:
                stream = runs.mlp_input(layer)
                added.append(mlp(block, inputs(2 * layer + 1, stream)) - _by_node(cache.mlp[-length:]))
            changes = torch.cat([changes, *added], dim=1) if added else changes
        return runs.predict(inputs(2 * graph.n_layers, runs.layers[-1].after_block)[:, 0, :, -1])

    def _with_changes(
        self,
        inputs: ByNode,
        gates: Float[Tensor, "intervention pair position receiver sender"],
        changes: ByNode,
    ) -> ByNode:
        if not changes.shape[1]:
            return inputs
        if not gates.requires_grad and not gates.any():
            return inputs + changes.sum(1, keepdim=True)
        passed = torch.einsum("iptrs,isptm->irptm", 1 - gates, changes)
        if not self.runs.all_have_partners:
            has_partner = _by_node(self.runs.has_partner[-changes.shape[3] :]) > 0
            passed = passed.where(has_partner, changes.sum(1, keepdim=True))
        return inputs + passed

    def _attend(self, layer: int, heads: np.ndarray, inputs: ByNode, queries: int) -> HeadValues:
        """Return z of `heads`, from their query inputs and their groups' key and value inputs."""
        block, d_head = self.runs.weights.blocks[layer], self.runs.weights.shape.d_head
        groups = np.unique(heads * self.graph.n_groups // self.graph.n_heads)
        for_query, for_key, for_value = normed(block.attention_norm, inputs).split_with_sizes(
            [len(heads), len(groups), len(groups)], dim=1
        )
        projections = (
            _project(block.query, heads, d_head, for_query[:, :, :, -queries:], block.query_norm),
            _project(block.key, groups, d_head, for_key, block.key_norm),
            _project(block.value, groups, d_head, for_value),
        )
        return attend(block, projections, self.runs.window, self.runs.layers[layer].past.of_groups(groups))[0]


def _by_node(stream: Stream) -> ByNode:
    return stream.permute(1, 2, 0, 3)[:, None]


def written_by_head(z: HeadValues, w_o: Float[Tensor, "head d_head d_model"], heads: np.ndarray) -> ByNode:
    """Return what each of `heads` adds to attention's output."""
    return _multiply_by_head(z.permute(3, 1, 2, 0, 4), w_o, heads).transpose(0, 1)


def _project(
    linear: Linear, heads: np.ndarray, d_head: int, inputs: ByNode, norm: Norm | None = None
) -> HeadValues:
    """Project each of `heads` from its own input. A norm that spans heads takes its scale from that too."""
    if norm is not None and norm.spans_heads(d_head):
        every: Tensor = norm(linear(inputs)).unflatten(-1, (-1, d_head))
        return every[:, np.arange(len(heads)), :, :, heads].permute(3, 1, 2, 0, 4)
    weights = linear.weight.unflatten(0, (-1, d_head)).mT
    result = _multiply_by_head(inputs.transpose(0, 1), weights, heads).permute(3, 1, 2, 0, 4).contiguous()
    return result if linear.bias is None else result + linear.bias.view(-1, d_head)[heads]


def _multiply_by_head(
    inputs: Float[Tensor, "head ... d_in"], weights: Float[Tensor, "every_head d_in d_out"], heads: np.ndarray
) -> Float[Tensor, "head ... d_out"]:
    """Adjoining heads share a product. Picking all their weights for a single one would copy them."""
    spans = np.split(heads, np.flatnonzero(np.diff(heads) > 1) + 1)
    parts = inputs.flatten(1, -2).split_with_sizes([len(span) for span in spans])
    products = [part.bmm(weights[span[0] : span[-1] + 1]) for part, span in zip(parts, spans, strict=True)]
    return (torch.cat(products) if len(spans) > 1 else products[0]).view(*inputs.shape[:-1], -1)
