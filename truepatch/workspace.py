"""One model and one output folder: where oracles and records are found and kept."""

import logging
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from truepatch.base.errors import TruepatchError, shorten
from truepatch.base.user_files import PathOrName, user_path
from truepatch.oracle.circuit_store import SUFFIX
from truepatch.oracle.core.models import (
    PINNED_LATER,
    ModelOrName,
    ModelRef,
    checked_dtype,
    pinned_name,
    resolve_model,
    unpinned_model,
)
from truepatch.oracle.store import COMMITTED, Oracle, load_oracle
from truepatch.records.store import COMMITTED as COMMITTED_RECORDS
from truepatch.records.tracks import EDGES, NODES, Track
from truepatch.records.types import FULL_PRECISION, Engine
from truepatch.tasks.experiment import WHOLE_ANSWER
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.splits import Splits
from truepatch.tasks.task import Task

if TYPE_CHECKING:
    from truepatch.oracle.engine.model import Model
    from truepatch.oracle.measure.build import Build
    from truepatch.oracle.measure.circuits import CircuitRunner

log = logging.getLogger(__name__)


def model_ref(model: ModelOrName, revision: str | None = None) -> ModelRef:
    if isinstance(model, ModelRef):
        return model
    if isinstance(model, str | PathLike):
        return resolve_model(str(model), revision)
    if revision:
        raise TruepatchError("A loaded model has no revisions. Leave out revision.")
    from truepatch.oracle.engine.in_memory import reference_to

    return reference_to(model)


class Workspace:
    """The model is loaded, and torch imported, only when something needs them."""

    def __init__(
        self,
        model: ModelOrName,
        revision: str | None,
        out: PathOrName,
        device: str = "cpu",
        dtype: str = FULL_PRECISION,
        *,
        committed: bool = True,
    ) -> None:
        """Without `committed`, only the oracles under `out` are seen."""
        self.ref = model_ref(model, revision)
        if self.ref.loaded and device == "cpu":  # the default, so it runs where it is
            device = str(self.ref.loaded[0].device)
        self.out = user_path(out)
        if self.ref.name in PINNED_LATER and not self.ref.is_local:
            earlier = unpinned_model(model if isinstance(model, str) else self.ref.name, revision)
            if any((self.out / kind / earlier.key).is_dir() for kind in ("oracles", "records")):
                self.ref = earlier
        self._device, self.dtype = device, checked_dtype(dtype)
        self._model: Model | None = None
        self._oracle_roots = [self.out / "oracles", *[COMMITTED] * committed]
        self._record_roots = [self.out / "records", *[COMMITTED_RECORDS] * committed]
        self._noticed: set[str] = set()
        self._circuit_runner: dict[str, CircuitRunner] = {}

    @property
    def model(self) -> "Model":
        from truepatch.oracle.engine.loading import load_model

        if self._model is None or self._model.is_altered:
            self._model = None
            self._circuit_runner.clear()
            self._model = load_model(self.ref, self._device, self.dtype)
        return self._model

    @property
    def engine(self) -> Engine:
        """What a record says of a device or a precision other than the default."""
        kind, engine = self._device.partition(":")[0], Engine()
        if kind != "cpu":
            engine["device"] = kind
        if self.dtype != FULL_PRECISION:
            engine["dtype"] = self.dtype
        return engine

    def model_of(self, oracle: Oracle) -> "Model":
        """The model, checked to be the one that `oracle` was built on: a branch can move."""
        built_on = oracle.manifest["model"]
        if built_on["revision"] != self.model.commit:
            is_moved = not self.ref.is_local and built_on["id"] == self.ref.source
            raise TruepatchError(
                f"The oracle was built on {shorten(built_on['name'])} at {built_on['revision'][:12]}, and "
                f"this is {shorten(self.ref.name)} at {self.model.commit[:12]}. "
                + (
                    "Give that --revision, or rebuild it with `truepatch oracle --force`."
                    if is_moved
                    else "Give the --model that it was built on."
                )
            )
        return self.model

    def folder(self, kind: str, task: Task, track: Track) -> Path:
        return self.out / kind / self.ref.key / task.key / track.name

    def find_oracle(self, task: Task, track: Track) -> Oracle | None:
        """The user's own oracle comes before a committed one."""
        folders = [root / self.ref.key / task.key / track.name for root in self._oracle_roots]
        found = [load_oracle(folder) for folder in folders if folder.is_dir()]
        if len({oracle.sha256 for oracle in found}) > 1:
            log.warning(
                "Using your oracle in %s. It is not the committed one, so its records get their own table.",
                folders[0],
            )
        if found and found[0].approximation and found[0].sha256 not in self._noticed:
            self._noticed.add(found[0].sha256)
            log.warning("The oracle of %s was built with %s.", task.name, found[0].approximation)
        short = pinned_name(self.ref.source) if not found and self.ref.revision == "main" else None
        if short and (COMMITTED / short / task.key / track.name).is_dir():
            log.warning("`--model %s` has a committed oracle of %s.", short, task.name)
        return found[0] if found else None

    def stored_oracle(self, task: Task, track: Track) -> Oracle:
        if oracle := self.find_oracle(task, track):
            return oracle
        without_columns = task.plain_key and not task.experiment.options
        if without_columns and (oracle := self.find_oracle(replace(task, key=str(task.plain_key)), track)):
            log.warning(
                "The oracle of %s ignores its optional columns. `truepatch oracle` honours them.", task.name
            )
            return oracle
        raise TruepatchError(
            f"There is no {track.name} oracle for {self.ref.name} on {task.name}, committed or in "
            f"{self.out}. Build it with `truepatch oracle`, giving the same task, model and --out."
        )

    def oracle_by_hash(self, sha256: str, track: Track) -> Oracle:
        """The one that a record names, whatever its task's file or templates were called."""
        damaged = []
        for root in self._oracle_roots:
            for folder in sorted(root.glob(f"*/*/{track.name}")):
                try:
                    if (oracle := load_oracle(folder)).sha256 == sha256:
                        return oracle
                except TruepatchError as error:
                    damaged.append(f" Or it may be this one: {error}")
        raise TruepatchError(
            f"The record's oracle {sha256[:8]} is neither committed nor in {self.out}. Give the --out that "
            f"the record was made with.{''.join(damaged[:1])}"
        )

    def circuit_folders(self, oracle: Oracle) -> list[Path]:
        """Where its circuit oracle may be. The first is under `out`."""
        return [(root / oracle.place).with_suffix(SUFFIX) for root in self._oracle_roots]

    def record_folders(self, oracle: Oracle) -> list[Path]:
        return [root / oracle.place for root in self._record_roots]

    def whole_splits(self, oracle: Oracle) -> Splits | None:
        """An edge oracle holds only some of its task's pairs, and the task's node oracle has them all."""
        if oracle.track.oracle_pairs is None or len(oracle.splits.heldout) < oracle.track.oracle_pairs:
            return oracle.splits
        folders = [root / oracle.place.with_name(NODES.name) for root in self._oracle_roots]
        found = (load_oracle(folder).splits for folder in folders if folder.is_dir())
        return next((splits for splits in found if splits.holds(oracle.splits)), None)

    def edge_oracle_of(self, oracle: Oracle) -> Oracle | None:
        """The one on some of this node oracle's pairs."""
        folders = [root / oracle.place.with_name(EDGES.name) for root in self._oracle_roots]
        found = (load_oracle(folder) for folder in folders if folder.is_dir())
        return next((edges for edges in found if oracle.splits.holds(edges.splits)), None)

    def find_or_draw_splits(self, oracle: Oracle, task: Task | None) -> Splits:
        from truepatch.oracle.measure.build import redrawn_splits

        if splits := self.whole_splits(oracle):
            return splits
        assert task is not None
        return redrawn_splits(self.model_of(oracle), task, oracle.splits)

    def circuit_runner(self, oracle: Oracle, task: Task | None) -> "CircuitRunner":
        """On all held-out pairs. The last one is kept, since their unpatched runs cost as much as a claim."""
        from truepatch.oracle.measure.circuits import CircuitRunner

        model = self.model_of(oracle)
        if oracle.sha256 not in self._circuit_runner:
            pairs = self.find_or_draw_splits(oracle, task).heldout
            self._circuit_runner = {oracle.sha256: CircuitRunner(model, oracle.track, pairs)}
        return self._circuit_runner[oracle.sha256]

    def pairs_to_patch(self, task: Task, track: Track) -> list[TokenizedPair]:
        """All pairs of a file, or a built-in task's `explain` pairs."""
        from truepatch.oracle.measure.build import track_splits

        tokenizer, is_whole = task.tokenizer(self.model.tokenizer), task.experiment.metric == WHOLE_ANSWER
        if task.pairs:
            return (
                tokenizer.with_whole_answers(task.pairs) if is_whole else tokenizer.tokenize_all(task.pairs)
            )
        stored = self.find_oracle(task, track)
        pairs = (stored.splits if stored else track_splits(self.model, task, track)).explain
        return tokenizer.with_whole_answers(pairs) if is_whole else [*pairs]

    def find_or_build_oracle(
        self,
        task: Task,
        track: Track,
        tolerance: float | None = None,
        before: Callable[["Build"], object] = lambda _: None,
    ) -> Oracle:
        """`tolerance` is for one that has to be built: by default the track's, and 0 for none."""
        screen = track.tolerance if tolerance is None else tolerance
        return self.find_oracle(task, track) or self.build_oracle(task, track, False, screen or None, before)

    def build_oracle(
        self,
        task: Task,
        track: Track,
        force: bool,
        tolerance: float | None = None,
        before: Callable[["Build"], object] = lambda _: None,
    ) -> Oracle:
        from truepatch.oracle.measure.build import build_oracle

        folder = self.folder("oracles", task, track)
        return build_oracle(self.model, task, track, folder, force, tolerance, before)
