"""Running a user's suite. This process finds what is missing and writes the results; workers compute them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError
from truepatch.base.progress import progress_bar
from truepatch.base.storage import Json, require_writable
from truepatch.base.user_files import PathOrName, user_path
from truepatch.methods.harness.outcome import Outcome
from truepatch.oracle.measure.build import Build
from truepatch.oracle.store import Oracle
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.circuits import is_current, measure_circuits, score_errors
from truepatch.pipeline.entrants import Entrant, enter_method, named_files
from truepatch.pipeline.stages import record_path, reuse_record, score_and_write
from truepatch.pipeline.workspace import Workspace
from truepatch.records.measurement import Measurement, measurement_of
from truepatch.records.store import intact_record
from truepatch.repro.suites import worker
from truepatch.repro.suites.bundle import FileBundle
from truepatch.repro.suites.cluster import Dispatch, dispatcher
from truepatch.repro.suites.journal import Journal
from truepatch.repro.suites.suite_file import Job, merge_suites, read_suites


def run_suite(path: Path, workers: int | None, scheduler: Any, device: str, out: PathOrName) -> list[Json]:
    """One model after another, so that no worker loads one twice. A failure stops only what depends on it."""
    jobs, records, problems = merge_suites(read_suites(path).values()), list[Json](), list[str]()
    require_writable(user_path(out))
    journal = Journal(path, user_path(out))
    with dispatcher(workers, scheduler) as run:
        for ref in dict.fromkeys(job.model for job in jobs):
            workspace = Workspace(ref, None, out, device)
            request = worker.ModelRequest(workspace.follow_branch(), device, shares_a_machine=bool(workers))
            part = _OneModel([job for job in jobs if job.model == ref], workspace, request, run, journal)
            records += part.records()
            problems += part.problems
    journal.close()
    if problems:
        raise TruepatchError("\n".join([*dict.fromkeys(problems), "The rest of the suite is done."]))
    return records


class _OneModel:
    def __init__(
        self,
        jobs: Sequence[Job],
        workspace: Workspace,
        request: worker.ModelRequest,
        run: Dispatch,
        journal: Journal,
    ) -> None:
        self._workspace, self._request, self._run = workspace, request, run
        self._journal = journal
        self.problems: list[str] = []
        self._by_oracle: dict[tuple[str, str], list[Job]] = {}
        for job in jobs:
            self._by_oracle.setdefault((job.task.key, job.track.name), []).append(job)

    def records(self) -> list[Json]:
        wanted, missing = [], []
        for jobs in self._by_oracle.values():
            try:
                missing += [] if self._workspace.find_oracle(jobs[0].task, jobs[0].track) else jobs[:1]
                wanted.append(jobs)
            except TruepatchError as error:
                self._failed(jobs[0].task.name, error)
        self._build(missing)
        runs = [
            run
            for jobs in wanted
            if (oracle := self._workspace.find_oracle(jobs[0].task, jobs[0].track))
            for run in self._runs(jobs, oracle)
        ]
        records = {
            index: record
            for index, (entrant, *_) in enumerate(runs)
            if (entrant.is_repeatable or self._journal.has(record_path(entrant)))
            and (record := reuse_record(entrant, measure=False))
        }
        # A user's method may cost its worker the model, so those go last.
        left = sorted(
            set(range(len(runs))) - records.keys(), key=lambda index: (bool(runs[index][1][1].source), index)
        )
        with progress_bar(f"Methods on {self._request.ref.name}", len(left), unit="runs") as bar:
            for number, result in self._run(self._request, [runs[index][1] for index in left]):
                is_failure = isinstance(result, Exception)
                outcome, errors = (Outcome("error", str(result).rstrip(".")), None) if is_failure else result
                records[left[number]] = self._write(runs[left[number]][0], outcome, errors)
                bar.update()
        return [records[index] for index in sorted(records)]

    def _write(self, entrant: Entrant, outcome: Outcome, errors: Measurement | None) -> Json:
        cell = entrant.cell
        circuits = (
            score_errors(cell, errors) if errors else measure_circuits(cell, outcome.claims, measure=False)
        )
        record = score_and_write(entrant, outcome, circuits)
        if outcome.claims and not entrant.is_repeatable:
            self._journal.add(record_path(entrant))
        return record

    def _build(self, wanted: Sequence[Job]) -> None:
        builds = []
        plans = [(worker.plan, job.task, job.track, job.tolerance) for job in wanted]
        for index, plan in self._run(self._request, plans):
            task, track = wanted[index].task, wanted[index].track
            if isinstance(plan, TruepatchError):
                self._failed(task.name, plan)
            else:
                builds.append(Build(plan, self._workspace.folder("oracles", task, track)))
        shards = [(build, shard) for build in builds for shard in build.left]
        calls = [(worker.measure, *build.plan.just(shard)) for build, shard in shards]
        passes = [build.plan.passes(shard) for build, shard in shards]
        with progress_bar(f"Oracles of {self._request.ref.name}", sum(passes)) as bar:
            for index, values in self._run(self._request, calls):
                build, shard = shards[index]
                if isinstance(values, TruepatchError):
                    self._failed(build.plan.manifest["task"]["name"], values)
                else:
                    build.keep(shard, values)
                bar.update(passes[index])
        for build in builds:
            if not build.left:
                try:
                    build.finish(force=False)
                except TruepatchError as error:
                    self._failed(build.plan.manifest["task"]["name"], error)

    def _runs(self, jobs: Sequence[Job], oracle: Oracle) -> Iterator[tuple[Entrant, tuple[Any, ...]]]:
        """Yield each job's entrant, and the call that makes its claim and runs its circuits on a worker."""
        cell, circuits = Cell(self._workspace, jobs[0].task, oracle.track, oracle), None
        if not cell.why_no_circuits:
            circuits = worker.CircuitRequest(
                cell.sha256, self._workspace.find_whole_splits(oracle) or cell.task
            )
        for job in jobs:
            entrant = enter_method(cell, job.file, job.parameters, job.seed)
            request = circuits and replace(circuits, known=_find_measured_claim(entrant))
            yield (
                entrant,
                (worker.run, _call(job), cell.splits, oracle.manifest["model"]["revision"], request),
            )

    def _failed(self, task: str, error: TruepatchError) -> None:
        self.problems.append(f"{self._request.ref.name} on {task}: {error}")


def _find_measured_claim(entrant: Entrant) -> str | None:
    """Return the hash of the circuits that an earlier record of a user's method has current scores for."""
    if entrant.is_repeatable or not (record := intact_record(record_path(entrant))):
        return None
    earlier = measurement_of(record)
    return earlier.scores["claim"] if earlier.scores and is_current(entrant.cell, earlier) else None


def _call(job: Job) -> worker.MethodCall:
    file, paths = job.file, {key: path.resolve() for key, path in named_files(job.parameters).items()}
    return worker.MethodCall(
        file.method.name if file.is_built_in else file.path.name,
        None if file.is_built_in else FileBundle.of(file.path.parent, file.paths),
        file.source_sha256,
        job.parameters,
        {key: FileBundle.of(path.parent, [path]) for key, path in paths.items()},
        job.seed,
        job.track,
    )
