"""Exact effects of senders through chosen receivers, with nothing stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from truepatch.base.errors import TruepatchError, name_some
from truepatch.base.progress import progress_bar
from truepatch.oracle.claims.claim import known_names
from truepatch.oracle.core.effects import checked_gap
from truepatch.oracle.engine.edge_patcher import EdgePatcher
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import Measurement
from truepatch.oracle.engine.tracks import track_sites
from truepatch.records.tracks import EDGES
from truepatch.records.tracks.edges import Edge, canonical_receiver
from truepatch.tasks.pair import Run, TokenizedPair


def path_effects(
    model: Model,
    pairs: Sequence[TokenizedPair],
    senders: Sequence[str] | None,
    receivers: Sequence[str],
    base: Run,
) -> dict[str, Any]:
    """Each sender into all of `receivers` that it reaches, and then all the senders together."""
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
    return {"receivers": sorted(wanted), "base": base, **_reported(measured, names, base)}


def _reported(measured: Measurement, names: Sequence[str], base: Run) -> dict[str, Any]:
    """A row after those of `names` is their joint patch."""
    patches = measured.as_patches()
    clean, corrupt = float(patches.clean.mean()), float(patches.corrupt.mean())
    checked_gap(clean, corrupt)
    effects = (patches.effects() if base == "corrupt" else 1 - patches.effects()).tolist()
    result = {
        "pairs": len(patches.clean),
        "clean": clean,
        "corrupt": corrupt,
        "effects": dict(zip(names, effects, strict=False)),
    }
    return result if len(effects) == len(names) else {**result, "joint": effects[-1]}
