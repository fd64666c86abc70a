"""Scoring the committed records again, from their raw claims and with no model."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from truepatch.api.inventory import validate
from truepatch.base.errors import TruepatchError, quote
from truepatch.oracle import store as oracle_store
from truepatch.oracle.claims.directions import Swaps
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.core.models import pinned_name
from truepatch.oracle.scoring.agreement import CHECKS, PREFIX, run_checks
from truepatch.oracle.scoring.circuit_scores import ClaimedCircuits, why_no_circuits
from truepatch.oracle.scoring.estimates import noise_ceiling, score_claims, score_swaps
from truepatch.pipeline import robustness
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.workspace import Workspace
from truepatch.records import store as record_store
from truepatch.records.documents import TRIALS, json_files
from truepatch.records.measurement import measurement_of
from truepatch.records.rates import clamped_rates, success_rates
from truepatch.records.store import read_arrays
from truepatch.records.types import Record
from truepatch.records.upgrade import later_scores
from truepatch.repro.committed import hashes

_TOLERANCE = 2e-4
"""Replicates have four decimals."""


def check_committed(seed: int | None, device: str, models: Sequence[str] | None) -> list[dict[str, Any]]:
    """Return a report for each file. Given a seed, the whole oracles are also sampled on their models."""
    committed = sorted({path.parent.name for path in oracle_store.COMMITTED.glob("*/*")})
    for model in models or ():
        if (pinned_name(model) or model) not in committed:
            raise TruepatchError(
                f"{quote(model)} has no committed oracle. Choose from: {', '.join(committed)}."
            )
    oracles, problems = validate(oracle_store.COMMITTED), list(hashes.differences())
    table = {"path": str(hashes.TABLE), "valid": not problems, "error": "\nerror: ".join(problems) or None}
    reports = [table, *oracles, *_rescore_committed()]
    if seed is None:
        return reports
    from truepatch.repro.committed.recompute import recompute

    whole = (Path(report["path"]) for report in oracles if report["valid"])
    folders = [path.parent for path in whole if path.name == oracle_store.MANIFEST]
    chosen = {pinned_name(model) or model for model in models or committed}
    return reports + recompute([folder for folder in folders if folder.parts[-3] in chosen], seed, device)


def _rescore_committed() -> list[dict[str, Any]]:
    reports = []
    load_once = cache(oracle_store.load_oracle)
    for path in json_files(record_store.COMMITTED):
        folder = oracle_store.COMMITTED / path.parent.relative_to(record_store.COMMITTED)
        try:
            if path.name.startswith(TRIALS.prefix):
                recount(path)
            elif path.name == robustness.FILE_NAME:  # only the model could give its numbers again
                robustness.MEASURED.read(path)
            else:
                rescore_circuits(rescore(path, oracle := load_once(folder)), oracle)
            reports.append({"path": str(path), "valid": True, "error": None})
        except TruepatchError as error:
            reports.append({"path": str(path), "valid": False, "error": str(error)})
    return reports


def rescore(path: Path, oracle: oracle_store.Oracle) -> Record:
    """Return the record, whose claim must give its site scores and swaps, as far as it has them."""
    record = record_store.read_record(path)
    if record["oracle"]["sha256"] != oracle.sha256:
        raise TruepatchError(f"{path}: was scored against another oracle. Run `truepatch repro suite`.")
    values, diagnostics = read_recorded(record), record["diagnostics"]
    swaps = Swaps.stored(record["swaps"], read_arrays(record)) if record["swaps"] else None
    checks = [name for name in CHECKS if PREFIX + name in diagnostics]
    parts = [record["scores"], record["swaps"]]
    later = later_scores(record["scores"]) | later_scores(record["swaps"])
    again = [
        _without(score_claims(values.claims, oracle, swaps) if values.claims else None, later),
        _without(score_swaps(swaps, oracle) if swaps else None, later),
        diagnostics | (run_checks(checks, values.named[0], oracle.explain.effects()) if checks else {}),
        record["oracle"]["noise_ceiling"] and noise_ceiling(oracle),
    ]
    stored = [
        *(_without(part, {"circuit", *later}) for part in parts),
        diagnostics,
        record["oracle"]["noise_ceiling"],
    ]
    if not _close(again, stored):
        raise TruepatchError(f"{path}: its claim now gets other scores. Run `truepatch repro suite`.")
    return record


def _without(part: Any, scores: set[str]) -> Any:
    """Return a part of a record with no trace of these scores."""
    if not isinstance(part, dict):
        return part
    return {key: _without(value, scores) for key, value in part.items() if key not in scores}


def rescore_circuits(record: Record, oracle: oracle_store.Oracle) -> None:
    """Require that its circuit scores are measured, of its own claim, and what any stored errors give."""
    cell = Cell(Workspace(record["model"]["name"], None, oracle_store.COMMITTED), None, oracle.track, oracle)
    if not oracle.track.has_circuits or why_no_circuits(claims := read_recorded(record).claims):
        return
    stored = measurement_of(record)
    later = later_scores(stored.scores)
    if (
        stored.scores is None
        or not cell.is_current(stored)
        or stored.scores["claim"] != ClaimedCircuits(claims, cell.sha256).sha256
        or stored.scores["best_known"] != (cell.best_known and cell.best_known.sha256)
        or not _close(_without(cell.score_errors(stored).scores, later), _without(stored.scores, later))
    ):
        raise TruepatchError(
            f"{record['path']}: its circuit scores are missing or outdated. Run `make data`."
        )


def recount(path: Path) -> None:
    trials = TRIALS.read(path)
    again: list[Any] = [success_rates(trials["trials"])]
    stored: list[Any] = [trials["rates"]]
    if clamped := trials.get("clamped"):
        again.append(clamped_rates(clamped["trials"]))
        stored.append(clamped["rates"])
    if not _close(again, stored):
        raise TruepatchError(f"{path}: its trials now give other rates. Run `truepatch repro suite`.")


def _close(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_close(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_close, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, abs_tol=_TOLERANCE)
    return bool(first == second)
