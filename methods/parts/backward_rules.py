"""Replacing the backward pass of a transformer's nonlinear steps, as DeepLIFT and LRP do."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.activations import ACT2FN

from truepatch import Skip
from truepatch.oracle.engine.hooks.runs import Hook, recording
from truepatch.oracle.engine.shared.architecture import Architecture, Norm
from truepatch.oracle.engine.shared.precision import at_least_float32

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
            if late := [name for name in self.inputs if name not in seen]:
                raise Skip(f"it needs {late[0]}, which TransformerLens gives too late on this model")
            return rerouted(
                rule, output.detach() if value is None else value, *(seen[name] for name in self.inputs)
            )

        return [*recording(self.inputs, seen), (self.output, reroute)]


@dataclass(frozen=True)
class NormStep(Step):
    norm: Norm


@dataclass(frozen=True)
class Activation(Step):
    """function(x), times a second input if the MLP is gated."""

    function: Callable[[Tensor], Tensor]


def secant(function: Callable[[Tensor], Tensor], x: Tensor, other: Tensor) -> Tensor:
    """Δfunction / Δx. Inputs that nearly agree are moved apart, which gives the derivative."""
    first, second = at_least_float32(x), at_least_float32(other)
    middle, half = (first + second) / 2, ((first - second) / 2).abs().clamp(min=_NARROWEST)
    return ((function(middle + half) - function(middle - half)) / (2 * half)).to(x.dtype)


def norms(architecture: Architecture) -> Iterator[NormStep]:
    return (NormStep((f"{norm.name}.hook_in",), f"{norm.name}.hook_out", norm) for norm in architecture.norms)


def activations(architecture: Architecture) -> Iterator[Activation]:
    for layer, block in enumerate(architecture.blocks):
        if block.activation is None:
            raise Skip("it has rules for MLPs of one layer of neurons, and none for a mixture of experts")
        mlp, inputs = f"blocks.{layer}.mlp", ("hook_pre", "hook_pre_linear")[: 1 + block.is_gated]
        yield Activation(
            tuple(f"{mlp}.{name}" for name in inputs), f"{mlp}.hook_post", ACT2FN[block.activation]
        )


def softmaxes(architecture: Architecture) -> Iterator[Step]:
    for attention in (f"blocks.{layer}.attn" for layer in range(len(architecture.blocks))):
        yield Step((f"{attention}.hook_attn_scores",), f"{attention}.hook_pattern")


def rerouted(rule: Rule, value: Tensor, *inputs: Tensor) -> Tensor:
    """`value`, whose gradient goes through `rule` to `inputs`."""
    result: Tensor = _Rerouted.apply(rule, value, *inputs)  # type: ignore[no-untyped-call]
    return result


class _Rerouted(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rule: Rule, value: Tensor, *inputs: Tensor) -> Tensor:
        ctx.rule = rule
        ctx.save_for_backward(*inputs)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.rule(gradient, *ctx.saved_tensors)
