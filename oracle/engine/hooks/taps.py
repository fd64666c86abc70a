"""The hooks path with taps, each of which may read or replace one kind of value in one layer."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from truepatch.base.errors import UnsupportedModelError
from truepatch.oracle.core.fine_sites import PORTS, Point
from truepatch.oracle.engine.hooks.runs import (
    Hook,
    block_hook,
    has_spanning_norm,
    head_hook,
    hooked_logits,
    mixer_hook,
    mlp_hook,
    neuron_hook,
)
from truepatch.oracle.engine.shared.interventions import Tap
from truepatch.oracle.engine.shared.prediction import Prediction

_PROMPT = (0, 1, 2)
_NO_HOOK = "TransformerLens cannot patch it"
_SHARED = "other heads or ports use it too, so it has no effect of its own"


def hook_name(bridge: Any, point: Point) -> str:
    layer, kind = point
    if kind in PORTS:
        return f"blocks.{layer}.attn.{_port_hook(bridge, layer, kind)}"
    names = {
        "z": head_hook(layer),
        "mixer": mixer_hook(bridge, layer),
        "neuron": neuron_hook(layer),
        "mlp": mlp_hook(bridge, layer),
    }
    return names.get(kind) or block_hook(layer)


def _port_hook(bridge: Any, layer: int, port: str) -> str:
    """Name the first place where a port is one head's alone."""
    attention = bridge.blocks[layer].attn
    is_gated = getattr(bridge.cfg, "gated_q_proj", False)  # that projection also gives a gate on z
    if has_spanning_norm(attention, port) or (is_gated and port in ("q", "k")):
        return f"{port}_norm.hook_out"
    if port == "q" and _is_latent(attention):  # hook_q is rotated already
        return "q_b_proj.hook_out" if "q_b_proj" in attention.submodules else "q_proj.hook_out"
    return f"hook_{port}"


def _is_latent(attention: Any) -> bool:
    return "kv_b_proj" in attention.submodules


def is_rotated(bridge: Any, point: Point) -> bool:
    """Whether a value holds its position. Latent attention rotates one part of a key for all heads."""
    return point[1] == "k" and _is_latent(bridge.blocks[point[0]].attn)


def run_tapped(bridge: Any, prompts: Sequence[Sequence[int]], taps: Mapping[Point, Tap]) -> Prediction:
    """[prompt]."""
    leading, config = (len(prompts), max(map(len, prompts))), bridge.cfg

    def hooked(point: Point, tap: Tap) -> Hook:
        kind = point[1]

        def apply(value: Tensor, hook: Any) -> Tensor:
            if kind == "pattern" or hook.pos_dim == 2:
                return tap(value.transpose(1, 2)).transpose(1, 2)
            if kind in PORTS and value.ndim == 3:
                units = config.n_heads if kind == "q" else config.n_key_value_heads or config.n_heads
                return tap(torch.unflatten(value, 2, (units, -1))).flatten(2)
            # Some MLPs, such as OPT's, flatten the prompts and their positions.
            return tap(value.reshape(*leading, -1) if value.ndim == 2 else value).reshape_as(value)

        return hook_name(bridge, point), apply

    return Prediction(hooked_logits(bridge, prompts, [hooked(*item) for item in taps.items()]), None)


@torch.no_grad()
def count_units(bridge: Any, point: Point) -> int:
    """Count a point's heads, groups or channels, having checked that a tap on one acts as it should.

    For some families TransformerLens shows a value, and drops what a hook makes of it. And a port must
    reach the logits through its own heads' z alone.
    """
    (layer, kind), seen = point, dict[str, Tensor]()
    if (
        kind in ("k", "v")
        and {"k", "v"} - set(parts := bridge.blocks[layer].attn.submodules)
        and "q" in parts
    ):
        raise UnsupportedModelError(_SHARED)  # Gemma 4 takes an earlier layer's, or its keys as its values
    if hook_name(bridge, point) not in bridge.hook_dict:
        raise UnsupportedModelError(_NO_HOOK)

    def spoil_first(value: Tensor) -> Tensor:
        spoiled = seen["value"] = value.clone()
        spoiled[:, :, :1] = torch.nan
        return spoiled

    def mend(z: Tensor) -> Tensor:
        seen["is_spoiled"] = z.isnan().any(dim=(0, 1, 3))
        return z.nan_to_num()

    taps: dict[Point, Tap] = {point: spoil_first}
    if kind in PORTS:
        taps[layer, "z"] = mend
    is_finite = run_tapped(bridge, [_PROMPT], taps).features.isfinite().all()
    has_acted = seen["is_spoiled"].any() if kind in PORTS else not is_finite
    if not has_acted or "value" not in seen or seen["value"].shape[:2] != (1, len(_PROMPT)):
        raise UnsupportedModelError(_NO_HOOK)
    units = seen["value"].shape[2]
    if kind in PORTS and not (is_finite and is_one_group(seen["is_spoiled"], units)):
        raise UnsupportedModelError(_SHARED)
    return units


def is_one_group(heads: Tensor, n_groups: int) -> bool:
    """Whether the flags `heads` are set for just the first of that many groups."""
    return heads.tolist() == [head < len(heads) // n_groups for head in range(len(heads))]
