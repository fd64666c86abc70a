"""Circuit scores for the claims on one oracle: measured on the model, or found among records."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from truepatch.base.storage import require_writable
from truepatch.oracle.circuit_store import BestKnown, find_best_known
from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.scoring.circuit_scores import (
    BestCurve,
    ClaimedCircuits,
    score_circuits,
    why_no_circuits,
)
from truepatch.oracle.store import Oracle
from truepatch.pipeline.workspace import Workspace
from truepatch.records.measurement import NO_CIRCUITS, Measurement, measurement_of
from truepatch.records.store import find_measurements, update_record
from truepatch.records.types import CircuitErrors, CircuitScores, Record
from truepatch.tasks.task import Task

log = logging.getLogger(__name__)

NOT_ASKED_FOR = "--no-measure was given; without it, `truepatch score` measures them"


class CircuitScorer:
    def __init__(self, workspace: Workspace, oracle: Oracle, task: Task | None = None) -> None:
        """`task` is needed only if no stored oracle holds all of its held-out pairs."""
        self._workspace, self._oracle, self._task = workspace, oracle, task

    @cached_property
    def best_known(self) -> BestKnown | None:
        return find_best_known(self._oracle, self._workspace.circuit_folders(self._oracle))

    def why_not(self, claims: Sequence[CheckedClaim] = ()) -> str | None:
        if not self._oracle.track.has_circuits:
            return NO_CIRCUITS
        if "experiment" in self._oracle.manifest["conventions"]:
            return "the oracle was built with options, and circuits are run without any"
        return why_no_circuits(claims)

    def scored(self, errors: CircuitErrors | str) -> Measurement:
        if isinstance(errors, str):
            return Measurement(reason=errors)
        best = self.best_known
        curve = BestCurve(best.sha256, np.array(best.document["recovery"])) if best else None
        return Measurement(score_circuits(errors, curve, self._oracle.track), errors)

    def scores(self, claims: Sequence[CheckedClaim], measure: bool, force: bool = False) -> Measurement:
        """Score the claims' circuits. Any record's measurement of the same ones is reused, unless `force`."""
        if reason := self.why_not(claims):
            return Measurement(reason=reason)
        found = self._measured_before(ClaimedCircuits(claims, self._oracle.sha256).sha256)
        if not measure:
            return found or Measurement(reason=NOT_ASKED_FOR)
        if found and found.scores and self.is_current(found.scores) and not force:
            return found
        return self.scored(self._run(claims))

    def add_to(self, record: Record, measure: bool, path: Path | None = None) -> Record:
        """Bring the record's circuit scores up to date, in its file or in a copy at `path`, and return it.

        The model is run only with `measure`.
        """
        present = measurement_of(record)
        if record["scores"] is None or (present.scores and self.is_current(present.scores)):
            return record
        claims = read_recorded(record).claims
        if present.errors:
            found = self.scored(present.errors)
        elif measure:
            require_writable((path or record["path"]).parent)
            found = self.scored(self._run(claims))
        else:
            found = self.scores(claims, measure=False)
        if found.scores in (None, present.scores):
            return record
        return update_record(record, found, path=path)

    def is_current(self, circuit: CircuitScores) -> bool:
        """Whether the scores are measured, and rest on the best-known circuits if there are any."""
        best = self.best_known
        return circuit["source"] == "measured" and (best is None or circuit["best_known"] == best.sha256)

    def _run(self, claims: Sequence[CheckedClaim]) -> CircuitErrors | str:
        if reason := self.why_not(claims):
            return reason
        if self._task is None and self._workspace.whole_splits(self._oracle) is None:
            return "they need all held-out pairs; build the task's node oracle with `truepatch oracle`"
        runner = self._workspace.circuit_runner(self._oracle, self._task)
        return runner.errors(ClaimedCircuits(claims, self._oracle.sha256))

    def _measured_before(self, claim: str) -> Measurement | None:
        """Find a measurement of these circuits that was made in the workspace's precision."""
        found = find_measurements(self._workspace.record_folders(self._oracle), claim, self._workspace.dtype)
        return max(
            found,
            key=lambda one: (bool(one.scores and self.is_current(one.scores)), bool(one.errors)),
            default=None,
        )
