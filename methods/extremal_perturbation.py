"""Extremal perturbation: for each area, the mask of that area which preserves the output best.

    maximise  f(mask) − λ × mean (sort(mask) − r)²,    r = (0, …, 0, 1, …, 1) with area × n ones

Masks start at 1 and λ grows, as in the authors' code; the steps are Adam's, on minibatches of pairs. Sites
have no neighbours, so nothing is smoothed, and many sit at exactly 1. The sort breaks those ties by the
recent gradient of f, or it would favour the first layer. The score is the sum of the four masks. The
circuit is the extremal mask: the smallest that, once rounded, preserves the whole gap; or else the largest.
"""

import math
from itertools import compress, cycle

import numpy as np
import torch

from truepatch import Claim, Subject, method, run_as_script
from truepatch.base.progress import with_progress
from truepatch.methods.parts.requirements import require_positive
from truepatch.methods.parts.training import split_by_length

_AREAS = (0.05, 0.1, 0.2, 0.4)
_FIRST_WEIGHT, _LAST_WEIGHT = 0.3, 1000.0
_BATCH_SIZE = 8
_ROUNDING = 1e-3
_TIE = 1e-2


@method(
    family="perturbation",
    citation="Fong, Patrick and Vedaldi 2019, arXiv 1910.08485",
    checks=("iou",),
    fidelity="adapted",
)
def extremal_perturbation(subject: Subject, steps: int = 96, learning_rate: float = 0.05) -> Claim:
    require_positive(steps=steps, learning_rate=learning_rate)
    n_sites, batches = len(subject.sites), split_by_length(subject, _BATCH_SIZE)
    sizes = torch.tensor([math.ceil(area * n_sites) for area in _AREAS])
    masks = torch.ones(len(_AREAS), n_sites, requires_grad=True)
    optimiser, merit = torch.optim.Adam([masks], lr=learning_rate), torch.zeros_like(masks)

    weights = with_progress(np.geomspace(_FIRST_WEIGHT, _LAST_WEIGHT, steps), "Optimising masks", "steps")
    for weight, batch in zip(weights, cycle(batches)):
        reward = batch.metric(1 - masks, base="clean").mean(-1).sum() / subject.gap
        (slope,) = torch.autograd.grad(reward, masks)
        merit.lerp_(slope, 1 / len(batches))
        kept = (masks + _TIE * merit).argsort(descending=True).argsort() < sizes[:, None]
        off_area = (masks - kept.float()).square().mean(-1)
        masks.grad = torch.autograd.grad(weight * off_area.sum(), masks)[0] - slope
        optimiser.step()
        masks.data.clamp_(0, 1)

    preserved = 1 - subject.effect(~kept, base="clean")
    extremal = next((index for index, share in enumerate(preserved) if share >= 1 - _ROUNDING), -1)
    return Claim(
        scores=masks.sum(0),
        circuit=[*compress(subject.sites, kept[extremal])],
        diagnostics={"area": _AREAS[extremal], "off_area": off_area.max().item()}
        | {f"preserved_at_{area}": share for area, share in zip(_AREAS, preserved.tolist(), strict=True)},
    )


if __name__ == "__main__":
    run_as_script(__file__)
