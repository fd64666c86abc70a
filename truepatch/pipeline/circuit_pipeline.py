"""Making a circuit oracle: the best-known circuits, their reference record, and other records' S and M."""

import logging
import shutil
from pathlib import Path

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json, require_writable
from truepatch.oracle.circuit_store import FILE_NAME, find_best_known, write_best_known
from truepatch.oracle.store import Oracle
from truepatch.pipeline.circuit_scorer import CircuitScorer
from truepatch.pipeline.stages import score_reference
from truepatch.pipeline.workspace import Workspace
from truepatch.records.store import find_records
from truepatch.tasks.task import Task

log = logging.getLogger(__name__)


def build_circuit_oracle(workspace: Workspace, task: Task, oracle: Oracle, force: bool) -> Json:
    """Build it, unless it is there and not `force`. Return a summary of it."""
    if reason := CircuitScorer(workspace, oracle).why_not():
        raise TruepatchError(f"There can be no circuit oracle, because {reason}. Leave out --circuits.")
    folders = workspace.circuit_folders(oracle)
    partial = folders[0].with_name(f"{folders[0].name}.partial")
    if force or not find_best_known(oracle, folders):
        if not force and (folders[0] / FILE_NAME).exists():
            raise TruepatchError(
                f"{folders[0]}: belongs to an earlier oracle. Move it, or replace it with --force."
            )
        _search(workspace, task, oracle, folders[0], partial)
    else:
        log.info("There is already a circuit oracle for %s. --force builds it again.", task.name)
    best = find_best_known(oracle, folders)
    assert best is not None
    if partial.exists():  # it goes last, so that a build that is stopped here goes on too
        score_reference(workspace, task, oracle, best.arrays["scores"], force)
        _update_records(workspace, task, oracle)
        shutil.rmtree(partial)
    sizes, recovery = best.document["sizes"], best.document["recovery"]
    return {"best_known": {"sha256": best.sha256, "sizes": sizes, "recovery": recovery}}


def _search(workspace: Workspace, task: Task, oracle: Oracle, folder: Path, partial: Path) -> None:
    from truepatch.oracle.measure.circuit_oracle import CircuitOracleBuild

    require_writable(partial)
    splits = workspace.find_or_draw_splits(oracle, task)
    build = CircuitOracleBuild(workspace.model_of(oracle), oracle, splits, partial)
    log.info(
        "A circuit oracle for %s takes about %.0f minutes here. If it is stopped, the same command goes on.",
        task.name,
        max(1, build.seconds() / 60),
    )
    write_best_known(oracle, *build.best_known(), folder)
    log.info("Wrote %s", folder)


def _update_records(workspace: Workspace, task: Task, oracle: Oracle) -> None:
    """Give their S and M to the user's records on this oracle that have circuit scores."""
    scorer = CircuitScorer(workspace, oracle, task)
    for record in find_records(workspace.folder("records", task, oracle.track)):
        if record["oracle"]["sha256"] == oracle.sha256 and record["scores"] and record["scores"]["circuit"]:
            scorer.add_to(record, measure=True)
