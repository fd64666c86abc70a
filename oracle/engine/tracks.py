"""The table from each track to its sites and its patcher."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from truepatch.base.errors import TruepatchError
from truepatch.oracle.core.effects import Flags
from truepatch.oracle.core.graph import MAX_EDGES
from truepatch.oracle.core.sites import Site, neuron_sites, residual_sites
from truepatch.oracle.engine.circuit_patcher import EdgeCircuitPatcher, NodeCircuitPatcher
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.neuron_patcher import NeuronPatcher
from truepatch.oracle.engine.patcher import BatchedPatcher, Measurement, Patcher
from truepatch.oracle.engine.residual_patcher import ResidualPatcher
from truepatch.oracle.engine.shared.metrics import Metric
from truepatch.oracle.engine.traces import Traces
from truepatch.records.tracks import EDGES, NEURONS, NODES, RESIDUAL, Track
from truepatch.tasks.alignment import regions_of
from truepatch.tasks.pair import Run, TokenizedPair

AnyPatcher = Patcher | EdgePatcher | ResidualPatcher

_SINGLES_AT_ONCE = 2048


def _edges(model: Model, _explain: Sequence[TokenizedPair]) -> tuple[Site, ...]:
    if model.graph.n_edges > MAX_EDGES:
        raise TruepatchError(
            f"{model.ref.name} has {model.graph.n_edges:,} edges, and the limit is {MAX_EDGES:,}. "
            "Use --track nodes."
        )
    model.require("edges")
    return model.graph.edges


def _neurons(model: Model, _explain: Sequence[TokenizedPair]) -> tuple[Site, ...]:
    model.require("neurons")
    if (count := model.shape.n_layers * model.shape.d_mlp) > MAX_EDGES:
        raise TruepatchError(
            f"{model.ref.name} has {count:,} neurons, and the limit is {MAX_EDGES:,}. Name some with "
            "`truepatch patch --sites m3.n120`."
        )
    return neuron_sites(model.shape.n_layers, model.shape.d_mlp)


def _regions(model: Model, explain: Sequence[TokenizedPair]) -> tuple[Site, ...]:
    """Regions are in the order in which the first pair has them."""
    return residual_sites(model.shape.n_layers, [region.name for region in regions_of(explain[0])])


SitesOf = Callable[[Model, Sequence[TokenizedPair]], tuple[Site, ...]]

_ENGINES: dict[Track, tuple[SitesOf, type[AnyPatcher]]] = {
    NODES: (lambda model, _: model.sites, Patcher),
    EDGES: (_edges, EdgePatcher),
    RESIDUAL: (_regions, ResidualPatcher),
    NEURONS: (_neurons, NeuronPatcher),
}
_FOR_CIRCUITS: dict[Track, type[Patcher | EdgePatcher]] = {
    NODES: NodeCircuitPatcher,
    EDGES: EdgeCircuitPatcher,
}


def track_sites(model: Model, track: Track, explain: Sequence[TokenizedPair]) -> tuple[Site, ...]:
    return _ENGINES[track][0](model, explain)


def patcher_for(
    model: Model,
    track: Track,
    pairs: Sequence[TokenizedPair],
    sites: Sequence[Site],
    base: Run = "corrupt",
    kept_batches: int = 0,
    traces: Traces | None = None,
    metric: str | Metric = "logit-difference",
) -> AnyPatcher:
    """Nodes and edges keep their unpatched runs as `kept_batches` batches, and residual sites in `traces`."""
    kind = _ENGINES[track][1]
    if issubclass(kind, ResidualPatcher):
        return kind(model, pairs, sites, base, traces=traces, metric=metric)
    return kind(model, pairs, base, kept_batches=kept_batches, metric=metric)


def circuit_patcher_for(
    model: Model, track: Track, pairs: Sequence[TokenizedPair], kept_batches: int
) -> Patcher | EdgePatcher:
    """For gates of 0 and 1 on the clean run."""
    if model.weights is None or track not in _FOR_CIRCUITS:
        return cast(Patcher | EdgePatcher, patcher_for(model, track, pairs, (), "clean", kept_batches))
    return _FOR_CIRCUITS[track](model, pairs, "clean", kept_batches=kept_batches)


def measure_alone(
    patcher: AnyPatcher | BatchedPatcher[Any],
    indices: Sequence[int],
    sets: Flags,
    advance: Callable[[int], object],
) -> Measurement:
    """Each of the sites at `indices` alone, and then each row of `sets` [set, site] together."""
    if not isinstance(patcher, EdgePatcher):
        # In parts, since a row of gates for each of GPT-2's neurons would take 5 GB.
        *earlier, last = np.array_split(np.array(indices, dtype=int), 1 + len(indices) // _SINGLES_AT_ONCE)

        def measured(part: np.ndarray, joint: Flags) -> Measurement:
            singles = np.arange(sets.shape[1]) == part[:, None]
            return patcher.measure(torch.from_numpy(np.vstack([singles, joint])), advance=advance)

        parts = [*(measured(part, sets[:0]) for part in earlier), measured(last, sets)]
        return replace(parts[-1], patched=torch.vstack([part.patched for part in parts]))
    alone = patcher.alone(indices, advance)
    if not len(sets):
        return alone
    joint = patcher.measure(torch.from_numpy(sets), advance=advance)
    return replace(alone, patched=torch.vstack([alone.patched, joint.patched]))
