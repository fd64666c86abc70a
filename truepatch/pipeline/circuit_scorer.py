"""Circuit scores for the claims on one oracle: measured on the model, or found among records."""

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
from truepatch.records.documents import ADDED_SCORES
from truepatch.records.store import added_scores, added_scores_path, as_record
from truepatch.records.types import FULL_PRECISION, AddedFields, CircuitErrors, CircuitScores, Record
from truepatch.records.upgrade import NO_CIRCUITS
from truepatch.records.validation import looks_like_record
from truepatch.tasks.task import Task

log = logging.getLogger(__name__)

NOT_ASKED_FOR = "--no-measure was given; without it, `truepatch score` measures them"


class CircuitScorer:
    """Where a method gives text in place of scores, that is the reason why there are none."""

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

    def scored(self, errors: CircuitErrors | str) -> CircuitScores | str:
        if isinstance(errors, str):
            return errors
        best = self.best_known
        curve = BestCurve(best.sha256, np.array(best.document["recovery"])) if best else None
        return score_circuits(errors, curve, self._oracle.track)

    def scores(
        self, claims: Sequence[CheckedClaim], measure: bool, force: bool = False
    ) -> CircuitScores | str:
        """Score the claims' circuits. Any record's measurement of the same ones is reused, unless `force`."""
        if reason := self.why_not(claims):
            return reason
        found = self._measured_before(ClaimedCircuits(claims, self._oracle.sha256).sha256)
        if not measure:
            return found or NOT_ASKED_FOR
        return found if found and self.is_current(found) and not force else self.scored(self._run(claims))

    def add_to(self, record: Record, measure: bool, path: Path | None = None) -> CircuitScores | str:
        """Bring the record's circuit scores up to date, in a file beside it or at `path`, and return them.

        The model is run only with `measure`.
        """
        if record["scores"] is None:
            return "the record has no claim"
        present = record["scores"]["circuit"]
        if present and self.is_current(present):
            return present
        path, added = path or added_scores_path(record), added_scores(record)
        claims, errors = read_recorded(record).claims, added["errors"] if added else None
        if errors is None and measure:
            require_writable(path.parent)
            if isinstance(found := self._run(claims), str):
                return present or found
            errors = found
        circuit = self.scored(errors) if errors else self.scores(claims, measure=False)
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

    def _measured_before(self, claim: str) -> CircuitScores | None:
        """Find a measurement of these circuits that was made in the workspace's precision."""
        folders, found = self._workspace.record_folders(self._oracle), []
        for path in (path for folder in folders for path in sorted(folder.glob("*.json"))):
            if claim.encode() not in path.read_bytes():  # far quicker than parsing every record
                continue
            with suppress(TruepatchError):  # a damaged file has nothing to offer
                if ADDED_SCORES.matches(document := read_json(path)):
                    found.append((ADDED_SCORES.checked(document, path)["circuit"], FULL_PRECISION))
                elif looks_like_record(document) and (record := as_record(document, path))["scores"]:
                    circuit = record["scores"] and record["scores"]["circuit"]
                    found += [(circuit, record["engine"].get("dtype", FULL_PRECISION))] if circuit else []
        wanted = ("measured", claim, self._workspace.dtype)
        same = [circuit for circuit, dtype in found if (circuit["source"], circuit["claim"], dtype) == wanted]
        return max(same, key=self.is_current, default=None)
