"""A cell: one model, task and track, with the pairs and the oracle on which claims are made and scored."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from truepatch.base.errors import TruepatchError
from truepatch.oracle.circuit_store import BestKnown, find_best_known
from truepatch.oracle.store import Oracle
from truepatch.pipeline.workspace import Workspace
from truepatch.records.measurement import NO_CIRCUITS
from truepatch.records.tracks import NODES, Track
from truepatch.tasks.splits import Splits
from truepatch.tasks.task import Task

if TYPE_CHECKING:
    from truepatch.oracle.engine.model import Model
    from truepatch.oracle.measure.circuits import CircuitRunner


class Cell:
    """All that the stages of a run read. The model is loaded only when one of them asks for it."""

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
        return self.workspace.circuit_runner(self.load_model(), self.track, self.whole_splits.heldout)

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
