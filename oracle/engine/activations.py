"""Reading what each site writes, and the metric's gradient there, through the bridge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.engine.hooks.runs import Hook, block_hook, head_hook, hooked_metric, mlp_hook, recording
from truepatch.oracle.engine.model import Model
from truepatch.tasks.pair import Run, TokenizedPair

_TOKENS_PER_BATCH = 256


@dataclass(frozen=True)
class Activations:
    """One unpatched run of one prompt, on the model's device. Position 0 is BOS.

    Args:
        pair: The pair that the prompt is of.
        metric: The run's logit difference.
        outputs: [site, position, d_model]. What each head and MLP adds to the stream: z·W_O for a head.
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
    bridge, layers = model.bridge, range(model.bridge.cfg.n_layers)
    streams = ["blocks.0.hook_in", *map(block_hook, layers)]
    # All of a layer's heads write to one sum, so they share its gradient.
    sums = [f"blocks.{site.layer}.{'mlp' if site.head is None else 'attn'}.hook_out" for site in model.sites]
    writers = list(dict.fromkeys(sums))
    differentiable: Hook = (streams[0], lambda stream, hook: stream.detach().requires_grad_(gradients))
    size = max(1, _TOKENS_PER_BATCH // max((len(pair.ids(run)) for pair in pairs), default=1))

    for start in range(0, len(pairs), size):
        batch, seen = pairs[start : start + size], dict[str, Tensor]()
        hooks = [differentiable, *recording([*streams, *writers, *map(head_hook, layers)], seen)]
        with torch.set_grad_enabled(gradients):
            metric = hooked_metric(bridge, batch, run, hooks)
            slopes = torch.autograd.grad(metric.sum(), [seen[name] for name in writers]) if gradients else ()
        slope_of = dict(zip(writers, slopes, strict=False))

        for row, pair in enumerate(batch):
            length = len(pair.ids(run))
            of_prompt = {name: value.detach()[row, :length] for name, value in seen.items()}
            outputs = []
            for layer in layers:
                outputs.append(
                    torch.bmm(of_prompt[head_hook(layer)].transpose(0, 1), bridge.blocks[layer].attn.W_O)
                )
                outputs.append(of_prompt[mlp_hook(layer)][None])
            yield Activations(
                pair=pair,
                metric=metric[row].item(),
                outputs=torch.cat(outputs),
                gradients=torch.stack([slope_of[name][row, :length] for name in sums]) if gradients else None,
                stream=torch.stack([of_prompt[name] for name in streams]),
                matched=list(pair.partners(run)),
            )
