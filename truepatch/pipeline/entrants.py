"""Where a claim comes from: a method, scores that are handed in, or the oracle."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import file_sha256, json_hash, sha256
from truepatch.base.user_files import user_path
from truepatch.methods.harness.definition import checked_name
from truepatch.methods.harness.outcome import Outcome
from truepatch.oracle.claims.claim import Claim, check_claim
from truepatch.oracle.claims.handed_in import HandedIn
from truepatch.oracle.claims.recorded import SiteWriter
from truepatch.oracle.scoring.estimates import sites_named_by
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.workspace import has_same_tokens
from truepatch.records.types import CUSTOM, ESTIMATED_FLOPS, MethodInfo, Parameter
from truepatch.tasks.splits import Splits
from truepatch.tasks.task import Task

if TYPE_CHECKING:
    from truepatch.methods.harness.discovery import MethodFile
    from truepatch.oracle.engine.model import Model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entrant:
    """One claim that is to be made in one cell. Enough is known of it to name its record."""

    cell: Cell
    method: MethodInfo
    make_claim: Callable[[], Outcome]
    seed: int = 0
    origin: Literal["harness", "handed-in"] = "handed-in"
    is_repeatable: bool = True
    """Whether its method, parameters and seed settle its claim, so that an earlier record stands for it."""
    checks: Sequence[str] = ()
    """The comparisons with the oracle that its method asks for."""
    keeps_directions: bool = True


def enter_method(cell: Cell, file: "MethodFile", parameters: Mapping[str, Any], seed: int) -> Entrant:
    """Enter a method, which is to be run with all of these parameters."""
    # No hash can cover all that a user's code reads, nor all that lies beside a file that is named.
    is_repeatable = file.version is not None and not _named_paths(parameters)
    method, run = _describe_method(cell, file, parameters), partial(_run_method, cell, file, parameters, seed)
    return Entrant(cell, method, run, seed, "harness", is_repeatable, file.method.checks)


def _run_method(cell: Cell, file: "MethodFile", parameters: Mapping[str, Any], seed: int) -> Outcome:
    from truepatch.methods.harness.execution import execute_and_swap

    model, task = cell.load_model(), cell.task
    if cell.oracle and task.pairs:
        require_same_tokens(task, model, cell.splits)
    log.info("Running %s on %s (%s path)", file.method.name, task.name, "fast" if model.weights else "hooks")
    return execute_and_swap(file, parameters, lambda: cell.workspace.model, cell.splits, seed, cell.track)


def require_same_tokens(task: Task, model: "Model", splits: Splits) -> None:
    """Refuse an oracle whose file an earlier release read otherwise."""
    if not has_same_tokens(task, model.tokenizer, splits):
        raise TruepatchError(
            f"The oracle of {task.name} has other tokens than its file gives now. Rebuild it with "
            "`truepatch oracle --force`, or choose another --out."
        )


def enter_claim(
    cell: Cell, claim: HandedIn, source: str, name: str, parameters: Mapping[str, Parameter], seed: int
) -> Entrant:
    """Enter a claim that was computed elsewhere. `source` says where it came from, for messages."""
    assert cell.oracle
    if claim.directions is not None:
        raise TruepatchError(
            f"{source}: swapping directions needs the model. Return the claim from a method, and run that."
        )
    try:
        checked = claim.check_against(cell.oracle, cell.workspace.ref)
    except TruepatchError as error:
        raise TruepatchError(f"{source}: {error}") from error
    # It has no source but itself, as it is stored.
    writer = SiteWriter(cell.oracle)
    (entry,) = writer.claims([checked], [sites_named_by(checked, cell.oracle.explain.effects())])
    stored = {key: value for key, value in entry.items() if value is not False}
    digest = json_hash(stored | {key: sha256(values.tobytes()) for key, values in writer.arrays.items()})
    method: MethodInfo = {
        "name": checked_name(name),
        "family": CUSTOM,
        "citation": "",
        "parameters": dict(parameters),
        "source_sha256": digest,
        "version": None,
        "file": None,
        "summary": None,
        "fidelity": None,
    }
    return Entrant(cell, method, lambda: Outcome("ok", claims=[checked]), seed)


def enter_oracle(cell: Cell, file: "MethodFile") -> Entrant:
    """Enter the oracle's effects as the claim of a method that would only repeat the oracle's computation."""

    def make_claim() -> Outcome:
        assert cell.oracle
        claim = check_claim(
            Claim(cell.oracle.explain.effects().astype(np.float32)), cell.site_names, cell.track
        )
        flops = _estimate_flops(cell, file)
        return Outcome(
            "ok", None, [claim], {"source": "the oracle's own computation", ESTIMATED_FLOPS: flops}
        )

    return Entrant(cell, _describe_method(cell, file, file.method.defaults), make_claim)


def _estimate_flops(cell: Cell, file: "MethodFile") -> float | None:
    """Estimate a pair's mean cost from one pair: work goes with the tokens from the first difference on."""
    from truepatch.methods.harness.execution import execute_and_swap

    pairs = cell.splits.explain
    tokens = np.array([len(pair.corrupt_ids) - pair.shared for pair in pairs])
    usual = np.abs(tokens - tokens.mean()).argmin()
    one = Splits((pairs[usual],), ())
    cost = execute_and_swap(file, file.method.defaults, cell.load_model, one, 0, cell.track).cost
    return float(cost["flops"] * tokens.mean() / tokens[usual]) if cost else None


def named_files(parameters: Mapping[str, Any]) -> dict[str, Path]:
    return {key: path for key, path in _named_paths(parameters).items() if path.is_file()}


def _named_paths(parameters: Mapping[str, Any]) -> dict[str, Path]:
    paths = {key: user_path(value) for key, value in parameters.items() if isinstance(value, str) and value}
    # os.path.exists, unlike Path's, takes text that is too long for a path.
    return {key: path for key, path in paths.items() if os.path.exists(path)}  # noqa: PTH110


def _describe_method(cell: Cell, file: "MethodFile", parameters: Mapping[str, Any]) -> MethodInfo:
    # A parameter that names a file counts as source, so that editing the file makes a new record.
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
        "fidelity": file.method.find_fidelity(cell.track, parameters),
    }
