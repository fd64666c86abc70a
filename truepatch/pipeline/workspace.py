"""One model and one output folder: where oracles and records are found and kept."""

import glob
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from truepatch.base.errors import ModelUnavailableError, TruepatchError, shorten
from truepatch.base.storage import require_writable
from truepatch.base.user_files import PathOrName, read_json, user_path
from truepatch.oracle.circuit_store import SUFFIX
from truepatch.oracle.core.models import (
    ModelOrName,
    ModelRef,
    checked_dtype,
    fetch_commit,
    find_snapshot,
    is_fixed,
    pinned_name,
    resolve_model,
)
from truepatch.oracle.store import COMMITTED, MANIFEST, Oracle, load_oracle
from truepatch.records.store import COMMITTED as COMMITTED_RECORDS
from truepatch.records.tracks import EDGES, NODES, Track
from truepatch.records.types import FULL_PRECISION, Engine, ModelInfo
from truepatch.tasks.experiment import WHOLE_ANSWER
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.splits import Splits
from truepatch.tasks.task import Task
from truepatch.tasks.tokenizer import MAX_PROMPT_TOKENS, Tokenizer

if TYPE_CHECKING:
    from truepatch.oracle.engine.model import Model
    from truepatch.oracle.measure.build import Build
    from truepatch.oracle.measure.circuits import CircuitRunner

log = logging.getLogger(__name__)

_TRIED_PAIRS = 8


def model_ref(model: ModelOrName, revision: str | None = None) -> ModelRef:
    if isinstance(model, ModelRef):
        return model
    if isinstance(model, str | PathLike):
        return resolve_model(model, revision)
    if revision:
        raise TruepatchError("A loaded model has no revisions. Leave out revision.")
    from truepatch.oracle.engine.in_memory import reference_to

    return reference_to(model)


def has_same_tokens(task: Task, tokenizer: Tokenizer, splits: Splits) -> bool:
    """Say whether the task's file still gives the tokens of all these pairs."""
    given = {pair.tokens for pair in task.tokenizer(tokenizer).tokenize_all(task.pairs, True)}
    return all(pair.tokens in given for pair in (*splits.explain, *splits.heldout, *splits.train))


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
        self._commit: str | None = self.ref.revision
        """What the revision is. For a branch, that is what this machine last saw until the hub is asked."""
        self._is_settled = is_fixed(self.ref)
        if not self._is_settled:
            self._commit = snapshot.name if (snapshot := find_snapshot(self.ref)) else None
        self._device, self.dtype = device, checked_dtype(dtype)
        self._model: Model | None = None
        self._oracle_roots = [self.out / "oracles", COMMITTED] if committed else [self.out / "oracles"]
        self._record_roots = (
            [self.out / "records", COMMITTED_RECORDS] if committed else [self.out / "records"]
        )
        self._noticed: set[str] = set()
        self._runner: CircuitRunner | None = None

    def follow_branch(self) -> ModelRef:
        """Return the model at the commit that its revision is now. The hub is asked once, if it has to be."""
        if not self._is_settled:
            self._is_settled = True
            with suppress(ModelUnavailableError):  # what is stored may be enough
                self._commit = fetch_commit(self.ref)
        return replace(self.ref, revision=self._commit or self.ref.revision)

    @property
    def model(self) -> "Model":
        from truepatch.oracle.engine.loading import load_model

        if self._model is None or self._model.is_altered:
            self._model = self._runner = None  # so that two models are never in memory
            self._model = load_model(self.follow_branch(), self._device, self.dtype)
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
        """Return the model, checked to be the one that `oracle` was built on: a branch can move."""
        oracle.splits.require_sound(oracle.manifest["task"]["name"])
        built_on = oracle.manifest["model"]
        if built_on["revision"] != self.model.commit:
            is_moved = not self.ref.is_local and built_on["id"] == self.ref.source
            raise TruepatchError(
                f"The oracle was built on {shorten(built_on['name'])} at {built_on['revision'][:12]}, and "
                f"this is {shorten(self.ref.name)} at {self.model.commit[:12]}. "
                + (
                    f"Give --revision {built_on['revision']}, or build a new one with `truepatch oracle`."
                    if is_moved
                    else "Give the --model that it was built on."
                )
            )
        from truepatch.oracle.engine.tracks import patcher_class

        patcher, meaning = patcher_class(oracle.track), oracle.manifest["conventions"].get("sites")
        sites = [site.name for site in patcher.list_sites(self.model, oracle.splits.explain)]
        if (oracle.sites, meaning) != (sites, patcher.describe_sites(self.model)):
            raise TruepatchError(
                f"The oracle's sites are not those that {shorten(self.ref.name)} has now. Rebuild it with "
                f"`truepatch oracle --track {oracle.track.name} --force`."
            )
        return self.model

    def rests_on_templates(self, task: Task) -> bool:
        """Return whether the task's prompts are made by chat templates that the revision does not cover."""
        return bool(self.ref.templates) and any(pair.chats for pair in task.pairs)

    def folder(self, kind: str, task: Task, track: Track) -> Path:
        return self.out / kind / self._find_place(task, track)

    def _find_place(self, task: Task, track: Track) -> Path:
        """Return model/task/track. An oracle stays where it was built, whatever the model was then called."""
        own = Path(self._choose_key(task), task.key, track.name)
        if any((root / own).is_dir() for root in self._oracle_roots):
            return own
        found = (folder for folder, model in self._list_oracles("*", task) if self._is_same(model))
        for folder in found:
            if folder.name == track.name and self._has_same_prompts(folder, task):
                return folder.relative_to(self.out / "oracles")
        return own

    def _choose_key(self, task: Task) -> str:
        """Name the model's folder. A branch's belongs to the first commit that was measured there."""
        if self.rests_on_templates(task):
            return replace(self.ref, revision=self.ref.chat_revision).key
        stored = () if is_fixed(self.ref) else self._list_oracles(self.ref.key, task)
        if self._commit and any(model["revision"] != self._commit for _, model in stored):
            return replace(self.ref, revision=self._commit).key
        return self.ref.key

    def _list_oracles(self, keys: str, task: Task) -> Iterator[tuple[Path, ModelInfo]]:
        """Yield the folder and the model of each of the user's oracles of a task. `keys` is a pattern."""
        for path in sorted((self.out / "oracles").glob(f"{keys}/{glob.escape(task.key)}/[!.]*/{MANIFEST}")):
            with suppress(TruepatchError, KeyError, TypeError):  # damage is reported when it is opened
                model = read_json(path)["model"]
                yield path.parent, ModelInfo(name=model["name"], id=model["id"], revision=model["revision"])

    def _is_same(self, model: ModelInfo) -> bool:
        name = model["name"] if self.ref.is_local else pinned_name(str(model["id"])) or model["id"]
        return (name, model["revision"]) == (self.ref.name, self._commit)

    def _has_same_prompts(self, folder: Path, task: Task) -> bool:
        """An oracle whose folder does not name its chat templates is known only by its tokens."""
        if not self.ref.is_local or not any(pair.chats for pair in task.pairs):
            return True
        if folder.parent.parent.name != self.ref.key:  # it names other templates
            return False
        return has_same_tokens(task, self._tokenizer, load_oracle(folder).splits)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        from truepatch.oracle.engine.loading import load_tokenizer

        return Tokenizer(load_tokenizer(self.ref), MAX_PROMPT_TOKENS)

    def find_oracle(self, task: Task, track: Track) -> Oracle | None:
        """Find the oracle of the model as it is now. The user's own comes before a committed one."""
        self.follow_branch()
        return self._open_oracle(task, track)

    def _open_oracle(self, task: Task, track: Track) -> Oracle | None:
        task.require_splittable()
        place = self._find_place(task, track)
        folders = [root / place for root in self._oracle_roots]
        found = [load_oracle(folder) for folder in folders if folder.is_dir()]
        if not found:
            return None
        oracle = found[0]
        oracle.splits.require_sound(task.name)
        self._try_edits(oracle.splits.explain)
        if len(found) > 1 and oracle.sha256 != found[1].sha256:
            log.warning(
                "Using your oracle in %s. It is not the committed one, so its records get their own table.",
                folders[0],
            )
        if oracle.approximation and oracle.sha256 not in self._noticed:
            self._noticed.add(oracle.sha256)
            log.warning("The oracle of %s was built with %s.", task.name, oracle.approximation)
        return oracle

    def _try_edits(self, pairs: Sequence[TokenizedPair]) -> None:
        """Try a loaded model on some of these pairs, since a hook may act only on certain tokens."""
        if self.ref.try_edits:
            some = pairs[:: math.ceil(len(pairs) / _TRIED_PAIRS) or 1]
            self.ref.try_edits(ids for pair in some for ids in (pair.clean_ids, pair.corrupt_ids))

    def stored_oracle(self, task: Task, track: Track) -> Oracle:
        """Find the oracle with no network: a branch is taken as this machine last saw it."""
        if oracle := self._open_oracle(task, track):
            return oracle
        for folder, model in self._list_oracles(self.ref.key, task):
            if folder.name == track.name and not self.ref.is_local:
                raise TruepatchError(
                    f"{shorten(self.ref.name)} has changed since its oracle of {task.name} was built. Give "
                    f"--revision {model['revision']}, or build a new one with `truepatch oracle`."
                )
        raise TruepatchError(
            f"There is no {track.name} oracle for {self.ref.name} on {task.name}, committed or in "
            f"{self.out}. Build it with `truepatch oracle`, giving the same task, model and --out."
        )

    def named_oracle(self, task: Task, track: Track, sha256: str) -> Oracle:
        """Return the task's oracle of that hash, even where the user has built another."""
        folders = (root / self._find_place(task, track) for root in self._oracle_roots[::-1])
        for oracle in map(load_oracle, filter(Path.is_dir, folders)):
            if oracle.sha256 == sha256:
                return oracle
        raise TruepatchError(f"The oracle {sha256[:8]} of {task.name} is missing. Install truepatch again.")

    def oracle_by_hash(self, sha256: str, track: Track) -> Oracle:
        """Find the oracle that a record names, whatever its task's file or templates were called."""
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
        """Return where its circuit oracle may be. The first is under `out`."""
        return [(root / oracle.place).with_suffix(SUFFIX) for root in self._oracle_roots]

    def record_folders(self, oracle: Oracle) -> list[Path]:
        return [root / oracle.place for root in self._record_roots]

    def find_whole_splits(self, oracle: Oracle) -> Splits | None:
        """Find all of the task's pairs. An edge oracle holds only some, and the node oracle has them all."""
        if oracle.track.oracle_pairs is None or len(oracle.splits.heldout) < oracle.track.oracle_pairs:
            return oracle.splits
        found = (nodes.splits for nodes in self._open_siblings(oracle, NODES))
        return next((splits for splits in found if splits.holds(oracle.splits)), None)

    def find_edge_oracle(self, oracle: Oracle) -> Oracle | None:
        """Find the edge oracle that is on some of this node oracle's pairs."""
        found = self._open_siblings(oracle, EDGES)
        return next((edges for edges in found if oracle.splits.holds(edges.splits)), None)

    def _open_siblings(self, oracle: Oracle, track: Track) -> Iterator[Oracle]:
        """Yield the sound oracles of the same model and task on another track."""
        folders = [root / oracle.place.with_name(track.name) for root in self._oracle_roots]
        return (found for found in map(load_oracle, filter(Path.is_dir, folders)) if not found.splits.flaw)

    def circuit_runner(self, model: "Model", track: Track, splits: Splits) -> "CircuitRunner":
        """Return a runner. The last one is kept, since its unpatched runs cost as much as a claim does."""
        from truepatch.oracle.measure.circuits import CircuitRunner

        if self._runner is None or (self._runner.track, self._runner.pairs) != (track, splits.heldout):
            self._runner = CircuitRunner(model, track, splits.heldout, splits.explain)
        return self._runner

    def draw_splits(self, task: Task) -> Splits:
        from truepatch.oracle.measure.build import draw_splits

        splits = draw_splits(self.model, task)
        self._try_edits(splits.explain)
        return splits

    def pairs_to_patch(self, task: Task, track: Track) -> list[TokenizedPair]:
        """Return all pairs of a file, or a built-in task's `explain` pairs."""
        tokenizer, is_whole = task.tokenizer(self.model.tokenizer), task.experiment.metric == WHOLE_ANSWER
        if not task.pairs:
            stored = self.find_oracle(task, track)
            explain = (stored.splits if stored else self.draw_splits(task).take(track.oracle_pairs)).explain
            return tokenizer.with_whole_answers(explain) if is_whole else [*explain]
        pairs = tokenizer.with_whole_answers(task.pairs) if is_whole else tokenizer.tokenize_all(task.pairs)
        self._try_edits(pairs)
        return pairs

    def find_or_build_oracle(self, task: Task, track: Track, tolerance: float | None = None) -> Oracle:
        """Find the oracle, or build it to `tolerance`: by default the track's, and 0 for none."""
        if oracle := self.find_oracle(task, track):
            return oracle
        from truepatch.oracle.measure.preview import announce_long_build

        build = self.plan_build(task, track, track.tolerance if tolerance is None else tolerance or None)
        announce_long_build(self.model, build)
        return build.run(self.model, force=False)

    def plan_build(self, task: Task, track: Track, tolerance: float | None) -> "Build":
        from truepatch.oracle.measure.build import Build, plan_oracle

        model = self.model  # first, since the folder depends on its commit
        require_writable((folder := self.folder("oracles", task, track)).parent)
        plan = plan_oracle(model, task, track, tolerance)
        self._try_edits(plan.splits.explain)
        return Build(plan, folder)
