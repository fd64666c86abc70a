"""Relevance patching (RelP): attribution patching with LRP's propagation coefficients for its gradient.

    score(site) = mean over pairs of  (a_clean − a_corrupt) · ρ(a),  taken on the corrupt run

ρ is the backward pass under the authors' default rules. The LN-rule holds each norm's scale constant, the
identity rule takes an activation f(x) as x times the constant f(x) / x, and the half rule gives each factor
of a gated MLP half.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.backward_rules import Activation, activations, norms, secant
from truepatch.methods.parts.saliency import Prompts, as_nodes, dot, mean_over_pairs
from truepatch.oracle.engine.hooks.runs import node_hooks
from truepatch.oracle.engine.shared.architecture import Architecture, Norm


@method(
    family="gradient",
    citation="Rezaei Jafari et al. 2025, arXiv 2508.21258",
    fidelity="published",
    version=1,
    suites=("emulator-test", "nodes-everywhere"),
)
def relevance_patching(subject: Subject) -> Claim:
    return Claim(
        scores=mean_over_pairs(subject, partial(_relevance, model_of(subject).architecture), "corrupt")
    )


def _relevance(architecture: Architecture, prompts: Prompts) -> Tensor:
    bridge, names = prompts.bridge, node_hooks(prompts.bridge)
    rules = [hook for step in norms(architecture) for hook in step.with_rule(partial(_ln_rule, step.norm))]
    rules += [
        hook for step in activations(architecture) for hook in step.with_rule(partial(_mlp_rules, step))
    ]
    trace, seen = prompts.trace(rules=rules), Prompts(bridge, prompts.pairs).record(names)
    changes = [torch.zeros_like(values) for values in trace.values]
    for change, corrupt, clean in zip(changes, trace.values, as_nodes([seen[n] for n in names]), strict=True):
        for row, pair in enumerate(prompts.pairs):
            source, target = map(list, zip(*pair.alignment, strict=True))
            change[row, target] = clean[row, source] - corrupt[row, target]
    return dot(changes, trace.gradients)


def _ln_rule(norm: Norm, gradient: Tensor, x: Tensor) -> Sequence[Tensor]:
    return [norm.centred(gradient * norm.gain) * norm.inverse_scale(x)]


def _mlp_rules(step: Activation, gradient: Tensor, x: Tensor, *gated: Tensor) -> Sequence[Tensor]:
    through = gradient * secant(step.function, x, torch.zeros_like(x))
    return [through * gated[0] / 2, gradient * step.function(x) / 2] if gated else [through]


if __name__ == "__main__":
    run_as_script(__file__)
