"""The exact effects of the edges that join some nodes."""

from collections.abc import Collection, Sequence

import numpy as np
import torch

from truepatch.oracle.core.effects import Floats
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.tracks import track_sites
from truepatch.records.tracks import EDGES
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.splits import subsample

_PAIRS, _EXACT_FOR_EACH_NODE = 16, 4


def connections(model: Model, pairs: Sequence[TokenizedPair], nodes: Collection[str]) -> Floats:
    """[edge]. Gradients choose the strongest of the edges among `nodes`, and the rest are given as 0."""
    graph = model.graph
    patcher = EdgePatcher(model, subsample(pairs, _PAIRS))
    slopes = patcher.measure(torch.zeros(1, len(track_sites(model, EDGES, pairs))), gradient=True).gradient
    assert slopes is not None
    chosen = graph.strongest_among(nodes, slopes[0].mean(0).double().numpy(), _EXACT_FOR_EACH_NODE)
    effects = np.zeros(graph.n_edges)
    effects[chosen] = patcher.alone(chosen).as_patches().effects()
    return effects
