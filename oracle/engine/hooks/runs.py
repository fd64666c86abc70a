"""The names of TransformerLens's hooks, and runs under them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.oracle.engine.shared.prediction import Prediction, logit_difference
from truepatch.tasks.pair import Run, TokenizedPair

Hook = tuple[str, Callable[..., Tensor | None]]

INPUT_HOOK, LOGITS_HOOK = "blocks.0.hook_in", "ln_final.hook_in"

_MIXERS = ("linear_attn", "conv", "mixer", "mamba")
"""TransformerLens's names for what a hybrid's block has in place of attention, or beside it."""


def head_hook(layer: int) -> str:
    return f"blocks.{layer}.attn.hook_z"


def mixer_hook(bridge: Any, layer: int) -> str | None:
    names = (name for name in _MIXERS if name in bridge.blocks[layer].submodules)
    return next((f"blocks.{layer}.{name}.hook_out" for name in names), None)


def mlp_hook(bridge: Any, layer: int) -> str:
    """Name the hook of all that a block's MLP writes, and nothing more."""
    parts = bridge.blocks[layer].submodules
    if "experts" in parts:  # Gemma 4 adds their output to a dense MLP's
        return f"blocks.{layer}.ln2_post.hook_in"
    if "shared_mlp" in parts and "moe" not in parts:  # Granite 4's, where it has no experts beside it
        return f"blocks.{layer}.shared_mlp.hook_out"
    # Bloom's and MPT's MLPs add the stream themselves, so their last projection is taken.
    is_inside = bridge.blocks[layer].hook_aliases.get("hook_mlp_out") == "mlp.out.hook_out"
    return f"blocks.{layer}.mlp.out.hook_out" if is_inside else f"blocks.{layer}.mlp.hook_out"


def neuron_hook(layer: int) -> str:
    return f"blocks.{layer}.mlp.hook_post"


def block_hook(layer: int) -> str:
    return f"blocks.{layer}.hook_out"


def layer_hooks(bridge: Any, layer: int) -> list[str]:
    """Name the hooks of a block's nodes: its heads' or its mixer's, or both, and then its MLP's."""
    mixer = mixer_hook(bridge, layer)
    heads = head_hook(layer) if mixer is None or "attn" in bridge.blocks[layer].submodules else None
    return [*filter(None, (heads, mixer)), mlp_hook(bridge, layer)]


def node_hooks(bridge: Any) -> list[str]:
    return [name for layer in range(bridge.cfg.n_layers) for name in layer_hooks(bridge, layer)]


def has_spanning_norm(attention: Any, port: str) -> bool:
    """Whether one norm takes that port of all of a layer's heads together, as in OLMo 2."""
    norm = getattr(attention.submodules.get(f"{port}_norm"), "original_component", None)
    weight: Tensor | None = getattr(norm, "weight", None)
    return weight is not None and bool(weight.shape[-1] > attention.original_component.head_dim)


def hooked_logits(
    bridge: Any, prompts: Sequence[Sequence[int]], hooks: Sequence[Hook]
) -> Float[Tensor, "prompt vocab"]:
    """At the last token. Prompts are padded on the right, where no real token can see the padding."""
    length = max(map(len, prompts))
    padded = [[*ids, *[ids[0]] * (length - len(ids))] for ids in prompts]
    rows, last = list(range(len(prompts))), [len(ids) - 1 for ids in prompts]
    last_only: Hook = ("unembed.hook_in", lambda normed, hook: normed[rows, last][:, None])
    tokens = torch.tensor(padded, device=bridge.cfg.device)
    logits: Tensor = bridge.run_with_hooks(tokens, fwd_hooks=[*hooks, last_only])[:, 0]
    return logits


def hooked_metric(
    bridge: Any, pairs: Sequence[TokenizedPair], run: Run, hooks: Sequence[Hook]
) -> Float[Tensor, "pair"]:
    return logit_difference(
        Prediction(hooked_logits(bridge, [pair.ids(run) for pair in pairs], hooks), None), pairs
    )


def recording(names: Sequence[str], into: dict[str, Tensor]) -> list[Hook]:
    def recorder(name: str) -> Callable[..., None]:
        return lambda value, hook: into.update({name: value})

    return [(name, recorder(name)) for name in names]
