"""A run from end to end. Every record is made by `make_record`, whatever its claim comes from."""

import logging
from itertools import compress
from pathlib import Path

import numpy as np

from truepatch.base import provenance
from truepatch.base.storage import Json, json_hash, require_writable
from truepatch.base.version import BENCHMARK_VERSION
from truepatch.methods.harness.outcome import Outcome
from truepatch.oracle.claims.recorded import SiteWriter
from truepatch.oracle.planted.key import compare_with_key
from truepatch.oracle.scoring.agreement import run_checks
from truepatch.oracle.scoring.estimates import noise_ceiling, score_claims, score_swaps, sites_named_by
from truepatch.pipeline.entrants import Entrant
from truepatch.records.documents import Arrays
from truepatch.records.measurement import Measurement, with_circuit
from truepatch.records.store import RunKey, reusable_record, write_record, write_without_oracle
from truepatch.records.types import Engine, FieldsWithoutOracle, RecordFields, RunFields
from truepatch.records.validation import as_stored

log = logging.getLogger(__name__)


def make_record(entrant: Entrant, measure: bool = True, force: bool = False) -> Json:
    """Take an entrant through the stages of a run, and return its record as it is stored.

    A suite runs the same stages, with the two that need the model on a worker.
    """
    if entrant.is_repeatable and not force and (record := reuse_record(entrant, measure)):
        return record
    require_writable(entrant.cell.folder)
    outcome = entrant.make_claim()
    circuits = entrant.cell.measure_circuits(outcome.claims, measure, force)
    return score_and_write(entrant, outcome, circuits)


def reuse_record(entrant: Entrant, measure: bool) -> Json | None:
    """Return the entrant's earlier record, if it has one, with its circuit scores brought up to date."""
    if not entrant.cell.oracle or not (record := reusable_record(path := record_path(entrant))):
        return None
    log.info("This has been done before, so %s is reused. --force makes it again.", path)
    return as_stored(entrant.cell.update_circuits(record, measure))


def record_path(entrant: Entrant) -> Path:
    cell, method = entrant.cell, entrant.method
    key = RunKey(
        method["name"],
        method["source_sha256"],
        method["parameters"],
        entrant.seed,
        cell.sha256,
        BENCHMARK_VERSION,
        _engine(entrant),
    )
    return cell.folder / key.file_name()


def score_and_write(entrant: Entrant, outcome: Outcome, circuits: Measurement) -> Json:
    """Score the claim's sites if there is an oracle, and write the record."""
    if not (oracle := entrant.cell.oracle):
        return _write_without_oracle(entrant, outcome, circuits)
    claims, effects, writer = outcome.claims, oracle.explain.effects(), SiteWriter(oracle)
    named = [sites_named_by(claim, effects) for claim in claims]
    checks = run_checks(entrant.checks, named[0], effects) if claims else {}
    run = _describe_run(entrant, outcome, circuits)
    fields: RecordFields = {
        **run,
        "oracle": {
            "sha256": entrant.cell.sha256,
            "explain_pairs": len(oracle.splits.explain),
            "heldout_pairs": len(oracle.splits.heldout),
            "additivity": oracle.manifest["additivity"],
            "noise_ceiling": noise_ceiling(oracle),
            "screen": oracle.manifest.get("screen"),
            "precision": oracle.manifest.get("precision"),
            **writer.oracle_effects(),
        },
        "scores": with_circuit(score_claims(claims, oracle, outcome.swaps), circuits) if claims else None,
        "swaps": score_swaps(outcome.swaps, oracle) if outcome.swaps else None,
        "diagnostics": {**run["diagnostics"], **checks},
        "site_diagnostics": writer.diagnostics(outcome.site_diagnostics),
        "claims": writer.claims(claims, named),
    }
    arrays = {**writer.arrays, **_swap_arrays(outcome, entrant.keeps_directions)}
    return as_stored(write_record(fields, entrant.cell.folder, arrays))


def _write_without_oracle(entrant: Entrant, outcome: Outcome, circuits: Measurement) -> Json:
    """No oracle gives the sites an order, so the claims are written by name."""
    sites, reasons = entrant.cell.site_names, {"circuit": circuits.reason} if circuits.reason else {}
    fields: FieldsWithoutOracle = {
        **_describe_run(entrant, outcome, circuits),
        "oracle": None,
        "scores": {"circuit": circuits.scores, "reasons": reasons} if outcome.claims else None,
        "claims": [
            {
                "scores": None
                if claim.scores is None
                else dict(zip(sites, claim.scores.tolist(), strict=True)),
                "circuit": None if claim.circuit is None else [*compress(sites, claim.circuit)],
            }
            for claim in outcome.claims
        ],
    }
    # Such a record is never reused, and one with another claim must not replace it.
    path = record_path(entrant).with_suffix(f".{json_hash(fields['claims'])[:6]}.json")
    return write_without_oracle(fields, path) | {"path": str(path) if outcome.claims else None}


def _describe_run(entrant: Entrant, outcome: Outcome, circuits: Measurement) -> RunFields:
    cell, task = entrant.cell, entrant.cell.task
    manifest = cell.oracle and cell.oracle.manifest
    return {
        "benchmark_version": BENCHMARK_VERSION,
        "method": entrant.method,
        "model": manifest["model"] if manifest else cell.load_model().identity,
        "task": {
            "name": manifest["task"]["name"] if manifest else task.name,
            "kind": manifest["task"]["kind"] if manifest else task.kind,
            "sha256": manifest["task"]["sha256"] if manifest else cell.sha256,
            "family": task.family,
            "key": task.key if task.pairs else None,
            "experiment": task.experiment.options,
        },
        "track": cell.track.name,
        "seed": entrant.seed,
        "origin": entrant.origin,
        "engine": _engine(entrant),
        "status": outcome.status,
        "reason": outcome.reason,
        "diagnostics": _diagnostics(entrant, outcome),
        "cost": outcome.cost,
        "circuit_errors": circuits.errors,
        **provenance.stamp(),
    }


def _diagnostics(entrant: Entrant, outcome: Outcome) -> dict[str, float | str | None]:
    """Return the method's own, and on a planted model how its claim fits the key."""
    key = entrant.cell.key if outcome.claims else None
    fit = compare_with_key(outcome.claims, entrant.cell.site_names, key) if key else {}
    return {**outcome.diagnostics, **fit}


def _engine(entrant: Entrant) -> Engine:
    return entrant.cell.workspace.engine if entrant.origin == "harness" else {}


def _swap_arrays(outcome: Outcome, with_directions: bool) -> Arrays:
    if outcome.swaps is None:
        return {}
    found = {"directions": outcome.directions} if with_directions else {}
    if found and not np.array_equal(np.asarray(outcome.directions), np.asarray(outcome.control_directions)):
        found["control_directions"] = outcome.control_directions
    return outcome.swaps.arrays() | {key: one for key, one in found.items() if isinstance(one, np.ndarray)}
