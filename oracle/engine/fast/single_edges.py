"""Many edges, each patched alone, on the fast path.

One edge changes one receiver's input by one sender's difference. That input is the same for every head of a
layer, so one pass of attention over it serves all their queries, keys and values. Each receiver's change is
then added to the cached stream, and the run resumes from there as an ordinary batch.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from truepatch.oracle.engine.fast.edges import FastEdges
from truepatch.oracle.engine.fast.layers import HeadValues, Stream, attend, mix, mlp, project
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.shared.prediction import Prediction


def run_alone(batch: FastEdges, edges: np.ndarray, batch_size: int) -> Iterator[Prediction]:
    """`edges` are ascending indices, and the predictions follow their order."""
    runs, graph = batch.runs, batch.graph
    for number, stage in enumerate(graph.stages):
        chosen = edges[(edges >= stage.start) & (edges < stage.span.stop)] - stage.start
        if not len(chosen):
            continue
        receivers, senders = np.divmod(chosen, stage.n_senders)
        distinct, sender_rows = np.unique(senders, return_inverse=True)
        differences = batch.differences[distinct].permute(2, 0, 1, 3)
        layer, is_mlp = divmod(number, 2)
        if layer == graph.n_layers:
            yield runs.predict((runs.layers[-1].after_block + differences)[-1])
            continue
        length = 1 if layer == graph.n_layers - 1 else len(differences)
        changes = (
            [_mlp_change(runs, layer, differences[-length:])]
            if is_mlp
            else _head_changes(batch, layer, differences, receivers, sender_rows, length)
        )
        for change in _rebatched(changes, batch_size):
            yield _resumed(runs, layer, change, before_mlp=not is_mlp and not graph.parallel)


def _mlp_change(runs: PairedRuns, layer: int, differences: Stream) -> Stream:
    cache, length = runs.layers[layer], len(differences)
    stream = runs.mlp_input(layer)
    return mlp(runs.weights, runs.weights.blocks[layer], stream[-length:] + differences) - cache.mlp[-length:]


def _head_changes(
    batch: FastEdges,
    layer: int,
    differences: Stream,
    receivers: np.ndarray,
    senders: np.ndarray,
    length: int,
) -> Iterator[Stream]:
    """Δz·W_O for each edge, one receiver at a time. `senders` index `differences`."""
    graph, w_o = batch.graph, batch.runs.weights.w_o(layer)
    by_port, size = _z_changes(batch.runs, layer, differences, length), graph.n_heads // graph.n_groups
    for receiver in np.unique(receivers).tolist():
        if receiver < graph.n_heads:
            port, heads = 0, slice(receiver, receiver + 1)
        else:
            is_value, group = divmod(receiver - graph.n_heads, graph.n_groups)
            port, heads = 1 + is_value, slice(group * size, (group + 1) * size)
        yield by_port[port][..., heads, :][:, senders[receivers == receiver]].flatten(-2) @ w_o[
            heads
        ].flatten(0, 1)


def _z_changes(runs: PairedRuns, layer: int, differences: Stream, length: int) -> list[HeadValues]:
    """Every head's Δz when only its query input, only its key input, or only its value input moves."""
    weights, window, cache, block = runs.weights, runs.window, runs.layers[layer], runs.weights.blocks[layer]

    def projected(stream: Stream) -> list[Tensor]:
        query, keys, values = project(weights, block, stream, window, length)
        return [query, keys - cache.past.origin, values]

    moved, unmoved = projected(runs.block_input(layer) + differences), projected(runs.block_input(layer))
    query, keys, values = (part.expand_as(like) for part, like in zip(unmoved, moved, strict=True))
    variants = ((moved[0], keys, values), (query, moved[1], values), (query, keys, moved[2]))
    return [mix(weights, *variant, window, cache.past) - cache.z[-length:] for variant in variants]


def _rebatched(streams: Iterable[Stream], size: int) -> Iterator[Stream]:
    waiting: list[Stream] = []
    for stream in streams:
        waiting.append(stream)
        if sum(part.shape[1] for part in waiting) >= size:
            *full, rest = torch.cat(waiting, dim=1).split_with_sizes(_sizes(waiting, size), dim=1)
            yield from full
            waiting = [rest] if rest.shape[1] else []
    if waiting:
        yield torch.cat(waiting, dim=1)


def _sizes(streams: list[Stream], size: int) -> list[int]:
    full, rest = divmod(sum(stream.shape[1] for stream in streams), size)
    return [*[size] * full, rest]


def _resumed(runs: PairedRuns, layer: int, change: Stream, before_mlp: bool) -> Prediction:
    """The rest of the model, after `change` is added to the cached stream within or after block `layer`."""
    weights, cache = runs.weights, runs.layers[layer]
    stream = (cache.after_attention if before_mlp else cache.after_block)[-len(change) :] + change
    if before_mlp:
        stream = mlp(weights, weights.blocks[layer], stream).add_(stream)
    for block, cache in zip(weights.blocks[layer + 1 :], runs.layers[layer + 1 :], strict=True):
        length = 1 if block is weights.blocks[-1] else len(stream)
        z, _ = attend(weights, block, stream, runs.window, cache.past, length)
        block_input = stream[-length:]
        stream = block.output(z.flatten(-2)).add_(block_input)
        stream = mlp(weights, block, block_input if weights.parallel else stream).add_(stream)
    return runs.predict(stream[-1])
