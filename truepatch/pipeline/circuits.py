"""A claim's circuit scores: found among records, or measured on the model."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from truepatch.base.errors import ModelUnavailableError
from truepatch.base.storage import require_writable
from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.scoring.circuit_scores import (
    BestCurve,
    ClaimedCircuits,
    score_circuits,
    why_no_circuits,
)
from truepatch.pipeline.cell import Cell
from truepatch.records.measurement import Measurement, measurement_of
from truepatch.records.store import find_measurements, update_record
from truepatch.records.types import Record

log = logging.getLogger(__name__)

_NOT_ASKED_FOR = "--no-measure was given; without it, `truepatch score` measures them"
_NO_MODEL = "the model could not be loaded; the same command measures them once it can"


def measure_circuits(
    cell: Cell, claims: Sequence[CheckedClaim], measure: bool = True, force: bool = False
) -> Measurement:
    """Score the claims' circuits, running the model only with `measure`.

    Any record's measurement of the same circuits in the same precision is reused, unless `force`.
    """
    if reason := cell.why_no_circuits or why_no_circuits(claims):
        return Measurement(reason=reason)
    claimed = ClaimedCircuits(claims, cell.sha256)
    found = None if measure and force else _find_measurement(cell, claimed)
    if found and is_current(cell, found):
        return found
    if not measure:
        return found or Measurement(reason=_NOT_ASKED_FOR)
    try:
        runner = cell.circuit_runner()
    except ModelUnavailableError as error:
        log.warning("%s", error)
        return found or Measurement(reason=_NO_MODEL)
    return score_errors(cell, runner.measure(claimed))


def update_circuits(cell: Cell, record: Record, measure: bool) -> Record:
    """Bring a record's circuit scores up to date in its file, and return it."""
    present = measurement_of(record)
    if record["scores"] is None or is_current(cell, present):
        return record
    if present.errors:
        found = score_errors(cell, present)
    else:
        if measure:
            require_writable(record["path"].parent)
        found = measure_circuits(cell, read_recorded(record).claims, measure)
    # A reason never replaces scores, and replaces another reason only after an attempt to measure.
    is_better = found.scores or (measure and not present.scores)
    return update_record(record, found) if is_better and found != present else record


def score_errors(cell: Cell, measurement: Measurement) -> Measurement:
    """Give a measurement the scores that its errors now earn, if it has any errors."""
    if measurement.errors is None:
        return measurement
    best = cell.best_known
    curve = BestCurve(best.sha256, np.array(best.document["recovery"])) if best else None
    return replace(measurement, scores=score_circuits(measurement.errors, curve, cell.track))


def is_current(cell: Cell, measurement: Measurement) -> bool:
    """Say whether it has measured scores, which rest on the cell's best-known circuits if there are any."""
    if measurement.scores is None or measurement.scores["source"] != "measured":
        return False
    return cell.best_known is None or measurement.scores["best_known"] == cell.best_known.sha256


def _find_measurement(cell: Cell, claimed: ClaimedCircuits) -> Measurement | None:
    folders = cell.workspace.record_folders(cell.oracle) if cell.oracle else []
    found = [
        score_errors(cell, one) for one in find_measurements(folders, claimed.sha256, cell.workspace.dtype)
    ]
    return max(found, key=lambda one: (is_current(cell, one), bool(one.errors)), default=None)
