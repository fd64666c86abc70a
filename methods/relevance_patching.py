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
from truepatch.methods.harness.subject import model_of, track_of
from truepatch.methods.parts.backward_rules import Activation, activations, norms, secant
from truepatch.methods.parts.requirements import require_grid, require_known_norms
from truepatch.methods.parts.saliency import (
    Prompts,
    aligned_changes,
    as_nodes,
    dot,
    mean_over_pairs,
    neuron_hooks,
)
from truepatch.oracle.engine.hooks.runs import node_hooks
from truepatch.oracle.engine.shared.architecture import Architecture, Norm
from truepatch.records.tracks import NEURONS


@method(
    family="gradient",
    citation="Rezaei Jafari et al. 2025, arXiv 2508.21258",
    tracks=("nodes", "neurons"),
    fidelity="published",
)
def relevance_patching(subject: Subject) -> Claim:
    require_grid(subject)
    require_known_norms(subject)
    relevance = partial(_relevance, model_of(subject).architecture, track_of(subject) is NEURONS)
    return Claim(scores=mean_over_pairs(subject, relevance, "corrupt"))


def _relevance(architecture: Architecture, of_neurons: bool, prompts: Prompts) -> Tensor:
    bridge, names = prompts.bridge, (neuron_hooks if of_neurons else node_hooks)(prompts.bridge)
    rules = [hook for step in norms(architecture) for hook in step.with_rule(partial(_ln_rule, step.norm))]
    rules += [
        hook for step in activations(architecture) for hook in step.with_rule(partial(_mlp_rules, step))
    ]
    trace, seen = prompts.trace(rules=rules, names=names), Prompts(bridge, prompts.pairs).record(names)
    changes = aligned_changes(prompts.pairs, as_nodes([seen[name] for name in names]), trace.values)
    if of_neurons:
        return (torch.cat([*changes], -1) * torch.cat([*trace.gradients], -1)).sum((1, 2))
    return dot(changes, trace.gradients)


def _ln_rule(norm: Norm, gradient: Tensor, x: Tensor) -> Sequence[Tensor]:
    return [norm.centred(gradient * norm.gain) * norm.inverse_scale(x)]


def _mlp_rules(step: Activation, gradient: Tensor, x: Tensor, *gated: Tensor) -> Sequence[Tensor]:
    through = gradient * secant(step.function, x, torch.zeros_like(x))
    return [through * gated[0] / 2, gradient * step.function(x) / 2] if gated else [through]


if __name__ == "__main__":
    run_as_script(__file__)
