"""Searching for an oracle's best-known circuits. No held-out pair is run until they are chosen.

1. Integrated gradients along all gates at once give a first ranking.
2. A nested mask trains that ranking so that its top k works for every k. The circuit that is run is the hard
   one, and the gradient goes through a soft one.
3. At each small size, sites are swapped in and out for as long as the circuit gets better when it is run.
   The ranking takes up a swap if that raises the sum of its recoveries.
"""

import io
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from truepatch.base.array_files import read_array_file, stored_limit
from truepatch.base.errors import TruepatchError
from truepatch.base.progress import progress_bar
from truepatch.base.storage import Json, json_hash, write_atomically
from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.engine.model import Model
from truepatch.oracle.measure.circuits import CircuitRunner, in_batches, tops
from truepatch.oracle.scoring.circuit_scores import circuit_sizes
from truepatch.oracle.store import Oracle
from truepatch.records.tracks.track import Effort
from truepatch.tasks.splits import Splits, subsample

log = logging.getLogger(__name__)

Arrays = dict[str, Any]

_MASK_PAIRS = 64
_PATH = (0.1, 0.3, 0.5, 0.7, 0.9)
_GOLDEN = (5**0.5 - 1) / 2
_TEMPERATURE = 0.5
_TRIED_SWAPS = 3
_SPLICED_AT = [8, 6, 4]
"""Indices of sizes."""


class CircuitSearch:
    """Each finished step is kept in `folder`, for a later search to go on from."""

    def __init__(self, model: Model, oracle: Oracle, splits: Splits, folder: Path) -> None:
        """`splits` are the task's whole ones."""
        self._oracle, self._splits, self._folder = oracle, splits, folder
        self._runner = partial(CircuitRunner, model, oracle.track)
        effort = oracle.track.search
        assert effort is not None
        share = min(1, max(0.12, (len(model.sites) / 156) ** 2))  # there are that many fewer edges
        self._effort = replace(effort, steps=round(share * effort.steps))
        self._sizes = circuit_sizes(len(oracle.sites))
        self._small = np.flatnonzero(self._sizes <= effort.largest_swapped).tolist()

    def run(self) -> tuple[Json, Arrays]:
        """Return the fields and the arrays of the best-known circuits' document."""
        effort, found = self._effort, dict[int, list[Flags]]()
        runner = self._runner(subsample(self._splits.explain, effort.swap_pairs))
        with progress_bar("Searching for circuits", effort.steps + 2 * len(self._small), unit="steps") as bar:
            order = self._step("spliced-mask", partial(self._train_ranking, runner, bar.update))["order"]
            bar.update(effort.steps - bar.n)
            for number, index in enumerate([*reversed(self._small), *self._small]):
                done = self._step(
                    f"swaps-{number}", partial(swap_sites, runner, order, index, effort, number)
                )
                order = done["order"]
                found.setdefault(index, []).append(done["circuit"])
                bar.update()
        circuits = tops(order)
        for index, rivals in found.items():
            trials = np.array([circuits[index], *rivals])
            circuits[index] = trials[runner.recovery(trials).argmax()]
        recovery = self._runner(self._splits.heldout).recovery(circuits).round(6)
        arrays = {"circuits": circuits, "scores": (len(order) - np.argsort(order)).astype(np.int32)}
        return {"sizes": self._sizes.tolist(), "recovery": recovery.tolist()}, arrays

    def estimate_seconds(self) -> float:
        """Estimate how long the search will take, by timing a little of each kind of work."""
        effort, explain = self._effort, self._splits.explain
        runner = self._runner(explain[: effort.pairs_per_step])
        sample = tops(np.argsort(-np.abs(self._oracle.explain.effects())))
        passes = len(runner.gaps) * len(sample)

        def time_pass(work: Callable[[Flags], object]) -> float:
            started = time.perf_counter()
            work(sample)
            return (time.perf_counter() - started) / passes

        swapping = len(self._small) * 3 * effort.candidates * min(effort.swap_pairs, len(explain))
        return time_pass(runner.shortfalls) * swapping + time_pass(runner.slopes) * effort.passes

    def _train_ranking(self, runner: CircuitRunner, advance: Callable[[], object]) -> Arrays:
        pairs = subsample(self._splits.train or self._splits.explain, _MASK_PAIRS)
        parts = in_batches(pairs, self._effort.pairs_per_step)
        batches = [self._runner([pairs[index] for index in part]) for part in parts]
        start = integrate_slopes(batches)
        order = best = np.argsort(-train_nested_mask(batches, start, self._effort, advance))
        # The mask shuffles small sites, so the tail may be better in its first order.
        by_start = np.argsort(-np.abs(start))
        for head in tops(order)[_SPLICED_AT]:
            best = _choose_ranking(
                runner, best, np.concatenate([order[head[order]], by_start[~head[by_start]]])
            )
        return {"order": best}

    def _step(self, name: str, work: Callable[[], Arrays]) -> Arrays:
        """Do the work, unless it is on disk. That of another oracle or effort is never mixed in."""
        path = self._folder / f"{name}-{json_hash([self._oracle.sha256, asdict(self._effort)])[:12]}.npz"
        if path.exists():
            try:
                return read_array_file(content := path.read_bytes(), path, stored_limit(content), "")
            except TruepatchError:
                log.warning("%s is damaged, so that step is done again.", path)
        done, packed = work(), io.BytesIO()
        np.savez(packed, **done)
        write_atomically(path, packed.getvalue())
        return done


def integrate_slopes(batches: Sequence[CircuitRunner]) -> Floats:
    """Return each site's slope, summed along the path. Each batch takes one point of it, in turn."""
    total = np.zeros(batches[0].n_sites)
    for number in range(max(len(batches), len(_PATH))):
        runner = batches[number % len(batches)]
        slopes = runner.slopes(np.full((1, runner.n_sites), _PATH[number % len(_PATH)]))[1][0]
        total += np.sign(runner.gaps) @ slopes
    return total


def train_nested_mask(
    batches: Sequence[CircuitRunner], start: Floats, effort: Effort, advance: Callable[[], object]
) -> Floats:
    """Return scores [site], trained from `start`."""
    n_sites, rng = len(start), np.random.default_rng(0)
    scores = torch.tensor(np.log(np.abs(start) / max(np.abs(start).max(), 1e-30) + 1e-7))
    scores += 1e-6 * torch.from_numpy(rng.random(n_sites))  # no ties
    optimiser = torch.optim.Adam([scores])
    scale = np.mean([np.abs(runner.gaps).sum() for runner in batches])
    for step in range(effort.steps):
        optimiser.param_groups[0]["lr"] = effort.learning_rate * (1 - step / effort.steps)
        # These fall evenly over the sizes that are scored, in log size.
        places = (step * effort.sizes_per_step + np.arange(effort.sizes_per_step)) * _GOLDEN % 1
        sizes = np.round(n_sites ** (0.23 + 0.7 * places)).astype(int).clip(1, n_sites - 1)
        ordered = scores.sort(descending=True).values
        above = scores - (ordered[sizes - 1] + ordered[sizes])[:, None] / 2
        runner = batches[int(rng.integers(len(batches)))]
        shortfalls, slopes = runner.slopes((above > 0).numpy())
        of_error = torch.from_numpy(-np.einsum("cp,cps->cs", np.sign(shortfalls), slopes) / scale)
        soft = torch.sigmoid(above / _TEMPERATURE)
        weights = soft * (1 - soft) + 1e-30
        # The size is fixed, so a site can only gain at the others' expense.
        centred = of_error - (of_error * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
        scores.grad = (weights * centred).sum(0)
        optimiser.step()
        advance()
    return scores.numpy()


def swap_sites(runner: CircuitRunner, order: np.ndarray, index: int, effort: Effort, seed: int) -> Arrays:
    """Return the best `circuit` that swaps make of the ranking's `index`th, and the `order` after them."""
    circuit, rng = tops(order)[index], np.random.default_rng(seed)
    for _ in range(effort.rounds):
        drops, adds = (
            _draw_candidates(sites, effort.candidates, rng)
            for sites in (order[circuit[order]][::-1], order[~circuit[order]])
        )
        alone = runner.recovery(_flip(circuit, [[site] for site in (*drops, *adds)]))
        drops, adds = (
            sites[np.argsort(-values)[:_TRIED_SWAPS]]
            for sites, values in zip((drops, adds), np.split(alone, [len(drops)]), strict=True)
        )
        swaps = [[drop, add] for drop in drops for add in adds]
        swaps += [[*drops[:count], *adds[:count]] for count in range(2, min(len(drops), len(adds)) + 1)]
        trials = _flip(circuit, [[], *swaps])
        if not (best := int(runner.recovery(trials).argmax())):
            break
        circuit = trials[best]
        moved = np.concatenate([order[circuit[order]], order[~circuit[order]]])
        order = _choose_ranking(runner, order, moved)
    return {"circuit": circuit, "order": order}


def _choose_ranking(runner: CircuitRunner, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    differs = (tops(first) != tops(second)).any(1)
    if not differs.any():
        return first
    before, after = (runner.recovery(tops(order)[differs]).clip(0).sum() for order in (first, second))
    return second if after > before else first


def _draw_candidates(sites: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw some of the sites. The earlier ones are likelier."""
    keys = np.log(np.arange(1, len(sites) + 1)) - 0.5 * rng.gumbel(size=len(sites))
    return sites[np.argsort(keys)[:count]]


def _flip(circuit: Flags, changes: Sequence[Sequence[int]]) -> Flags:
    trials = np.tile(circuit, (len(changes), 1))
    for trial, sites in zip(trials, changes, strict=True):
        trial[list(sites)] ^= True
    return trials
