"""A run from end to end: find the oracle, run the method, score its claim, and write the record.

Records are returned as they are stored, with any circuit scores that were added beside them.
"""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from truepatch.base import provenance
from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json, file_sha256, json_hash, require_writable, sha256
from truepatch.base.user_files import user_path
from truepatch.base.version import BENCHMARK_VERSION
from truepatch.circuit_scorer import CircuitScorer
from truepatch.methods.harness.definition import checked_name
from truepatch.methods.harness.outcome import Outcome
from truepatch.oracle.claims.claim import CheckedClaim, Claim, check_claim
from truepatch.oracle.claims.graph_file import GraphClaim
from truepatch.oracle.claims.recorded import SiteWriter
from truepatch.oracle.core.effects import Floats
from truepatch.oracle.core.graph import Graph
from truepatch.oracle.scoring.agreement import run_checks
from truepatch.oracle.scoring.estimates import noise_ceiling, score_claims, sites_named_by
from truepatch.oracle.scoring.swap_scores import score_swaps
from truepatch.oracle.store import Oracle
from truepatch.records.store import (
    Arrays,
    RunKey,
    intact_record,
    read_joined,
    record_name,
    write_record,
)
from truepatch.records.tracks import Track
from truepatch.records.types import (
    CUSTOM,
    ESTIMATED_FLOPS,
    REFERENCE,
    MethodInfo,
    Parameter,
    Record,
    RecordFields,
    Scores,
)
from truepatch.records.upgrade import method_identity, with_circuit
from truepatch.tasks.task import Task
from truepatch.workspace import Workspace

if TYPE_CHECKING:
    from truepatch.methods.harness.discovery import MethodFile
    from truepatch.oracle.measure.build import Build

log = logging.getLogger(__name__)

BEST_KNOWN_NAME = "best-known"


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
    if not force and (record := run.reused(may_measure=True)):
        return record
    require_writable(run.folder)
    _notice_other_tokens(workspace, task, run.oracle)
    outcome = _executed(workspace, file, chosen, run.oracle, seed)
    if outcome.claims:
        outcome = replace(outcome, circuit_errors=run.circuits.measure(outcome.claims))
    return run.written(outcome, keep_directions)


def _notice_other_tokens(workspace: Workspace, task: Task, oracle: Oracle) -> None:
    """An earlier release may have read the same file otherwise."""
    if not task.pairs:
        return
    tokenizer, stored = task.tokenizer(workspace.model_of(oracle).tokenizer), oracle.splits.explain
    if not {pair.tokens for pair in stored} <= {
        pair.tokens for pair in tokenizer.tokenize_all(task.pairs, True)
    }:
        log.warning(
            "The oracle of %s has other tokens than its file gives now. Rebuild it with "
            "`truepatch oracle --force`.",
            task.name,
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
        self.folder, self.circuits = self._record.folder, self._record.circuits

    def reused(self, may_measure: bool = False) -> Json | None:
        """Its circuits are scored again if best-known ones have been found since."""
        if not (record := self._record.reused()):
            return None
        if record["scores"] and record["scores"]["circuit"]:
            self.circuits.add_to(record, may_measure)
        return read_joined(record["path"])

    def written(self, outcome: Outcome, keep_directions: bool = True) -> Json:
        if outcome.claims:
            effects = self.oracle.explain.effects()
            checked = run_checks(self._checks, sites_named_by(outcome.claims[0], effects), effects)
            outcome = replace(outcome, diagnostics={**outcome.diagnostics, **checked})
        if outcome.swaps is None:
            return self._record.written(outcome)
        found = {"directions": outcome.directions, "control_directions": outcome.control_directions}
        if np.array_equal(np.asarray(outcome.directions), np.asarray(outcome.control_directions)):
            del found["control_directions"]
        kept = {
            key: array for key, array in found.items() if keep_directions and isinstance(array, np.ndarray)
        }
        return self._record.written(outcome, outcome.swaps.arrays() | kept)


def score_claim(
    workspace: Workspace,
    claim: Claim,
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
    if isinstance(claim, GraphClaim) and (graph := oracle.manifest.get("graph")):
        claim = claim.grouped(Graph(**graph))
    try:
        checked = check_claim(claim, oracle.sites)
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
    return pending.handed_in(Outcome("ok", claims=[checked]), measure, force)


def score_oracle(
    workspace: Workspace, file: "MethodFile", task: Task, track: Track, tolerance: float | None = None
) -> Json:
    """The record of a method that would repeat the oracle's own computation, taken from the oracle."""
    oracle = workspace.find_or_build_oracle(task, track, tolerance)
    pending = PendingRecord(
        workspace, method_info(file, file.method.defaults, track), 0, "handed-in", task, oracle
    )
    claim = check_claim(Claim(oracle.explain.effects().astype(np.float32)), oracle.sites)
    diagnostics: dict[str, float | str | None] = {"source": "the oracle's own computation"}
    if not pending.reused():
        diagnostics[ESTIMATED_FLOPS] = _estimated_flops(workspace, file, oracle)
    return pending.handed_in(
        Outcome("ok", claims=[claim], diagnostics=diagnostics), measure=True, force=False
    )


def _estimated_flops(workspace: Workspace, file: "MethodFile", oracle: Oracle) -> float | None:
    """A pair's mean, from one pair: work goes with the number of tokens from the first difference on."""
    from truepatch.methods.harness.execution import execute

    pairs, model = oracle.splits.explain, workspace.model_of(oracle)
    tokens = np.array([len(pair.corrupt_ids) - pair.shared for pair in pairs])
    usual = np.abs(tokens - tokens.mean()).argmin()
    cost = execute(file, file.method.defaults, model, [pairs[usual]], (), 0, oracle.track).cost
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
    outcome = Outcome("ok", claims=[check_claim(Claim(scores), oracle.sites)])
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

    def reused(self) -> Record | None:
        path = self.folder / self._key.file_name()
        if not path.exists() or not (record := intact_record(path)):
            return None
        log.info("This has been done before, so %s is reused. --force makes it again.", path)
        return record

    def handed_in(self, outcome: Outcome, measure: bool, force: bool) -> Json:
        if not force and (record := self.reused()):
            self.circuits.add_to(record, measure)
            return read_joined(record["path"])
        if measure:
            require_writable(self.folder)
            outcome = replace(outcome, circuit_errors=self.circuits.measure(outcome.claims))
        return self.written(outcome)

    def written(self, outcome: Outcome, arrays: Arrays | None = None) -> Json:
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
            "scores": self._scores(outcome) if claims else None,
            "swaps": score_swaps(outcome.swaps, oracle) if outcome.swaps else None,
            "diagnostics": dict(outcome.diagnostics),
            "site_diagnostics": site_diagnostics,
            "cost": outcome.cost,
            "claims": writer.claims(claims, [sites_named_by(claim, effects) for claim in claims]),
            **provenance.stamp(),
        }
        path = self.folder / record_name(fields)
        stored = write_record(fields, path, {**writer.arrays, **(arrays or {})})
        log.info("Wrote %s", path)
        return stored

    def _scores(self, outcome: Outcome) -> Scores:
        claims, errors = outcome.claims, outcome.circuit_errors
        circuit = self.circuits.without_model(claims) if errors is None else self.circuits.scored(errors)
        return with_circuit(score_claims(claims, self._oracle, outcome.swaps), circuit)


def named_files(parameters: Mapping[str, Any]) -> dict[str, Path]:
    paths = {key: user_path(value) for key, value in parameters.items() if isinstance(value, str) and value}
    # os.path.isfile, unlike Path's, takes text that is too long for a path.
    return {key: path for key, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113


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
        "fidelity": file.method.fidelity.get(track.name),
    }


def _claim_hash(claim: CheckedClaim, oracle: Oracle) -> str:
    """Of the claim as it is stored."""
    writer = SiteWriter(oracle)
    (entry,) = writer.claims([claim], [sites_named_by(claim, oracle.explain.effects())])
    stored = {key: value for key, value in entry.items() if value is not False}
    return json_hash(stored | {key: sha256(values.tobytes()) for key, values in writer.arrays.items()})
