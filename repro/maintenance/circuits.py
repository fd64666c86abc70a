"""Measuring the circuits that committed records lack, without running their methods again.

All of a table's circuits are run in one order, in which neighbours share their first layers. `make data`
starts with this. `python -m truepatch.repro.maintenance.circuits 'gpt2/ioi/nodes/*'` does some records alone.
"""

import io
import logging
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from truepatch.base.storage import write_atomically
from truepatch.compare.rows import grouped
from truepatch.oracle import store as oracle_store
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.measure.circuits import CircuitRunner
from truepatch.oracle.scoring.circuit_scores import ClaimedCircuits
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.workspace import Workspace
from truepatch.records.measurement import measurement_of
from truepatch.records.store import COMMITTED, find_records, table_of_record
from truepatch.records.types import Record

log = logging.getLogger(__name__)

WORK = Path("results/circuits")
"""The circuits that have been run are saved here, so that a run that is stopped goes on."""
_SAVED_EVERY = 120


def measure_missing(paths: Sequence[Path], work: Path) -> None:
    """Give the worst case to each record at or below these paths that has circuit scores without it."""
    for cell, records in run_missing(paths, work):
        for record in records:
            path = cell.update_circuits(record, measure=True)["path"]
            for earlier in path.parent.glob(f"{path.name}.*.upgraded"):  # git has it
                earlier.unlink()


def run_missing(paths: Sequence[Path], work: Path) -> Iterator[tuple[Cell, list[Record]]]:
    """Yield each table's cell and records, once its runner knows all the circuits that they lack."""
    found = ((record, measurement_of(record)) for path in paths for record in find_records(path))
    lacking = (record for record, measured in found if measured.scores and not measured.has_worst_case)
    for table, records in grouped(lacking, table_of_record).items():
        oracle = oracle_store.load_oracle(oracle_store.COMMITTED / table)
        cell = Cell(Workspace(table.parts[0], None, work), None, oracle.track, oracle)
        claimed = (ClaimedCircuits(read_recorded(record).claims, oracle.sha256) for record in records)
        circuits = [
            np.packbits(one.list_circuits(cell.helpers, record["circuit_errors"]), axis=1)
            for one, record in zip(claimed, records, strict=True)
        ]
        saved = work / table.with_suffix(f".{oracle.sha256[:10]}.npz")
        _run_in_order(cell.circuit_runner(), np.unique(np.vstack(circuits), axis=0), saved)
        yield cell, records


def _run_in_order(runner: CircuitRunner, packed: np.ndarray, saved: Path) -> None:
    if saved.exists():
        with np.load(saved) as earlier:
            runner.known |= zip(map(bytes, earlier["circuits"]), earlier["shortfalls"], strict=True)
    packed = packed[[bytes(row) not in runner.known for row in packed]]
    for start in range(0, len(packed), _SAVED_EVERY):
        log.info("%s: %d of %d circuits", saved, start, len(packed))
        runner.shortfalls(np.unpackbits(packed[start : start + _SAVED_EVERY], 1, runner.n_sites).astype(bool))
        circuits = [np.frombuffer(key, np.uint8) for key in runner.known]
        np.savez(content := io.BytesIO(), circuits=circuits, shortfalls=[*runner.known.values()])
        write_atomically(saved, content.getvalue())


def update_committed(patterns: Sequence[str], work: Path) -> None:
    """Measure the committed records that match. Copies are written, so that their commit is not dirty."""
    matches = (path for pattern in patterns for path in sorted(COMMITTED.glob(f"{pattern}.json")))
    copies = {path: work / "records" / path.relative_to(COMMITTED) for path in matches}
    for folder, copy in {path.parent: copy.parent for path, copy in copies.items()}.items():
        shutil.copytree(folder, copy, dirs_exist_ok=True)
    measure_missing([*copies.values()], work)
    for path, copy in copies.items():
        write_atomically(path, copy.read_bytes())


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    update_committed(sys.argv[1:], WORK)
