"""truepatch scores interpretability methods against exact activation patching.

The names in `__init__.pyi` are the public API; every other module is internal. They are imported on first
use, so that scoring and the leaderboard never wait for torch.
"""

import importlib
from types import ModuleType
from typing import Any

import lazy_loader

from truepatch import oracle

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# `list` is public too, but `from truepatch import *` must not replace the builtin.
__all__ = [name for name in __all__ if name != "list"]


class _OraclePackage(ModuleType):
    """`truepatch.oracle` is both a subpackage and a verb."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return importlib.import_module("truepatch.api.patch").oracle(*args, **kwargs)


oracle.__class__ = _OraclePackage
