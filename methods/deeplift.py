"""DeepLIFT: gradients replaced by multipliers, which carry differences from a reference back exactly.

    score(site) = mean over pairs of  (a − a_reference) · multiplier(a → metric)

The reference is the clean prompt with BOS in place of every token. Each function of one number (the MLP's
activation, a norm's square and root, the softmax's exponential, a soft cap, a clip) has the Rescale rule,
Δy / Δx. The paper has no rule for products, so each factor gets the mean of the other's two values, as in
Deep SHAP. That is the product's gradient half way between the two runs, where the backward pass is made.

`completeness_error` is how far the input's contributions miss the metric's change, as a share of it. Where
it is large, some step of the model has no rule, and the method is skipped.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from truepatch import Claim, Skip, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.backward_rules import (
    Activation,
    NormStep,
    Step,
    activations,
    norms,
    rerouted,
    secant,
    softmaxes,
)
from truepatch.methods.parts.saliency import Prompts, as_nodes, difference, dot, mean_over_pairs
from truepatch.oracle.engine.hooks.runs import node_hooks
from truepatch.oracle.engine.shared.architecture import Architecture

_LOGITS = "unembed.hook_out"
_LEAST = 1e-30
_INCOMPLETE = 0.02
_LIMITS = (torch.tanh, torch.clamp, Tensor.tanh, Tensor.clamp)

Runs = Mapping[str, tuple[Tensor, Tensor]]
"""At each hook, the clean value and the reference's."""


@method(
    family="saliency", citation="Shrikumar, Greenside and Kundaje 2017, arXiv 1704.02685", fidelity="adapted"
)
def deeplift(subject: Subject) -> Claim:
    model = model_of(subject)
    means = mean_over_pairs(subject, partial(_contributions, model.architecture))
    if not (error := float(means[-2] / means[-1])) <= max(_INCOMPLETE, 32 * torch.finfo(model.dtype).eps):
        raise Skip(f"some step of this model has no rule: the contributions miss the change by {error:.0%}")
    return Claim(scores=means[:-2], diagnostics={"completeness_error": error})


class _Limits(TorchFunctionMode):
    """Soft caps and clips, which have no hooks: a recording of them, or their rule from two recordings."""

    def __init__(self, *runs: "_Limits") -> None:
        super().__init__()
        self.inputs: list[Tensor] = []
        self._earlier = zip(*(run.inputs for run in runs), strict=True) if runs else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _LIMITS:
            return func(*args, **kwargs or {})

        def function(x: Tensor) -> Any:
            return func(x, *args[1:], **kwargs or {})

        if self._earlier is None:
            self.inputs.append(args[0])
            return function(args[0])
        inputs = next(self._earlier)
        slope = secant(function, *inputs)
        return rerouted(lambda gradient, _: [gradient * slope], _mean(*map(function, inputs)), args[0])


def _contributions(architecture: Architecture, prompts: Prompts) -> Tensor:
    """[pair, site + 2]: the sites', then |what the input's miss| and |the metric's change|."""
    nodes = node_hooks(prompts.bridge)
    rules: dict[Step, Callable[..., Sequence[Tensor]]] = {
        **{step: partial(_norm_rule, step) for step in norms(architecture)},
        **{step: partial(_activation_rule, step) for step in activations(architecture)},
        **{step: partial(_softmax_rule, step) for step in softmaxes(architecture)},
    }
    names = [*nodes, _LOGITS, *(name for step in rules for name in (*step.inputs, step.output))]
    embedded, blank = prompts.embed(prompts.ids), prompts.embed([()] * len(prompts.pairs))
    with _Limits() as clean_limits:
        clean = prompts.record(names, embedded)
    with _Limits() as reference_limits:
        reference = prompts.record(names, blank)
    runs = {name: (clean[name], reference[name]) for name in names}

    hooks = [
        hook
        for step, rule in rules.items()
        for hook in step.with_rule(partial(rule, runs), _mean(*runs[step.output]))
    ]
    with _Limits(clean_limits, reference_limits):
        trace = prompts.trace(_mean(embedded, blank), hooks)
    changes = difference(*(as_nodes([run[name] for name in nodes]) for run in (clean, reference)))
    logits = torch.sub(*map(architecture.unembedding.finished, runs[_LOGITS]))[:, 0]
    total = torch.stack([pair.contrast(row) for pair, row in zip(prompts.pairs, logits, strict=True)])
    missed = (trace.embedded_gradient * (embedded - blank)).sum((1, 2)) - total
    return torch.column_stack([dot(changes, trace.gradients), missed.abs(), total.abs()])


def _mean(first: Tensor, second: Tensor) -> Tensor:
    return (first + second) / 2


def _norm_rule(step: NormStep, runs: Runs, gradient: Tensor, _: Tensor) -> Sequence[Tensor]:
    norm, inputs = step.norm, runs[step.inputs[0]]
    centred, (first, second) = norm.centred(_mean(*inputs)), map(norm.inverse_scale, inputs)
    rescale = -((first * second) ** 2) / (first + second)  # Δ(inverse scale) / Δ(variance)
    gradient = gradient * norm.gain
    through_scale = 2 * centred * rescale * (gradient * centred).mean(-1, keepdim=True)
    return [norm.centred(gradient * _mean(first, second) + through_scale)]


def _activation_rule(step: Activation, runs: Runs, gradient: Tensor, *_: Tensor) -> Sequence[Tensor]:
    inputs, *gated = (runs[name] for name in step.inputs)
    through = gradient * secant(step.function, *inputs)
    return [through * _mean(*gated[0]), gradient * _mean(*map(step.function, inputs))] if gated else [through]


def _softmax_rule(step: Step, runs: Runs, gradient: Tensor, _: Tensor) -> Sequence[Tensor]:
    """Δp = w × (Δs − Σ w Δs / Σ w), where w = Δp / Δlog p. It follows from Σ Δp = 0."""
    first, second = (scores.log_softmax(-1) for scores in runs[step.inputs[0]])
    apart = (first - second).abs().nan_to_num(0).clamp(min=_LEAST)  # hidden keys are −∞ in both
    w = torch.maximum(first, second).exp() * -torch.expm1(-apart) / apart
    return [w * (gradient - (w * gradient).sum(-1, keepdim=True) / w.sum(-1, keepdim=True))]


if __name__ == "__main__":
    run_as_script(__file__)
