"""Finding and loading method files, built in or a user's."""

import ast
import difflib
import inspect
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from truepatch.base.errors import TruepatchError, quote, shorten
from truepatch.base.storage import json_hash
from truepatch.base.user_files import PathOrName, read_text, user_path
from truepatch.methods.harness.definition import Method, default_name
from truepatch.methods.harness.imports import Neighbours, Script, files_of, read_neighbours, running_apart
from truepatch.records.tracks import Track
from truepatch.records.types import Parameter
from truepatch.records.upgrade import method_identity

_FOLDER = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class MethodFile:
    method: Method
    path: Path
    summary: str
    source_sha256: str
    """For a built-in method it stands for the version. For a user's it covers the file, and every module that
    it imports from its own folder."""
    version: int | None = None
    """None for a user's method."""
    script: Script | None = None
    """None for a built-in method or a function, which share the caller's modules."""

    @property
    def is_built_in(self) -> bool:
        return self.path.parent == _FOLDER

    @property
    def paths(self) -> list[Path]:
        """The file, and its neighbours'."""
        neighbours = self.script.neighbours if self.script else ()
        return [self.path, *(path for name in neighbours for path in files_of(name, self.path.parent))]


@dataclass(frozen=True)
class Source:
    """A user's method as text, which is read and not run."""

    path: Path
    files: Mapping[str, str]
    """It and its neighbours, by their paths from its folder."""
    sha256: str


@dataclass(frozen=True)
class BuiltIn:
    """What a built-in method's file declares. It is read and not run, so torch is not imported."""

    path: Path
    text: str
    docstring: str
    defaults: Mapping[str, Parameter]
    name: str
    family: str
    version: int = 1
    tracks: tuple[str, ...] = ("nodes",)

    @property
    def identity(self) -> str:
        return method_identity(self.name, self.version)


@cache
def built_ins() -> tuple[BuiltIn, ...]:
    return tuple(map(_read_built_in, sorted(_FOLDER.glob("[!_]*.py"))))


def built_in_methods(track: Track | None = None) -> list[MethodFile]:
    """Load every built-in method, or those that have `track`."""
    return [load_method(entry.path) for entry in built_ins() if track is None or track.name in entry.tracks]


def _read_built_in(path: Path) -> BuiltIn:
    module = ast.parse(text := read_text(path))
    ((function, decorator),) = (
        (node, call)
        for node in module.body
        if isinstance(node, ast.FunctionDef)
        for call in node.decorator_list
        if isinstance(call, ast.Call) and ast.unparse(call.func) == "method"
    )
    declared: dict[str, Any] = {"name": default_name(function.name)}
    for keyword in decorator.keywords:
        if keyword.arg in BuiltIn.__annotations__:
            declared[keyword.arg] = ast.literal_eval(keyword.value)
    parameters = (parameter.arg for parameter in function.args.args[1:])
    defaults = dict(zip(parameters, map(ast.literal_eval, function.args.defaults), strict=True))
    return BuiltIn(path, text, ast.get_docstring(module) or "", defaults, **declared)


def find_method(method: PathOrName | Method) -> MethodFile:
    if isinstance(method, Method):
        return _wrap_function(method)
    if not isinstance(method, str | PathLike):
        raise TruepatchError(
            f"Cannot run a {type(method).__name__}. Give a method's name or file, or a function that is "
            "marked with @truepatch.method."
        )
    path = user_path(method)
    if path.suffix or str(method) != path.name:
        return load_method(path)
    wanted = str(method).lower().replace("_", "-")
    for entry in built_ins():
        if wanted in (entry.name, default_name(entry.path.stem)):
            return load_method(entry.path)
    close = difflib.get_close_matches(wanted, [entry.name for entry in built_ins()], n=1)
    raise TruepatchError(
        f"There is no method {quote(wanted)}. "
        + (f"Did you mean {close[0]}?" if close else "See `truepatch list methods`, or give a .py file.")
    )


def _wrap_function(method: Method) -> MethodFile:
    function = inspect.unwrap(method.function)
    path = Path(inspect.getfile(function))
    if path.is_file() and path.resolve().parent == _FOLDER:
        return load_method(path)
    summary = (method.function.__doc__ or "").strip().partition("\n")[0]
    return MethodFile(method, path, summary, json_hash(_describe_code(function.__code__)))


def _describe_code(constant: object) -> object:
    """Describe code by what it does, so that its cell and its line numbers do not matter."""
    if isinstance(constant, CodeType):
        return [constant.co_code.hex(), constant.co_names, [*map(_describe_code, constant.co_consts)]]
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)


def load_method(path: Path) -> MethodFile:
    source = read_text(path)
    path = path.resolve()
    module = ModuleType(f"truepatch_method_{json_hash(str(path))[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up here
    try:
        # Compiled from the text that is hashed, so that no cached bytecode can stand in for it.
        code = compile(source, str(path), "exec")
        neighbours = read_neighbours(source, path.parent)
        script = None if path.parent == _FOLDER else Script(path.parent, neighbours)
        with running_apart(script):
            exec(code, vars(module))
    except (Exception, SystemExit) as error:
        raise TruepatchError(f"{describe_failure(error, path)}. Fix the method's file.") from error
    found = [
        m for m in vars(module).values() if isinstance(m, Method) and m.function.__module__ == module.__name__
    ]
    if len(found) != 1:
        raise TruepatchError(
            f"{path}: defines {len(found)} methods. Mark exactly one function with @truepatch.method."
        )
    summary = (module.__doc__ or found[0].function.__doc__ or "").strip().partition("\n")[0]
    # An unedited copy, such as a checkout's beside an installed wheel, is still that method.
    is_a_copy = not neighbours and any(entry.text == source for entry in built_ins())
    if is_a_copy or path.parent == _FOLDER:
        identity = method_identity(found[0].name, found[0].version)
        return MethodFile(found[0], path, summary, identity, found[0].version)
    return MethodFile(found[0], path, summary, source_hash(source, neighbours), script=script)


def read_source(path: Path) -> Source:
    source = read_text(path)
    try:
        neighbours = read_neighbours(source, path.parent)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:  # the last two, of deep nesting
        raise TruepatchError(f"{describe_failure(error, path)}. Give the method's .py file.") from error
    paths = [path, *(file for name in neighbours for file in files_of(name, path.parent))]
    files = {file.relative_to(path.parent).as_posix(): read_text(file) for file in paths}
    return Source(path, files, source_hash(source, neighbours))


def source_hash(source: str, neighbours: Neighbours) -> str:
    """Hash a user's own code. None of truepatch's is in it, so it is the same under every release."""
    return json_hash([source, neighbours])


def describe_failure(error: BaseException, path: Path) -> str:
    """Return the file's name, its last line on the stack, and the error."""
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    message = str(error).strip().partition("\n")[0]
    if isinstance(error, SyntaxError) and error.filename == str(path):
        lines, message = [error.lineno], error.msg
    where = f"{path.name}, line {lines[-1]}" if lines else path.name
    kind = "" if isinstance(error, TruepatchError) else f"{type(error).__name__}: "
    return f"{where}: {kind}{shorten(message, 400).rstrip('.')}"
