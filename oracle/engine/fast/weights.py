"""A GPT-2, GPT-NeoX or Llama model as plain tensors, shared with the bridge and never copied."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

_ARCHITECTURES = ("GPT2LMHeadModel", "GPTNeoXForCausalLM", "LlamaForCausalLM")
_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
_GELU_TILE = 2**18


def _tanh_gelu(x: Tensor) -> Tensor:
    """x·σ(2u) with u = √(2/π)(x + 0.044715x³), which equals ½x(1 + tanh u). May overwrite x."""
    if x.requires_grad or x.device.type != "cpu":
        return F.gelu(x, approximate="tanh")
    # torch's CPU tanh is so slow that four passes beat its fused kernel, on tiles that stay in the cache.
    slope = x.new_tensor(_GELU_SLOPE)
    for tile in x.view(-1).split(_GELU_TILE):
        tile.mul_(torch.addcmul(slope, tile, tile, value=_GELU_SLOPE * 0.044715).mul_(tile).sigmoid_())
    return x


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_fast": _tanh_gelu,
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "relu": F.relu,
    "silu": F.silu,
}


@dataclass(frozen=True)
class Linear:
    weight: Float[Tensor, "d_out d_in"]
    bias: Float[Tensor, "d_out"] | None

    def __call__(self, x: Float[Tensor, "... d_in"]) -> Float[Tensor, "... d_out"]:
        return F.linear(x, self.weight, self.bias)

    def part(self, index: int, parts: int) -> "Linear":
        """One of that many equal stretches of its outputs."""
        bias = None if self.bias is None else self.bias.chunk(parts)[index]
        return Linear(self.weight.chunk(parts)[index], bias)


@dataclass(frozen=True)
class Block:
    attention_norm: Callable[[Tensor], Tensor]
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    mlp_norm: Callable[[Tensor], Tensor]
    mlp_gate: Linear | None
    mlp_in: Linear
    mlp_out: Linear


@dataclass(frozen=True)
class Weights:
    embedding: Float[Tensor, "vocab d_model"]
    position_embedding: Float[Tensor, "context d_model"] | None
    rotary: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None
    """The model's own module, which knows its frequency scaling: (like, positions) → (cos, sin)."""
    blocks: tuple[Block, ...]
    final_norm: Callable[[Tensor], Tensor]
    unembedding: Float[Tensor, "vocab d_model"]
    activation: Callable[[Tensor], Tensor]
    parallel: bool
    """Whether attention and the MLP both read the block's input, as in Pythia."""
    n_heads: int
    d_head: int

    def w_o(self, layer: int) -> Float[Tensor, "head d_head d_model"]:
        return torch.unflatten(self.blocks[layer].output.weight.T, 0, (self.n_heads, -1))


def read_weights(bridge: Any) -> Weights | None:
    """None for a model that the fast path does not know."""
    config = bridge.cfg
    if config.architecture not in _ARCHITECTURES or config.act_fn not in _ACTIVATIONS:
        return None
    learned_positions = config.positional_embedding_type == "standard"
    return Weights(
        embedding=bridge.embed.original_component.weight,
        position_embedding=bridge.pos_embed.original_component.weight if learned_positions else None,
        rotary=None if learned_positions else bridge.rotary_emb.original_component,
        blocks=tuple(_block(block) for block in bridge.blocks),
        final_norm=bridge.ln_final.original_component,
        unembedding=bridge.unembed.original_component.weight,
        activation=_ACTIVATIONS[config.act_fn],
        parallel=config.parallel_attn_mlp,
        n_heads=config.n_heads,
        d_head=config.d_head,
    )


def _block(block: Any) -> Block:
    attention, mlp = block.attn, block.mlp.submodules
    return Block(
        attention_norm=block.ln1.original_component,
        query=_linear(attention.q),
        key=_linear(attention.k),
        value=_linear(attention.v),
        output=_linear(attention.o),
        mlp_norm=block.ln2.original_component,
        mlp_gate=_linear(mlp["gate"]) if "gate" in mlp else None,
        mlp_in=_linear(mlp["in"]),
        mlp_out=_linear(mlp["out"]),
    )


def _linear(component: Any) -> Linear:
    module = component.original_component
    # GPT-2's Conv1D stores the transpose of what nn.Linear does.
    return Linear(module.weight if isinstance(module, torch.nn.Linear) else module.weight.T, module.bias)
