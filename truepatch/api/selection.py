"""Which records a command that reads them is about."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from truepatch.api.request import split_tasks
from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.board import Board
from truepatch.compare.comparison import on_shared_oracles
from truepatch.compare.index import RecordIndex
from truepatch.compare.naming import entries_named, families_named, method_names, one_variant
from truepatch.compare.ranking import find_sort
from truepatch.compare.rows import Row, TaskEntry, grouped, is_own, variant_of
from truepatch.compare.standings import whole_benchmarks
from truepatch.oracle.core.models import ModelOrName, ModelRef, pinned_name
from truepatch.pipeline.workspace import model_ref
from truepatch.records.benchmarks import BENCHMARKS, find_benchmark
from truepatch.records.publishing import without_paths
from truepatch.records.tracks import NODES, RESIDUAL
from truepatch.records.types import ModelInfo, Record, Trials
from truepatch.tasks.catalog import CORE, Catalog
from truepatch.tasks.task import NO_BOS, Reading, Task

log = logging.getLogger(__name__)

_LARGER_MODELS = ("gpt2-medium", "pythia-410m", "smollm2-360m-instruct")
"""They lack most methods, so a task's tables leave them out unless they are asked for."""
_CONTENT = re.compile(rf"-[0-9a-f]{{8}}(?:-[0-9a-f]{{8}}|{NO_BOS})*\Z")


def record_folders(folders: Iterable[PathOrName], out: PathOrName) -> list[Path]:
    users = user_path(out) / "records"
    return [*([users] if users.is_dir() else []), *map(user_path, folders)]


def find_board(
    folders: Sequence[Path],
    task: Any = None,
    model: ModelOrName | None = None,
    track: str | None = None,
    family: str | None = None,
    sort: str | None = None,
    reading: Reading | None = None,
    method: str | Sequence[str] | None = None,
    versus: str | None = None,
    benchmark: str | None = None,
    *,
    is_whole: bool = False,
) -> Board:
    """Return the board of the committed records and those in `folders`, under a leaderboard's filters.

    With none that picks tasks or methods, it is the first benchmark's. If it `is_whole`, as a paper's files
    are, every other table is behind that.
    """
    order = None if sort is None else find_sort(sort)
    index, is_named = RecordIndex(folders), method is not None or versus is not None
    picks_tasks = any(given is not None for given in (task, model, track))
    if benchmark is not None and picks_tasks:
        raise TruepatchError("A benchmark has its own tasks. Leave out --task, --model and --track.")
    usual = None if picks_tasks or is_named else BENCHMARKS[0]
    printed = usual if benchmark is None else find_benchmark(benchmark)
    if printed and not (is_whole and benchmark is None):
        entries = index.on_benchmark(printed)
        if others := len(index.users) - sum(map(printed.counts, index.users)):
            log.info(
                "%d of your records are not on %s. --task or --track all shows them.", others, printed.name
            )
    else:
        entries = selected(index, task, model, track or ("all" if is_named else None), reading)
    if not entries:
        raise TruepatchError("No record matches. Check --task, --model, --track and --out.")
    names = [] if method is None else method_names(method, entries)
    names += [] if versus is None else [versus]
    if is_named and not printed:
        entries, lost = on_shared_oracles(names, entries, task is not None, task is not None and not track)
        if lost:
            log.warning("Left out, since none of the methods has a record there: %s.", name_some(lost))
    shown = entries if method is None else [entry for name in names for entry in entries_named(name, entries)]
    chosen = None if versus is None else one_variant(versus, entries)
    if family is not None:
        families = families_named(family, entries)
        if not (shown := [entry for entry in shown if entry.row["family"] in families]):
            raise TruepatchError("None of those methods is of that family. Leave out --family.")
    # The coordinate-swap benchmark is on the residual track, and belongs to no task, family or method.
    has_trials = (
        task is None and not (family or is_named or benchmark) and track in (None, "all", RESIDUAL.name)
    )
    compares = versus is not None if printed else is_named or len(_task_list(index, task)) > 1
    variants, trials = {variant_of(e.row) for e in shown}, _trials(index, model) if has_trials else []
    benchmarks = {one: index.on_benchmark(one) for one in ([] if compares else whole_benchmarks(entries))}
    return Board(entries, variants, order, compares, chosen, trials, benchmarks, printed)


def _task_list(index: RecordIndex, given: Any) -> list[Any]:
    names = split_tasks(given, index.tasks)
    return [task for name in names for task in (CORE if isinstance(name, str) and name == "core" else [name])]


def selected(
    index: RecordIndex,
    task: Any,
    model: ModelOrName | None,
    track: str | None,
    reading: Reading | None = None,
) -> list[TaskEntry]:
    """Return the entries that pass the filters, with the tasks in the order given."""
    tasks, ref, by_oracle = _task_list(index, task), _only_model(model), dict[str, list[TaskEntry]]()
    for one in tasks:
        found = _of_one(index, one, ref, track, reading or Reading())
        if one is not None and model is None:
            found = _usual_tables(found, "model", lambda row: row["model"] not in _LARGER_MODELS)
        if not found and len(tasks) > 1:
            raise TruepatchError(f"No record of {quote(str(one))} matches. Check --model, --track and --out.")
        by_oracle |= grouped(found, lambda entry: entry.row["oracle"])
    return [entry for entries in by_oracle.values() for entry in entries]


def _only_model(model: ModelOrName | None) -> ModelRef | None:
    ref = None if model is None else model_ref(model)
    return ref if ref and (ref.is_local or ref.name != "all") else None


def _is_model(ref: ModelRef, model: ModelInfo) -> bool:
    """Match a folder or a loaded model by its content, and a pinned one by its name or its hub id."""
    if ref.is_local:
        return model["revision"] == ref.revision
    return ref.name in (model["name"], pinned_name(model["id"] or ""))


def _of_one(
    index: RecordIndex, task: PathOrName | None, ref: ModelRef | None, track: str | None, reading: Reading
) -> list[TaskEntry]:
    """Return the whole tables of one task, group or file, or of all.

    A file of pairs and a model's folder select by their content, and anything else by its name.
    """
    users, names = index.users, None
    if ref:
        users = [record for record in users if _is_model(ref, record["model"])]
    if task is not None:
        tasks = [] if isinstance(task, str) and task in index.tasks else _every_reading(task, reading)
        if tasks and tasks[0].pairs:
            names, users = [], _of_content(users, tasks)
        else:
            names = [one.name for one in tasks] or [str(task), f"{task} (no BOS)"]
            users = [record for record in users if record["task"]["name"] in names]
    has_none = ref and ref.is_local and not ref.is_planted
    entries = index.entries([] if has_none else names, ref.name if ref else None, users)
    if task is not None and track is None:
        return _on_usual_track(entries)
    return [entry for entry in entries if track in (None, "all", entry.row["track"])]


def _every_reading(task: PathOrName, reading: Reading) -> list[Task]:
    """Return the task or the group's tasks with and without BOS, and a file's verbatim too."""
    tasks = Catalog(None, reading).find(task)
    if tasks[0].experiment.options or tasks[0].reading != reading:  # a spec
        return tasks
    if tasks[0].pairs:
        with suppress(TruepatchError):  # a spec takes no options
            tasks += Catalog(None, replace(reading, verbatim=True)).find(task)
    return [*tasks, *(one.read_with(replace(one.reading, no_bos=True)) for one in tasks)]


def _of_content(records: Sequence[Record], tasks: Sequence[Task]) -> list[Record]:
    """Return the records of a file's pairs.

    An older record has its task's key only as its folder. If it was moved, its name has to do.
    """
    wanted, names = {_content(one.key) for one in tasks} - {None}, {one.name for one in tasks}
    found, others = [], 0
    for record in (record for record in records if record["task"]["kind"] == "file"):
        content = _content(record["task"]["key"] or record["path"].resolve().parent.parent.name)
        is_namesake = record["task"]["name"] in names
        if content in wanted or (is_namesake and content is None):
            found.append(record)
        else:
            others += is_namesake
    if others:
        log.warning(
            "%d records of that name are of other pairs. --task %s shows them too.", others, tasks[0].name
        )
    return found


def _content(key: str) -> str | None:
    """Return a file's key without its name."""
    return found[0] if (found := _CONTENT.search(key)) else None


def _on_usual_track(entries: Sequence[TaskEntry]) -> list[TaskEntry]:
    """Keep one track of each task, so that a name picks one row.

    That track is nodes. For CausalGym it is the residual track, unless the user has records on its nodes.
    """
    rows = [entry.row for entry in entries]
    on_nodes = {
        (row["model"], row["task"])
        for row in rows
        if row["track"] == NODES.name and (is_own(row) or not row["task_family"])
    }
    with_residual = {row["task"] for row in rows if row["track"] == RESIDUAL.name}

    def usual(row: Row) -> str:
        is_residual = row["task"] in with_residual and (row["model"], row["task"]) not in on_nodes
        return RESIDUAL.name if is_residual else NODES.name

    return _usual_tables(entries, "track", lambda row: row["track"] == usual(row))


def _usual_tables(
    entries: Sequence[TaskEntry], flag: Literal["track", "model"], is_usual: Callable[[Row], bool]
) -> list[TaskEntry]:
    """Keep the usual tables and those with the user's rows. Say which values of `flag` show the rest."""
    rows = [entry.row for entry in entries]
    shown = {row["oracle"] for row in rows if is_own(row) or is_usual(row)}
    for value in sorted({row[flag] for row in rows if row["oracle"] not in shown}):
        log.info("--%s %s shows more records.", flag, value)
    return [entry for entry in entries if entry.row["oracle"] in shown]


def _trials(index: RecordIndex, model: ModelOrName | None) -> list[Trials]:
    ref = _only_model(model)
    return [
        {**trials, "model": without_paths(trials["model"]), "lens": without_paths(trials["lens"])}
        for trials in index.trials
        if ref is None or _is_model(ref, trials["model"])
    ]
