"""task → method → score → record."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from truepatch import provenance
from truepatch.errors import TruepatchError
from truepatch.methods._definition import checked_name
from truepatch.methods._outcome import Outcome
from truepatch.oracle.checks import run_checks
from truepatch.oracle.claim import CheckedClaim, Claim, check_claim
from truepatch.oracle.grading import grade, grade_swaps, names, noise_ceiling
from truepatch.oracle.recorded import PerSite
from truepatch.oracle.store import Oracle
from truepatch.records.arrays import Arrays, read_arrays
from truepatch.records.store import read_record, record_name, write_record
from truepatch.records.validation import Record
from truepatch.storage import file_sha256, json_hash, require_writable, sha256
from truepatch.tasks.task import Task
from truepatch.userfiles import user_path
from truepatch.version import BENCHMARK_VERSION
from truepatch.workspace import Workspace

if TYPE_CHECKING:
    from truepatch.methods._discovery import MethodFile
    from truepatch.oracle.engine.model import Model

log = logging.getLogger(__name__)


def run_method(
    workspace: Workspace,
    file: "MethodFile",
    task: Task,
    track: str,
    parameters: Mapping[str, Any],
    seed: int,
    force: bool,
    *,
    keep_directions: bool = True,
) -> Record:
    from truepatch.methods._execution import execute_and_swap

    chosen = file.method.parameters(parameters)
    run = MethodRun(workspace, file, task, workspace.find_or_build_oracle(task, track), chosen, seed)
    if not force and (record := run.reused()):
        return record
    require_writable(run.folder)

    model = workspace.model_of(run.oracle)
    log.info("Running %s on %s (%s path)", file.method.name, task.name, model.path)

    def trusted_model() -> "Model":
        return workspace.model if file.is_built_in else workspace.reloaded_model()

    try:
        outcome = execute_and_swap(file, chosen, model, trusted_model, run.oracle.splits, seed, track)
    finally:
        if not file.is_built_in:
            workspace.forget_model()  # a user's method may have changed its weights
    return run.written(outcome, keep_directions)


class MethodRun:
    """The part of a run that needs no model: finding its record, or writing it."""

    def __init__(
        self,
        workspace: Workspace,
        file: "MethodFile",
        task: Task,
        oracle: Oracle,
        parameters: Mapping[str, Any],
        seed: int,
    ) -> None:
        self.oracle, self._checks = oracle, file.method.checks
        self.folder = workspace.folder("records", task, oracle.manifest["track"])
        self._setting = _setting(_described(file, parameters), seed, "harness", task, oracle)

    def reused(self) -> Record | None:
        return _reused(self.folder, self._setting)

    def written(self, outcome: Outcome, keep_directions: bool = True) -> Record:
        if outcome.claims:
            effects = self.oracle.explain.effects()
            checked = run_checks(self._checks, names(outcome.claims[0], effects), effects)
            outcome = replace(outcome, diagnostics={**outcome.diagnostics, **checked})
        if outcome.swaps is None:
            return _written(self.folder, self._setting, outcome, self.oracle)
        found = {"directions": outcome.directions, "control_directions": outcome.control_directions}
        if np.array_equal(np.asarray(outcome.directions), np.asarray(outcome.control_directions)):
            del found["control_directions"]
        kept = {key: own for key, own in found.items() if keep_directions and isinstance(own, np.ndarray)}
        return _written(self.folder, self._setting, outcome, self.oracle, outcome.swaps.arrays() | kept)


def score_claim(
    workspace: Workspace, claim: Claim, source: str, name: str, task: Task, track: str, force: bool
) -> Record:
    """`source` says where the claim came from, for messages."""
    oracle = workspace.stored_oracle(task, track)
    if claim.directions is not None:
        raise TruepatchError(
            f"{source}: swapping directions needs the model. Return the claim from a method, and run that."
        )
    try:
        checked = check_claim(claim, oracle.sites)
    except TruepatchError as error:
        raise TruepatchError(f"{source}: {error}") from error
    method = {
        "name": checked_name(name),
        "family": "custom",
        "citation": "",
        "parameters": {},
        "source_sha256": _claim_hash(checked, oracle),
    }
    folder, setting = workspace.folder("records", task, track), _setting(method, 0, "handed-in", task, oracle)
    if not force and (record := _reused(folder, setting)):
        return record
    return _written(folder, setting, Outcome("ok", claims=[checked]), oracle)


def score_oracle(workspace: Workspace, file: "MethodFile", task: Task, track: str) -> Record:
    """The record of a method that would repeat the oracle's own computation, taken from the oracle."""
    oracle = workspace.find_or_build_oracle(task, track)
    folder = workspace.folder("records", task, track)
    setting = _setting(_described(file, file.method.defaults), 0, "handed-in", task, oracle)
    claim = check_claim(Claim(oracle.explain.effects().astype(np.float32)), oracle.sites)
    outcome = Outcome("ok", claims=[claim], diagnostics={"source": "the oracle's own computation"})
    return _reused(folder, setting) or _written(folder, setting, outcome, oracle)


def named_files(parameters: Mapping[str, Any]) -> dict[str, Path]:
    paths = {key: user_path(value) for key, value in parameters.items() if isinstance(value, str) and value}
    # os.path.isfile, unlike Path's, takes text that is too long for a path.
    return {key: path for key, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113


def _described(file: "MethodFile", parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A parameter that names a file counts as source, so that editing the file makes a new record."""
    inputs = {key: file_sha256(path) for key, path in named_files(parameters).items()}
    return {
        "name": file.method.name,
        "family": file.method.family,
        "citation": file.method.citation,
        "parameters": dict(parameters),
        "source_sha256": json_hash([file.source_sha256, inputs]) if inputs else file.source_sha256,
        "version": file.version,
    } | ({} if file.is_built_in else {"file": file.path.name, "summary": file.summary})


def _setting(method: Mapping[str, Any], seed: int, origin: str, task: Task, oracle: Oracle) -> dict[str, Any]:
    """The part of a record that is known before the method runs."""
    manifest = oracle.manifest
    return {
        "benchmark_version": BENCHMARK_VERSION,
        "method": method,
        "model": manifest["model"],
        "task": {key: manifest["task"][key] for key in ("name", "kind", "sha256")}
        | ({"family": task.family} if task.family else {})
        | ({"experiment": task.experiment.departures} if task.experiment.departures else {}),
        "track": manifest["track"],
        "seed": seed,
        "origin": origin,
        "oracle": {
            "sha256": oracle.sha256,
            "explain_pairs": len(oracle.splits.explain),
            "heldout_pairs": len(oracle.splits.heldout),
            "additivity": manifest["additivity"],
        },
    }


def _reused(folder: Path, setting: Mapping[str, Any]) -> Record | None:
    path = folder / record_name(setting)
    if not path.exists():
        return None
    log.info("Nothing has changed, so %s is reused. --force makes it again.", path)
    record = read_record(path)
    read_arrays(record, path)
    return record


def _written(
    folder: Path,
    setting: Mapping[str, Any],
    outcome: Outcome,
    oracle: Oracle,
    arrays: Arrays | None = None,
) -> Record:
    per_site, swaps = PerSite(oracle), outcome.swaps
    site_diagnostics = per_site.diagnostics(outcome.site_diagnostics)
    fields = {
        **setting,
        "oracle": setting["oracle"] | {"noise_ceiling": noise_ceiling(oracle)} | per_site.oracle_fields(),
        "status": outcome.status,
        "reason": outcome.reason,
        "scores": grade(outcome.claims, oracle, swaps) if outcome.claims else None,
        **({"swaps": grade_swaps(swaps, oracle)} if swaps else {}),
        "diagnostics": outcome.diagnostics,
        **({"site_diagnostics": site_diagnostics} if site_diagnostics else {}),
        "cost": outcome.cost,
        "claims": per_site.claims(outcome.claims),
        **provenance.stamp(),
    }
    path = folder / record_name(fields)
    record = write_record(fields, path, {**per_site.arrays, **(arrays or {})})
    log.info("Wrote %s", path)
    return record


def _claim_hash(claim: CheckedClaim, oracle: Oracle) -> str:
    per_site = PerSite(oracle)
    (entry,) = per_site.claims([claim])
    return json_hash(entry | {key: sha256(values.tobytes()) for key, values in per_site.arrays.items()})
