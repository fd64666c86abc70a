"""The benchmark of screening: all of a model's edges within a tolerance, beside truepatch's exact sweep."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.base.progress import progress_bar
from truepatch.base.user_files import PathOrName
from truepatch.oracle.core.effects import Patches
from truepatch.oracle.core.models import resolve_model
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.engine.loading import load_model
from truepatch.oracle.engine.model import Model
from truepatch.oracle.measure.runner import ExperimentRunner
from truepatch.records.tracks import EDGES, Track
from truepatch.records.types import Screen
from truepatch.repro.benchmarks.pairs import equal_length_pairs
from truepatch.repro.benchmarks.timing import timed
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.pair import TokenizedPair

_PAIRS, _QUICK_PAIRS = 8, 2
_TOLERANCE = 3e-4


def benchmark(task: PathOrName | None, model_name: str, quick: bool) -> dict[str, Any]:
    model = load_model(resolve_model(model_name))
    if model.weights is None:
        raise TruepatchError(f"{model.ref.name} is not on the fast path, so nothing is screened. Try gpt2.")
    pairs = equal_length_pairs(model, task)[: _QUICK_PAIRS if quick else _PAIRS]
    edges = range(model.graph.n_edges)

    # The screened sweep is short, so it runs before and after the other to meet the same load on average.
    before, (screened, screen) = timed(screened_sweep, model, pairs, EDGES, edges, _TOLERANCE)
    with progress_bar("Exact sweep", len(edges) * len(pairs)) as bar:
        exact, measured = timed(EdgePatcher(model, pairs).alone, edges, bar.update)
    seconds = (before + timed(screened_sweep, model, pairs, EDGES, edges, _TOLERANCE)[0]) / 2
    return {
        "model": model.ref.name,
        "edges": len(edges),
        "pairs": len(pairs),
        "hardware": model.hardware,
        "exact_seconds_per_pair": exact / len(pairs),
        "seconds_per_pair": seconds / len(pairs),
        "speedup": exact / seconds,
        "largest_difference": largest_difference(screened, measured.as_patches().patched.mean(1)),
        **screen,
    }


def screened_sweep(
    model: Model, pairs: Sequence[TokenizedPair], track: Track, sites: Sequence[int], tolerance: float
) -> tuple[Patches, Screen]:
    runner = ExperimentRunner(model, pairs, track, Experiment())
    no_sets = np.zeros((0, len(runner.sites)), dtype=bool)
    return runner.screen(range(len(pairs)), sites, no_sets, None, tolerance, lambda _: None)


def largest_difference(patches: Patches, expected: Any) -> float:
    """In an effect. `expected` is each site's mean patched metric."""
    return float(
        np.abs((patches.patched.mean(1) - expected) / (patches.clean - patches.corrupt).mean()).max()
    )
