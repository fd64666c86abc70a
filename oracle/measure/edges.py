"""Exact effects of some edges, with nothing stored: paths into chosen receivers, and edges among nodes."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from truepatch.base.errors import TruepatchError, name_some
from truepatch.base.progress import progress_bar
from truepatch.oracle.claims.claim import known_names
from truepatch.oracle.core.effects import Floats, checked_gap
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.tracks import track_sites
from truepatch.records.tracks import EDGES
from truepatch.records.tracks.edges import Edge, canonical_receiver
from truepatch.tasks.pair import Run, TokenizedPair
from truepatch.tasks.splits import subsample

_PAIRS, _EXACT_FOR_EACH_NODE = 16, 4


def measure_paths(
    model: Model,
    pairs: Sequence[TokenizedPair],
    senders: Sequence[str] | None,
    receivers: Sequence[str],
    base: Run,
) -> dict[str, Any]:
    """Patch each sender into all of `receivers` that it reaches, and then all the senders together."""
    edges = [edge for edge in track_sites(model, EDGES, pairs) if isinstance(edge, Edge)]
    wanted = {canonical_receiver(name) for name in receivers}
    if unknown := sorted(wanted - {name for edge in edges for name in (edge.node, edge.receiver)}):
        raise TruepatchError(
            f"{name_some(unknown)}: not a receiver of {model.ref.name}. Write one as logits, m3, "
            "a8.h6<v>, or a8.h6 for all of a head's inputs."
        )
    sender_of = np.array([edge.sender if wanted & {edge.node, edge.receiver} else "" for edge in edges])
    reaching = [name for name in model.graph.senders if name in sender_of]
    names = reaching if senders is None else list(dict.fromkeys(known_names(senders, model.graph.senders)))
    if late := [name for name in names if name not in reaching]:
        raise TruepatchError(f"{name_some(late)}: computed after every receiver. Choose earlier senders.")
    gates = np.array([sender_of == name for name in names])
    with progress_bar("Patching paths", (len(names) + 1) * len(pairs)) as bar:
        measured = EdgePatcher(model, pairs, base).measure(
            torch.from_numpy(np.vstack([gates, gates.any(0)])), advance=bar.update
        )
    patches = measured.as_patches()
    clean, corrupt = float(patches.clean.mean()), float(patches.corrupt.mean())
    checked_gap(clean, corrupt)
    *effects, joint = (patches.effects() if base == "corrupt" else 1 - patches.effects()).tolist()
    return {
        "receivers": sorted(wanted),
        "base": base,
        "pairs": len(pairs),
        "clean": clean,
        "corrupt": corrupt,
        "effects": dict(zip(names, effects, strict=True)),
        "joint": joint,
    }


def measure_connections(model: Model, pairs: Sequence[TokenizedPair], nodes: Collection[str]) -> Floats:
    """Return each edge's effect. Gradients choose the strongest among `nodes`, and the rest are given 0."""
    graph = model.graph
    patcher = EdgePatcher(model, subsample(pairs, _PAIRS))
    slopes = patcher.measure(torch.zeros(1, len(track_sites(model, EDGES, pairs))), gradient=True).gradient
    assert slopes is not None
    chosen = graph.strongest_among(nodes, slopes[0].mean(0).double().numpy(), _EXACT_FOR_EACH_NODE)
    effects = np.zeros(graph.n_edges)
    effects[chosen] = patcher.alone(chosen).as_patches().effects()
    return effects
