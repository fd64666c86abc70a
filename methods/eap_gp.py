"""EAP-GP: EAP with its gradient averaged along a path that heads for the corrupt output, not along a line.

    γ₀ = the clean embeddings,    γⱼ₊₁ = γⱼ − g / ‖g‖,    g = ∂‖logits(γⱼ) − corrupt logits‖² / ∂γⱼ
    score(u → v) = (u_corrupt − u_clean) · mean over j = 1…k of ∂metric/∂(v's input) at γⱼ / −gap

Adapted: the logits are those of the last token alone, less their mean. The path follows the paper's equation
8 as a third party's implementation gives it, and has not been compared with the authors' own code.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.base.progress import with_progress
from truepatch.methods.harness.subject import model_of
from truepatch.methods.parts.requirements import require_positive
from truepatch.methods.parts.saliency import EMBEDDING, Embedded, Prompts
from truepatch.oracle.core.effects import checked_gap
from truepatch.oracle.engine.hooks.edges import HookedEdges
from truepatch.oracle.engine.hooks.runs import Hook, hooked_logits

_BATCH = 2


@method(
    family="gradient", citation="Zhang et al. 2025, arXiv 2502.06852", tracks=("edges",), fidelity="adapted"
)
def eap_gp(subject: Subject, steps: int = 5) -> Claim:
    require_positive(steps=steps)
    model, total, gap = model_of(subject), subject.gates(0.0), 0.0
    bridge, unpatched = model.hooked("edges"), total.to(model.device, model.dtype, copy=True)[None, None]
    for start in with_progress(range(0, len(subject.pairs), _BATCH), "EAP-GP", "batches"):
        pairs = subject.pairs[start : start + _BATCH]
        runs = HookedEdges(bridge, model.architecture, pairs, "clean", model.graph)
        gap += (runs.base.contrast(pairs) - runs.other.contrast(pairs)).sum().item()
        for point in path(Prompts(bridge, pairs), runs.other.logits(), steps):
            probes = torch.zeros_like(unpatched, requires_grad=True)
            with bridge.hooks(fwd_hooks=[_embedded_as(point)]):
                metric = runs.run(unpatched, probes).contrast(pairs)
            total += torch.autograd.grad(metric.sum(), probes)[0][0, 0].cpu()
    return Claim(scores=-total / len(subject.pairs) / steps / checked_gap(gap / len(subject.pairs), 0))


def path(prompts: Prompts, corrupt_logits: Tensor, steps: int) -> Iterator[Embedded]:
    point = prompts.embed(prompts.ids).detach()
    for _ in range(steps):
        leaf = point.clone().requires_grad_()
        apart = hooked_logits(prompts.bridge, prompts.ids, [_embedded_as(leaf)]) - corrupt_logits
        (slope,) = torch.autograd.grad(apart.var(-1).sum(), leaf)
        yield (point := point - slope / slope.norm(dim=(1, 2), keepdim=True).clamp(min=1e-30))


def _embedded_as(point: Embedded) -> Hook:
    return EMBEDDING, lambda value, hook: point


if __name__ == "__main__":
    run_as_script(__file__)
