"""Training a mask on circuit F: the worst of its errors alone, with the helping sites, and with the rest."""

import torch
from jaxtyping import Float
from torch import Tensor

from truepatch import Subject

CASES = 3
"""A batch must hold its pairs this many times over."""
_TEMPERATURE = 0.15
"""As a share of the largest error. A few pairs cannot tell which of two close cases is the worse."""


class Cases:
    def __init__(self, subject: Subject) -> None:
        """A method has no oracle, so a site is taken to help if attribution patching says that it does."""
        helps = subject.gradient(at=subject.gates(0.0)) > 0
        self.let_in = torch.stack([torch.zeros_like(helps), helps, ~helps])

    def masks(self, mask: Float[Tensor, "pair site"]) -> Float[Tensor, "case*pair site"]:
        return torch.where(self.let_in[:, None], 1.0, mask).flatten(0, 1)


def weigh_cases(errors: Float[Tensor, "case ..."]) -> Float[Tensor, "case ..."]:
    """Return the weights of a soft maximum over the cases."""
    return (errors / errors.amax(0).clamp(min=1e-9) / _TEMPERATURE).softmax(0).detach()
