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
from truepatch.oracle.engine.placed_patcher import PlacedEdges
from truepatch.oracle.engine.tracks import track_sites
from truepatch.oracle.measure.runner import require_place
from truepatch.records.tracks import EDGES
from truepatch.records.tracks.edges import Edge, canonical_receiver
from truepatch.records.tracks.placed import join_place, split_place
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
    """Patch each sender into all of `receivers` that it reaches, and then all the senders together.

    Either end may have a place, which is where the sender's output is read.
    """
    edges = [edge for edge in track_sites(model, EDGES, pairs) if isinstance(edge, Edge)]
    wanted = {(canonical_receiver(stem), place) for stem, place in map(split_place, receivers)}
    if unknown := sorted({stem for stem, _ in wanted} - {n for e in edges for n in (e.node, e.receiver)}):
        raise TruepatchError(
            f"{name_some(unknown)}: not a receiver of {model.ref.name}. Write one as logits, m3, "
            "a8.h6<v>, or a8.h6 for all of a head's inputs."
        )
    sender_of = np.array([edge.sender for edge in edges])
    into = {
        place: np.array([not wanted.isdisjoint({(e.node, place), (e.receiver, place)}) for e in edges])
        for place in {place for _, place in wanted}
    }
    reaching = {*sender_of[np.any([*into.values()], axis=0)]}
    stems, given = zip(
        *map(split_place, senders or [n for n in model.graph.senders if n in reaching]), strict=True
    )
    chosen = [*dict.fromkeys(zip(known_names(stems, model.graph.senders), given, strict=True))]
    if late := [name for name, _ in chosen if name not in reaching]:
        raise TruepatchError(f"{name_some(late)}: computed after every receiver. Choose earlier senders.")
    places = [None, *sorted(filter(None, {*into, *given}))]
    for place in filter(None, places):
        require_place(pairs, base, place)
    gates = np.zeros((len(chosen), len(edges), len(places)), dtype=bool)
    for row, (sender, own) in zip(gates, chosen, strict=True):
        for place in (place for place in into if None in (own, place) or own == place):
            row[:, places.index(own or place)] |= into[place] & (sender_of == sender)
        if not row.any():
            raise TruepatchError(
                f"{join_place(sender, own)}: no later receiver is at its place. A receiver's place is where "
                "it reads the sender, even for a key or a value, so give both the same."
            )
    names, flat = [join_place(*one) for one in chosen], gates.reshape(len(gates), -1)
    patcher = (
        PlacedEdges(model, pairs, base, places=places) if places[1:] else EdgePatcher(model, pairs, base)
    )
    with progress_bar("Patching paths", (len(names) + 1) * len(pairs)) as bar:
        measured = patcher.measure(torch.from_numpy(np.vstack([flat, flat.any(0)])), advance=bar.update)
    patches = measured.as_patches()
    clean, corrupt = float(patches.clean.mean()), float(patches.corrupt.mean())
    checked_gap(clean, corrupt)
    *effects, joint = (patches.effects() if base == "corrupt" else 1 - patches.effects()).tolist()
    return {
        "receivers": sorted(join_place(*one) for one in wanted),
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
