"""Which records a command that reads them is about."""

import logging
from collections.abc import Iterable
from pathlib import Path

from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.board import Row, TaskEntry
from truepatch.compare.index import RecordIndex
from truepatch.oracle.core.models import resolve_model
from truepatch.records.tracks import NODES, RESIDUAL
from truepatch.records.types import Trials
from truepatch.tasks.catalog import Catalog

log = logging.getLogger(__name__)


def record_folders(folders: Iterable[PathOrName], out: PathOrName) -> list[Path]:
    users = user_path(out) / "records"
    return [*([users] if users.is_dir() else []), *map(user_path, folders)]


def selected(
    index: RecordIndex, task: PathOrName | None, model: PathOrName | None, track: str | None
) -> list[TaskEntry]:
    """The entries that pass the filters. A table is kept or left out whole."""
    tasks = None
    if task is not None:
        tasks = (
            [task]
            if isinstance(task, str) and task in index.tasks
            else [one.name for one in Catalog().find(task)]
        )
    entries = index.entries(tasks, None if model is None else resolve_model(str(model)).name)
    if task is not None and track is None:
        shown = _on_usual_track([entry.row for entry in entries])
        return [entry for entry in entries if entry.row["oracle"] in shown]
    return [entry for entry in entries if track in (None, "all", entry.row["track"])]


def _on_usual_track(rows: list[Row]) -> set[str]:
    """The oracles of one track of each task, so that a name picks one row; and all with the user's rows.

    That track is nodes. For CausalGym it is the residual track, unless the user has records on its nodes.
    """
    on_nodes = {
        (row["model"], row["task"])
        for row in rows
        if row["track"] == NODES.name and (row["origin"] != "committed" or not row["task_family"])
    }
    with_residual = {row["task"] for row in rows if row["track"] == RESIDUAL.name}

    def usual(row: Row) -> str:
        is_residual = row["task"] in with_residual and (row["model"], row["task"]) not in on_nodes
        return RESIDUAL.name if is_residual else NODES.name

    shown = {row["oracle"] for row in rows if row["origin"] != "committed" or row["track"] == usual(row)}
    for track in sorted({row["track"] for row in rows if row["oracle"] not in shown}):
        log.info("--track %s shows more records.", track)
    return shown


def selected_trials(
    index: RecordIndex, task: PathOrName | None, model: PathOrName | None, track: str | None
) -> list[Trials]:
    """The coordinate-swap benchmark is on the residual track, and belongs to no task."""
    if task is not None or track not in (None, "all", RESIDUAL.name):
        return []
    model_name = None if model is None else resolve_model(str(model)).name
    return [trials for trials in index.trials if model_name in (None, trials["model"]["name"])]
