"""Replacing the backward pass of a transformer's nonlinear steps, as DeepLIFT and LRP do."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.activations import ACT2FN

from truepatch.oracle.engine.hooks.runs import Hook, recording

Rule = Callable[..., Sequence[Tensor]]
"""(the output's gradient, *inputs) → the inputs' gradients."""

_NARROWEST = 2e-3


@dataclass(frozen=True)
class Step:
    """The stretch of the model between some hooks and a later one."""

    inputs: tuple[str, ...]
    output: str

    def with_rule(self, rule: Rule, value: Tensor | None = None) -> list[Hook]:
        """Hooks that send the gradient through `rule`, and put `value` in place of the output if given."""
        seen: dict[str, Tensor] = {}

        def reroute(output: Tensor, hook: Any) -> Tensor:
            replacement = output.detach() if value is None else value
            rerouted: Tensor = _Rerouted.apply(rule, replacement, *(seen[name] for name in self.inputs))  # type: ignore[no-untyped-call]
            return rerouted

        return [*recording(self.inputs, seen), (self.output, reroute)]


@dataclass(frozen=True)
class Norm(Step):
    """gain × centred(x) × inverse_scale(x) + bias."""

    gain: Tensor
    centres: bool
    eps: float

    def centred(self, x: Tensor) -> Tensor:
        return x - x.mean(-1, keepdim=True) if self.centres else x

    def inverse_scale(self, x: Tensor) -> Tensor:
        return (self.centred(x).square().mean(-1, keepdim=True) + self.eps).rsqrt()


@dataclass(frozen=True)
class Activation(Step):
    """function(x), times a second input if the MLP is gated."""

    function: Callable[[Tensor], Tensor]

    def secant(self, x: Tensor, other: Tensor) -> Tensor:
        """Δfunction / Δx. Inputs that nearly agree are moved apart, which gives the derivative."""
        middle, half = (x + other) / 2, ((x - other) / 2).abs().clamp(min=_NARROWEST)
        return (self.function(middle + half) - self.function(middle - half)) / (2 * half)


def norms(bridge: Any) -> Iterator[Norm]:
    config, modules = bridge.cfg, {"ln_final": bridge.ln_final}
    for layer, block in enumerate(bridge.blocks):
        modules |= {
            f"blocks.{layer}.{key}": module
            for key, module in block.submodules.items()
            if key.startswith("ln")
        }
    for name, module in modules.items():
        gain = module.weight + bool(config.rmsnorm_uses_offset)
        yield Norm(
            (f"{name}.hook_in",), f"{name}.hook_out", gain, config.normalization_type == "LN", config.eps
        )


def activations(bridge: Any) -> Iterator[Activation]:
    inputs = ("hook_pre", "hook_pre_linear") if bridge.cfg.gated_mlp else ("hook_pre",)
    for mlp in (f"blocks.{layer}.mlp" for layer in range(bridge.cfg.n_layers)):
        yield Activation(
            tuple(f"{mlp}.{name}" for name in inputs), f"{mlp}.hook_post", ACT2FN[bridge.cfg.act_fn]
        )


def softmaxes(bridge: Any) -> Iterator[Step]:
    for attention in (f"blocks.{layer}.attn" for layer in range(bridge.cfg.n_layers)):
        yield Step((f"{attention}.hook_attn_scores",), f"{attention}.hook_pattern")


class _Rerouted(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rule: Rule, value: Tensor, *inputs: Tensor) -> Tensor:
        ctx.rule = rule
        ctx.save_for_backward(*inputs)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.rule(gradient, *ctx.saved_tensors)
