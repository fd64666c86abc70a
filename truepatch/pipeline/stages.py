"""A run from end to end: find the oracle, run the method, score its claim, and write the record."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from truepatch.base import provenance
from truepatch.base.errors import ModelUnavailableError, TruepatchError
from truepatch.base.storage import Json, file_sha256, json_hash, require_writable, sha256
from truepatch.base.user_files import user_path
from truepatch.base.version import BENCHMARK_VERSION
from truepatch.methods.harness.definition import checked_name
from truepatch.methods.harness.outcome import Outcome
from truepatch.oracle.claims.claim import CheckedClaim, Claim, check_claim
from truepatch.oracle.claims.handed_in import HandedIn
from truepatch.oracle.claims.recorded import SiteWriter
from truepatch.oracle.core.effects import Floats
from truepatch.oracle.scoring.agreement import run_checks
from truepatch.oracle.scoring.estimates import noise_ceiling, score_claims, sites_named_by
from truepatch.oracle.scoring.swap_scores import score_swaps
from truepatch.oracle.store import Oracle
from truepatch.pipeline.circuit_scorer import NOT_ASKED_FOR, CircuitScorer
from truepatch.pipeline.workspace import Workspace
from truepatch.records.documents import Arrays
from truepatch.records.measurement import Measurement, measurement_of, with_circuit
from truepatch.records.store import RunKey, intact_record, reusable_record, write_record
from truepatch.records.tracks import Track
from truepatch.records.types import (
    CUSTOM,
    ESTIMATED_FLOPS,
    REFERENCE,
    MethodInfo,
    Parameter,
    Record,
    RecordFields,
)
from truepatch.records.upgrade import method_identity
from truepatch.records.validation import as_stored
from truepatch.tasks.splits import Splits
from truepatch.tasks.task import Task

if TYPE_CHECKING:
    from truepatch.methods.harness.discovery import MethodFile
    from truepatch.oracle.measure.build import Build

log = logging.getLogger(__name__)

BEST_KNOWN_NAME = "best-known"
_NO_MODEL = "the model could not be loaded; the same `truepatch score` measures them once it can"


def run_method(
    workspace: Workspace,
    file: "MethodFile",
    task: Task,
    track: Track,
    parameters: Mapping[str, Any],
    seed: int,
    force: bool,
    *,
    keep_directions: bool = True,
    tolerance: float | None = None,
) -> Json:
    """`tolerance` is for an oracle that has to be built first: by default the track's, and 0 for none."""

    def announce(build: "Build") -> None:
        from truepatch.oracle.measure.preview import announce_long_build

        announce_long_build(workspace.model, build)

    chosen = file.method.parameters(parameters)
    oracle = workspace.find_or_build_oracle(task, track, tolerance, announce)
    run = MethodRun(workspace, file, task, oracle, chosen, seed)
    if not force and run.is_repeatable and (record := run.reused(may_measure=True)):
        return record
    require_writable(run.folder)
    _require_same_tokens(workspace, task, run.oracle)
    outcome = _executed(workspace, file, chosen, run.oracle, seed)
    circuit = run.circuits.scores(outcome.claims, True, force) if outcome.claims else None
    return run.written(outcome, circuit, keep_directions)


def _require_same_tokens(workspace: Workspace, task: Task, oracle: Oracle) -> None:
    """An earlier release may have read the same file otherwise."""
    if not task.pairs:
        return
    tokenizer, splits = task.tokenizer(workspace.model_of(oracle).tokenizer), oracle.splits
    given = {pair.tokens for pair in tokenizer.tokenize_all(task.pairs, True)}
    if any(pair.tokens not in given for pair in (*splits.explain, *splits.heldout, *splits.train)):
        raise TruepatchError(
            f"The oracle of {task.name} has other tokens than its file gives now. Rebuild it with "
            "`truepatch oracle --force`, or choose another --out."
        )


def _executed(
    workspace: Workspace, file: "MethodFile", parameters: Mapping[str, Any], oracle: Oracle, seed: int
) -> Outcome:
    from truepatch.methods.harness.execution import execute_and_swap

    model, task = workspace.model_of(oracle), oracle.manifest["task"]["name"]
    log.info("Running %s on %s (%s path)", file.method.name, task, "fast" if model.weights else "hooks")
    return execute_and_swap(file, parameters, lambda: workspace.model, oracle.splits, seed, oracle.track)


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
        self._record = PendingRecord(
            workspace, method_info(file, parameters, oracle.track), seed, "harness", task, oracle
        )
        self.folder, self.path, self.circuits = self._record.folder, self._record.path, self._record.circuits
        # No hash can cover all that a user's code reads, nor all that lies beside a file that is named.
        self.is_repeatable = file.version is not None and not _named_paths(parameters)
        """Whether its key settles its result, so that an earlier record can stand for it."""

    def reused(self, may_measure: bool = False) -> Json | None:
        """Its circuits are scored again if best-known ones have been found since."""
        if not (record := self._record.reused()):
            return None
        if record["scores"] and record["scores"]["circuit"]:
            record = self.circuits.add_to(record, may_measure)
        return as_stored(record)

    def measured_claim(self) -> str | None:
        """Return the hash of the circuits that an earlier record of this run has current scores for."""
        record = None if self.is_repeatable else intact_record(self.path)
        circuit = record["scores"]["circuit"] if record and record["scores"] else None
        return circuit["claim"] if circuit and self.circuits.is_current(circuit) else None

    def written(self, outcome: Outcome, circuit: Measurement | None, keep_directions: bool = True) -> Json:
        if outcome.claims:
            effects = self.oracle.explain.effects()
            checked = run_checks(self._checks, sites_named_by(outcome.claims[0], effects), effects)
            outcome = replace(outcome, diagnostics={**outcome.diagnostics, **checked})
        if outcome.swaps is None:
            return self._record.written(outcome, circuit)
        found = {"directions": outcome.directions, "control_directions": outcome.control_directions}
        if np.array_equal(np.asarray(outcome.directions), np.asarray(outcome.control_directions)):
            del found["control_directions"]
        kept = {
            key: array for key, array in found.items() if keep_directions and isinstance(array, np.ndarray)
        }
        return self._record.written(outcome, circuit, outcome.swaps.arrays() | kept)


def score_claim(
    workspace: Workspace,
    claim: HandedIn,
    source: str,
    name: str,
    task: Task,
    track: Track,
    measure: bool,
    force: bool,
    *,
    parameters: Mapping[str, Parameter],
    seed: int,
) -> Json:
    """`source` says where the claim came from, for messages."""
    oracle = workspace.stored_oracle(task, track)
    if claim.directions is not None:
        raise TruepatchError(
            f"{source}: swapping directions needs the model. Return the claim from a method, and run that."
        )
    try:
        checked = claim.check_against(oracle, workspace.ref)
    except TruepatchError as error:
        raise TruepatchError(f"{source}: {error}") from error
    method: MethodInfo = {
        "name": checked_name(name),
        "family": CUSTOM,
        "citation": "",
        "parameters": dict(parameters),
        "source_sha256": _claim_hash(checked, oracle),
        "version": None,
        "file": None,
        "summary": None,
        "fidelity": None,
    }
    pending = PendingRecord(workspace, method, seed, "handed-in", task, oracle)
    outcome = Outcome("ok", claims=[checked])
    try:
        return pending.handed_in(outcome, measure, force)
    except ModelUnavailableError as error:
        log.warning("%s", error)
        return pending.handed_in(outcome, False, force, _NO_MODEL)


def score_oracle(
    workspace: Workspace, file: "MethodFile", task: Task, track: Track, tolerance: float | None = None
) -> Json:
    """The record of a method that would repeat the oracle's own computation, taken from the oracle."""
    oracle = workspace.find_or_build_oracle(task, track, tolerance)
    pending = PendingRecord(
        workspace, method_info(file, file.method.defaults, track), 0, "handed-in", task, oracle
    )
    claim = check_claim(Claim(oracle.explain.effects().astype(np.float32)), oracle.sites, oracle.track)
    diagnostics: dict[str, float | str | None] = {"source": "the oracle's own computation"}
    if not pending.reused():
        diagnostics[ESTIMATED_FLOPS] = _estimated_flops(workspace, file, oracle)
    return pending.handed_in(
        Outcome("ok", claims=[claim], diagnostics=diagnostics), measure=True, force=False
    )


def _estimated_flops(workspace: Workspace, file: "MethodFile", oracle: Oracle) -> float | None:
    """A pair's mean, from one pair: work goes with the number of tokens from the first difference on."""
    from truepatch.methods.harness.execution import execute_and_swap

    pairs, model = oracle.splits.explain, workspace.model_of(oracle)
    tokens = np.array([len(pair.corrupt_ids) - pair.shared for pair in pairs])
    usual = np.abs(tokens - tokens.mean()).argmin()
    one = Splits((pairs[usual],), ())
    cost = execute_and_swap(file, file.method.defaults, lambda: model, one, 0, oracle.track).cost
    return float(cost["flops"] * tokens.mean() / tokens[usual]) if cost else None


def score_reference(workspace: Workspace, task: Task, oracle: Oracle, scores: Floats, force: bool) -> Json:
    """The record of the best-known ranking."""
    method: MethodInfo = {
        "name": BEST_KNOWN_NAME,
        "family": REFERENCE,
        "citation": "",
        "parameters": {},
        "source_sha256": method_identity(BEST_KNOWN_NAME, 1),
        "version": None,
        "file": None,
        "summary": "The best ranking that a long search on the explain and train pairs found.",
        "fidelity": None,
    }
    outcome = Outcome("ok", claims=[check_claim(Claim(scores), oracle.sites, oracle.track)])
    return PendingRecord(workspace, method, 0, "handed-in", task, oracle).handed_in(outcome, True, force)


class PendingRecord:
    """The part of a record that is known before there is a claim, which is enough to name its file."""

    def __init__(
        self,
        workspace: Workspace,
        method: MethodInfo,
        seed: int,
        origin: Literal["harness", "handed-in"],
        task: Task,
        oracle: Oracle,
    ) -> None:
        self.folder = workspace.folder("records", task, oracle.track)
        self._method, self._origin, self._task, self._oracle = method, origin, task, oracle
        self.circuits = CircuitScorer(workspace, oracle, task)
        self._key = RunKey(
            method["name"],
            method["source_sha256"],
            method["parameters"],
            seed,
            oracle.sha256,
            BENCHMARK_VERSION,
            workspace.engine if origin == "harness" else {},
        )
        self.path = self.folder / self._key.file_name()

    def reused(self) -> Record | None:
        """Return the stored record of this run, unless another claim has since been made in its place."""
        if not (record := reusable_record(self.path)):
            return None
        log.info("This has been done before, so %s is reused. --force makes it again.", self.path)
        return record

    def handed_in(self, outcome: Outcome, measure: bool, force: bool, why_not: str = NOT_ASKED_FOR) -> Json:
        """`why_not` is the record's reason for having no circuit scores, if they are not measured."""
        if not force and (record := self.reused()):
            reason = measurement_of(record).reason
            record = self.circuits.add_to(record, measure)
            if measure or reason == why_not or reason not in (NOT_ASKED_FOR, _NO_MODEL):
                return as_stored(record)
        require_writable(self.folder)
        circuit = self.circuits.scores(outcome.claims, measure, force)
        return self.written(
            outcome, Measurement(reason=why_not) if circuit.reason == NOT_ASKED_FOR else circuit
        )

    def written(self, outcome: Outcome, circuit: Measurement | None, arrays: Arrays | None = None) -> Json:
        """`circuit` is None only for an outcome with no claim."""
        oracle, manifest, claims = self._oracle, self._oracle.manifest, outcome.claims
        writer, effects = SiteWriter(oracle), oracle.explain.effects()
        site_diagnostics = writer.diagnostics(outcome.site_diagnostics)
        fields: RecordFields = {
            "benchmark_version": self._key.benchmark_version,
            "method": self._method,
            "model": manifest["model"],
            "task": {
                "name": manifest["task"]["name"],
                "kind": manifest["task"]["kind"],
                "sha256": manifest["task"]["sha256"],
                "family": self._task.family,
                "key": self._task.key if self._task.pairs else None,
                "experiment": self._task.experiment.options,
            },
            "track": oracle.track.name,
            "seed": self._key.seed,
            "origin": self._origin,
            "engine": self._key.engine,
            "oracle": {
                "sha256": self._key.oracle,
                "explain_pairs": len(oracle.splits.explain),
                "heldout_pairs": len(oracle.splits.heldout),
                "additivity": manifest["additivity"],
                "noise_ceiling": noise_ceiling(oracle),
                "screen": manifest.get("screen"),
                "precision": manifest.get("precision"),
                **writer.oracle_effects(),
            },
            "status": outcome.status,
            "reason": outcome.reason,
            "scores": with_circuit(score_claims(claims, oracle, outcome.swaps), circuit) if circuit else None,
            "swaps": score_swaps(outcome.swaps, oracle) if outcome.swaps else None,
            "diagnostics": dict(outcome.diagnostics),
            "site_diagnostics": site_diagnostics,
            "cost": outcome.cost,
            "circuit_errors": circuit.errors if circuit else None,
            "claims": writer.claims(claims, [sites_named_by(claim, effects) for claim in claims]),
            **provenance.stamp(),
        }
        return as_stored(write_record(fields, self.folder, {**writer.arrays, **(arrays or {})}))


def named_files(parameters: Mapping[str, Any]) -> dict[str, Path]:
    return {key: path for key, path in _named_paths(parameters).items() if path.is_file()}


def _named_paths(parameters: Mapping[str, Any]) -> dict[str, Path]:
    paths = {key: user_path(value) for key, value in parameters.items() if isinstance(value, str) and value}
    # os.path.exists, unlike Path's, takes text that is too long for a path.
    return {key: path for key, path in paths.items() if os.path.exists(path)}  # noqa: PTH110


def method_info(file: "MethodFile", parameters: Mapping[str, Any], track: Track) -> MethodInfo:
    """A parameter that names a file counts as source, so that editing the file makes a new record."""
    inputs = {key: file_sha256(path) for key, path in named_files(parameters).items()}
    return {
        "name": file.method.name,
        "family": file.method.family,
        "citation": file.method.citation,
        "parameters": dict(parameters),
        "source_sha256": json_hash([file.source_sha256, inputs]) if inputs else file.source_sha256,
        "version": file.version,
        "file": None if file.is_built_in else file.path.name,
        "summary": None if file.is_built_in else file.summary,
        "fidelity": file.method.find_fidelity(track, parameters),
    }


def _claim_hash(claim: CheckedClaim, oracle: Oracle) -> str:
    """Of the claim as it is stored."""
    writer = SiteWriter(oracle)
    (entry,) = writer.claims([claim], [sites_named_by(claim, oracle.explain.effects())])
    stored = {key: value for key, value in entry.items() if value is not False}
    return json_hash(stored | {key: sha256(values.tobytes()) for key, values in writer.arrays.items()})
