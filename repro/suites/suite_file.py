"""A user's TOML file of models × tasks × methods × seeds."""

import math
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.base.schemas import Schema, Violation
from truepatch.base.user_files import read_text, user_path
from truepatch.methods.harness.discovery import MethodFile, built_in_methods, find_method
from truepatch.oracle.core.models import ModelRef, pinned_name, resolve_model
from truepatch.records.tracks import NODES, Track, find_track
from truepatch.records.types import Parameter
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.experiment import MAX_SEED
from truepatch.tasks.task import Reading, Task

MAX_RUNS = 100_000

_SCHEMA = Schema(Path(__file__).with_name("suite.schema.json"))
_EXAMPLES = {
    "seeds": "[0, 1]",
    "params": "{steps = 8}",
    "columns": '{clean = "text"}',
    "verbatim": "true",
    "no_bos": "true",
    "suites": '{first = {tasks = "ioi"}}',
}


@dataclass(frozen=True, eq=False)
class Job:
    """A run that a suite asks for. It gives one record."""

    model: ModelRef
    task: Task
    file: MethodFile
    track: Track
    parameters: Mapping[str, Parameter]
    seed: int
    tolerance: float | None
    """For an oracle that has to be built: None for the track's, and 0 for no screen."""


def read_suites(path: Path) -> dict[str, list[Job]]:
    """Return the jobs of each suite, by its name. Everything is looked up now, so a slip shows at once."""
    text = read_text(path)
    try:
        document = tomllib.loads(text)
        if violation := _SCHEMA.violation(document):
            raise TruepatchError(_explain(violation))
        suites = document.get("suites", {path.stem: {}})
        return {name: _jobs(document | own, path.parent) for name, own in suites.items()}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TruepatchError(f"{path}: not valid TOML ({error}). Put text in plain quotes.") from error
    except TruepatchError as error:
        raise TruepatchError(f"{path}: {error}") from error


def merge_suites(suites: Iterable[list[Job]]) -> list[Job]:
    """Return each job once, in the order in which they are first asked for."""
    found: dict[object, Job] = {}
    for job in chain.from_iterable(suites):
        method = (job.file.source_sha256, *job.parameters.items())
        found.setdefault((job.model, job.task.key, job.track.name, method, job.seed), job)
    return list(found.values())


def _jobs(suite: dict[str, Any], folder: Path) -> list[Job]:
    templates = _beside(folder, suite["templates"]) if suite.get("templates") else None
    shared = [task for table in _tables(suite, "tasks", []) for task in _tasks(table, templates, folder)]
    cells: list[tuple[ModelRef, Task]] = []
    for model in _tables(suite, "models", "gpt2"):
        own = [task for table in _tables(model, "tasks", []) for task in _tasks(table, templates, folder)]
        if not (own or shared):
            raise TruepatchError('tasks is missing. Write tasks = "…".')
        cells += product([_model(model, folder)], own or shared)
    methods = [
        entry
        for table in _tables(suite, "methods", "all")
        for entry in _methods({"track": suite.get("track", "")} | table, folder)
    ]
    seeds = _listed(suite, "seeds", 0)
    if (runs := len(cells) * len(methods) * len(seeds)) > MAX_RUNS:
        raise TruepatchError(f"that is {runs:,} runs, and the limit is {MAX_RUNS:,}. Split the suite.")
    return [
        Job(model, task, file, track, parameters, int(seed), suite.get("tolerance"))
        for (model, task), (file, track, parameters), seed in product(cells, methods, seeds)
    ]


def _tasks(table: dict[str, Any], templates: str | None, folder: Path) -> list[Task]:
    options = dict(table)
    name = options.pop("name")
    if "answers" in options:
        options["answers"] = _beside(folder, options["answers"])
    catalog = Catalog(templates, Reading.checked(**options))
    return catalog.find(name if name in catalog.tasks | catalog.groups else _beside(folder, name))


def _model(table: dict[str, Any], folder: Path) -> ModelRef:
    name, revision = table["name"], table.get("revision")
    return resolve_model(name if pinned_name(name) else _beside(folder, name), revision or None)


def _methods(table: dict[str, Any], folder: Path) -> Iterator[tuple[MethodFile, Track, dict[str, Parameter]]]:
    name, track = table["name"], table["track"]
    if name == "all":
        files = built_in_methods(find_track(track := track or NODES.name))
    else:
        files = [find_method(_beside(folder, name) if Path(name).suffix else name)]
    for file, parameters in product(files, _settings(_listed(table, "params", {}), folder)):
        yield file, file.method.track(track), file.method.parameters(parameters)


def _settings(tables: list[dict[str, Any]], folder: Path) -> Iterator[dict[str, Any]]:
    """Yield every combination of each table's lists of values."""
    for table in tables:
        choices = [_listed(table, key) for key in table]
        if not 0 < (count := math.prod(map(len, choices))) <= MAX_RUNS:
            raise TruepatchError(f"params has {count:,} combinations of values. Give from 1 to {MAX_RUNS:,}.")
        for values in product(*choices):
            yield {
                key: _beside(folder, value) if isinstance(value, str) and Path(value).suffix else value
                for key, value in zip(table, values, strict=True)
            }


def _beside(folder: Path, name: str) -> str:
    """Return the path of `name` in the folder; or if there is none, the name, which may be built in."""
    path = folder / user_path(name)
    return str(path if path.is_absolute() else f"./{path}") if path.exists() else name


def _listed(table: dict[str, Any], key: str, default: Any = None) -> list[Any]:
    """Return a key's list. One value stands for a list of one."""
    given = table.get(key, default)
    return given if isinstance(given, list) else [given]


def _tables(table: dict[str, Any], key: str, default: Any) -> list[dict[str, Any]]:
    """Return a key's tables. A name stands for a table with only that name."""
    return [given if isinstance(given, dict) else {"name": given} for given in _listed(table, key, default)]


def _explain(violation: Violation) -> str:
    key = violation.key
    if violation.rule == "additionalProperties":
        return f"there is no key {quote(key)}. Choose from: {name_some(violation.known)}."
    if key == "seeds" and violation.rule in ("minimum", "maximum"):
        return f"a seed is out of range. Choose them from 0 to {MAX_SEED}."
    if key == "tolerance":
        return "tolerance is not a share of the gap, from 0 to 1. Write tolerance = 1e-4."
    if violation.where == f"$.suites.{key}":
        return f"the suite {key} is not a table. Write [suites.{key}] above its keys."
    example = _EXAMPLES.get(key, '"…"')
    return f"{key} is missing, empty or of the wrong kind. Write {key} = {example}."
