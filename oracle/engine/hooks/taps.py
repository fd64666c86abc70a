"""The hooks path with taps, each of which may read or replace one kind of value in one layer."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from truepatch.oracle.core.fine_sites import Point
from truepatch.oracle.engine.hooks.runs import Hook, block_hook, hooked_logits, mlp_hook, neuron_hook
from truepatch.oracle.engine.shared.interventions import Tap
from truepatch.oracle.engine.shared.prediction import Prediction


def hook_name(bridge: Any, point: Point) -> str:
    layer, kind = point
    named = {"neuron": neuron_hook(layer), "mlp": mlp_hook(bridge, layer), "block": block_hook(layer)}
    return named.get(kind, f"blocks.{layer}.attn.hook_{kind}")


def run_tapped(bridge: Any, prompts: Sequence[Sequence[int]], taps: Mapping[Point, Tap]) -> Prediction:
    """[prompt]."""
    leading = (len(prompts), max(map(len, prompts)))

    def hooked(point: Point, tap: Tap) -> Hook:
        def apply(value: Tensor, hook: Any) -> Tensor:
            if point[1] == "pattern":
                return tap(value.transpose(1, 2)).transpose(1, 2)
            # Some MLPs, such as OPT's, flatten the prompts and their positions.
            return tap(value.reshape(*leading, -1) if value.ndim == 2 else value).reshape_as(value)

        return hook_name(bridge, point), apply

    return Prediction(hooked_logits(bridge, prompts, [hooked(*item) for item in taps.items()]), None)
