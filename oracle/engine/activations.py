"""Reading what each site writes, and the metric's gradient there, through the bridge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.engine.budget import within_memory
from truepatch.oracle.engine.hooks.runs import (
    INPUT_HOOK,
    Hook,
    block_hook,
    hooked_metric,
    node_hooks,
    recording,
)
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.shared.precision import at_least_float32
from truepatch.tasks.pair import Run, TokenizedPair

_TOKENS_PER_BATCH = 256


@dataclass(frozen=True)
class Activations:
    """One unpatched run of one prompt, on the model's device. Position 0 is BOS.

    Args:
        pair: The pair that the prompt is of.
        metric: The run's logit difference.
        outputs: [site, position, d_model]. What each head and MLP adds to the stream: z·W_O for a head.
            Where a norm follows, it is the site's share of that norm's output.
        gradients: ∂metric/∂outputs, if they were asked for.
        stream: [depth, position, d_model]. The embedding, then each block's output.
        matched: The positions that have a partner, in the same order in both of the pair's runs.

    Example:
        sizes = [run.outputs[:, -1].norm(dim=-1) for run in subject.activations("clean")]
    """

    pair: TokenizedPair
    metric: float
    outputs: Float[Tensor, "site position d_model"]
    gradients: Float[Tensor, "site position d_model"] | None
    stream: Float[Tensor, "depth position d_model"]
    matched: list[int]


def read_activations(
    model: Model, pairs: Sequence[TokenizedPair], run: Run, gradients: bool
) -> Iterator[Activations]:
    """One pair at a time, in order, so that memory does not grow with their number."""
    longest, start = max((len(pair.ids(run)) for pair in pairs), default=1), 0

    def next_batch() -> list[Activations]:
        size = max(1, (_TOKENS_PER_BATCH >> model.halvings) // longest)
        return list(_of_batch(model, pairs[start : start + size], run, gradients))

    while start < len(pairs):
        batch = within_memory(model, next_batch)
        start += len(batch)
        yield from batch


def _of_batch(
    model: Model, pairs: Sequence[TokenizedPair], run: Run, gradients: bool
) -> Iterator[Activations]:
    bridge, architecture = model.hooked("sum"), model.architecture
    streams, nodes = [INPUT_HOOK, *map(block_hook, range(model.shape.n_layers))], node_hooks(bridge)
    outlets = [
        outlet for block in architecture.blocks for outlet in (block.attention_outlet, block.mlp_outlet)
    ]
    # All of a layer's heads write to one sum, so they share its gradient.
    sums = [name.replace("hook_z", "hook_out") for name in nodes]
    sums = [
        f"{outlet.norm.name}.hook_out" if outlet.norm else name
        for name, outlet in zip(sums, outlets, strict=True)
    ]
    differentiable: Hook = (INPUT_HOOK, lambda stream, hook: stream.detach().requires_grad_(gradients))
    seen: dict[str, Tensor] = {}
    hooks = [differentiable, *recording(list(dict.fromkeys([*streams, *nodes, *sums])), seen)]
    with torch.set_grad_enabled(gradients):
        metric = hooked_metric(bridge, pairs, run, hooks)
        slopes = torch.autograd.grad(metric.sum(), [seen[name] for name in sums]) if gradients else ()

    for row, pair in enumerate(pairs):
        length = len(pair.ids(run))
        of_prompt = {name: value.detach()[row, :length] for name, value in seen.items()}
        outputs = []
        for layer, block in enumerate(architecture.blocks):
            z, mlp = (of_prompt[name] for name in nodes[2 * layer : 2 * layer + 2])
            z = z.reshape(length, -1, z.shape[-1])  # a mixer is one head
            heads = torch.bmm(z.transpose(0, 1), torch.unflatten(block.output.weight.T, 0, z.shape[1:]))
            outputs.append(
                block.attention_outlet.shares(
                    heads, heads.sum(0) + (0 if block.output.bias is None else block.output.bias)
                )
            )
            outputs.append(block.mlp_outlet.shares(mlp, mlp)[None])
        by_site = [
            (slope[row, :length] / outlet.scale).expand_as(output)
            for slope, outlet, output in zip(slopes, outlets, outputs, strict=False)
        ]
        yield Activations(
            pair=pair,
            metric=metric[row].item(),
            outputs=at_least_float32(torch.cat(outputs)),
            gradients=at_least_float32(torch.cat(by_site)) if gradients else None,
            stream=at_least_float32(torch.stack([of_prompt[name] for name in streams])),
            matched=list(pair.partners(run)),
        )
