"""Building a circuit oracle's two parts. Each finished step is kept on disk, for a later build."""

import io
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from truepatch.base.progress import progress_bar
from truepatch.base.storage import Json, json_hash, write_atomically
from truepatch.oracle.circuit_store import FittedEmulator
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.engine.model import Model
from truepatch.oracle.measure import search
from truepatch.oracle.measure.circuits import CircuitRunner, in_batches
from truepatch.oracle.measure.fitting import Fit, Runs, Schedule
from truepatch.oracle.measure.random_circuits import NESTED, RandomCircuits, near
from truepatch.oracle.scoring.circuit_scores import circuit_sizes
from truepatch.oracle.scoring.emulator import Emulator, stored_arrays
from truepatch.oracle.scoring.estimates import groups_of
from truepatch.oracle.store import Oracle
from truepatch.records.tracks import EDGES, NODES, Track
from truepatch.records.types import GraphInfo
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.splits import Splits, subsample

Arrays = dict[str, Any]

_MASK_PAIRS, _GUIDE_PAIRS = 64, 16
_MOST_BATCHES = 128
_ROUNDS = ((0.76, 0.35), (0.12, 0.25), (0.12, 0.4))
"""Each round's share of the circuits and of the steps. Later rounds run what a search has just found."""


@dataclass(frozen=True)
class Settings:
    effort: search.Effort
    overshooting: search.Training
    swap_pairs: int
    circuits: int
    """How many the emulator is fitted on, each on one batch of pairs."""
    batch_size: int
    steps: int
    schedule: Schedule

    def for_model(self, n_nodes: int) -> "Settings":
        """They are given for GPT-2's 156 heads and MLPs. A smaller model needs less work."""
        share = min(1, max(0.45, n_nodes / 156))
        of_search = min(1, max(0.12, (n_nodes / 156) ** 2))  # there are that many fewer edges
        return replace(
            self,
            effort=replace(self.effort, steps=round(of_search * self.effort.steps)),
            circuits=round(share * self.circuits),
            steps=round(share * self.steps),
            schedule=replace(self.schedule, write_scale=min(1, 156 / n_nodes)),
        )


SETTINGS: dict[Track, Settings] = {
    NODES: Settings(
        search.Effort(600, 6, 2, 0.2, largest_swapped=44, candidates=10, rounds=3),
        search.Training(400, 2, 2, 0.2),
        swap_pairs=48,
        circuits=20_000,
        batch_size=1,
        steps=3000,
        schedule=Schedule(4, 16, 12, 1e-2, 0.02, slope_weight=0, tried_drops=64),
    ),
    EDGES: Settings(
        search.Effort(1350, 1, 8, 0.2, largest_swapped=30, candidates=10, rounds=3),
        search.Training(900, 1, 2, 0.3),
        swap_pairs=32,
        circuits=1200,
        batch_size=4,
        steps=2000,
        schedule=Schedule(2, 3, 4, 1e-2, 0.05, slope_weight=0.1, tried_drops=8),
    ),
}


class CircuitOracleBuild:
    def __init__(self, model: Model, oracle: Oracle, splits: Splits, partial_folder: Path) -> None:
        """`splits` are the task's whole ones."""
        self._model, self._oracle, self._splits, self._folder = model, oracle, splits, partial_folder
        self._settings = SETTINGS[oracle.track].for_model(len(model.sites))
        # With many held-out pairs the batches grow, and then the circuits get fewer.
        self._batch_size = max(self._settings.batch_size, math.ceil(len(splits.heldout) / _MOST_BATCHES))
        self._circuits = self._settings.circuits * min(1, 4 * self._settings.batch_size / self._batch_size)

    def best_known(self) -> tuple[Json, Arrays]:
        """The fields and arrays of its document. The held-out pairs are run once, at the end."""
        effort, splits = self._settings.effort, self._splits
        step = partial(self._step, [asdict(effort), self._settings.swap_pairs])
        sizes = circuit_sizes(len(self._oracle.sites))
        small = np.flatnonzero(sizes <= effort.largest_swapped).tolist()
        with progress_bar("Searching for circuits", effort.steps + 2 * len(small), unit="steps") as bar:

            def masked() -> Arrays:
                batches = self._batches(
                    subsample(splits.train or splits.explain, _MASK_PAIRS), effort.pairs_per_step
                )
                start = search.integrated_slopes(batches)
                scores = search.nested_mask(batches, start, effort, bar.update)
                return {"order": search.spliced(runner, np.argsort(-scores), start)}

            runner = self._runner(subsample(splits.explain, self._settings.swap_pairs))
            order, found = step("spliced-mask", masked)["order"], dict[int, list[Flags]]()
            bar.update(effort.steps - bar.n)
            for number, index in enumerate([*reversed(small), *small]):

                def swaps(order: np.ndarray = order, index: int = index, seed: int = number) -> Arrays:
                    circuit, moved = search.swapped(runner, order, index, effort, seed)
                    return {"circuit": circuit, "order": moved}

                done = step(f"swaps-{number}", swaps)
                order = done["order"]
                found.setdefault(index, []).append(done["circuit"])
                bar.update()
        circuits = search.tops(order)
        for index, rivals in found.items():
            trials = np.array([circuits[index], *rivals])
            circuits[index] = trials[runner.recovery(trials).argmax()]
        recovery = self._heldout.recovery(circuits).round(6)
        scores = (len(order) - np.argsort(order)).astype(np.int32)
        return {"sizes": sizes.tolist(), "recovery": recovery.tolist()}, {
            "circuits": circuits,
            "scores": scores,
        }

    def emulator(self, best_scores: Floats) -> tuple[FittedEmulator, Arrays]:
        """`best_scores` are the best-known ranking's, near which some of its circuits are drawn."""
        settings, graph, on_edges = self._settings, self._model.graph, self._oracle.track.has_graph
        pairs = self._splits.heldout
        members = in_batches(pairs, self._batch_size)
        batches = np.array([[*batch, *[-1] * (len(members[0]) - len(batch))] for batch in members])
        about = [json_hash(best_scores.tolist()), settings.circuits, settings.batch_size]
        about.append(asdict(settings.overshooting))
        guides = self._step(about, "guides", lambda: self._guides(best_scores))
        unit = np.abs(guides["gaps"]).mean()
        gaps = np.where(batches >= 0, guides["gaps"][batches] / unit, np.nan)
        random = RandomCircuits(graph, on_edges, guides["guides"], guides["trained"])
        fit = Fit(graph, on_edges, gaps, settings.schedule, np.abs(guides["guides"][:3]).max(0))
        shards: list[list[Arrays]] = [[] for _ in members]
        draw: Callable[[int, np.random.Generator], Flags] = random.draw
        for number, (of_circuits, of_steps) in enumerate(_ROUNDS):
            count = NESTED * math.ceil(of_circuits * self._circuits / len(members) / NESTED)
            with progress_bar(f"Round {number + 1}: running circuits", len(members), unit="batches") as bar:
                for index, batch in enumerate(members):
                    circuits = draw(count, np.random.default_rng([number, index]))
                    run = partial(self._run, [pairs[i] for i in batch], circuits, unit, batches.shape[1])
                    shards[index].append(self._step(about, f"runs-{number}-{index}", run))
                    bar.update()
            about = [*about, settings.steps, asdict(settings.schedule)]
            train = partial(self._train, fit, shards, math.ceil(of_steps * settings.steps), number)
            fit.resume(done := self._step(about, f"fit-{number}", train))
            draw = partial(near, done["order"])

        parameters = {name: values.detach().numpy() for name, values in fit.parameters.items()}
        arrays = stored_arrays(parameters, batches, guides["gaps"] / unit)
        fitted: FittedEmulator = {
            "graph": cast(GraphInfo, asdict(graph)),
            "on_edges": on_edges,
            "groups": groups_of(pairs),
            "circuits": sum(len(shard["shortfalls"]) for of_batch in shards for shard in of_batch),
            "search": {},
        }
        found = search.tops(done["order"])
        curves = {
            "predicted": Emulator(fitted, arrays).recovery(found),
            "measured": self._heldout.recovery(found),
        }
        fitted["search"] = {name: curve.round(4).tolist() for name, curve in curves.items()}
        return fitted, arrays

    def seconds(self) -> float:
        """About how long both parts will take, from timing a little of each kind of work."""
        settings, effort, n_sites = self._settings, self._settings.effort, len(self._oracle.sites)
        runner = self._runner(self._splits.explain[: effort.pairs_per_step])
        sample = search.tops(np.argsort(-np.abs(self._oracle.explain.effects())))
        scale = len(runner.gaps) * len(sample)

        def timed(work: Callable[[], object]) -> float:
            started = time.perf_counter()
            work()
            return time.perf_counter() - started

        forward, sloped = (timed(partial(run, sample)) / scale for run in (runner.shortfalls, runner.slopes))
        on_edges, few = self._oracle.track.has_graph, 5
        fit = Fit(self._model.graph, on_edges, np.ones((16, 1)), settings.schedule, np.ones(n_sites))
        zeros = torch.zeros(16, 1, n_sites)
        runs = Runs(zeros, zeros[..., :1], zeros if settings.schedule.slope_weight else None)
        fitting = timed(lambda: fit.train(runs, few * 2, 0, lambda: None)) / (few * 2)
        swapping = (circuit_sizes(n_sites) <= effort.largest_swapped).sum() * 3 * effort.candidates
        return float(
            sloped * (effort.passes + settings.overshooting.passes)
            + forward * swapping * min(settings.swap_pairs, len(self._splits.explain))
            + (sloped if settings.schedule.slope_weight else forward) * self._circuits * self._batch_size
            + fitting * settings.steps
        )

    @cached_property
    def _heldout(self) -> CircuitRunner:
        return self._runner(self._splits.heldout)

    def _runner(self, pairs: Sequence[TokenizedPair]) -> CircuitRunner:
        return CircuitRunner(self._model, self._oracle.track, pairs)

    def _batches(self, pairs: Sequence[TokenizedPair], size: int) -> list[CircuitRunner]:
        return [self._runner([pairs[index] for index in batch]) for batch in in_batches(pairs, size)]

    def _guides(self, best_scores: Floats) -> Arrays:
        """The exact effects, integrated slopes, the slopes at the whole model, and the best ranking.

        The trained rankings are the best one, and one that overshoots the model's output.
        """
        batches = self._batches(subsample(self._splits.heldout, _GUIDE_PAIRS), 4)
        gap = sum(np.abs(runner.gaps).sum() for runner in batches)
        whole = np.ones((1, len(best_scores)))
        at_whole = sum(np.sign(runner.gaps) @ runner.slopes(whole)[1][0] for runner in batches) / gap
        integrated = search.integrated_slopes(batches) / gap
        as_best = np.sort(np.abs(integrated))[np.argsort(np.argsort(best_scores))]
        return {
            "guides": np.array([self._oracle.heldout.effects(), integrated, at_whole, as_best]),
            "trained": np.argsort([-best_scores, -self._overshooting(integrated)]),
            "gaps": self._heldout.gaps,
        }

    def _overshooting(self, slopes: Floats) -> Floats:
        """Scores [site]. Methods that maximise the metric find such circuits, and chance never does."""
        effort = self._settings.overshooting
        batches = self._batches(subsample(self._splits.heldout, _MASK_PAIRS), effort.pairs_per_step)
        start = 1 / (1 + np.argsort(np.argsort(-slopes)))
        with progress_bar("Searching for circuits that overshoot", effort.steps, unit="steps") as bar:
            return search.nested_mask(batches, start, effort, bar.update, overshoot=True)

    def _run(self, pairs: Sequence[TokenizedPair], circuits: Flags, unit: float, width: int) -> Arrays:
        runner, found = self._runner(pairs), {"members": circuits}
        if self._settings.schedule.slope_weight:
            shortfalls, slopes = runner.slopes(circuits)
            found["slopes"] = (slopes.mean(1) / unit).astype(np.float16)
        else:
            shortfalls = runner.shortfalls(circuits)
        return found | {
            "shortfalls": np.pad(shortfalls / unit, ((0, 0), (0, width - len(pairs)))).astype(np.float32)
        }

    def _train(self, fit: Fit, shards: Sequence[Sequence[Arrays]], steps: int, number: int) -> Arrays:
        def joined(key: str) -> torch.Tensor:
            return torch.from_numpy(
                np.array([np.concatenate([shard[key] for shard in batch]) for batch in shards])
            )

        runs = Runs(
            joined("members"), joined("shortfalls"), joined("slopes") if "slopes" in shards[0][0] else None
        )
        with progress_bar(f"Round {number + 1}: fitting", steps, unit="steps") as bar:
            fit.train(runs, steps, number, bar.update)
        return {name: values.detach().numpy() for name, values in fit.free.items()} | {
            "order": fit.greedy_order(number)
        }

    def _step(self, about: Sequence[Any], name: str, work: Callable[[], Mapping[str, Any]]) -> Arrays:
        """Work done for another oracle, or under other settings, is never mixed in."""
        path = self._folder / f"{name}-{json_hash([self._oracle.sha256, about])[:12]}.npz"
        if not path.exists():
            packed = io.BytesIO()
            np.savez(packed, **work())
            write_atomically(path, packed.getvalue())
        with np.load(path, allow_pickle=False) as stored:
            return dict(stored)
