"""task → method → score → record."""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from truepatch import provenance
from truepatch.errors import TruepatchError
from truepatch.methods._definition import checked_name
from truepatch.methods._outcome import Outcome
from truepatch.oracle.claim import CheckedClaim, Claim, check_claim
from truepatch.oracle.grading import grade, names
from truepatch.oracle.store import Oracle
from truepatch.records.store import read_record, record_name, write_record
from truepatch.records.validation import Record
from truepatch.storage import json_hash, require_writable
from truepatch.tasks.task import Task
from truepatch.version import BENCHMARK_VERSION
from truepatch.workspace import Workspace

if TYPE_CHECKING:
    from truepatch.methods._discovery import MethodFile

log = logging.getLogger(__name__)


def run_method(
    workspace: Workspace,
    file: "MethodFile",
    task: Task,
    track: str,
    parameters: Mapping[str, Any],
    seed: int,
    force: bool,
) -> Record:
    from truepatch.methods._execution import execute

    chosen = file.method.parameters(parameters)
    method = {
        "name": file.method.name,
        "family": file.method.family,
        "citation": file.method.citation,
        "parameters": chosen,
        "source_sha256": file.source_sha256,
    }
    oracle = workspace.find_or_build_oracle(task, track)
    folder, setting = workspace.folder("records", task, track), _setting(method, seed, "harness", oracle)
    if not force and (record := _reused(folder, setting)):
        return record
    require_writable(folder)

    model = workspace.model_of(oracle)
    log.info("Running %s on %s (%s path)", file.method.name, task.name, model.path)
    outcome = execute(file, chosen, model, oracle.splits.explain, oracle.splits.train, seed)
    if not file.is_built_in:
        workspace.forget_model()  # a user's method may have changed its weights
    return _written(folder, setting, outcome, oracle)


def score_claim(
    workspace: Workspace, claim: Claim, source: str, name: str, task: Task, track: str, force: bool
) -> Record:
    """`source` says where the claim came from, for messages."""
    oracle = workspace.stored_oracle(task, track)
    try:
        checked = check_claim(claim, oracle.sites)
    except TruepatchError as error:
        raise TruepatchError(f"{source}: {error}") from error
    method = {
        "name": checked_name(name),
        "family": "custom",
        "citation": "",
        "parameters": {},
        "source_sha256": json_hash(_claim_entry(checked, oracle)),
    }
    folder, setting = workspace.folder("records", task, track), _setting(method, 0, "handed-in", oracle)
    if not force and (record := _reused(folder, setting)):
        return record
    return _written(folder, setting, Outcome("ok", claims=[checked]), oracle)


def _setting(method: Mapping[str, Any], seed: int, origin: str, oracle: Oracle) -> dict[str, Any]:
    """The part of a record that is known before the method runs."""
    manifest = oracle.manifest
    return {
        "benchmark_version": BENCHMARK_VERSION,
        "method": method,
        "model": manifest["model"],
        "task": {key: manifest["task"][key] for key in ("name", "kind", "sha256")},
        "track": manifest["track"],
        "seed": seed,
        "origin": origin,
        "oracle": {
            "sha256": oracle.sha256,
            "explain_pairs": len(oracle.splits.explain),
            "heldout_pairs": len(oracle.splits.heldout),
            "additivity": manifest["additivity"],
            "sites": oracle.sites,
            "effects": oracle.explain.effects().round(9).tolist(),
            "heldout_effects": oracle.heldout.effects().round(9).tolist(),
        },
    }


def _reused(folder: Path, setting: Mapping[str, Any]) -> Record | None:
    path = folder / record_name(setting)
    if not path.exists():
        return None
    log.info("Nothing has changed, so %s is reused. --force makes it again.", path)
    return read_record(path)


def _written(folder: Path, setting: Mapping[str, Any], outcome: Outcome, oracle: Oracle) -> Record:
    fields = {
        **setting,
        "status": outcome.status,
        "reason": outcome.reason,
        "scores": grade(outcome.claims, oracle) if outcome.claims else None,
        "diagnostics": outcome.diagnostics,
        "cost": outcome.cost,
        "claims": [_claim_entry(claim, oracle) for claim in outcome.claims],
        "commit": provenance.commit(),
        "versions": provenance.versions(),
        "time": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
    path = folder / record_name(fields)
    record = write_record(fields, path)
    log.info("Wrote %s", path)
    return record


def _claim_entry(claim: CheckedClaim, oracle: Oracle) -> dict[str, Any]:
    return {
        "scores": None if claim.scores is None else claim.scores.tolist(),
        "circuit": None if claim.circuit is None else list(compress(oracle.sites, claim.circuit)),
        "named": list(compress(oracle.sites, names(claim, oracle.explain.effects()))),
    }
