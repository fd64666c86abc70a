"""Which self-reported claims are nearly copies of another row's."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truepatch.base.errors import TruepatchError
from truepatch.compare.rows import Copy, TaskEntry, is_unconfirmed, role
from truepatch.records.store import read_arrays
from truepatch.records.tracks import TRACKS
from truepatch.records.types import Record

NEARLY_ALL = 0.95
_SIZES = np.arange(4, 13) / 16
"""As powers of the number of sites: circuit F's sizes, but for the largest three, which count for little."""

Tops = NDArray[np.bool_]
"""[size, site] of a ranking, or [1, site] of a set."""


def mark_copies(table: Sequence[TaskEntry]) -> None:
    """Fill in the `copies` of one oracle's rows, which have their labels."""
    if not (own := [entry for entry in table if is_unconfirmed(entry.row)]):
        return
    others = (entry for entry in table if not is_unconfirmed(entry.row) and not role(entry.row))
    known = [(entry.row, tops) for entry in others for record in entry.records for tops in _tops(record)]
    for entry in own:
        found = [
            Copy(task=row["task"], of=row["label"], overlap=round(_overlap(mine, theirs), 3))
            for record in entry.records
            for mine in _tops(record)
            for row, theirs in known
            if mine.shape == theirs.shape
        ]
        nearest = sorted(found, key=lambda copy: -copy["overlap"])[:1]
        entry.row["copies"] = [copy for copy in nearest if copy["overlap"] >= NEARLY_ALL]


def _overlap(first: Tops, second: Tops) -> float:
    larger = np.maximum(first.sum(1), second.sum(1))
    return float(((first & second).sum(1) / larger.clip(1)).mean())


def _tops(record: Record) -> Iterator[Tops]:
    """Yield the first draw's top sites, which no scale or sign changes; or else its set."""
    if not record["claims"]:
        return
    claim, is_large = record["claims"][0], TRACKS[record["track"]].is_large
    if is_large and not record["path"].name:  # it has just been made, and its arrays are not at hand
        return
    stored: Any = claim["circuit"] if claim["scores"] is None else claim["scores"]
    with suppress(TruepatchError):  # a record may have been copied without its .npz
        values = read_arrays(record)[stored] if is_large else stored
        if claim["scores"] is None:
            yield np.asarray(values if is_large else np.isin(record["oracle"]["sites"], values), bool)[None]
            return
        sizes = np.abs(np.asarray(values, float))
        least = np.sort(sizes)[-np.round(len(sizes) ** _SIZES).astype(int)]
        yield (sizes >= least[:, None]) & (sizes > 0)
