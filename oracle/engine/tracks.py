"""From a track to its patcher."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, cast

from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.patcher import BatchedPatcher, SitePatcher
from truepatch.oracle.engine.shared.metrics import Metric
from truepatch.records.tracks.track import Site, Track
from truepatch.tasks.pair import TokenizedPair


def patcher_class(track: Track) -> type[SitePatcher]:
    return cast(type[SitePatcher], resolve_name(track.patcher))


def track_sites(model: Model, track: Track, explain: Sequence[TokenizedPair]) -> tuple[Site, ...]:
    return patcher_class(track).list_sites(model, explain)


def circuit_patcher_for(
    model: Model,
    track: Track,
    pairs: Sequence[TokenizedPair],
    sites: Sequence[Site],
    kept_batches: int,
    metric: str | Metric = "logit-difference",
) -> BatchedPatcher[Any]:
    """Return a patcher for gates of 0 and 1 on the clean run."""
    name = track.patcher if model.weights is None else track.circuit_patcher or track.patcher
    patcher = resolve_name(name)(
        model, pairs, base="clean", sites=sites, kept_batches=kept_batches, metric=metric
    )
    return cast(BatchedPatcher[Any], patcher)
