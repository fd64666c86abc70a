"""Finding an oracle's best-known circuits. Each finished step is kept on disk, for a later build."""

import io
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from truepatch.base.array_files import read_array_file, stored_limit
from truepatch.base.errors import TruepatchError
from truepatch.base.progress import progress_bar
from truepatch.base.storage import Json, json_hash, write_atomically
from truepatch.oracle.core.effects import Flags
from truepatch.oracle.engine.model import Model
from truepatch.oracle.measure import search
from truepatch.oracle.measure.circuits import CircuitRunner, in_batches
from truepatch.oracle.scoring.circuit_scores import circuit_sizes
from truepatch.oracle.store import Oracle
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.splits import Splits, subsample

log = logging.getLogger(__name__)

Arrays = dict[str, Any]

_MASK_PAIRS = 64


class CircuitOracleBuild:
    def __init__(self, model: Model, oracle: Oracle, splits: Splits, partial_folder: Path) -> None:
        """`splits` are the task's whole ones."""
        self._model, self._oracle, self._splits, self._folder = model, oracle, splits, partial_folder
        effort = oracle.track.search
        assert effort is not None
        share = min(1, max(0.12, (len(model.sites) / 156) ** 2))  # there are that many fewer edges
        self._effort = replace(effort, steps=round(share * effort.steps))

    def best_known(self) -> tuple[Json, Arrays]:
        """Return the fields and arrays of their document. The held-out pairs are run once, at the end."""
        effort, splits = self._effort, self._splits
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

            runner = self._runner(subsample(splits.explain, effort.swap_pairs))
            order, found = self._step("spliced-mask", masked)["order"], dict[int, list[Flags]]()
            bar.update(effort.steps - bar.n)
            for number, index in enumerate([*reversed(small), *small]):

                def swaps(order: np.ndarray = order, index: int = index, seed: int = number) -> Arrays:
                    circuit, moved = search.swapped(runner, order, index, effort, seed)
                    return {"circuit": circuit, "order": moved}

                done = self._step(f"swaps-{number}", swaps)
                order = done["order"]
                found.setdefault(index, []).append(done["circuit"])
                bar.update()
        circuits = search.tops(order)
        for index, rivals in found.items():
            trials = np.array([circuits[index], *rivals])
            circuits[index] = trials[runner.recovery(trials).argmax()]
        recovery = self._runner(splits.heldout).recovery(circuits).round(6)
        scores = (len(order) - np.argsort(order)).astype(np.int32)
        return {"sizes": sizes.tolist(), "recovery": recovery.tolist()}, {
            "circuits": circuits,
            "scores": scores,
        }

    def seconds(self) -> float:
        """Estimate how long the search will take, by timing a little of each kind of work."""
        effort, n_sites = self._effort, len(self._oracle.sites)
        runner = self._runner(self._splits.explain[: effort.pairs_per_step])
        sample = search.tops(np.argsort(-np.abs(self._oracle.explain.effects())))
        scale = len(runner.gaps) * len(sample)

        def timed(work: Callable[[], object]) -> float:
            started = time.perf_counter()
            work()
            return time.perf_counter() - started

        forward, sloped = (timed(partial(run, sample)) / scale for run in (runner.shortfalls, runner.slopes))
        swapping = (circuit_sizes(n_sites) <= effort.largest_swapped).sum() * 3 * effort.candidates
        return float(
            sloped * effort.passes + forward * swapping * min(effort.swap_pairs, len(self._splits.explain))
        )

    def _runner(self, pairs: Sequence[TokenizedPair]) -> CircuitRunner:
        return CircuitRunner(self._model, self._oracle.track, pairs)

    def _batches(self, pairs: Sequence[TokenizedPair], size: int) -> list[CircuitRunner]:
        return [self._runner([pairs[index] for index in batch]) for batch in in_batches(pairs, size)]

    def _step(self, name: str, work: Callable[[], Mapping[str, Any]]) -> Arrays:
        """Do the work, unless it is on disk. That of another oracle or effort is never mixed in."""
        path = self._folder / f"{name}-{json_hash([self._oracle.sha256, asdict(self._effort)])[:12]}.npz"
        if path.exists():
            try:
                return read_array_file(content := path.read_bytes(), path, stored_limit(content), "")
            except TruepatchError:
                log.warning("%s is damaged, so that step is done again.", path)
        done, packed = dict(work()), io.BytesIO()
        np.savez(packed, **done)
        write_atomically(path, packed.getvalue())
        return done
