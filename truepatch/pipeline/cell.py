"""A cell: one model, task and track, with its pairs, its oracle, and the circuit scores of claims there."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from truepatch.base.errors import ModelUnavailableError, TruepatchError
from truepatch.base.storage import require_writable
from truepatch.oracle.circuit_store import BestKnown, find_best_known
from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.planted.key import Key, find_key
from truepatch.oracle.scoring.circuit_scores import (
    BestCurve,
    ClaimedCircuits,
    Helpers,
    score_circuits,
    why_no_circuits,
)
from truepatch.oracle.store import Oracle
from truepatch.pipeline.workspace import Workspace
from truepatch.records.measurement import NO_CIRCUITS, Measurement, measurement_of
from truepatch.records.store import find_measurements, update_record
from truepatch.records.tracks import NODES, Track
from truepatch.records.types import Record
from truepatch.records.upgrade import later_scores
from truepatch.tasks.builtin.planted import list_pairs
from truepatch.tasks.splits import MIN_PAIRS, Splits
from truepatch.tasks.task import Task

if TYPE_CHECKING:
    from truepatch.oracle.engine.model import Model
    from truepatch.oracle.measure.circuits import CircuitRunner

log = logging.getLogger(__name__)

_NOT_ASKED_FOR = "--no-measure was given; without it, `truepatch score` measures them"
_NO_MODEL = "the model could not be loaded; the same command measures them once it can"


class Cell:
    """Where a claim is made and scored. The model is loaded only when a stage of the run needs it."""

    def __init__(
        self, workspace: Workspace, task: Task | None, track: Track, source: Oracle | Splits
    ) -> None:
        """`source` is the oracle; or for a run with none, all of the task's pairs.

        A stored record can be checked without its task, whose file may be gone.
        """
        self.workspace, self._task, self.track, self._source = workspace, task, track, source
        self.oracle = source if isinstance(source, Oracle) else None
        self.splits = source.splits if isinstance(source, Oracle) else source.take(track.oracle_pairs)
        """The pairs that an oracle has, or would have. A method gets all but the held-out ones."""
        self.sha256 = source.sha256

    @classmethod
    def with_oracle(
        cls, workspace: Workspace, task: Task, track: Track, tolerance: float | None = None
    ) -> "Cell":
        """Make a cell with its oracle, which is built if it is missing."""
        return cls(workspace, task, track, workspace.find_or_build_oracle(task, track, tolerance))

    @classmethod
    def without_oracle(
        cls, workspace: Workspace, task: Task, track: Track, splits: Splits | None = None
    ) -> "Cell":
        """Make a cell in which only circuits can be scored. By default it has an oracle's splits."""
        track.require("circuits")
        if task.experiment.options:
            raise TruepatchError(
                "Circuits are run with none of a spec's options. Give its task in place of it."
            )
        if splits is None and (stored := workspace.find_oracle(task, NODES)):
            workspace.model_of(stored)
            splits = stored.splits
        return cls(workspace, task, track, splits or workspace.draw_splits(task))

    @property
    def task(self) -> Task:
        assert self._task is not None
        return self._task

    def load_model(self) -> "Model":
        """Return the model, which is loaded again if a method has altered it."""
        return self.workspace.model_of(self.oracle) if self.oracle else self.workspace.model

    def circuit_runner(self) -> "CircuitRunner":
        return self.workspace.circuit_runner(self.load_model(), self.track, self.whole_splits)

    @cached_property
    def site_names(self) -> list[str]:
        if self.oracle:
            return self.oracle.sites
        from truepatch.oracle.engine.tracks import track_sites

        return [site.name for site in track_sites(self.load_model(), self.track, self.splits.explain)]

    @cached_property
    def folder(self) -> Path:
        """Where its records are written."""
        if self.oracle:
            return self.workspace.record_folders(self.oracle)[0]
        return self.workspace.folder("claims", self.task, self.track)

    @cached_property
    def best_known(self) -> BestKnown | None:
        if self.oracle is None:
            return None
        return find_best_known(self.oracle, self.workspace.circuit_folders(self.oracle))

    @cached_property
    def key(self) -> Key | None:
        """The key of a planted model. It holds of its nodes, on its own task's pairs."""
        ref, options = self.workspace.ref, self._task and self._task.experiment.options
        if ref.loaded or not ref.is_local or options:
            return None
        given, own = (
            {(pair.clean, pair.corrupt, pair.answer, pair.distractor) for pair in pairs}
            for pairs in (self.splits.explain, list_pairs("explain"))
        )
        has_bos = not (self._task and self._task.reading.no_bos)
        key = find_key(Path(ref.source)) if given == own and has_bos else None
        return key if key and {*key["decoys"]} <= {*self.site_names} else None

    @cached_property
    def helpers(self) -> Helpers:
        """The sites that help. A run that needs no oracle takes them from one if there is one."""
        oracle = self.oracle or self._find_oracle_of_its_pairs()
        if oracle:
            return Helpers(oracle.explain.effects() > 0, "oracle")
        from truepatch.oracle.measure.circuits import estimate_helpers

        return estimate_helpers(self.load_model(), self.track, self.splits.explain)

    def _find_oracle_of_its_pairs(self) -> Oracle | None:
        if self.task.pairs and len(self.task.pairs) < MIN_PAIRS:
            return None
        oracle = self.workspace.find_oracle(self.task, self.track)
        fits = oracle and self.whole_splits.holds(oracle.splits) and oracle.sites == self.site_names
        return oracle if fits else None

    @cached_property
    def why_no_circuits(self) -> str | None:
        """Why no claim here has circuit scores, if that is so."""
        if not self.track.has_circuits:
            return NO_CIRCUITS
        if self.oracle and "experiment" in self.oracle.manifest["conventions"]:
            return "the oracle was built with options, and circuits are run without any"
        if self.oracle and self._task is None and not self.workspace.find_whole_splits(self.oracle):
            return "they need all held-out pairs; build the task's node oracle with `truepatch oracle`"
        return None

    @cached_property
    def whole_splits(self) -> Splits:
        """All of the task's pairs. Circuits run on all held-out ones, though an oracle may have only some."""
        if isinstance(self._source, Splits):
            return self._source
        if stored := self.workspace.find_whole_splits(self._source):
            return stored
        from truepatch.oracle.measure.build import redraw_splits

        return redraw_splits(self.load_model(), self.task, self.splits)

    def measure_circuits(
        self, claims: Sequence[CheckedClaim], measure: bool = True, force: bool = False
    ) -> Measurement:
        """Score the claims' circuits, running the model only with `measure`.

        Any record's measurement of the same circuits in the same precision is reused, unless `force`.
        """
        if reason := self.why_no_circuits or why_no_circuits(claims):
            return Measurement(reason=reason)
        claimed = ClaimedCircuits(claims, self.sha256)
        found = None if measure and force else self._find_measurement(claimed)
        if found and self.is_current(found) and found.has_worst_case:
            return found
        if not measure:
            return found or Measurement(reason=_NOT_ASKED_FOR)
        try:
            runner = self.circuit_runner()
        except ModelUnavailableError as error:
            log.warning("%s", error)
            return self._find_measurement(claimed) or Measurement(reason=_NO_MODEL)
        return self.score_errors(runner.measure(claimed, self.helpers, found.errors if found else None))

    def update_circuits(self, record: Record, measure: bool) -> Record:
        """Bring a record's circuit scores up to date in its file, and return it."""
        present = measurement_of(record)
        can_add_scores = present.errors and later_scores(present.scores)
        is_whole = self.is_current(present) and present.has_worst_case and not can_add_scores
        if record["scores"] is None or is_whole:
            return record
        if present.errors and (present.has_worst_case or not measure):
            found = self.score_errors(present)
        else:
            claims = read_recorded(record).claims
            if measure and not (self.why_no_circuits or why_no_circuits(claims)):
                require_writable(record["path"].parent)
            found = self.measure_circuits(claims, measure)
        # A reason never replaces scores, and replaces another reason only after an attempt to measure.
        is_better = found.scores or (measure and not present.scores)
        return update_record(record, found) if is_better and found != present else record

    def score_errors(self, measurement: Measurement) -> Measurement:
        """Give a measurement the scores that its errors now earn, if it has any errors."""
        if measurement.errors is None:
            return measurement
        best = self.best_known
        curve = BestCurve(best.sha256, np.array(best.document["recovery"])) if best else None
        return replace(measurement, scores=score_circuits(measurement.errors, curve, self.track))

    def is_current(self, measurement: Measurement) -> bool:
        """Say whether it has measured scores, which rest on the best-known circuits if there are any."""
        if measurement.scores is None or measurement.scores["source"] != "measured":
            return False
        return self.best_known is None or measurement.scores["best_known"] == self.best_known.sha256

    def _find_measurement(self, claimed: ClaimedCircuits) -> Measurement | None:
        def rank(one: Measurement) -> tuple[bool, ...]:
            return one.has_worst_case, self.is_current(one), bool(one.errors)

        folders = self.workspace.record_folders(self.oracle) if self.oracle else []
        found = [
            self.score_errors(one) for one in find_measurements(folders, claimed.sha256, self.workspace.dtype)
        ]
        return max(found, key=rank, default=None)
