"""Replays of the screen against known values, which show whether it keeps its tolerance, and at what cost.

    python -m truepatch.repro.maintenance.screen_replay [MODEL ...]

That takes each committed exact oracle of nodes or edges as the truth. Only the estimates need the model.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from truepatch.oracle.core.effects import MIN_GAP, Floats, Patches
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.measure.screening import screened, storage_step
from truepatch.oracle.store import COMMITTED, load_oracle
from truepatch.pipeline.workspace import Workspace
from truepatch.records.types import Screen

PAIRS = (2, 4, 8, 16, 32)
TOLERANCES = (1e-2, 1e-3, 3e-4, 1e-4)
_DRAWS = 2


@dataclass(frozen=True)
class Cells:
    """Each single patch's exact and estimated change in the metric, and its risk, all [site, pair]."""

    exact: Floats
    estimates: Floats
    risks: Floats
    gaps: Floats
    """[pair]."""


@dataclass(frozen=True)
class Replay:
    """One sweep, with the true error of its worst site's effect."""

    pairs: int
    screen: Screen
    error: float


def replay(cells: Cells, tolerances: Sequence[float], seed: int, is_rounded: bool) -> Iterator[Replay]:
    """Screen random subsets of the pairs. `is_rounded` adds the storage of an oracle of edges or neurons."""
    rng, available = np.random.default_rng(seed), len(cells.gaps)
    for count in (count for count in PAIRS if count <= available):
        chosen = rng.permutation(available)[:count]
        gap = cells.gaps[chosen].mean()
        if abs(gap) < MIN_GAP:  # such pairs are refused
            continue
        scaled = (values[:, chosen] / gap for values in (cells.exact, cells.estimates, cells.risks))
        exact, estimates, risks = scaled
        for tolerance in tolerances:
            yield _replay_once(exact, estimates, risks, tolerance, is_rounded)


def _replay_once(
    exact: Floats, estimates: Floats, risks: Floats, tolerance: float, is_rounded: bool
) -> Replay:
    step, count = storage_step(tolerance) if is_rounded else 0, exact.shape[1]
    values, screen = screened(estimates, risks, lambda wanted: wanted * exact, tolerance, step)
    if is_rounded:
        values = Patches(np.ones(count), np.zeros(count), values).rounded(step).patched
    return Replay(count, screen, float(np.abs((values - exact).mean(1)).max()))


def committed_cells(model_name: str) -> Iterator[tuple[str, Cells]]:
    """Yield the track and the cells of both splits of each of a model's exact oracles of nodes and edges."""
    workspace = Workspace(model_name, None, "", "cpu")
    for track, patcher in (("nodes", Patcher), ("edges", EdgePatcher)):
        oracles = map(load_oracle, sorted((COMMITTED / model_name).glob(f"*/{track}")))
        for oracle, split in product(
            (own for own in oracles if not own.approximation), ("explain", "heldout")
        ):
            stored, first = getattr(oracle, split), slice(max(PAIRS))
            linear = patcher(workspace.model_of(oracle), getattr(oracle.splits, split)[first]).estimated()
            exact, gaps = (stored.patched - stored.corrupt)[:, first], (stored.clean - stored.corrupt)[first]
            yield track, Cells(exact, linear.changes, linear.risks, gaps)


def summarise(replays: Sequence[Replay]) -> str:
    """Return a line on the errors of some replays, and a table of the share that was run exactly."""
    errors = np.array([own.error / own.screen["tolerance"] for own in replays])
    understated = sum(own.error > own.screen["audit_error"] for own in replays)
    shares = defaultdict(list)
    for own in replays:
        shares[own.pairs, own.screen["tolerance"]].append(own.screen["exact_share"])
    lines = [
        f"{len(replays)} replays, {(errors > 1).sum()} past the tolerance, {understated} past the audit's "
        f"error; the worst is at {errors.max():.2f} of its tolerance. Run exactly:",
        "pairs" + "".join(f"{tolerance:>8.0e}" for tolerance in TOLERANCES),
    ]
    for count in sorted({own.pairs for own in replays}):
        lines.append(f"{count:5}" + "".join(f"{np.mean(shares[count, own]):8.1%}" for own in TOLERANCES))
    return "\n".join(lines)


def main(model_names: Sequence[str]) -> None:
    """Print the replays of each model and track, and exit with 1 if any missed its tolerance."""
    has_missed = False
    for name in model_names or sorted(folder.name for folder in COMMITTED.iterdir()):
        by_track = defaultdict[str, list[Replay]](list)
        for number, (track, cells) in enumerate(committed_cells(name)):
            for seed in range(number * _DRAWS, (number + 1) * _DRAWS):
                by_track[track] += replay(cells, TOLERANCES, seed, is_rounded=track == "edges")
        for track, replays in by_track.items():
            print(f"{name}, {track}: {summarise(replays)}\n", flush=True)
            has_missed |= any(own.error > own.screen["tolerance"] for own in replays)
    sys.exit(int(has_missed))


if __name__ == "__main__":
    main(sys.argv[1:])
