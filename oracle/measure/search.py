"""Searching for the best circuits on the model. It is given no held-out pair.

1. Integrated gradients along all gates at once give a first ranking.
2. A nested mask trains that ranking so that its top k works for every k. The circuit that is run is the hard
   one, and the gradient goes through a soft one.
3. At each small size, sites are swapped in and out for as long as the circuit gets better when it is run.
   The ranking takes up a swap if that raises the sum of its recoveries.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from truepatch.oracle.core.effects import Flags, Floats
from truepatch.oracle.measure.circuits import CircuitRunner
from truepatch.oracle.scoring.circuit_scores import circuit_sizes
from truepatch.records.tracks.track import Effort

_PATH = (0.1, 0.3, 0.5, 0.7, 0.9)
_GOLDEN = (5**0.5 - 1) / 2
_TEMPERATURE = 0.5
_TRIED_SWAPS = 3
_SPLICED_AT = [8, 6, 4]
"""Indices of sizes."""


def integrated_slopes(batches: Sequence[CircuitRunner]) -> Floats:
    """[site]. Each batch takes one point of the path, in turn."""
    total = np.zeros(batches[0].n_sites)
    for number in range(max(len(batches), len(_PATH))):
        runner = batches[number % len(batches)]
        slopes = runner.slopes(np.full((1, runner.n_sites), _PATH[number % len(_PATH)]))[1][0]
        total += np.sign(runner.gaps) @ slopes
    return total


def nested_mask(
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


def tops(order: np.ndarray) -> Flags:
    """[size, site], from the sites' indices with the best first."""
    members: Flags = np.argsort(order) < circuit_sizes(len(order))[:, None]
    return members


def swapped(
    runner: CircuitRunner, order: np.ndarray, index: int, effort: Effort, seed: int
) -> tuple[Flags, np.ndarray]:
    """The best circuit that swaps make of the ranking's `index`th, and the ranking after them."""
    circuit, rng = tops(order)[index], np.random.default_rng(seed)
    for _ in range(effort.rounds):
        drops, adds = (
            _candidates(sites, effort.candidates, rng)
            for sites in (order[circuit[order]][::-1], order[~circuit[order]])
        )
        alone = runner.recovery(_flipped(circuit, [[site] for site in (*drops, *adds)]))
        drops, adds = (
            sites[np.argsort(-values)[:_TRIED_SWAPS]]
            for sites, values in zip((drops, adds), np.split(alone, [len(drops)]), strict=True)
        )
        swaps = [[drop, add] for drop in drops for add in adds]
        swaps += [[*drops[:count], *adds[:count]] for count in range(2, min(len(drops), len(adds)) + 1)]
        trials = _flipped(circuit, [[], *swaps])
        if not (best := int(runner.recovery(trials).argmax())):
            break
        circuit = trials[best]
        moved = np.concatenate([order[circuit[order]], order[~circuit[order]]])
        order = better_ranking(runner, order, moved)
    return circuit, order


def spliced(runner: CircuitRunner, order: np.ndarray, start: Floats) -> np.ndarray:
    """`order`, with its tail in the order of `start` if that is better. The mask shuffles small sites."""
    by_start, best = np.argsort(-np.abs(start)), order
    for head in tops(order)[_SPLICED_AT]:
        best = better_ranking(runner, best, np.concatenate([order[head[order]], by_start[~head[by_start]]]))
    return best


def better_ranking(runner: CircuitRunner, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    differs = (tops(first) != tops(second)).any(1)
    if not differs.any():
        return first
    before, after = (runner.recovery(tops(order)[differs]).clip(0).sum() for order in (first, second))
    return second if after > before else first


def _candidates(sites: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The earlier ones are likelier."""
    keys = np.log(np.arange(1, len(sites) + 1)) - 0.5 * rng.gumbel(size=len(sites))
    return sites[np.argsort(keys)[:count]]


def _flipped(circuit: Flags, changes: Sequence[Sequence[int]]) -> Flags:
    trials = np.tile(circuit, (len(changes), 1))
    for trial, sites in zip(trials, changes, strict=True):
        trial[list(sites)] ^= True
    return trials
