"""Counting what a computation spends."""

from dataclasses import dataclass

from torch import Tensor


@dataclass
class PassCounter:
    """Prompts run through the model, wholly or from a cached layer on."""

    forward: int = 0
    backward: int = 0

    def count(self, output: Tensor, prompts: int | None = None) -> Tensor:
        """Count the passes that made `output` (by default one per element), and any backward through it."""
        passes = output.numel() if prompts is None else prompts
        self.forward += passes
        if output.requires_grad:
            output.register_hook(lambda _: self._count_backward(passes))
        return output

    def _count_backward(self, passes: int) -> None:
        self.backward += passes
