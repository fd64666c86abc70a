"""One oracle's exact effects beside each method's claim, site by site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truepatch.compare.board import Row, TaskEntry, value_of
from truepatch.records.scores import FAITHFULNESS
from truepatch.records.store import read_arrays
from truepatch.records.tracks import TRACKS
from truepatch.records.tracks.grid import Grid
from truepatch.records.types import Record

Values = NDArray[np.float64]

SAME_SCALE = 3


@dataclass(frozen=True)
class MethodClaim:
    entry: TaskEntry
    draws: Values
    """[draw, site], of all seeds."""
    scores: Values
    """[site]: the mean over seeds of the first draw. A mean of random draws would look flat."""

    @property
    def row(self) -> Row:
        return self.entry.row

    @property
    def faithfulness(self) -> float:
        return value_of(FAITHFULNESS, self.row)


class Study:
    def __init__(self, entries: Sequence[TaskEntry], title: str) -> None:
        self.entries, self.row = entries, entries[0].row
        self._oracle = entries[0].records[0]["oracle"]
        self.title = title
        self.track = TRACKS[self.row["track"]]

    @cached_property
    def claims(self) -> list[MethodClaim]:
        """Those with scores."""
        found = []
        for entry in self.entries:
            if self.can_show(entry) and all(
                c["scores"] for record in entry.records for c in record["claims"]
            ):
                by_seed = [self._draws(record) for record in entry.records]
                found.append(
                    MethodClaim(entry, np.vstack(by_seed), np.mean([draws[0] for draws in by_seed], axis=0))
                )
        return found

    @cached_property
    def exact(self) -> Values:
        """[site]. There must be an entry that can be shown."""
        record = next(filter(self.can_show, self.entries)).records[0]
        return np.asarray(
            self._arrays(record)["effects"] if self.track.is_large else self._oracle["effects"], float
        )

    @cached_property
    def sites(self) -> Sequence[str]:
        return self.track.expand(self._oracle)

    def can_show(self, entry: TaskEntry) -> bool:
        """An edge record that was copied without its .npz has nothing to show."""
        return all(
            record["claims"] and (not self.track.is_large or record["path"].with_suffix(".npz").exists())
            for record in entry.records
        )

    def named(self, entry: TaskEntry) -> NDArray[np.bool_]:
        """[site], of its first seed and draw."""
        record = entry.records[0]
        named: Any = record["claims"][0]["named"]
        return np.asarray(
            self._arrays(record)[named] if self.track.is_large else np.isin(self.sites, named), bool
        )

    @cached_property
    def grid(self) -> Grid | None:
        return self.track.map(self.sites)

    def _draws(self, record: Record) -> Values:
        arrays = self._arrays(record)
        return np.array(
            [arrays[c["scores"]] if self.track.is_large else c["scores"] for c in record["claims"]], float
        )

    def _arrays(self, record: Record) -> Mapping[str, Any]:
        return read_arrays(record) if self.track.is_large else {}


def is_an_estimate(scores: Values, exact: Values) -> bool:
    """Whether the scores are on the scale of the effects."""
    total, wanted = np.abs(scores).clip(max=1e9).sum(), np.abs(exact).sum()
    return bool(wanted / SAME_SCALE < total < wanted * SAME_SCALE)


def relative(values: Values) -> Values:
    """From −1 to 1, as a share of the largest. It also keeps sums of huge scores finite."""
    return np.asarray(values / (np.abs(values).max() or 1))
