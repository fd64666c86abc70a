"""Making a method's records on every cell of a benchmark: what that will cost, and going on after a kill."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from truepatch.base.storage import Json, json_hash, write_atomically
from truepatch.base.user_files import PathOrName
from truepatch.oracle.core.models import PLANTED
from truepatch.oracle.store import load_oracle
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.entrants import Entrant
from truepatch.pipeline.stages import make_record, record_path, reuse_record
from truepatch.pipeline.workspace import Workspace
from truepatch.records import planted
from truepatch.records.benchmarks import Benchmark
from truepatch.records.tracks import TRACKS
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.pair import TokenizedPair

log = logging.getLogger(__name__)

_GFLOP_A_TOKEN = {"gpt2": 0.17, "pythia-70m": 0.038}
"""Twice the parameters of its blocks."""
_PASSES_FOR_CIRCUITS = {"nodes": 17, "edges": 38}
"""What a ranking's 36 circuits cost in `repro bench`, in passes over the tokens from the first difference."""
_SHARE_OF_PEAK, _SHARE_OF_ONEDNNS_PEAK = 0.6, 0.2
"""Where oneDNN has the highest peak by far, memory sets the pace of this work."""


def open_cells(benchmark: Benchmark, out: PathOrName, device: str) -> list[Cell]:
    """Return the benchmark's cells, each with the oracle that it names. No model is loaded."""
    workspaces = {cell.model: Workspace(cell.model, None, out, device) for cell in benchmark.cells}
    cells, track = [], TRACKS[benchmark.track]
    for cell in benchmark.cells:
        workspace, (task,) = workspaces[cell.model], Catalog().find(cell.task)
        cells.append(Cell(workspace, task, track, workspace.named_oracle(task, track, cell.oracle)))
    return cells


def open_planted_cells(benchmark: Benchmark, out: PathOrName) -> list[Cell]:
    """Return the cells of the committed planted models, if they have its track. They run on the CPU."""
    track, (task,) = TRACKS[benchmark.track], Catalog().find(planted.TASK)
    oracles = {folder: folder / task.key / track.name for folder in PLANTED.values()}
    return [
        Cell(Workspace(folder, None, out), task, track, load_oracle(oracle))
        for folder, oracle in oracles.items()
        if oracle.is_dir()
    ]


@dataclass(frozen=True)
class Evaluation:
    entrants: Sequence[Entrant]
    """One for each cell and seed, with those of one model together."""
    journal: Path | None
    """Has an empty file for each run that is done, since a user's method is otherwise run each time."""
    force: bool

    @property
    def left(self) -> list[Entrant]:
        return [entrant for entrant in self.entrants if not self._is_done(entrant)]

    def make_records(self) -> Iterator[Json]:
        """Yield each entrant's record. A failure on one cell stops no other."""
        if self.force:
            self._forget()
        for entrant in self.entrants:
            record = reuse_record(entrant, measure=True) if self._is_done(entrant) else None
            record = record or make_record(entrant, force=self.force)
            if record["claims"] and (entry := self._entry(entrant)) and not entrant.is_repeatable:
                write_atomically(entry, b"")
            yield record
        self._forget()

    def _is_done(self, entrant: Entrant) -> bool:
        may_be_reused = entrant.is_repeatable or bool((entry := self._entry(entrant)) and entry.exists())
        return may_be_reused and not self.force and record_path(entrant).exists()

    def _entry(self, entrant: Entrant) -> Path | None:
        return self.journal and self.journal / json_hash(record_path(entrant).name)[:16]

    def _forget(self) -> None:
        if self.journal:
            shutil.rmtree(self.journal, ignore_errors=True)


def estimate_cost(entrants: Sequence[Entrant], method_gflop_a_pair: float | None, device: str) -> Json:
    """Return about how many seconds these runs will take here: their circuits, the method, and one gradient.

    The method's cost is None if nothing says what it is.
    """
    from truepatch.oracle.engine.loading import checked_device
    from truepatch.oracle.engine.peak import measure_peak
    from truepatch.oracle.engine.shared.linear import choose_kernel

    def one_pass(cell: Cell, pairs: Sequence[TokenizedPair]) -> float:
        tokens = sum(len(pair.clean_ids) - pair.shared for pair in pairs)
        return tokens * _GFLOP_A_TOKEN.get(cell.workspace.ref.name, 0)

    cells, place = [entrant.cell for entrant in entrants], checked_device(device)
    uses_onednn = place.type == "cpu" and choose_kernel() == "oneDNN"
    rate = (_SHARE_OF_ONEDNNS_PEAK if uses_onednn else _SHARE_OF_PEAK) * measure_peak(place)
    circuits = sum(
        _PASSES_FOR_CIRCUITS[cell.track.name] * one_pass(cell, cell.whole_splits.heldout) for cell in cells
    )
    gradient = sum(2 * one_pass(cell, cell.splits.explain) for cell in cells)
    pairs = sum(len(cell.splits.explain) for cell in cells if not cell.workspace.ref.is_planted)
    return {
        "runs": len(entrants),
        "circuits_seconds": circuits / rate,
        "method_seconds": None if method_gflop_a_pair is None else method_gflop_a_pair * pairs / rate,
        "gradient_seconds": gradient / rate,
    }
