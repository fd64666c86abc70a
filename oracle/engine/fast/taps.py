"""The fast path with taps, each of which may read or replace one kind of value in one layer."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.core.fine_sites import Point
from truepatch.oracle.engine.fast.layers import Window, attend, embed, neurons, project, written
from truepatch.oracle.engine.fast.runs import predict
from truepatch.oracle.engine.fast.weights import Weights
from truepatch.oracle.engine.shared.cost import PassCounter
from truepatch.oracle.engine.shared.interventions import Tap
from truepatch.oracle.engine.shared.prediction import Prediction


def run_tapped(
    weights: Weights,
    passes: PassCounter,
    prompts: Sequence[Sequence[int]],
    taps: Mapping[Point, Tap],
    resume: tuple[int, Float[Tensor, "prompt position d_model"]] | None = None,
) -> Prediction:
    """[prompt]. `resume` is a layer and its input, so that the layers before it are not run.

    Prompts are padded on the right, so they share their positions and lie along the intervention axis.
    """
    length, device = max(map(len, prompts)), weights.like.device
    positions = torch.arange(length, device=device)[:, None]
    window = Window(weights, positions, positions[:0])
    if resume is None:
        tokens = torch.tensor([[*ids, *[ids[-1]] * (length - len(ids))] for ids in prompts], device=device)
        first, stream = 0, embed(weights, tokens.T, window).transpose(1, 2)
    else:
        first, stream = resume[0], resume[1].transpose(0, 1)[:, :, None]

    def tapped(layer: int, kind: str, value: Tensor) -> Tensor:
        if (layer, kind) not in taps:
            return value
        by_prompt = value[:, :, 0].transpose(0, 1)
        by_unit = by_prompt.flatten(2, 3) if kind == "pattern" else by_prompt
        return taps[layer, kind](by_unit).reshape_as(by_prompt).transpose(0, 1)[:, :, None].contiguous()

    for layer, block in enumerate(weights.blocks[first:], first):
        tap = partial(tapped, layer)
        query, keys, values = map(tap, "qkv", project(weights, block, stream, length))
        z, _ = attend(block, (query, keys, values), window, None, partial(tap, "pattern"))
        after_attention = stream + written(block, tap("z", z))
        hidden = tap("neuron", neurons(block, stream if weights.shape.parallel else after_attention))
        stream = tap("block", after_attention + block.mlp_outlet(tap("mlp", block.mlp_out(hidden))))
    last = stream[[len(ids) - 1 for ids in prompts], [*range(len(prompts))], 0]
    return predict(weights, last, passes, len(prompts))
