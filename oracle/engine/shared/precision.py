"""Arithmetic in float32 on weights that are stored in half precision."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from truepatch.oracle.engine.shared.cost import EagerMode

_HALVES = (torch.bfloat16, torch.float16)
_LOOKUPS = (torch.ops.aten.embedding, torch.ops.aten.index)


def float32_arithmetic(dtype: torch.dtype) -> AbstractContextManager[object]:
    """For a model in `dtype`. Each operation converts its own arguments, so no float32 copy of it is kept."""
    return _InFloat32() if dtype in _HALVES else nullcontext()  # type: ignore[no-untyped-call]


class _InFloat32(EagerMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.is_view:
            return func(*args, **kwargs or {})
        if func.overloadpacket in _LOOKUPS:  # a few rows of a large table
            return _converted(func(*args, **kwargs or {}))
        return func(*tree_map(_converted, args), **tree_map(_converted, kwargs or {}))


def _converted(value: Any) -> Any:
    if isinstance(value, Tensor):
        return at_least_float32(value) if value.dtype in _HALVES else value
    return torch.float32 if isinstance(value, torch.dtype) and value in _HALVES else value


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
