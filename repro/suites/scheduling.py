"""Running a user's suite. This process finds what is missing and writes the results; workers compute them."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError
from truepatch.base.progress import progress_bar
from truepatch.base.storage import Json, file_name, json_hash, require_writable, write_atomically
from truepatch.base.user_files import PathOrName, user_path
from truepatch.methods.harness.outcome import Outcome
from truepatch.oracle.measure.build import Build
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.entrants import Entrant, enter_method
from truepatch.pipeline.stages import record_path, reuse_record, score_and_write
from truepatch.pipeline.workspace import Workspace
from truepatch.records.measurement import Measurement, measurement_of
from truepatch.records.store import intact_record
from truepatch.records.validation import as_record
from truepatch.repro.suites import worker
from truepatch.repro.suites.cluster import Call, Dispatch, dispatcher
from truepatch.repro.suites.suite_file import Job, merge_suites, read_suites


def run_suite(path: Path, workers: int | None, scheduler: Any, device: str, out: PathOrName) -> list[Json]:
    """Take one model after another, so that no worker loads one twice. A failure stops only what needs it."""
    jobs, records, problems = merge_suites(read_suites(path).values()), list[Json](), list[str]()
    require_writable(folder := user_path(out))
    journal = folder / f"{file_name(path.stem)}-{json_hash(str(path.resolve()))[:8]}.unfinished"
    with dispatcher(workers, scheduler) as dispatch:
        for ref in dict.fromkeys(job.model for job in jobs):
            workspace = Workspace(ref, None, out, device)
            request = worker.ModelRequest(workspace.follow_branch(), device, shares_a_machine=bool(workers))
            part = _OneModel(workspace, request, dispatch, journal)
            records += part.make_records([job for job in jobs if job.model == ref])
            problems += [f"{request.ref.name} on {job.task.name}: {why}" for job, why in part.failed.items()]
    shutil.rmtree(journal, ignore_errors=True)
    if problems:
        raise TruepatchError("\n".join([*dict.fromkeys(problems), "The rest of the suite is done."]))
    return records


@dataclass
class _OneModel:
    """A suite's work on one model. The first job of each task and track stands for their cell."""

    workspace: Workspace
    request: worker.ModelRequest
    dispatch: Dispatch
    journal: Path
    """Has an empty file for each run that is done, since a user's method is otherwise run each time."""
    failed: dict[Job, TruepatchError] = field(default_factory=dict)
    """The cells in which nothing can be run."""

    def make_records(self, jobs: Sequence[Job]) -> list[Json]:
        by_cell: dict[tuple[str, str], list[Job]] = {}
        for job in jobs:
            by_cell.setdefault((job.task.key, job.track.name), []).append(job)
        first_of = {job: group[0] for group in by_cell.values() for job in group}
        cells = self._open_cells([group[0] for group in by_cell.values()])
        entrants = {
            job: enter_method(cells[first], job.file, job.parameters, job.seed)
            for job, first in first_of.items()
            if first in cells
        }
        records = {job: self._reuse(entrant) for job, entrant in entrants.items()}
        left = [job for job in entrants if not records[job]]
        self._check_tokens({first_of[job]: entrants[job].cell for job in left if job.task.pairs})
        # A user's method may cost its worker the model, so those go last.
        left.sort(key=lambda job: not job.file.is_built_in)
        circuits = {cell: _request_circuits(cell) for cell in {entrants[job].cell for job in left}}
        calls = {
            job: _make_call(job, entrants[job], circuits[entrants[job].cell])
            for job in left
            if first_of[job] not in self.failed
        }
        with progress_bar(f"Methods on {self.request.ref.name}", len(calls), unit="runs") as bar:
            for job, result in self.dispatch(self.request, calls):
                if isinstance(result, TruepatchError):
                    result = Outcome("error", str(result).rstrip(".")), None
                records[job] = self._write(entrants[job], *result)
                bar.update()
        return [record for record in records.values() if record]

    def _open_cells(self, jobs: Sequence[Job]) -> dict[Job, Cell]:
        """Find each job's oracle, and build those that are missing."""
        oracles = {}
        for job in jobs:
            try:
                oracles[job] = self.workspace.find_oracle(job.task, job.track)
            except TruepatchError as error:
                self.failed[job] = error
        self._build([job for job, oracle in oracles.items() if not oracle])
        return {
            job: Cell(self.workspace, job.task, job.track, oracle)
            for job, found in oracles.items()
            if (oracle := found or self.workspace.find_oracle(job.task, job.track))
        }

    def _build(self, jobs: Sequence[Job]) -> None:
        builds, plans = {}, {job: (worker.plan, job.task, job.track, job.tolerance) for job in jobs}
        for job, plan in self.dispatch(self.request, plans):
            if isinstance(plan, TruepatchError):
                self.failed[job] = plan
            else:
                builds[job] = Build(plan, self.workspace.folder("oracles", job.task, job.track))
        calls = {
            (job, shard): (worker.measure, *build.plan.just(shard))
            for job, build in builds.items()
            for shard in build.left
        }
        passes = sum(builds[job].plan.passes(shard) for job, shard in calls)
        with progress_bar(f"Oracles of {self.request.ref.name}", passes) as bar:
            for (job, shard), values in self.dispatch(self.request, calls):
                if isinstance(values, TruepatchError):
                    self.failed[job] = values
                else:
                    builds[job].keep(shard, values)
                bar.update(builds[job].plan.passes(shard))
        for job, build in builds.items():
            try:
                if not build.left:
                    build.finish(force=False)
            except TruepatchError as error:
                self.failed[job] = error

    def _check_tokens(self, cells: dict[Job, Cell]) -> None:
        calls = {job: (worker.check_tokens, job.task, cell.splits) for job, cell in cells.items()}
        self.failed |= {job: error for job, error in self.dispatch(self.request, calls) if error}

    def _reuse(self, entrant: Entrant) -> Json | None:
        is_done = entrant.is_repeatable or self._journal_entry(entrant).exists()
        record = reuse_record(entrant, measure=False) if is_done else None
        # This process has no model, so a worker makes an older record again to measure its worst case.
        measured = measurement_of(as_record(record, Path())) if record else Measurement()
        return None if measured.scores and not measured.has_worst_case else record

    def _write(self, entrant: Entrant, outcome: Outcome, errors: Measurement | None) -> Json:
        cell = entrant.cell
        circuits = cell.score_errors(errors) if errors else cell.measure_circuits(outcome.claims, False)
        record = score_and_write(entrant, outcome, circuits)
        if outcome.claims and not entrant.is_repeatable:
            write_atomically(self._journal_entry(entrant), b"")
        return record

    def _journal_entry(self, entrant: Entrant) -> Path:
        return self.journal / json_hash(record_path(entrant).relative_to(self.journal.parent).as_posix())[:16]


def _request_circuits(cell: Cell) -> worker.CircuitRequest | None:
    if cell.why_no_circuits or not cell.oracle:
        return None
    whole = cell.workspace.find_whole_splits(cell.oracle) or cell.task
    return worker.CircuitRequest(cell.sha256, cell.helpers, whole)


def _make_call(job: Job, entrant: Entrant, circuits: worker.CircuitRequest | None) -> Call:
    """Return the call that makes a job's claim, and runs its circuits, on a worker."""
    oracle = entrant.cell.oracle
    assert oracle
    circuits = circuits and replace(circuits, known=_find_measured_claim(entrant))
    revision = oracle.manifest["model"]["revision"]
    return worker.run, worker.MethodCall.of(job), oracle.splits, revision, circuits


def _find_measured_claim(entrant: Entrant) -> str | None:
    """Return the hash of the circuits that an earlier record of a user's method has current scores for."""
    if entrant.is_repeatable or not (record := intact_record(record_path(entrant))):
        return None
    earlier = measurement_of(record)
    is_whole = earlier.has_worst_case and entrant.cell.is_current(earlier)
    return earlier.scores["claim"] if earlier.scores and is_whole else None
