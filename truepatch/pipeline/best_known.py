"""Making a circuit oracle: the best-known circuits, and the S and M that they give the user's records."""

import logging
import shutil

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json, require_writable
from truepatch.oracle.circuit_store import FILE_NAME, write_best_known
from truepatch.oracle.store import Oracle
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.workspace import Workspace
from truepatch.records.measurement import measurement_of
from truepatch.records.store import find_records
from truepatch.tasks.task import Task

log = logging.getLogger(__name__)


def build_circuit_oracle(workspace: Workspace, task: Task, oracle: Oracle, force: bool) -> Json:
    """Build it, unless it is there and not `force`. Return a summary of it."""
    cell = Cell(workspace, task, oracle.track, oracle)
    if cell.why_no_circuits:
        raise TruepatchError(
            f"There can be no circuit oracle, because {cell.why_no_circuits}. Leave out --circuits."
        )
    folder = workspace.circuit_folders(oracle)[0]
    partial = folder.with_name(f"{folder.name}.partial")
    if cell.best_known and not force:
        log.info("There is already a circuit oracle for %s. --force builds it again.", task.name)
    elif (folder / FILE_NAME).exists() and not force:
        raise TruepatchError(f"{folder}: belongs to an earlier oracle. Move it, or replace it with --force.")
    else:
        from truepatch.oracle.measure.search import CircuitSearch

        require_writable(partial)
        search = CircuitSearch(cell.load_model(), oracle, cell.whole_splits, partial)
        log.info(
            "A circuit oracle for %s takes about %.0f minutes here. If it is stopped, the same command "
            "goes on.",
            task.name,
            max(1, search.estimate_seconds() / 60),
        )
        write_best_known(oracle, *search.run(), folder)
        log.info("Wrote %s", folder)
        cell = Cell(workspace, task, oracle.track, oracle)  # which reads the new circuits
    if partial.exists():  # it goes last, so that a build that is stopped here goes on too
        for record in find_records(cell.folder) if cell.folder.is_dir() else ():
            if record["oracle"]["sha256"] == cell.sha256 and measurement_of(record).scores:
                cell.update_circuits(record, measure=True)
        shutil.rmtree(partial)
    best = cell.best_known
    assert best
    sizes, recovery = best.document["sizes"], best.document["recovery"]
    return {"best_known": {"sha256": best.sha256, "sizes": sizes, "recovery": recovery}}
