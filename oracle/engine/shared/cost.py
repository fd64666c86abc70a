"""Counting what a computation spends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry


class EagerMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # guarding each operation against torch.compile costs more than the mode does


class FlopCounter(EagerMode):
    """torch's FlopCounterMode without its tracking of modules, which slows small batches by 40%."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.overloadpacket in flop_registry:
            result = func(*args, **kwargs)
            self.flops += flop_registry[func.overloadpacket](*args, **kwargs, out_val=result)
            return result
        if torch.is_inference_mode_enabled():  # composite operations then arrive whole
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        return func(*args, **kwargs)


@dataclass
class PassCounter:
    """Prompts run through the model, wholly or from a cached layer on."""

    forward: int = 0
    backward: int = 0
    listener: Callable[[int], object] | None = None
    """Is told of each batch of forward passes."""

    def count(self, output: Tensor, prompts: int | None = None) -> Tensor:
        """Count the passes that made `output` (by default one per element), and any backward through it."""
        passes = output.numel() if prompts is None else prompts
        self.forward += passes
        if self.listener:
            self.listener(passes)
        if output.requires_grad:
            output.register_hook(lambda _: self._count_backward(passes))
        return output

    def _count_backward(self, passes: int) -> None:
        self.backward += passes
