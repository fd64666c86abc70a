"""Making the oracles and records that `suites.toml` lists."""

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from truepatch.api.coordinate_swaps import coordinate_swaps
from truepatch.api.record_file import open_record
from truepatch.base.storage import Json
from truepatch.base.user_files import PathOrName
from truepatch.pipeline.best_known import build_circuit_oracle
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.entrants import enter_method, enter_oracle
from truepatch.pipeline.stages import make_record
from truepatch.pipeline.verification import VERIFIED_PAIRS, verify_record
from truepatch.pipeline.workspace import Workspace
from truepatch.records.tracks import NEURONS, POSITIONS, Track
from truepatch.repro.suites.suite_file import Job, merge_suites, read_suites
from truepatch.tasks.task import Task

SUITES = Path(__file__).with_name("suites.toml")
_WITH_CIRCUIT_ORACLES = ("circuit-nodes", "edges", "larger-nodes", "edges-screened", "planted")


def list_tasks(suite: str) -> dict[str, list[str]]:
    """Return a committed suite's tasks by model, as they are written, without loading its methods."""
    table = tomllib.loads(SUITES.read_text(encoding="utf-8"))["suites"][suite]
    if "tasks" in table:
        return {table["models"]: table["tasks"]}
    return {model["name"]: model["tasks"] for model in table["models"]}


def regenerate(device: str, out: PathOrName, with_trials: bool = True) -> list[Json]:
    workspace = cache(lambda model: Workspace(model, None, out, device, committed=False))
    if with_trials:
        coordinate_swaps(model="gpt2", device=device, out=out)
    suites = read_suites(SUITES)
    from_oracle = {job for name, jobs in suites.items() if name.endswith("-oracle") for job in jobs}
    # The jobs of one oracle are made adjacent.
    jobs = sorted(
        merge_suites(suites.values()), key=lambda job: (job.model.name, job.task.name, job.track.name)
    )
    records = [run_job(job, workspace(job.model.name), job in from_oracle) for job in jobs]
    for record in filter(is_verified, records):
        verify_record(open_record(record, out), workspace("gpt2"), VERIFIED_PAIRS, False)
    for model, task, track in circuit_oracles(suites):
        build_circuit_oracle(workspace(model), task, workspace(model).stored_oracle(task, track), force=False)
    return records


def run_job(job: Job, workspace: Workspace, from_oracle: bool) -> Json:
    cell = Cell.with_oracle(workspace, job.task, job.track, job.tolerance)
    if from_oracle:
        return make_record(enter_oracle(cell, job.file))
    # The directions of all of CausalGym would not fit in the wheel.
    keep = job.model.name == "gpt2" or job.task.name in list_tasks("causalgym-families")["pythia-70m"]
    return make_record(replace(enter_method(cell, job.file, job.parameters, job.seed), keeps_directions=keep))


def circuit_oracles(suites: Mapping[str, list[Job]]) -> list[tuple[str, Task, Track]]:
    jobs = (job for name in _WITH_CIRCUIT_ORACLES for job in suites[name])
    cells = {(job.model.name, job.task.key, job.track.name): job for job in jobs}
    return [(job.model.name, job.task, job.track) for job in cells.values()]


def is_verified(record: Mapping[str, Any]) -> bool:
    unverified = NEURONS.name, POSITIONS.name
    return bool(
        record["model"]["name"] == "gpt2" and record["track"] not in unverified and record["status"] == "ok"
    )
