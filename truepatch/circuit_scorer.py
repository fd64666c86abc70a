"""Circuit scores for the claims on one oracle: measured on the model, found among records, or predicted."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from truepatch.base import provenance
from truepatch.base.errors import TruepatchError
from truepatch.base.storage import require_writable
from truepatch.base.user_files import read_json
from truepatch.oracle.circuit_store import BEST_KNOWN, EMULATOR, BestKnown, EmulatorDocument, StoredPart
from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.scoring.circuit_scores import (
    BestCurve,
    ClaimedCircuits,
    Spread,
    score_circuits,
    why_no_circuits,
)
from truepatch.oracle.scoring.emulator import Emulator
from truepatch.oracle.scoring.emulator_tests import spread_of, why_untrusted
from truepatch.oracle.store import Oracle
from truepatch.records.documents import ADDED_SCORES
from truepatch.records.store import added_scores, added_scores_path, as_record
from truepatch.records.types import AddedFields, CircuitErrors, CircuitScores, Record
from truepatch.records.upgrade import NO_CIRCUITS
from truepatch.records.validation import looks_like_record
from truepatch.tasks.task import Task
from truepatch.workspace import Workspace

log = logging.getLogger(__name__)

_TO_MEASURE = "`truepatch score --measure` runs the model"


class CircuitScorer:
    """Where a method gives text in place of scores, that is the reason why there are none."""

    def __init__(self, workspace: Workspace, oracle: Oracle, task: Task | None = None) -> None:
        """`task` is needed only if no stored oracle holds all of its held-out pairs."""
        self._workspace, self._oracle, self._task = workspace, oracle, task

    @cached_property
    def best_known(self) -> StoredPart[BestKnown] | None:
        return BEST_KNOWN.find(self._oracle, self._workspace.circuit_folders(self._oracle))

    @cached_property
    def emulator(self) -> StoredPart[EmulatorDocument] | None:
        return EMULATOR.find(self._oracle, self._workspace.circuit_folders(self._oracle))

    def why_not(self, claims: Sequence[CheckedClaim] = ()) -> str | None:
        if not self._oracle.track.has_circuits:
            return NO_CIRCUITS
        if "experiment" in self._oracle.manifest["conventions"]:
            return "the oracle was built with options, and circuits are run without any"
        return why_no_circuits(claims)

    def scored(self, errors: CircuitErrors | str, spread: Spread | None = None) -> CircuitScores | str:
        if isinstance(errors, str):
            return errors
        best = self.best_known
        curve = BestCurve(best.sha256, np.array(best.document["recovery"])) if best else None
        return score_circuits(errors, curve, spread, self._oracle.track)

    def measure(self, claims: Sequence[CheckedClaim]) -> CircuitErrors | str:
        if reason := self.why_not(claims):
            return reason
        if self._task is None and self._workspace.whole_splits(self._oracle) is None:
            return "they need all held-out pairs; build the task's node oracle with `truepatch oracle`"
        runner = self._workspace.circuit_runner(self._oracle, self._task)
        return runner.errors(ClaimedCircuits(claims, self._oracle.sha256))

    def without_model(self, claims: Sequence[CheckedClaim]) -> CircuitScores | str:
        """A measurement of the same circuits if any record has one, and otherwise a prediction."""
        if reason := self.why_not(claims):
            return reason
        circuits = ClaimedCircuits(claims, self._oracle.sha256)
        if found := self._measured_before(circuits.sha256):
            return found
        if not (stored := self.emulator):
            return f"this oracle has no emulator; {_TO_MEASURE}"
        if reason := why_untrusted(stored.document["tests"]):
            return f"{reason}; {_TO_MEASURE}"
        errors = Emulator(stored.document, stored.arrays).errors(circuits)
        return self.scored(errors, spread_of(stored.document["tests"], stored.sha256))

    def add_to(self, record: Record, measure: bool, path: Path | None = None) -> CircuitScores | str:
        """The record's circuit scores, brought up to date in a file beside it or at `path`.

        The model is run only with `measure`. A measurement is never replaced by a prediction.
        """
        if record["scores"] is None:
            return "the record has no claim"
        present = record["scores"]["circuit"]
        measured = present if present and present["source"] == "measured" else None
        if measured and self._is_current(measured):
            return measured
        path, added = path or added_scores_path(record), added_scores(record)
        errors = added["errors"] if added else None
        if errors is None and measure:
            require_writable(path.parent)
            if isinstance(found := self.measure(read_recorded(record).claims), str):
                return present or found
            errors = found
        circuit = (
            self.scored(errors) if errors else measured or self.without_model(read_recorded(record).claims)
        )
        if isinstance(circuit, str):
            return present or circuit
        if circuit != present:
            fields: AddedFields = {
                "record": record["fingerprint"],
                "circuit": circuit,
                "errors": errors,
                **provenance.stamp(),
            }
            ADDED_SCORES.write(fields, path)
            log.info("Wrote %s", path)
        return circuit

    def _is_current(self, circuit: CircuitScores) -> bool:
        return self.best_known is None or circuit["best_known"] == self.best_known.sha256

    def _measured_before(self, claim: str) -> CircuitScores | None:
        folders, found = self._workspace.record_folders(self._oracle), []
        for path in (path for folder in folders for path in sorted(folder.glob("*.json"))):
            if claim.encode() not in path.read_bytes():  # far quicker than parsing every record
                continue
            with suppress(TruepatchError):  # a damaged file has nothing to offer
                if ADDED_SCORES.matches(document := read_json(path)):
                    found.append(ADDED_SCORES.checked(document, path)["circuit"])
                elif looks_like_record(document) and (scores := as_record(document, path)["scores"]):
                    found += [scores["circuit"]] if scores["circuit"] else []
        measured = [
            circuit for circuit in found if (circuit["source"], circuit["claim"]) == ("measured", claim)
        ]
        return max(measured, key=self._is_current, default=None)
