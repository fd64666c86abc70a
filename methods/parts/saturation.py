"""First-order estimates of each node's patch, with AtP*'s two corrections for what a gradient misses."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.engine.budget import Budget
from truepatch.oracle.engine.fast.layers import HeadValues, Stream, attend, by_head, mlp, written
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.shared.architecture import normed
from truepatch.oracle.engine.shared.precision import at_least_float32
from truepatch.oracle.engine.shared.prediction import logit_difference
from truepatch.tasks.pair import TokenizedPair


@dataclass(frozen=True)
class _Slopes:
    """∂metric/∂ of one layer's tensors. Their intervention axis is the block whose gradient is dropped."""

    z: HeadValues
    mlp: Stream
    through_softmax: Stream
    """Of the block's input, by way of its queries and keys alone."""


def corrected_estimates(
    model: Model, pairs: Sequence[TokenizedPair], fix_softmax: bool, drop_blocks: bool
) -> Float[Tensor, "drop pair site"]:
    """The change in each corrupt metric. Row l has no gradient through block l, if blocks are dropped."""
    assert model.weights is not None
    n_layers = len(model.weights.blocks)
    passing = 1 - torch.eye(n_layers) if drop_blocks else torch.ones(1, n_layers)
    longest = max(len(ids) for pair in pairs for ids in (pair.clean_ids, pair.corrupt_ids))
    # Pairs whose windows are equally long go together, so that little is spent on padding.
    order = torch.tensor([len(pair.corrupt_ids) - pair.shared for pair in pairs]).argsort(stable=True)
    estimates = []
    for members in Budget(model).split_pairs(order, longest):
        batch = [pairs[index] for index in members.tolist()]
        with torch.no_grad():
            runs = PairedRuns(model.weights, batch, "corrupt", model.passes)
        slopes = _slopes(runs, batch, passing.to(runs.embedded))
        with torch.no_grad():
            estimates.append(at_least_float32(_estimates(runs, slopes, fix_softmax)).cpu())
    return torch.cat(estimates, dim=1)[:, order.argsort()]


def _attention(runs: PairedRuns, layer: int, asking: Stream, values: HeadValues) -> HeadValues:
    """z with queries and keys from `asking`."""
    weights, block, past = runs.weights, runs.weights.blocks[layer], runs.layers[layer].past
    x = normed(block.attention_norm, asking)
    query, keys = by_head(weights, block.query(x)), by_head(weights, block.key(x))
    return attend(block, (query, keys, values.expand_as(keys)), runs.window, past)[0]


def _values(runs: PairedRuns, layer: int, stream: Stream) -> HeadValues:
    block = runs.weights.blocks[layer]
    return by_head(runs.weights, block.value(normed(block.attention_norm, stream)))


@torch.enable_grad()
def _slopes(
    runs: PairedRuns, pairs: Sequence[TokenizedPair], passing: Float[Tensor, "drop layer"]
) -> list[_Slopes]:
    """One forward pass, and a backward pass for each row of `passing`."""
    stream, watched = runs.embedded.detach().requires_grad_(), []
    is_open = passing[0].clone()
    for layer, block in enumerate(runs.weights.blocks):
        asking = stream.clone()
        z = _attention(runs, layer, asking, _values(runs, layer, stream))
        attention = written(block, z)
        output = mlp(block, stream if runs.weights.shape.parallel else stream + attention)
        contribution = attention + block.mlp_outlet(output)
        contribution.register_hook(lambda slope, layer=layer: slope * is_open[layer])
        stream = stream + contribution
        watched += [z, output, asking]
    metric = logit_difference(runs.predict(stream[-1, 0]), pairs).sum()
    by_drop = []
    for row in passing:
        is_open.copy_(row)
        by_drop.append(torch.autograd.grad(metric, watched, retain_graph=True))
    joined = [torch.cat(by_row, dim=1) for by_row in zip(*by_drop, strict=True)]
    return [_Slopes(*joined[start : start + 3]) for start in range(0, len(joined), 3)]


def _estimates(
    runs: PairedRuns, slopes: Sequence[_Slopes], fix_softmax: bool
) -> Float[Tensor, "drop pair site"]:
    values = [_values(runs, layer, runs.block_input(layer)) for layer in range(len(slopes)) if fix_softmax]
    by_layer = []
    for layer, (cache, slope) in enumerate(zip(runs.layers, slopes, strict=True)):
        heads = (slope.z * cache.z_change).sum((0, -1))
        estimate = torch.cat([heads, (slope.mlp * cache.mlp_change).sum((0, -1))[..., None]], dim=-1)
        if fix_softmax and layer + 1 < len(slopes):
            changes = torch.cat([runs.lone_changes(2 * layer), runs.lone_changes(2 * layer + 1)], dim=1)
            for later in range(layer + 1, len(slopes)):
                z = _attention(runs, later, runs.block_input(later) + changes, values[later])
                estimate += torch.einsum("sjphd,siphd->jpi", slopes[later].z, z - runs.layers[later].z)
                estimate -= torch.einsum("sjpm,sipm->jpi", slopes[later].through_softmax, changes)
        by_layer.append(estimate)
    return torch.cat(by_layer, dim=-1)
