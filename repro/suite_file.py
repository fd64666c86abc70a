"""A user's TOML file of models × tasks × methods × seeds."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from truepatch.errors import TruepatchError, name_some, quote
from truepatch.methods._definition import Parameter
from truepatch.methods._discovery import MethodFile, built_in_methods, find_method
from truepatch.oracle.models import ModelRef, pinned_name, resolve_model
from truepatch.oracle.sites import require_track
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.experiment import MAX_SEED
from truepatch.tasks.task import Task
from truepatch.userfiles import read_text, user_path

MAX_RUNS = 100_000

_KEYS = ("models", "tasks", "methods", "seeds", "templates")


@dataclass(frozen=True)
class Entry:
    file: MethodFile
    track: str
    parameters: Mapping[str, Parameter]


@dataclass(frozen=True)
class Suite:
    models: list[ModelRef]
    tasks: list[Task]
    methods: list[Entry]
    seeds: list[int]


def read_suite(path: Path) -> Suite:
    """Everything is looked up now, so that a slip shows at once. Paths start at the file's folder."""
    text = read_text(path)
    try:
        return _suite(tomllib.loads(text), path.parent)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TruepatchError(f"{path}: not valid TOML ({error}). Put text in plain quotes.") from error
    except TruepatchError as error:
        raise TruepatchError(f"{path}: {error}") from error


def _suite(document: dict[str, Any], folder: Path) -> Suite:
    _require_keys(document, _KEYS)
    seeds = _listed(document, "seeds", int, 0)
    if not all(0 <= seed <= MAX_SEED for seed in seeds):
        raise TruepatchError(f"a seed is out of range. Choose them from 0 to {MAX_SEED}.")
    templates = _listed(document, "templates", str, "")[0]
    catalog = Catalog(_beside(folder, templates) if templates else None)
    tasks = [
        task
        for name in _listed(document, "tasks", str, None)
        for task in catalog.find(name if name in catalog.tasks | catalog.groups else _beside(folder, name))
    ]
    suite = Suite(
        list(dict.fromkeys(_model(own, folder) for own in _listed(document, "models", str | dict, "gpt2"))),
        list({task.key: task for task in tasks}.values()),
        [entry for own in _listed(document, "methods", str | dict, "all") for entry in _entries(own, folder)],
        list(dict.fromkeys(seeds)),
    )
    if (runs := len(suite.models) * len(suite.tasks) * len(suite.methods) * len(suite.seeds)) > MAX_RUNS:
        raise TruepatchError(f"that is {runs:,} runs, and the limit is {MAX_RUNS:,}. Split the suite.")
    return suite


def _model(given: str | dict[str, Any], folder: Path) -> ModelRef:
    table = given if isinstance(given, dict) else {"name": given}
    _require_keys(table, ("name", "revision"))
    name, revision = _listed(table, "name", str, None)[0], _listed(table, "revision", str, "")[0]
    return resolve_model(pinned_name(name) or _beside(folder, name), revision or None)


def _entries(given: str | dict[str, Any], folder: Path) -> Iterator[Entry]:
    table = given if isinstance(given, dict) else {"name": given}
    _require_keys(table, ("name", "track", "params"))
    name, track = _listed(table, "name", str, None)[0], _listed(table, "track", str, "")[0]
    if name == "all":
        require_track(track := track or "nodes")
        files = built_in_methods(track)
    else:
        files = [find_method(_beside(folder, name) if Path(name).suffix else name)]
    given_parameters = _listed(table, "params", dict, {})[0]
    parameters = {
        key: _beside(folder, own) if isinstance(own, str) and Path(own).suffix else own
        for key, own in given_parameters.items()
    }
    for file in files:
        if (own := track or file.method.tracks[0]) not in file.method.tracks:
            raise TruepatchError(f"{name} has no {own} track. Choose from: {', '.join(file.method.tracks)}.")
        require_track(own)
        yield Entry(file, own, file.method.parameters(parameters))


def _beside(folder: Path, name: str) -> str:
    """A name that is nothing in the folder may be a built-in one, or a hub id."""
    path = folder / user_path(name)
    return str(path if path.is_absolute() else f"./{path}") if path.exists() else name


def _listed(table: dict[str, Any], key: str, kind: Any, default: Any) -> list[Any]:
    """One value stands for a list of one."""
    given = table.get(key, default)
    values = given if isinstance(given, list) else [given]
    if not values or not all(isinstance(own, kind) and not isinstance(own, bool) for own in values):
        example = "[0, 1]" if kind is int else "{steps = 8}" if kind is dict else '"…"'
        raise TruepatchError(f"{key} is missing, empty or of the wrong kind. Write {key} = {example}.")
    return values


def _require_keys(table: dict[str, Any], known: tuple[str, ...]) -> None:
    if unknown := [key for key in table if key not in known]:
        raise TruepatchError(f"there is no key {quote(unknown[0])}. Choose from: {name_some(known)}.")
