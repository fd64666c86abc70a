"""First-order estimates of each node's patch, with AtP*'s two corrections for what a gradient misses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.engine.budget import Budget
from truepatch.oracle.engine.fast.layers import HeadValues, Stream, attend, by_head, mlp, project, written
from truepatch.oracle.engine.fast.runs import PairedRuns
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.shared.architecture import normed
from truepatch.oracle.engine.shared.precision import at_least_float32
from truepatch.oracle.engine.shared.prediction import logit_difference
from truepatch.tasks.pair import Run, TokenizedPair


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
    return _in_batches(model, pairs, "corrupt", drop_blocks, partial(_estimates, fix_softmax=fix_softmax))


def estimates_by_node(model: Model, pairs: Sequence[TokenizedPair]) -> Float[Tensor, "drop pair site 4"]:
    """The change in each clean metric, when a site's output, query, key or value is corrupted."""
    return _in_batches(model, pairs, "clean", True, _by_node)


def _in_batches(
    model: Model,
    pairs: Sequence[TokenizedPair],
    base: Run,
    drop_blocks: bool,
    estimate: Callable[[PairedRuns, Sequence[_Slopes]], Tensor],
) -> Float[Tensor, "drop pair ..."]:
    assert model.weights is not None
    n_layers = len(model.weights.blocks)
    passing = 1 - torch.eye(n_layers) if drop_blocks and n_layers > 1 else torch.ones(1, n_layers)
    longest = max(len(ids) for pair in pairs for ids in (pair.clean_ids, pair.corrupt_ids))
    # Pairs whose windows are equally long go together, so that little is spent on padding.
    order = torch.tensor([len(pair.ids(base)) - pair.shared for pair in pairs]).argsort(stable=True)
    estimates = []
    for members in Budget(model).split_pairs(order, longest):
        batch = [pairs[index] for index in members.tolist()]
        with torch.no_grad():
            runs = PairedRuns(model.weights, batch, base, model.passes)
        slopes = _slopes(runs, batch, passing.to(runs.embedded))
        with torch.no_grad():
            estimates.append(at_least_float32(estimate(runs, slopes)).cpu())
    return torch.cat(estimates, dim=1)[:, order.argsort()]


def _attention(runs: PairedRuns, layer: int, asking: Stream, values: HeadValues) -> HeadValues:
    """z with queries and keys from `asking`."""
    weights, block, past = runs.weights, runs.weights.blocks[layer], runs.layers[layer].past
    x = normed(block.attention_norm, asking)
    query = by_head(weights, block.query(x), block.query_norm)
    keys = by_head(weights, block.key(x), block.key_norm)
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


def _by_node(runs: PairedRuns, slopes: Sequence[_Slopes]) -> Float[Tensor, "drop pair site 4"]:
    """z is linear in the pattern, so the pattern's change · its gradient is z's change · z's gradient."""
    by_layer, apart = [], runs.embedding_change
    for layer, (block, cache, slope) in enumerate(zip(runs.weights.blocks, runs.layers, slopes, strict=True)):
        stream = runs.block_input(layer)
        base, other = (project(runs.weights, block, x, len(x)) for x in (stream, stream + apart))
        changes = [cache.z_change]
        for port in range(3):
            query, keys, values = (other[one] if one == port else base[one] for one in range(3))
            changes.append(attend(block, (query, keys, values), runs.window, cache.past)[0] - cache.z)
        heads = torch.stack([(slope.z * change).sum((0, -1)) for change in changes], dim=-1)
        by_layer += [heads, F.pad((slope.mlp * cache.mlp_change).sum((0, -1))[..., None, None], (0, 3))]
        of_heads = F.linear(cache.z_change.flatten(-2), block.output.weight)
        apart = apart + runs.attention_change(layer, of_heads) + runs.mlp_change(layer, cache.mlp_change)
    return torch.cat(by_layer, dim=2)
