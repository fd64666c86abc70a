"""What a user's method imports: its neighbours, and modules of its own, as if it were run as a script."""

import ast
import importlib
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import cache
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from truepatch.base.errors import TruepatchError
from truepatch.base.torch_settings import default_torch_settings
from truepatch.base.user_files import read_text

Neighbours = dict[str, list[str]]
"""The texts of the files of each module or package that a method imports from its own folder."""


def read_neighbours(source: str, folder: Path, found: Neighbours | None = None) -> Neighbours:
    """Read what `source` imports from `folder`, directly or not."""
    found = {} if found is None else found
    for name in sorted({name.partition(".")[0] for name in imported_names(source)} - {"truepatch"}):
        if name not in found and (files := files_of(name, folder)):
            found[name] = [read_text(file) for file in files]
            for text in found[name]:
                read_neighbours(text, folder, found)
    return found


def files_of(name: str, folder: Path) -> list[Path]:
    """Return the files in `folder` that `import name` would get, by Python's order of precedence."""
    module, package = folder / f"{name}.py", folder / name
    if (package / "__init__.py").is_file():
        files = sorted(package.rglob("*.py"))
    elif module.is_file():
        files = [module]
    else:  # a plain folder gives way to a module of its name anywhere on the path
        files = sorted(package.rglob("*.py")) if package.is_dir() and not _is_importable(name) else []
    if files and name in sys.stdlib_module_names:
        raise TruepatchError(
            f"{files[0].relative_to(folder)} would hide Python's own module {name}. Rename it."
        )
    return files


def _is_importable(name: str) -> bool:
    found = PathFinder.find_spec(name)
    return name in sys.stdlib_module_names or bool(found and found.origin) or _is_installed(name)


class Script:
    """The path and the modules that a method's file has while it runs, apart from its caller's.

    Whatever is not installed is imported afresh, once. So the file gets neither an earlier state of a module
    nor the caller's module of the same name.
    """

    def __init__(self, folder: Path, neighbours: Collection[str]) -> None:
        self.neighbours = neighbours
        self._path = [str(folder), *sys.path]
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        callers_path, callers_modules, wrote_bytecode = [*sys.path], self._take_out(), sys.dont_write_bytecode
        sys.path[:], sys.dont_write_bytecode = self._path, True
        sys.modules.update(self._modules)
        importlib.invalidate_caches()
        try:
            yield
        finally:
            self._path, self._modules = [*sys.path], self._take_out()
            # A library that was first imported here may have added a folder of its own.
            added = [
                one for one in sys.path if one not in callers_path and Path(one).is_relative_to(sys.prefix)
            ]
            sys.path[:], sys.dont_write_bytecode = [*callers_path, *added], wrote_bytecode
            sys.modules.update(callers_modules)

    def _take_out(self) -> dict[str, ModuleType]:
        packages = defaultdict[str, dict[str, ModuleType]](dict)
        for name, module in [*sys.modules.items()]:
            packages[name.partition(".")[0]][name] = module
        own = (found for name, found in packages.items() if name in self.neighbours or _is_loose(name, found))
        return {name: sys.modules.pop(name) for modules in own for name in modules}


@contextmanager
def running_apart(script: Script | None) -> Iterator[None]:
    """Run a method's code with torch's default settings, and send what it prints to standard error."""
    with script.running() if script else nullcontext(), redirect_stdout(sys.stderr), default_torch_settings():
        yield


def _is_loose(package: str, modules: dict[str, ModuleType]) -> bool:
    """Tell whether a package is plain Python outside any environment, and so can be imported twice."""
    if package.startswith(("truepatch", "_")) or package in sys.stdlib_module_names:
        return False
    # A lazy module would import something if it were asked for its file.
    files = (getattr(module, "__dict__", {}).get("__file__") for module in modules.values())
    found = False
    for file in filter(None, files):
        if not file.endswith(".py") or _is_in_an_environment(file):
            return False
        found = True
    return found and not _is_installed(package)


@cache
def _is_in_an_environment(file: str) -> bool:
    return any(map(_holds_distributions, Path(file).parents))


@cache
def _holds_distributions(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


@cache
def _is_installed(package: str) -> bool:
    """An editable install has its files outside the environment."""
    return any(True for _ in metadata.distributions(name=package))


@cache
def imported_names(source: str) -> frozenset[str]:
    imported: set[str] = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            imported |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return frozenset(imported)
