"""Grad-CAM: a feature map's channels weighted by their mean gradient, on the clean prompt.

    α = mean over positions of ∂metric/∂a        cam(position) = max(0, α · a(position))

Positions are the paper's pixels, BOS aside. On the residual track the feature map is a block's output, and
the result is a map over layer × region, read at each region's last token. On nodes it is each site's
output, and the score is the sum over positions.
"""

import torch
from torch import Tensor

from truepatch import Activations, Claim, Subject, method, run_as_script
from truepatch.tasks.alignment import last_tokens


@method(
    family="saliency",
    citation="Selvaraju et al. 2017, arXiv 1610.02391",
    tracks=("nodes", "residual"),
    fidelity="adapted",
)
def grad_cam(subject: Subject) -> Claim:
    return Claim(
        scores=torch.stack([_scores(subject, run) for run in subject.activations(gradients=True)]).mean(0)
    )


def _scores(subject: Subject, run: Activations) -> Tensor:
    assert run.gradients is not None
    if subject.sites[0].region is None:
        return _cam(run.outputs, run.gradients).sum(1)
    # An MLP's output is added to its block's, so the two have one gradient.
    of_blocks = run.gradients.unflatten(0, (len(run.stream) - 1, -1))[:, -1]
    cam, ends = _cam(run.stream[1:], of_blocks), last_tokens(run.pair, "clean")
    return torch.stack([cam[site.layer, ends.get(str(site.region), 0)] for site in subject.sites])


def _cam(values: Tensor, gradients: Tensor) -> Tensor:
    """[map, position, channel] each → [map, position], which is 0 at BOS."""
    cam = (values * gradients[:, 1:].mean(1, keepdim=True)).sum(-1).clamp(min=0)
    cam[:, 0] = 0
    return cam


if __name__ == "__main__":
    run_as_script(__file__)
