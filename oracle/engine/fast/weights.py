"""The families that the fast path knows, as plain tensors read from the Hugging Face model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from truepatch.oracle.engine.shared.architecture import Architecture, Block, Norm, Outlet, Shape, Unembedding
from truepatch.oracle.engine.shared.linear import Linear

Rotary = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""The model's own module, which knows its frequency scaling: (like, positions) → (cos, sin)."""

_BEFORE = {"ln1": "input_layernorm", "ln2": "post_attention_layernorm"}
_AFTER = {"ln1_post": "post_attention_layernorm", "ln2_post": "post_feedforward_layernorm"}
_BOTH = {"ln1": "input_layernorm", "ln2": "pre_feedforward_layernorm"} | _AFTER
_QUERY_KEY = {"attn.q_norm": "self_attn.q_norm", "attn.k_norm": "self_attn.k_norm"}

FAMILIES = {
    "gpt2": {"ln1": "ln_1", "ln2": "ln_2"},
    "gpt_neox": _BEFORE,
    "llama": _BEFORE,
    "mistral": _BEFORE,
    "phi3": _BEFORE,
    "qwen2": _BEFORE,
    "qwen3": _BEFORE | _QUERY_KEY,
    "gemma": _BEFORE,
    "gemma2": _BOTH,
    "gemma3_text": _BOTH | _QUERY_KEY,
    "olmo2": _AFTER | _QUERY_KEY,
}
"""By `model_type`, a block's norms: from the bridge's name for each to transformers'."""

_PACKED_BYTES = 216 * 2**20
"""The most that packed weights may take. It holds all of GPT-2's MLPs, and is little beside a large model."""


@dataclass(frozen=True)
class BlockWeights(Block):
    query: Linear
    key: Linear
    value: Linear
    rotary: Rotary | None
    score_scale: float
    score_cap: float | None
    sliding_window: int | None
    """How many tokens a query sees, its own among them."""
    mlp_gate: Linear | None
    mlp_in: Linear
    mlp_out: Linear


@dataclass(frozen=True)
class Weights(Architecture):
    blocks: tuple[BlockWeights, ...]
    embedding: Callable[[Int[Tensor, "..."]], Float[Tensor, "... d_model"]]
    position_embedding: Float[Tensor, "context d_model"] | None

    @property
    def like(self) -> Float[Tensor, "d_model"]:
        """A vector with the model's device and precision."""
        return self.unembedding.linear.weight[0]

    def keep_packed(self, is_allowed: bool) -> None:
        """Let the last MLPs, which most runs reach, keep packed copies of their weights; or drop them all."""
        room = _PACKED_BYTES
        for block in reversed(self.blocks):
            for linear in filter(None, (block.mlp_gate, block.mlp_in, block.mlp_out)):
                room -= linear.weight.nbytes
                linear.keep_packed(is_allowed and room >= 0)

    def projection_tensors(self) -> list[Tensor]:
        """Those that may not be the model's own parameters."""
        linears = [linear for block in self.blocks for linear in (block.query, block.key, block.value)]
        return [tensor for linear in linears for tensor in (linear.weight, linear.bias) if tensor is not None]


def read_weights(model: Any) -> Weights:
    """Tensors are shared with `model`. Only GPT-2's and GPT-NeoX's fused projections are copied."""
    config = model.config.get_text_config()
    body = getattr(model.base_model, "language_model", model.base_model)
    unembedding = Unembedding.of(model.get_output_embeddings(), config)
    like, layers = unembedding.linear.weight[0], _child(body, "h", "layers")
    rotaries = _rotaries(body, config)
    blocks = tuple(_block(config, index, layer, rotaries[index], like) for index, layer in enumerate(layers))
    d_head = len(blocks[0].query.weight) // config.num_attention_heads
    rope = getattr(config, "rope_parameters", None) or {}
    shape = Shape(
        n_layers=len(blocks),
        n_heads=config.num_attention_heads,
        n_groups=len(blocks[0].key.weight) // d_head,
        d_model=len(like),
        d_head=d_head,
        d_mlp=len(blocks[0].mlp_in.weight),
        d_vocab=len(unembedding.linear.weight),
        # Past its first length LongRoPE turns every token otherwise, so that a prefix cannot be shared.
        context=rope["original_max_position_embeddings"]
        if rope.get("rope_type") == "longrope"
        else config.max_position_embeddings,
        parallel=config.model_type == "gpt_neox" and config.use_parallel_residual,
    )
    final_norm = Norm.of("ln_final", _child(body, "ln_f", "final_layer_norm", "norm"), like)
    positions = body.wpe.weight if config.model_type == "gpt2" else None
    return Weights(shape, blocks, final_norm, unembedding, model.get_input_embeddings(), positions)


def _rotaries(body: Any, config: Any) -> list[Rotary | None]:
    if config.model_type != "gemma3_text":
        return [getattr(body, "rotary_emb", None)] * config.num_hidden_layers
    by_kind = {kind: partial(body.rotary_emb, layer_type=kind) for kind in config.layer_types}
    return [by_kind[kind] for kind in config.layer_types]


def _block(config: Any, index: int, layer: Any, rotary: Rotary | None, like: Tensor) -> BlockWeights:
    norms = {
        name: Norm.of(f"blocks.{index}.{name}", layer.get_submodule(path), like)
        for name, path in FAMILIES[config.model_type].items()
    }
    attention, mlp = _child(layer, "attn", "attention", "self_attn"), layer.mlp
    query, key, value = _projections(config, attention)
    gate, mlp_in = _mlp_inputs(mlp)
    has_one_window = config.model_type in ("mistral", "phi3")
    return BlockWeights(
        attention_norm=norms.get("ln1"),
        query=query,
        key=key,
        value=value,
        query_norm=norms.get("attn.q_norm"),
        key_norm=norms.get("attn.k_norm"),
        rotary=rotary,
        score_scale=attention.scaling,
        # Gemma 3's attention keeps the setting, and does not apply it.
        score_cap=config.attn_logit_softcapping if config.model_type == "gemma2" else None,
        sliding_window=getattr(config if has_one_window else attention, "sliding_window", None),
        output=Linear.of(_child(attention, "c_proj", "dense", "o_proj")),
        attention_outlet=Outlet(norms.get("ln1_post")),
        mlp_norm=norms.get("ln2"),
        mlp_gate=gate,
        mlp_in=mlp_in,
        activation=_child(config, "activation_function", "hidden_activation", "hidden_act"),
        is_gated=gate is not None,
        mlp_out=Linear.of(_child(mlp, "c_proj", "dense_4h_to_h", "down_proj")),
        mlp_outlet=Outlet(norms.get("ln2_post")),
    )


def _projections(config: Any, attention: Any) -> list[Linear]:
    if hasattr(attention, "q_proj"):
        return [Linear.of(module) for module in (attention.q_proj, attention.k_proj, attention.v_proj)]
    fused, heads = (
        Linear.of(_child(attention, "c_attn", "query_key_value", "qkv_proj")),
        config.num_attention_heads,
    )
    groups = config.num_key_value_heads if config.model_type == "phi3" else heads

    def split(x: Tensor) -> list[Tensor]:
        by_head = torch.unflatten(x, 0, (heads + 2 * groups, -1))
        if config.model_type == "gpt_neox":  # each head's query, key and value lie together
            parts = [by_head[port::3] for port in range(3)]
        else:
            parts = list(by_head.split_with_sizes([heads, groups, groups]))
        return [part.flatten(0, 1).contiguous() for part in parts]

    biases = [None] * 3 if fused.bias is None else split(fused.bias)
    return [Linear(*parts) for parts in zip(split(fused.weight), biases, strict=True)]


def _mlp_inputs(mlp: Any) -> tuple[Linear | None, Linear]:
    if hasattr(mlp, "gate_up_proj"):
        fused = Linear.of(mlp.gate_up_proj)
        return fused.parts([0], 2), fused.parts([1], 2)
    gate = Linear.of(mlp.gate_proj) if hasattr(mlp, "gate_proj") else None
    return gate, Linear.of(_child(mlp, "c_fc", "dense_h_to_4h", "up_proj"))


def _child(parent: Any, *names: str) -> Any:
    """Families name one thing differently."""
    return next(getattr(parent, name) for name in names if getattr(parent, name, None) is not None)
