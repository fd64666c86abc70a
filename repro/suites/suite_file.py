"""A user's TOML file of models × tasks × methods × seeds."""

import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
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
from truepatch.tasks.reading import Reading
from truepatch.tasks.task import Task

MAX_RUNS = 100_000

_SCHEMA = Schema(Path(__file__).with_name("suite.schema.json"))
_EXAMPLES = {"seeds": "[0, 1]", "params": "{steps = 8}", "columns": '{clean = "text"}'}
_EXAMPLES |= dict.fromkeys(("verbatim", "no_bos"), "true")


@dataclass(frozen=True)
class SuiteMethod:
    file: MethodFile
    track: Track
    parameters: Mapping[str, Parameter]


@dataclass(frozen=True)
class Suite:
    models: list[ModelRef]
    tasks: list[Task]
    methods: list[SuiteMethod]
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
    if violation := _SCHEMA.violation(document):
        raise TruepatchError(_explained(violation))
    templates = _listed(document, "templates")[0]
    tasks = [
        task
        for given in _listed(document, "tasks")
        for task in _tasks(given, _beside(folder, templates) if templates else None, folder)
    ]
    suite = Suite(
        list(dict.fromkeys(_model(given, folder) for given in _listed(document, "models", "gpt2"))),
        list({task.key: task for task in tasks}.values()),
        [entry for given in _listed(document, "methods", "all") for entry in _entries(given, folder)],
        list(dict.fromkeys(map(int, _listed(document, "seeds", 0)))),
    )
    if (runs := len(suite.models) * len(suite.tasks) * len(suite.methods) * len(suite.seeds)) > MAX_RUNS:
        raise TruepatchError(f"that is {runs:,} runs, and the limit is {MAX_RUNS:,}. Split the suite.")
    return suite


def _tasks(given: str | dict[str, Any], templates: str | None, folder: Path) -> list[Task]:
    options = dict(given) if isinstance(given, dict) else {"name": given}
    name = options.pop("name")
    if "answers" in options:
        options["answers"] = _beside(folder, options["answers"])
    catalog = Catalog(templates, Reading.checked(**options))
    return catalog.find(name if name in catalog.tasks | catalog.groups else _beside(folder, name))


def _model(given: str | dict[str, Any], folder: Path) -> ModelRef:
    table = given if isinstance(given, dict) else {"name": given}
    name, revision = _listed(table, "name")[0], _listed(table, "revision")[0]
    return resolve_model(name if pinned_name(name) else _beside(folder, name), revision or None)


def _entries(given: str | dict[str, Any], folder: Path) -> Iterator[SuiteMethod]:
    table = given if isinstance(given, dict) else {"name": given}
    name, track = _listed(table, "name")[0], _listed(table, "track")[0]
    if name == "all":
        files = built_in_methods(find_track(track := track or NODES.name))
    else:
        files = [find_method(_beside(folder, name) if Path(name).suffix else name)]
    for file, parameters in product(files, _settings(_listed(table, "params", {}), folder)):
        yield SuiteMethod(file, file.method.track(track), file.method.parameters(parameters))


def _settings(tables: list[dict[str, Any]], folder: Path) -> Iterator[dict[str, Any]]:
    """Every combination of each table's lists of values."""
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
    """A name that is nothing in the folder may be a built-in one, or a hub id."""
    path = folder / user_path(name)
    return str(path if path.is_absolute() else f"./{path}") if path.exists() else name


def _listed(table: dict[str, Any], key: str, default: Any = "") -> list[Any]:
    """One value stands for a list of one."""
    given = table.get(key, default)
    return given if isinstance(given, list) else [given]


def _explained(violation: Violation) -> str:
    key = violation.key
    if violation.rule == "additionalProperties":
        return f"there is no key {quote(key)}. Choose from: {name_some(violation.known)}."
    if violation.rule in ("minimum", "maximum"):
        return f"a seed is out of range. Choose them from 0 to {MAX_SEED}."
    example = _EXAMPLES.get(key, '"…"')
    return f"{key} is missing, empty or of the wrong kind. Write {key} = {example}."
