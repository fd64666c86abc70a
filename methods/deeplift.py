"""DeepLIFT: gradients replaced by multipliers, which carry differences from a reference back exactly.

    score(site) = mean over pairs of  (a − a_reference) · multiplier(a → metric)

The reference is the clean prompt with BOS in place of every token. Each function of one number (the MLP's
activation, a norm's square and root, the softmax's exponential) has the Rescale rule, Δy / Δx. The paper
has no rule for products, so each factor gets the mean of the other's two values, as in Deep SHAP. That is
the product's gradient half way between the two runs, which is where the backward pass is made.

`completeness_error` is how far the input's contributions miss the metric's change, as a share of it.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.backward_rules import Activation, Norm, Step, activations, norms, softmaxes
from truepatch.methods.parts.saliency import Prompts, as_nodes, difference, dot, mean_over_pairs
from truepatch.oracle.engine.hooks.runs import node_hooks

_LOGITS = "unembed.hook_out"
_LEAST = 1e-30

Runs = Mapping[str, tuple[Tensor, Tensor]]
"""At each hook, the clean value and the reference's."""


@method(
    family="saliency",
    citation="Shrikumar, Greenside and Kundaje 2017, arXiv 1704.02685",
    version=1,
    suites=("emulator-test", "nodes-everywhere"),
)
def deeplift(subject: Subject) -> Claim:
    means = mean_over_pairs(subject, _contributions)
    return Claim(scores=means[:-2], diagnostics={"completeness_error": float(means[-2] / means[-1])})


def _contributions(prompts: Prompts) -> Tensor:
    """[pair, site + 2]: the sites', then |what the input's miss| and |the metric's change|."""
    bridge, nodes = prompts.bridge, node_hooks(prompts.bridge.cfg.n_layers)
    rules: dict[Step, Callable[..., Sequence[Tensor]]] = {
        **{step: partial(_norm_rule, step) for step in norms(bridge)},
        **{step: partial(_activation_rule, step) for step in activations(bridge)},
        **{step: partial(_softmax_rule, step) for step in softmaxes(bridge)},
    }
    names = [*nodes, _LOGITS, *(name for step in rules for name in (*step.inputs, step.output))]
    embedded, blank = prompts.embed(prompts.ids), prompts.embed([()] * len(prompts.pairs))
    clean, reference = prompts.record(names, embedded), prompts.record(names, blank)
    runs = {name: (clean[name], reference[name]) for name in names}

    hooks = [
        hook
        for step, rule in rules.items()
        for hook in step.with_rule(partial(rule, runs), _mean(*runs[step.output]))
    ]
    trace = prompts.trace(_mean(embedded, blank), hooks)
    changes = difference(*(as_nodes([run[name] for name in nodes]) for run in (clean, reference)))
    logits = (clean[_LOGITS] - reference[_LOGITS])[:, 0]
    total = torch.stack([pair.contrast(row) for pair, row in zip(prompts.pairs, logits, strict=True)])
    missed = (trace.embedded_gradient * (embedded - blank)).sum((1, 2)) - total
    return torch.column_stack([dot(changes, trace.gradients), missed.abs(), total.abs()])


def _mean(first: Tensor, second: Tensor) -> Tensor:
    return (first + second) / 2


def _norm_rule(norm: Norm, runs: Runs, gradient: Tensor, _: Tensor) -> Sequence[Tensor]:
    inputs = runs[norm.inputs[0]]
    centred, (first, second) = norm.centred(_mean(*inputs)), map(norm.inverse_scale, inputs)
    rescale = -((first * second) ** 2) / (first + second)  # Δ(inverse scale) / Δ(variance)
    gradient = gradient * norm.gain
    through_scale = 2 * centred * rescale * (gradient * centred).mean(-1, keepdim=True)
    return [norm.centred(gradient * _mean(first, second) + through_scale)]


def _activation_rule(step: Activation, runs: Runs, gradient: Tensor, *_: Tensor) -> Sequence[Tensor]:
    inputs, *gated = (runs[name] for name in step.inputs)
    through = gradient * step.secant(*inputs)
    return [through * _mean(*gated[0]), gradient * _mean(*map(step.function, inputs))] if gated else [through]


def _softmax_rule(step: Step, runs: Runs, gradient: Tensor, _: Tensor) -> Sequence[Tensor]:
    """Δp = w × (Δs − Σ w Δs / Σ w), where w = Δp / Δlog p. It follows from Σ Δp = 0."""
    first, second = (scores.log_softmax(-1) for scores in runs[step.inputs[0]])
    apart = (first - second).abs().nan_to_num(0).clamp(min=_LEAST)  # hidden keys are −∞ in both
    w = torch.maximum(first, second).exp() * -torch.expm1(-apart) / apart
    return [w * (gradient - (w * gradient).sum(-1, keepdim=True) / w.sum(-1, keepdim=True))]


if __name__ == "__main__":
    run_as_script(__file__)
