"""A hash of a function that has no file of its own, such as one in a notebook's cell."""

import dis
import importlib.util
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from truepatch.base.storage import json_hash, sha256
from truepatch.methods.harness.definition import Method

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range, np.generic)


def function_hash(function: Any) -> str:
    """Of its code, and of all that it reads from around it.

    If that includes an object whose state cannot be read, the hash is new each time, so that no record of an
    earlier state is reused.
    """
    return json_hash(_described(function, {}))


def _described(value: Any, seen: dict[int, Any]) -> Any:
    if isinstance(value, _PLAIN):
        return repr(value)
    if id(value) in seen:
        return [*seen].index(id(value))
    seen[id(value)] = value  # kept, so that its id is not used again
    if isinstance(value, Method):
        return _described(value.function, seen)
    if isinstance(value, ModuleType) and _is_installed(value.__name__):
        return value.__name__
    if hasattr(value, "__qualname__") and _is_library_name(value):
        return [value.__module__, value.__qualname__]
    if isinstance(value, FunctionType):
        return _function(value, seen)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, [_described(item, seen) for item in value.co_consts]]
    if type(value) in (list, tuple, set, frozenset, dict):
        items = value.items() if isinstance(value, dict) else value
        return [type(value).__name__, *(_described(item, seen) for item in items)]
    if type(value).__name__ == "Tensor" and not value.is_complex():
        value = value.detach().cpu().double().numpy()
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return [value.shape, str(value.dtype), sha256(value.tobytes())]
    return uuid.uuid4().hex


def _function(function: FunctionType, seen: dict[int, Any]) -> Any:
    instructions = [*_instructions(function.__code__)]
    if not all(_is_installed(step.argval) for step in instructions if step.opname == "IMPORT_NAME"):
        return uuid.uuid4().hex
    names = {step.argval for step in instructions if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    read = {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return _described([function.__code__, function.__defaults__, function.__kwdefaults__, read, cells], seen)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _is_library_name(value: Any) -> bool:
    """A function that a library made around the user's, or a method of an object, is not."""
    module = getattr(value, "__module__", None) or ""
    return _is_installed(module) and getattr(sys.modules.get(module), value.__name__, None) is value


def _is_installed(module: str) -> bool:
    """So that it does not change between two runs."""
    package = module.partition(".")[0]
    if package in ("", "__main__"):
        return False
    if package == "truepatch" or package in sys.stdlib_module_names:
        return True
    found = sys.modules.get(package) or importlib.util.find_spec(package)
    file = getattr(found, "__file__", None) or getattr(found, "origin", None)
    return file is not None and Path(file).is_relative_to(sysconfig.get_path("purelib"))
