"""The engine's one linear map, and the choice of its kernel.

torch's product on x86 is MKL's, which rearranges the weight at every call and uses AVX-512 only on Intel's
processors. oneDNN uses it on AMD's too, and can keep a weight *packed*, that is rearranged already.
The choice between them follows from the processor and the shapes and never from a timing, so that the same
work gives the same bytes.
"""

import os
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor
from torch.utils.flop_counter import flop_registry

from truepatch.base.errors import UnsupportedModelError

Kernel = Literal["plain", "packed for training", "oneDNN"]

_TANH_GELUS = ("gelu_fast", "gelu_new", "gelu_pytorch_tanh")
_FUSED = {None: ("none", ""), "gelu": ("gelu", "none")} | dict.fromkeys(_TANH_GELUS, ("gelu", "tanh"))
"""oneDNN's names for the activations that it applies as it writes the product."""
_LEAST_PRODUCT = 2**22
"""In multiplications. Below this, writing code for a new shape costs oneDNN more than it saves."""
_FEW_ROWS, _MANY_ROWS = 64, 256
_GELU_SLOPE, _GELU_TILE = 2 * (2 / torch.pi) ** 0.5, 2**18

_ONEDNN = torch.ops.mkldnn
HAS_ONEDNN = hasattr(_ONEDNN, "_linear_pointwise") and hasattr(_ONEDNN, "_reorder_linear_weight")
if HAS_ONEDNN:  # torch's counters have no formula for it
    flop_registry[_ONEDNN._linear_pointwise] = lambda x, weight, *_, **__: 2 * x.numel() * weight.shape[0]


@cache
def choose_kernel() -> Kernel:
    """Return the kernel for float32 on this machine's processor."""
    vectors = torch.backends.cpu.get_cpu_capability()
    if not HAS_ONEDNN or vectors not in ("AVX2", "AVX512"):
        return "plain"
    return "oneDNN" if vectors == "AVX512" and _is_amd() else "packed for training"


def _is_amd() -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    return "AuthenticAMD" in (cpuinfo.read_text() if cpuinfo.exists() else platform.processor())


if choose_kernel() == "oneDNN":
    # It keeps 0.6 MB of code for each shape that it has met, by default for 1,024, and has no other setting.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "96")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "96")


def pack(weight: Float[Tensor, "d_out d_in"]) -> Tensor:
    packed: Tensor = _ONEDNN._reorder_linear_weight(weight, _MANY_ROWS)
    return packed


def multiply_by_onednn(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    """Return activation(x·weightᵀ + bias), with no gradient. The weight may be packed."""
    kind, variant = _FUSED[activation]
    product: Tensor = _ONEDNN._linear_pointwise(x, weight, bias, kind, [], variant)
    return product


@dataclass(eq=False)
class Linear:
    weight: Float[Tensor, "d_out d_in"]
    bias: Float[Tensor, "d_out"] | None
    _kept: dict[int, Tensor] | None = field(default=None, init=False, repr=False)
    """The packed weight, by the version that it was made from; or None if it may not be kept."""

    @classmethod
    def of(cls, module: Any) -> "Linear":
        if type(module).__name__ == "Conv1D":  # GPT-2's, which stores the transpose
            return cls(module.weight.T, module.bias)
        if not isinstance(module, torch.nn.Linear) or not module.weight.is_floating_point():
            raise UnsupportedModelError(f"its {type(module).__name__} is not a plain linear map")
        return cls(module.weight, module.bias)

    def __call__(
        self, x: Float[Tensor, "... d_in"], activation: str | None = None
    ) -> Float[Tensor, "... d_out"]:
        """Apply the map, and then an activation that is named as in transformers' ACT2FN."""
        weight = self._weight_for_onednn(x)
        if weight is None:
            product = F.linear(x, self.weight, self.bias)
        elif x.requires_grad:
            product = _ProductWithGradient.apply(x, weight, self)  # type: ignore[no-untyped-call]
        elif activation in _FUSED:
            return multiply_by_onednn(x, weight, self.bias, activation)
        else:
            product = multiply_by_onednn(x, weight, self.bias, None)
        return product if activation is None else _find_activation(activation)(product)

    @property
    def transposed(self) -> "Linear":
        return Linear(self.weight.T, None)

    def keep_packed(self, is_allowed: bool) -> None:
        """Drop any packed copy of the weight, and say whether the next one may be kept."""
        self._kept = {} if is_allowed else None

    def parts(self, indices: Sequence[int], count: int) -> "Linear":
        """Return some of `count` equal stretches of its outputs. Unless they adjoin, they are copied."""
        if len(indices) == count:
            return self
        first, last = indices[0], indices[-1]
        chosen = slice(first, last + 1) if last - first < len(indices) else indices

        def pick(tensor: Tensor) -> Tensor:
            return torch.unflatten(tensor, 0, (count, -1))[chosen].flatten(0, 1)

        return Linear(pick(self.weight), None if self.bias is None else pick(self.bias))

    def _weight_for_onednn(self, x: Tensor) -> Tensor | None:
        """Return the weight as oneDNN should get it, or None where the plain product is as fast."""
        weight, rows = self.weight, x.numel() // x.shape[-1]
        is_fit = weight.is_cpu and weight.dtype == x.dtype == torch.float32 and not weight.requires_grad
        if not is_fit or rows * weight.numel() < _LEAST_PRODUCT or (kernel := choose_kernel()) == "plain":
            return None
        # Only training repeats a product of few rows often enough to repay the packing and its memory.
        if self._kept is not None and (kernel == "oneDNN" or (x.requires_grad and rows <= _FEW_ROWS)):
            if weight._version not in self._kept:
                self._kept = {weight._version: pack(weight)}
            return self._kept[weight._version]
        if kernel != "oneDNN":
            return None
        return weight if weight.is_contiguous() else pack(weight) if rows >= _MANY_ROWS else None


class _ProductWithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, linear: Linear) -> Tensor:
        ctx.transposed = linear.transposed
        return multiply_by_onednn(x, weight, linear.bias, None)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        # With other strides torch would take a product for each pair, and read the weight as often.
        return ctx.transposed(gradients[0].contiguous()), None, None


@cache
def _find_activation(name: str) -> Callable[[Tensor], Tensor]:
    from transformers.activations import ACT2FN  # seconds of imports, which load_model makes faster

    return _tanh_gelu if name in _TANH_GELUS else ACT2FN[name]


def _tanh_gelu(x: Tensor) -> Tensor:
    """Return x·σ(2u) with u = √(2/π)(x + 0.044715x³), which equals ½x(1 + tanh u). It may overwrite x."""
    if x.requires_grad or x.device.type != "cpu" or x.dtype != torch.float32:
        return F.gelu(x, approximate="tanh")
    # torch's CPU tanh is so slow that four passes beat its fused kernel, on tiles that stay in the cache.
    slope = x.new_tensor(_GELU_SLOPE)
    for tile in x.view(-1).split(_GELU_TILE):
        tile.mul_(torch.addcmul(slope, tile, tile, value=_GELU_SLOPE * 0.044715).mul_(tile).sigmoid_())
    return x
