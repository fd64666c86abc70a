"""Integrated gradients from several baselines to the clean prompt, read at each site as its conductance.

    score(site) = mean over baselines and pairs of  ∫ ∂metric/∂a · da

The baselines replace the token embeddings after BOS: with `zero`, with `padding` (BOS), or with `blur`, the
prompt's mean embedding (after Sturmfels, Lundberg and Lee 2020). Each one's scores are kept as a site
diagnostic. Its `completeness_error` is how far the input's integral misses the metric's change, as a share
of that change.
"""

from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.requirements import require_positive
from truepatch.methods.parts.saliency import Embedded, Prompts, mean_over_pairs, trapezoid

_BASELINES = ("zero", "padding", "blur")


@method(family="saliency", citation="Sundararajan, Taly and Yan 2017, arXiv 1703.01365", fidelity="adapted")
def integrated_gradients_sweep(
    subject: Subject, baselines: str = "zero,padding,blur", steps: int = 16
) -> Claim:
    require_positive(steps=steps)
    names = [name.strip() for name in baselines.split(",")]
    if not set(names) <= set(_BASELINES):
        raise ValueError(f"baselines must be some of {', '.join(_BASELINES)}, with commas between them")
    means = {name: mean_over_pairs(subject, partial(_integral, name, steps)) for name in dict.fromkeys(names)}
    return Claim(
        scores=torch.stack(list(means.values())).mean(0)[:-2],
        diagnostics={
            f"completeness_error_{name}": float(mean[-2] / mean[-1]) for name, mean in means.items()
        },
        site_diagnostics={name: mean[:-2] for name, mean in means.items()},
    )


def _integral(name: str, steps: int, prompts: Prompts) -> Tensor:
    """[pair, site + 2]: the sites' conductance, then |what the input's misses| and |the metric's change|."""
    embedded = prompts.embed(prompts.ids)
    baseline = _baseline(name, prompts, embedded)
    # Steps are shortest near the baseline, because a norm is steepest around zero.
    traces = (prompts.trace(baseline.lerp(embedded, (step / steps) ** 2)) for step in range(steps + 1))
    parts = [torch.column_stack([*trapezoid(a, b), b.metric - a.metric]) for a, b in pairwise(traces)]
    sums = torch.stack(parts).sum(0)
    return torch.column_stack([sums[:, :-2], (sums[:, -2] - sums[:, -1]).abs(), sums[:, -1].abs()])


def _baseline(name: str, prompts: Prompts, embedded: Embedded) -> Embedded:
    baseline = embedded.clone()
    for prompt, ids in zip(baseline, prompts.ids, strict=True):
        tokens = prompt[1 : len(ids)]
        tokens[:] = {"zero": torch.zeros_like(prompt[0]), "padding": prompt[0], "blur": tokens.mean(0)}[name]
    return baseline


if __name__ == "__main__":
    run_as_script(__file__)
