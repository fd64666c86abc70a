"""truepatch scores interpretability methods against exact activation patching.

The names in `__all__` are the public API; every other module is internal. They are imported on first
use, so that scoring and the leaderboard never wait for torch.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

from truepatch import oracle
from truepatch.base.errors import TruepatchError
from truepatch.base.version import __version__

if TYPE_CHECKING:
    from truepatch import repro
    from truepatch.api.circuits import align, analyze, overlap
    from truepatch.api.coordinate_swaps import coordinate_swaps
    from truepatch.api.export import export
    from truepatch.api.inventory import list as list
    from truepatch.api.inventory import validate
    from truepatch.api.leaderboard import audit, heatmap, leaderboard, paper, versus
    from truepatch.api.patch import check, patch, path_patch
    from truepatch.api.run import pairs, run, score
    from truepatch.api.submit import submit
    from truepatch.api.verify import verify
    from truepatch.cli import run_as_script
    from truepatch.methods.harness.definition import Skip, method
    from truepatch.methods.harness.subject import Subject
    from truepatch.oracle.claims.claim import Claim
    from truepatch.oracle.engine.activations import Activations

# `list` is public too, but `from truepatch import *` must not replace the builtin.
__all__ = [
    "Activations",
    "Claim",
    "Skip",
    "Subject",
    "TruepatchError",
    "__version__",
    "align",
    "analyze",
    "audit",
    "check",
    "coordinate_swaps",
    "export",
    "heatmap",
    "leaderboard",
    "method",
    "oracle",
    "overlap",
    "pairs",
    "paper",
    "patch",
    "path_patch",
    "repro",
    "run",
    "run_as_script",
    "score",
    "submit",
    "validate",
    "verify",
    "versus",
]


_EXPORTS = {
    "api.circuits": ("align", "analyze", "overlap"),
    "api.coordinate_swaps": ("coordinate_swaps",),
    "api.export": ("export",),
    "api.inventory": ("list", "validate"),
    "api.leaderboard": ("audit", "heatmap", "leaderboard", "paper", "versus"),
    "api.submit": ("submit",),
    "api.patch": ("check", "patch", "path_patch"),
    "api.run": ("pairs", "run", "score"),
    "api.verify": ("verify",),
    "cli": ("run_as_script",),
    "methods.harness.definition": ("Skip", "method"),
    "methods.harness.subject": ("Subject",),
    "oracle.claims.claim": ("Claim",),
    "oracle.engine.activations": ("Activations",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> Any:
    if name == "repro":
        return importlib.import_module("truepatch.repro")
    if name not in _HOMES:
        raise AttributeError(f"module 'truepatch' has no attribute {name!r}")
    return getattr(importlib.import_module(f"truepatch.{_HOMES[name]}"), name)


def __dir__() -> Any:
    return sorted({*__all__, *_HOMES})


class _OraclePackage(ModuleType):
    """`truepatch.oracle` is both a subpackage and a verb."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return importlib.import_module("truepatch.api.patch").oracle(*args, **kwargs)


oracle.__class__ = _OraclePackage
