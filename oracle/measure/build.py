"""Building an oracle: every site alone on both splits, and on `heldout` the bank, if its track has one.

A plan cuts the work into shards of a few pairs. Any process can measure one, and each is kept on disk.
"""

import io
import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from truepatch.base import provenance
from truepatch.base.errors import TruepatchError
from truepatch.base.progress import progress_bar
from truepatch.base.storage import json_hash, locked, write_atomically
from truepatch.base.version import BENCHMARK_VERSION
from truepatch.oracle.core.effects import Flags, Floats, Patches, draw_bank
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.engine.shared.linear import choose_kernel
from truepatch.oracle.engine.tracks import patcher_class
from truepatch.oracle.measure.runner import ExperimentRunner
from truepatch.oracle.measure.screening import RULE, pairs_at_once, storage_step
from truepatch.oracle.scoring.site_scores import additivity
from truepatch.oracle.store import Manifest, Oracle, PlannedManifest, Results, load_oracle, save_oracle
from truepatch.records.tracks import TRACKS, Track
from truepatch.records.types import Precision, Screen
from truepatch.tasks.experiment import WHOLE_ANSWER, Experiment
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.splits import SEED, SPLITS, Splits
from truepatch.tasks.task import Task

log = logging.getLogger(__name__)

CONVENTIONS = {
    "metric": "logit(answer) - logit(distractor) at the last token",
    "effect": "(mean patched - mean corrupt) / (mean clean - mean corrupt)",
    "direction": "denoising",
    "bos": "prepended once",
    "alignment": "from the right within each region; tokens without a partner are not patched",
}

_MEASURED = ("explain", "heldout")


@dataclass(frozen=True)
class Shard:
    split: str
    start: int
    members: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    manifest: PlannedManifest
    splits: Splits
    bank: Flags
    experiment: Experiment

    @property
    def track(self) -> Track:
        return TRACKS[self.manifest["track"]]

    @property
    def tolerance(self) -> float | None:
        return cast(float | None, self.manifest["conventions"].get("tolerance"))

    @property
    def step(self) -> float:
        """The step, in effect, to which single patches are rounded when they are stored; or 0."""
        if self.tolerance and self.track.is_large and not self.experiment.options:
            return storage_step(self.tolerance)
        return 0

    @property
    def shards(self) -> list[Shard]:
        """The units of work. Pairs that recompute equally many tokens are put together."""
        step = pairs_at_once(len(self.manifest["sites"])) if self.tolerance else self.track.shard_pairs
        found = []
        for split in _MEASURED:
            windows = [len(pair.corrupt_ids) - pair.shared for pair in getattr(self.splits, split)]
            order = sorted(range(len(windows)), key=windows.__getitem__)
            found += [Shard(split, at, tuple(order[at : at + step])) for at in range(0, len(order), step)]
        return found

    def sets(self, split: str) -> Flags:
        return self.bank if split == "heldout" else self.bank[:0]

    def passes(self, shard: Shard) -> int:
        return (len(self.manifest["sites"]) + len(self.sets(shard.split))) * len(shard.members)

    def runner(self, model: Model, split: str) -> ExperimentRunner:
        pairs = getattr(self.splits, split)
        return ExperimentRunner(model, pairs, self.track, self.experiment, like=self.splits.explain[0])

    def just(self, shard: Shard) -> tuple["Plan", Shard]:
        """Return as little as is needed to measure one shard.

        Options, such as a mean, need all pairs. So does a tolerance, which is a share of their mean gap.
        """
        if self.experiment.options or self.tolerance:
            return self, shard
        first, pairs = self.splits.explain[0], getattr(self.splits, shard.split)
        kept = (first, *(pairs[index] for index in shard.members))
        return replace(self, splits=Splits(kept, kept)), replace(shard, members=tuple(range(1, len(kept))))

    def measure(self, runner: ExperimentRunner, shard: Shard, advance: Callable[[int], object]) -> Floats:
        """Return [clean, corrupt, each site, each joint intervention] × the shard's pairs.

        If it is screened, two more rows hold its exact share and its audit's error.
        """
        sets, at, screen = self.sets(shard.split), self.experiment.at, []
        if self.tolerance is None:
            measured = runner.measure(shard.members, range(len(runner.sites)), sets, at, advance)
        else:
            measured, found = runner.screen(
                shard.members, range(len(runner.sites)), sets, at, self.tolerance, advance, self.step
            )
            screen = [
                np.full_like(measured.clean, value) for value in (found["exact_share"], found["audit_error"])
            ]
        return np.vstack([measured.clean, measured.corrupt, measured.patched, *screen])


class Build:
    """A plan's progress. Finished shards are kept beside `folder`, for a later build to go on from."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan, self._folder = plan, folder
        self._partial = folder.with_name(f"{folder.name}.partial")
        # Work done under other settings or versions is never mixed in. A new commit alone does not matter.
        settings = {**plan.manifest, "screening_rule": RULE} if plan.tolerance else plan.manifest
        if choose_kernel() == "oneDNN":  # another processor rounds otherwise
            settings = {**settings, "kernel": "oneDNN"}
        self._checkpoints = self._partial / json_hash(settings)[:16]
        self._values: dict[Shard, Floats] = {}
        for shard in plan.shards:
            with suppress(OSError, ValueError, EOFError):
                self._values[shard] = np.load(self._path(shard), allow_pickle=False)

    @property
    def left(self) -> list[Shard]:
        return [shard for shard in self.plan.shards if shard not in self._values]

    def keep(self, shard: Shard, values: Floats) -> None:
        self._values[shard] = values
        packed = io.BytesIO()
        np.save(packed, values)  # unrounded, or a resumed build would differ from an uninterrupted one
        with locked(self._folder.parent):  # another build may be clearing up
            write_atomically(self._path(shard), packed.getvalue())

    def run(self, model: Model, force: bool) -> Oracle:
        """Measure what is left in this process, and store the oracle."""
        plan = self.plan
        runners = {split: plan.runner(model, split) for split in _MEASURED}
        with progress_bar(
            f"Oracle for {plan.manifest['task']['name']}", sum(map(plan.passes, self.left))
        ) as bar:
            for shard in self.left:
                self.keep(shard, plan.measure(runners[shard.split], shard, bar.update))
        largest = np.argsort(-np.abs(self._explain().under(plan.experiment).effects())).tolist()
        return self.finish(force, runners["explain"].estimate_rounding(largest))

    def _explain(self) -> Patches:
        clean, corrupt, patched = np.split(self._join("explain"), [1, 2])
        return Patches(clean[0], corrupt[0], patched[: len(self.plan.manifest["sites"])])

    def finish(self, force: bool, precision: Precision | None = None) -> Oracle:
        """Store the oracle. Of two builds at once the first stands, so that all records name one oracle."""
        with locked(self._folder.parent):
            if force or not self._folder.exists():
                save_oracle(self._assemble(precision), self._folder)
            shutil.rmtree(self._partial, ignore_errors=True)
            log.info("Wrote %s", self._folder)
            return load_oracle(self._folder)

    def _path(self, shard: Shard) -> Path:
        return self._checkpoints / shard.split / f"{shard.start}.npy"

    def _assemble(self, precision: Precision | None) -> Oracle:
        plan, n_sites = self.plan, len(self.plan.manifest["sites"])
        first, second = map(self._join, _MEASURED)
        screen: Screen | None = None
        if plan.tolerance:
            shares, errors = np.hstack([first[-2:], second[-2:]])
            screen = {"tolerance": plan.tolerance, "exact_share": shares.mean(), "audit_error": errors.max()}
            second = second[:-2]
        explain = self._explain()
        heldout, joint = (
            Patches(second[0], second[1], patched) for patched in np.split(second[2:], [n_sites])
        )
        if plan.step:
            explain, heldout = explain.rounded(plan.step), heldout.rounded(plan.step)
        alone, together = (patches.under(plan.experiment).effects() for patches in (heldout, joint))
        is_signed = plan.experiment.metric == "logit-difference"
        results: Results = {
            "clean": explain.clean.mean(),
            "corrupt": explain.corrupt.mean(),
            "accuracy": float(np.mean(np.concatenate([explain.clean, heldout.clean]) > 0))
            if is_signed
            else None,
            "additivity": float(additivity(alone, plan.bank, together)) if len(plan.bank) else None,
            "commit": provenance.commit(),
        }
        if screen:
            results["screen"] = screen
        if precision:
            results["precision"] = precision
        return Oracle(
            cast(Manifest, {**plan.manifest, **results}), plan.splits, explain, heldout, plan.bank, joint
        )

    def _join(self, split: str) -> Floats:
        shards = [shard for shard in self.plan.shards if shard.split == split]
        order = np.argsort([index for shard in shards for index in shard.members])
        return np.hstack([self._values[shard] for shard in shards], dtype=np.float64)[:, order]


def plan_oracle(model: Model, task: Task, track: Track, tolerance: float | None = None) -> Plan:
    if task.experiment.by:
        raise TruepatchError(
            "An oracle is of one place, or of all at once. Use --at, or `truepatch patch --by`."
        )
    if task.experiment.metric == WHOLE_ANSWER:
        raise TruepatchError("An oracle reads one token. Use --metric log-probability, or `truepatch patch`.")
    if task.experiment.options:
        track.require("options")
    splits = draw_splits(model, task).take(track.oracle_pairs)
    explain, heldout = (
        ExperimentRunner(model, getattr(splits, split), track, task.experiment) for split in _MEASURED
    )
    for runner in (explain, heldout):
        _require_gap(runner)
    n_sites = len(explain.sites)
    bank = draw_bank(n_sites, SEED) if track.adds_up else np.zeros((0, n_sites), dtype=bool)
    manifest = _describe(model, task, track, explain.names, splits)
    if tolerance is not None and explain.can_screen():
        manifest["conventions"]["tolerance"] = tolerance
    return Plan(manifest, splits, bank, task.experiment)


def draw_splits(model: Model, task: Task) -> Splits:
    def metrics(pairs: Sequence[TokenizedPair]) -> tuple[list[float], list[float]]:
        unpatched = Patcher(model, pairs).unpatched()
        return unpatched.clean.tolist(), unpatched.corrupt.tolist()

    log.info("Drawing the pairs of %s", task.name)
    return task.draw(task.tokenizer(model.tokenizer), metrics)


def redraw_splits(model: Model, task: Task, kept: Splits) -> Splits:
    """Return the whole splits, of which an oracle has `kept` some pairs."""
    if not (whole := draw_splits(model, task)).holds(kept):
        raise TruepatchError(
            f"{task.name} no longer gives its oracle's pairs. Rebuild that with `truepatch oracle --force`."
        )
    return whole


def _require_gap(runner: ExperimentRunner) -> None:
    gap, gaps = runner.require_gap(), runner.unpatched.clean - runner.unpatched.corrupt
    if abs(gap) < (margin := 2 * gaps.std(ddof=1) / len(gaps) ** 0.5):
        log.warning("The gap of a split is %.3f ± %.3f, so its effects are mostly noise.", gap, margin)


def _describe(model: Model, task: Task, track: Track, sites: list[str], splits: Splits) -> PlannedManifest:
    conventions: dict[str, Any] = CONVENTIONS | {"dtype": model.precision}
    if task.reading.no_bos:
        conventions["bos"] = "not prepended"
    if task.experiment.options:
        kept = {key: conventions[key] for key in ("bos", "alignment", "dtype")}
        conventions = kept | {"experiment": asdict(task.experiment)}
    if meaning := patcher_class(track).describe_sites(model):
        conventions["sites"] = meaning
    manifest: PlannedManifest = {
        "benchmark_version": BENCHMARK_VERSION,
        "model": model.identity,
        "task": {
            "name": task.name,
            "kind": task.kind,
            "sha256": splits.sha256,
            "pairs": {name: len(getattr(splits, name)) for name in SPLITS},
            "filter": splits.filter,
            "dropped": splits.dropped,
        },
        "track": track.name,
        "seed": SEED,
        "conventions": conventions,
        "sites": sites,
        "engine": {"path": model.path, "device": model.device.type},
        "versions": provenance.versions(),
    }
    return cast(PlannedManifest, manifest | track.summarise(sites))
