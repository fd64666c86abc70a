"""task → method → score → record."""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import compress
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

    method = {
        "name": file.method.name,
        "family": file.method.family,
        "citation": file.method.citation,
        "parameters": file.method.parameters(parameters),
        "source_sha256": file.source_sha256,
    }
    oracle = workspace.find_oracle(task, track) or workspace.build_oracle(task, track)
    path = workspace.folder("records", task, track) / record_name(
        method, seed, oracle.manifest["fingerprint"]
    )
    if path.exists() and not force and (record := read_record(path))["status"] != "error":
        log.info(
            "Nothing has changed since %s was made, so it is reused. --force runs the method again.", path
        )
        return record
    require_writable(path.parent)

    model = workspace.model_of(oracle)
    log.info("Running %s on %s (%s path)", file.method.name, task.name, model.path)
    outcome = execute(
        file, file.method.parameters(parameters), model, oracle.splits.explain, oracle.splits.train, seed
    )
    if not file.is_built_in:
        workspace.forget_model()  # a user's method may have changed its weights
    record = write_record(_fields(method, seed, "harness", outcome, oracle), path)
    log.info("Wrote %s", path)
    return record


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
    path = workspace.folder("records", task, track) / record_name(method, 0, oracle.manifest["fingerprint"])
    if path.exists() and not force:
        log.info("These scores are already recorded in %s", path)
        return read_record(path)
    record = write_record(_fields(method, 0, "handed-in", Outcome("ok", claims=[checked]), oracle), path)
    log.info("Wrote %s", path)
    return record


def _fields(
    method: Mapping[str, Any], seed: int, origin: str, outcome: Outcome, oracle: Oracle
) -> dict[str, Any]:
    manifest = oracle.manifest
    return {
        "benchmark_version": BENCHMARK_VERSION,
        "method": method,
        "model": manifest["model"],
        "task": {key: manifest["task"][key] for key in ("name", "kind", "sha256")},
        "track": manifest["track"],
        "seed": seed,
        "origin": origin,
        "status": outcome.status,
        "reason": outcome.reason,
        "scores": grade(outcome.claims, oracle) if outcome.claims else None,
        "diagnostics": outcome.diagnostics,
        "cost": outcome.cost,
        "claims": [_claim_entry(claim, oracle) for claim in outcome.claims],
        "oracle": {
            "sha256": manifest["fingerprint"],
            "explain_pairs": len(oracle.splits.explain),
            "heldout_pairs": len(oracle.splits.heldout),
            "additivity": manifest["additivity"],
            "sites": oracle.sites,
            "effects": oracle.explain.effects().round(9).tolist(),
            "heldout_effects": oracle.heldout.effects().round(9).tolist(),
        },
        "commit": provenance.commit(),
        "versions": provenance.versions(),
        "time": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }


def _claim_entry(claim: CheckedClaim, oracle: Oracle) -> dict[str, Any]:
    return {
        "scores": None if claim.scores is None else claim.scores.tolist(),
        "circuit": None if claim.circuit is None else list(compress(oracle.sites, claim.circuit)),
        "named": list(compress(oracle.sites, names(claim, oracle.explain.effects()))),
    }
