"""SOAP (Vyas et al. 2024, arXiv 2409.11321): Adam, in the eigenbases of each matrix's gradients."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.95, 0.98
_NEW_BASES_EVERY = 25


@dataclass
class _State:
    mean: Tensor
    square: Tensor
    covariances: list[Tensor]
    bases: list[Tensor] = field(default_factory=list)
    """Of a matrix's rows and of its columns. A vector has none, and takes Adam's step."""


class Soap:
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._steps, self._states = 0, dict[Tensor, _State]()
        for p in (parameter for parameter in parameters if parameter.requires_grad):
            covariances = [1e-12 * torch.eye(size) for size in p.shape if p.ndim == 2]
            self._states[p] = _State(torch.zeros_like(p), torch.zeros_like(p), covariances)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move the parameters, and clear their gradients."""
        self._steps += 1
        for parameter, state in self._states.items():
            gradient, parameter.grad = parameter.grad, None
            assert gradient is not None
            mean = state.mean.lerp_(gradient, 1 - _MOMENTUM)
            if state.covariances:
                for covariance, side in zip(state.covariances, (gradient, gradient.T), strict=True):
                    covariance.addmm_(side, side.T, beta=_MEMORY, alpha=1 - _MEMORY)
                if self._steps < 10 or self._steps % _NEW_BASES_EVERY == 1:
                    state.bases = [torch.linalg.eigh(one.double())[1].float() for one in state.covariances]
                gradient, mean = (state.bases[0].T @ one @ state.bases[1] for one in (gradient, mean))
            square = state.square.lerp_(gradient.square(), 1 - _MEMORY) / (1 - _MEMORY**self._steps)
            change = mean / (square.sqrt() + 1e-8)
            parameter -= rate * (state.bases[0] @ change @ state.bases[1].T if state.bases else change)
