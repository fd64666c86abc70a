"""One description of a transformer, which the engine and every method read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch.base.errors import UnsupportedModelError
from truepatch.oracle.engine.shared.linear import Linear
from truepatch.oracle.engine.shared.precision import at_least_float32, float32_arithmetic
from truepatch.records.tracks.edges import Graph

Vectors = Float[Tensor, "... d_model"]


@dataclass(frozen=True)
class Shape:
    n_layers: int
    n_heads: int
    n_groups: int
    """Of heads that share their keys and values."""
    d_model: int
    d_head: int
    d_mlp: int
    d_vocab: int
    context: int
    parallel: bool
    """Whether attention and the MLP both read the block's input, as in Pythia."""

    @property
    def graph(self) -> Graph:
        return Graph(self.n_layers, self.n_heads, self.n_groups, self.parallel)


@dataclass(frozen=True, eq=False)
class Norm:
    """gain × centred(x) × inverse_scale(x) + bias."""

    name: str
    """The bridge's, such as blocks.0.ln1."""
    module: Callable[[Tensor], Tensor]
    gain: Tensor
    bias: Tensor | None
    centres: bool
    eps: float

    @classmethod
    def of(cls, name: str, module: Any, like: Float[Tensor, "d_model"]) -> "Norm":
        """The first formula that gives what the module does. Gemma's gain is 1 + weight, and OLMo's is 1."""
        weight, bias = getattr(module, "weight", None), getattr(module, "bias", None)
        eps = getattr(module, "eps", None) or getattr(module, "variance_epsilon", 1e-5)
        gains = [torch.ones_like(like)] if weight is None else [weight, 1 + weight]
        with float32_arithmetic(like.dtype):
            x = 1 + torch.arange(gains[0].numel(), device=like.device).to(like).sin().view(1, *gains[0].shape)
            for norm in (cls(name, module, g, bias, c, eps) for g in gains for c in (False, True)):
                found = norm.shares(x, x) + (0 if bias is None else bias)
                if (found - module(x)).norm() <= 4 * max(1e-5, torch.finfo(like.dtype).eps) * found.norm():
                    return norm
        raise UnsupportedModelError(f"its {type(module).__name__} is neither a layer norm nor an RMS norm")

    def __call__(self, x: Tensor) -> Tensor:
        return self.module(x)

    def spans_heads(self, d_head: int) -> bool:
        """Whether it takes all of a layer's queries, or all of its keys, together, as in OLMo 2."""
        return self.gain.shape[-1] > d_head

    def centred(self, x: Tensor) -> Tensor:
        return x - x.mean(-1, keepdim=True) if self.centres else x

    def inverse_scale(self, x: Tensor) -> Tensor:
        centred = at_least_float32(self.centred(x))
        return (centred.square().mean(-1, keepdim=True) + self.eps).rsqrt().to(x.dtype)

    def shares(self, parts: Tensor, total: Tensor) -> Tensor:
        """What each part of `total` becomes. With the bias they add up to the norm of `total`."""
        return self.gain * self.centred(parts) * self.inverse_scale(total)


def normed(norm: Norm | None, x: Tensor) -> Tensor:
    return x if norm is None else norm(x)


@dataclass(frozen=True)
class Outlet:
    """What lies between attention, or an MLP, and the stream: Gemma's norm, Granite's scale, or nothing."""

    norm: Norm | None = None
    scale: float = 1.0

    @property
    def is_plain(self) -> bool:
        return self.norm is None and self.scale == 1

    def __call__(self, output: Vectors) -> Vectors:
        return self._scaled(normed(self.norm, output))

    def change(self, output: Vectors, shift: Vectors) -> Vectors:
        """The stream's, when `shift` is added to `output`."""
        return self._scaled(shift) if self.norm is None else self(output + shift) - self(output)

    def shares(self, parts: Vectors, output: Vectors) -> Vectors:
        """What each part of `output` adds to the stream."""
        return self._scaled(parts if self.norm is None else self.norm.shares(parts, output))

    def _scaled(self, x: Vectors) -> Vectors:
        return x if self.scale == 1 else x * self.scale


@dataclass(frozen=True)
class Unembedding:
    """logits = cap × tanh(scale × linear(x) / cap)."""

    linear: Linear
    scale: float
    cap: float | None

    @classmethod
    def of(cls, module: Any, config: Any) -> "Unembedding":
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        return cls(Linear.of(module), scale, getattr(config, "final_logit_softcapping", None))

    def __call__(self, x: Vectors) -> Float[Tensor, "... vocab"]:
        return self.finished(self.linear(x))

    def finished(self, products: Tensor) -> Tensor:
        return soft_capped(products if self.scale == 1 else products * self.scale, self.cap)


def soft_capped(x: Tensor, cap: float | None) -> Tensor:
    return x if cap is None else cap * torch.tanh(x / cap)


@dataclass(frozen=True)
class Block:
    attention_norm: Norm | None
    query_norm: Norm | None
    key_norm: Norm | None
    output: Linear
    """From the heads' z. A mixer counts as one head whose z is its output, so there it is the identity."""
    attention_outlet: Outlet
    mlp_norm: Norm | None
    activation: str | None
    """A name in transformers' ACT2FN. None if the MLP is not one layer of neurons, as experts are not."""
    is_gated: bool
    mlp_outlet: Outlet


@dataclass(frozen=True)
class Architecture:
    shape: Shape
    blocks: tuple[Block, ...]
    final_norm: Norm | None
    unembedding: Unembedding

    @property
    def norms(self) -> Iterator[Norm]:
        """A parallel block may have one norm for both of its branches."""
        found = [self.final_norm]
        for block in self.blocks:
            found += [block.attention_norm, block.query_norm, block.key_norm, block.attention_outlet.norm]
            found += [block.mlp_norm, block.mlp_outlet.norm]
        return filter(None, dict.fromkeys(found))

    @property
    def has_plain_outlets(self) -> bool:
        return all(block.attention_outlet.is_plain and block.mlp_outlet.is_plain for block in self.blocks)

    @property
    def has_coupled_heads(self) -> bool:
        """Whether one norm spans all of a layer's queries, as in OLMo 2."""
        norm = self.blocks[0].query_norm
        return norm is not None and norm.spans_heads(self.shape.d_head)

    def w_o(self, layer: int) -> Float[Tensor, "head d_head d_model"]:
        return torch.unflatten(self.blocks[layer].output.weight.T, 0, (self.shape.n_heads, -1))

    def read_out(self, stream: Vectors) -> Float[Tensor, "... vocab"]:
        return self.unembedding(normed(self.final_norm, stream))
