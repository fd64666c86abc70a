"""Hard-concrete masks (Louizos, Welling and Kingma 2018), which are often exactly 0 or 1."""

import math

import torch
from torch import Tensor

# The temperature and the stretch are the paper's.
_BETA, _LOW, _HIGH = 2 / 3, -0.1, 1.1
MOSTLY_OPEN = 3.0


def sample(log_alpha: Tensor) -> Tensor:
    noise = torch.logit(torch.rand_like(log_alpha), eps=1e-6)
    return (torch.sigmoid((log_alpha + noise) / _BETA) * (_HIGH - _LOW) + _LOW).clamp(0, 1)


def p_open(log_alpha: Tensor) -> Tensor:
    """P(mask ≠ 0)."""
    return torch.sigmoid(log_alpha - _BETA * math.log(-_LOW / _HIGH))
