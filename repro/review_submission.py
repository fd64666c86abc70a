"""Reviewing a submission: checking its files, comparing it with the leaders, and running it again."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json
from truepatch.compare.audit import problems
from truepatch.compare.comparison import Comparison, comparison
from truepatch.compare.index import RecordIndex
from truepatch.compare.means import rows_of
from truepatch.compare.naming import record_title
from truepatch.compare.ranking import LEADING, leaders_by_cost
from truepatch.compare.rows import grouped, is_own, role, variant_of
from truepatch.compare.tables.formats import as_markdown
from truepatch.compare.tables.tasks import comparison_table
from truepatch.compare.tables.terminal import as_terminal
from truepatch.methods.harness.discovery import MethodFile, load_method
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.core.models import PLANTED
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.entrants import enter_method
from truepatch.pipeline.stages import make_record
from truepatch.pipeline.submission import Submission, committed_oracle, read_submission, required_cells
from truepatch.pipeline.workspace import Workspace
from truepatch.records.measurement import measurement_of
from truepatch.records.scores import CIRCUIT_SCORES
from truepatch.records.store import run_key
from truepatch.records.tracks import TRACKS
from truepatch.records.types import FULL_PRECISION, CircuitScores, Record
from truepatch.records.validation import as_record
from truepatch.repro.review_records import require_consistent
from truepatch.repro.review_unseen import Trial, mean_of_twins, try_on_planted, try_on_twin
from truepatch.tasks.catalog import Catalog

LEADERS = 3
LEAST_TOLERANCE, RELATIVE_TOLERANCE = 0.02, 0.1
"""Other hardware rounds differently, and training can magnify that."""
CURVE_TOLERANCE = 0.01
"""For the submitted claim's own circuits, where nothing magnifies it."""


def review_submission(folder: Path, run: bool, markdown: bool, device: str, seed: int) -> Json:
    submission = read_submission(folder)
    for record in submission.records:
        oracle = committed_oracle(record)
        assert oracle is not None
        require_consistent(record, oracle)
    tasks = {record["task"]["name"] for record in submission.records}
    if found := problems(RecordIndex().entries(tasks, None, submission.records)):  # it would stop the page
        raise TruepatchError(found[0])
    comparisons = [*_with_leaders(submission)]
    tables = [*map(comparison_table, comparisons)]
    reruns, trials = _run_again(submission, device, seed) if run else (None, None)
    return {
        "method": submission.records[0]["method"]["name"],
        "path": str(folder),
        "records": len(submission.records),
        "comparisons": [
            {"score": found.score.key, "tasks": found.headings, "rows": [*found.rows]}
            for found in comparisons
        ],
        "text": (as_markdown if markdown else as_terminal)(tables),
        "reruns": reruns,
        "trials": trials,
        "seed": seed if run else None,
        "agrees": reruns
        and all(one["agrees"] for one in reruns)
        and not any(t["reason"] for t in trials or ()),
    }


def _with_leaders(submission: Submission) -> Iterator[Comparison]:
    """Yield each setting on its required cells, beside the best methods, and the best by class of cost."""
    records = submission.records
    cells = {(*cell, r["track"]) for r in records for cell in required_cells(r["track"], submission.version)}
    every = RecordIndex().entries({task for _, task, _ in cells}, None, records)
    entries = [e for e in every if (e.row["model"], e.row["task"], e.row["track"]) in cells]
    for track, variant in dict.fromkeys(
        (e.row["track"], variant_of(e.row)) for e in entries if is_own(e.row)
    ):
        of_track = [entry for entry in entries if entry.row["track"] == track]
        own = [entry for entry in of_track if variant_of(entry.row) == variant]
        tasks = [entry.row for entry in own]
        score = next((one for one in LEADING if all(one.of(row) for row in tasks)), None)
        rivals = [e for e in of_track if not is_own(e.row) and not role(e.row)]
        ranked = [row for row in comparison(tasks, rivals, score, None).rows if row["mean"]]
        best = [
            next(row for row in ranked if row["method"] == name)
            for name in dict.fromkeys(r["method"] for r in ranked)
        ]
        leaders = {*map(variant_of, [*best[:LEADERS], *filter(None, leaders_by_cost(ranked).values())])}
        yield comparison(tasks, [*own, *(e for e in rivals if variant_of(e.row) in leaders)], score, variant)


def _run_again(submission: Submission, device: str, seed: int) -> tuple[list[Json], list[Trial]]:
    """Run every record again; and each setting's first seed on its cells' twins and a planted model."""
    file, rng = load_method(submission.source.path), np.random.default_rng(seed)
    settings = _settings_to_try(submission)
    reruns, on_twins = [], dict[Path, Trial]()
    with TemporaryDirectory() as out:
        for record in submission.records:
            (task,) = Catalog().find(record["task"]["name"])
            name, dtype = record["model"]["name"], record["engine"].get("dtype", FULL_PRECISION)
            workspace = Workspace(PLANTED.get(name, name), None, out, device, dtype)
            cell = Cell.with_oracle(workspace, task, TRACKS[record["track"]])
            reruns.append(_rerun(file, record, cell))
            if any(record is one for its in settings for one in its):
                on_twins[record["path"]] = try_on_twin(file, record, cell, rng)
    trials = []
    for records in settings:
        its = [on_twins[record["path"]] for record in records]
        trials += [*its, *mean_of_twins(its)]
    # No training is spent on a method that has failed already.
    if settings and not any(trial["reason"] for trial in trials):
        trials += try_on_planted(file, settings, seed)
    return reruns, trials


def _settings_to_try(submission: Submission) -> list[list[Record]]:
    """Return each setting's records of its first seed on the required cells, if they have circuits."""
    required = [
        record
        for record in submission.records
        if (record["model"]["name"], record["task"]["name"])
        in required_cells(record["track"], submission.version)
        and measurement_of(record).has_worst_case
    ]
    settings = grouped(
        required, lambda r: (r["track"], run_key(r)._replace(seed=0, oracle="").digest)
    ).values()
    return [[r for r in its if r["seed"] == min(one["seed"] for one in its)] for its in settings]


def _rerun(file: MethodFile, record: Record, cell: Cell) -> Json:
    entrant = enter_method(cell, file, file.method.parameters(record["method"]["parameters"]), record["seed"])
    again = as_record(make_record(entrant, force=True), Path())
    # The runner remembers its circuits, so this costs nothing unless the claim has changed.
    circuits = cell.measure_circuits(read_recorded(record).claims, force=True).scores
    about = {"path": str(record["path"]), "task": record_title(record), "seed": record["seed"]}
    return about | compared_runs(record, again, circuits)


def compared_runs(submitted: Record, again: Record, circuits: CircuitScores | None) -> Json:
    """A score may move by the least tolerance, or by half of its new interval, which no author wrote.

    `circuits` are the scores of the submitted claim's circuits, measured now.
    """
    if again["status"] != "ok":
        return {"agrees": False, "reason": again["reason"], "values": {}}
    (first,), (second,) = rows_of([submitted]), rows_of([again])
    values: dict[str, Any] = {}
    for score in TRACKS[first["track"]].scores:
        if stated := score.of(first):
            found = score.of(second)
            tolerance = max(LEAST_TOLERANCE, (found["ci"][1] - found["ci"][0]) / 2 if found else 0)
            values[score.key] = _compared(stated["value"], found["value"] if found else None, tolerance)
    flops, now = (row["cost"]["flops_per_pair"] if row["cost"] else 0 for row in (first, second))
    values["flops_per_pair"] = _compared(flops, now, RELATIVE_TOLERANCE * now)
    if circuits and (stated_circuits := measurement_of(submitted).scores):
        values |= _compared_circuits(stated_circuits, circuits)
    off = [key for key, value in values.items() if not value["agrees"]]
    return {"agrees": not off, "reason": f"it differs in {', '.join(off)}" if off else None, "values": values}


def _compared_circuits(stated: Any, found: Any) -> Iterator[tuple[str, Json]]:
    """Yield each curve at the size where it is furthest off, and each score's spread over the resamples."""
    for curve in ("recovery", "worst"):
        if stated[curve]:
            furthest = max(zip(stated[curve], found[curve], strict=True), key=lambda at: abs(at[0] - at[1]))
            yield f"{curve}_curve", _compared(furthest[0], furthest[1], CURVE_TOLERANCE)
    for score in CIRCUIT_SCORES:
        if stated[score.name] and found[score.name]:
            spread, now = (float(np.std(one["replicates"][score.name])) for one in (stated, found))
            yield f"{score.key}_spread", _compared(spread, now, RELATIVE_TOLERANCE * now + 1e-4)


def _compared(stated: float, found: float | None, tolerance: float) -> Json:
    agrees = found is not None and abs(found - stated) <= tolerance
    return {"submitted": stated, "again": found, "agrees": agrees}
