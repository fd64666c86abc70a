"""What can be measured with no oracle: the circuits of a method's claim, and a list of sites as a circuit."""

import logging
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json, file_name, json_bytes, json_hash, require_writable, write_atomically
from truepatch.oracle.claims.claim import CheckedClaim, Claim, check_claim
from truepatch.oracle.scoring.circuit_scores import ClaimedCircuits, score_circuits, why_no_circuits
from truepatch.pipeline.stages import method_info
from truepatch.pipeline.workspace import Workspace
from truepatch.records.tracks import NODES, Track
from truepatch.records.types import CircuitScores
from truepatch.tasks.splits import MIN_PAIRS, Splits, subsample
from truepatch.tasks.task import Task

if TYPE_CHECKING:
    from truepatch.methods.harness.discovery import MethodFile

log = logging.getLogger(__name__)


def run_without_oracle(
    workspace: Workspace,
    file: "MethodFile",
    task: Task,
    track: Track,
    parameters: Mapping[str, Any],
    seed: int,
) -> Json:
    """The method gets the pairs that an oracle would give it. The keys are a record's, as far as they go."""
    from truepatch.methods.harness.execution import execute_and_swap
    from truepatch.oracle.engine.tracks import track_sites
    from truepatch.oracle.measure.build import on_track

    chosen, folder = file.method.parameters(parameters), workspace.folder("claims", task, track)
    _require_circuits(task, track)
    require_writable(folder)
    splits = _splits(workspace, task)
    log.info("Running %s on %s", file.method.name, task.name)
    outcome = execute_and_swap(file, chosen, lambda: workspace.model, on_track(splits, track), seed, track)
    result: Json = {
        "method": method_info(file, chosen, track),
        "model": workspace.model.identity,
        "task": {"name": task.name, "kind": task.kind, "sha256": splits.sha256},
        "track": track.name,
        "seed": seed,
        "oracle": None,
        "status": outcome.status,
        "reason": outcome.reason,
        "scores": None,
        "diagnostics": dict(outcome.diagnostics),
        "cost": outcome.cost,
    }
    if not outcome.claims:
        return result | {"claims": [], "path": None}
    circuit = _circuit_scores(workspace, track, splits, outcome.claims)
    is_reason = isinstance(circuit, str)
    result["scores"] = {
        "circuit": None if is_reason else circuit,
        "reasons": {"circuit": circuit} if is_reason else {},
    }
    sites = [site.name for site in track_sites(workspace.model, track, splits.explain)]
    claims = [_by_name(claim, sites) for claim in outcome.claims]
    document = {"model": workspace.model.identity, **claims[0], "measured": result}
    path = folder / f"{file_name(file.method.name)}-{json_hash(document)[:10]}.json"
    write_atomically(path, json_bytes(document))
    log.info("Wrote %s", path)
    return result | {"claims": claims, "path": str(path)}


def verify_sites(workspace: Workspace, claim: Claim, task: Task, track: Track, at_least: int) -> Json:
    """As a record's verification. A file that is too small to be split gives all of its pairs."""
    from truepatch.oracle.engine.tracks import track_sites
    from truepatch.oracle.measure.verification import measure_on, verify_claim

    _require_circuits(task, track)
    if task.pairs and len(task.pairs) < MIN_PAIRS:
        every = tuple(workspace.pairs_to_patch(task, track))
        splits = Splits(every, every)
    else:
        splits = _splits(workspace, task)
    model, pairs = workspace.model, subsample(splits.heldout, at_least)
    sites = track_sites(model, track, splits.explain)
    checked = check_claim(claim, names := [site.name for site in sites], track)
    assert checked.circuit is not None
    measure = measure_on(model, track, sites, pairs, "Verifying")
    circuit = _circuit_scores(workspace, track, splits, [checked])
    about = {"method": "sites", "model": workspace.ref.name, "task": task.name, "task_kind": task.kind}
    return {
        "record": {"fingerprint": None, **about, "track": track.name, "draws": 1},
        "pairs": len(pairs),
        **verify_claim(checked, checked.circuit, np.zeros(len(names)), names, pairs, measure),
        "circuit": None if isinstance(circuit, str) else circuit,
        "engine": {"path": model.path, "hardware": model.hardware},
    }


def _require_circuits(task: Task, track: Track) -> None:
    track.require("circuits")
    if not track.has_circuits:
        raise TruepatchError(f"The {track.name} track has no circuits to run. Choose another --track.")
    if task.experiment.options:
        raise TruepatchError("Circuits are run with none of a spec's options. Give its task in place of it.")


def _splits(workspace: Workspace, task: Task) -> Splits:
    from truepatch.oracle.measure.build import draw_splits

    if stored := workspace.find_oracle(task, NODES):
        workspace.model_of(stored)
        return stored.splits
    splits = draw_splits(workspace.model, task)
    workspace.try_edits(splits.explain)
    return splits


def _circuit_scores(
    workspace: Workspace, track: Track, splits: Splits, claims: Sequence[CheckedClaim]
) -> CircuitScores | str:
    from truepatch.oracle.measure.circuits import CircuitRunner

    runner = CircuitRunner(workspace.model, track, splits.heldout)
    errors = why_no_circuits(claims) or runner.errors(ClaimedCircuits(claims, splits.sha256))
    return errors if isinstance(errors, str) else score_circuits(errors, None, track)


def _by_name(claim: CheckedClaim, sites: Sequence[str]) -> Json:
    return {
        "scores": None if claim.scores is None else dict(zip(sites, claim.scores.tolist(), strict=True)),
        "circuit": None if claim.circuit is None else [*compress(sites, claim.circuit)],
    }
