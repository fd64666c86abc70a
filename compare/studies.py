"""One oracle's exact effects beside each method's claim, site by site."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truepatch.compare.naming import distinct_titles
from truepatch.compare.rows import Row, TaskEntry, by_table, value_of
from truepatch.records.scores import FAITHFULNESS
from truepatch.records.store import read_arrays
from truepatch.records.tracks import TRACKS
from truepatch.records.tracks.track import Grid
from truepatch.records.types import Record

Values = NDArray[np.float64]

SAME_SCALE = 3


@dataclass(frozen=True, eq=False)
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
    """One table's entries, whose values are read from their records when they are first needed."""

    def __init__(self, entries: Sequence[TaskEntry], title: str) -> None:
        self.entries, self.row, self.title = entries, entries[0].row, title
        self.track = TRACKS[self.row["track"]]

    @cached_property
    def claiming(self) -> list[TaskEntry]:
        """The entries that have claims to show. A record that was copied without its .npz has none."""

        def has_claims(record: Record) -> bool:
            return bool(record["claims"]) and (
                not self.track.is_large or record["path"].with_suffix(".npz").exists()
            )

        return [entry for entry in self.entries if all(map(has_claims, entry.records))]

    @cached_property
    def claims(self) -> list[MethodClaim]:
        """Those of the claims that have scores."""
        found = []
        for entry in self.claiming:
            if all(claim["scores"] for record in entry.records for claim in record["claims"]):
                seeds = [self._read(r, [claim["scores"] for claim in r["claims"]]) for r in entry.records]
                found.append(MethodClaim(entry, np.vstack(seeds), np.mean([d[0] for d in seeds], axis=0)))
        return found

    @cached_property
    def exact(self) -> Values:
        """[site]. Some entry must have claims."""
        record = self.claiming[0].records[0]
        return np.asarray(self._read(record, [record["oracle"]["effects"]])[0])

    @cached_property
    def sites(self) -> Sequence[str]:
        return self.track.expand(self.entries[0].records[0]["oracle"])

    @cached_property
    def grid(self) -> Grid | None:
        return self.track.map(self.sites)

    def named(self, entry: TaskEntry) -> NDArray[np.bool_]:
        """Return which sites the entry's first seed and draw names."""
        record = entry.records[0]
        named = record["claims"][0]["named"]
        return np.asarray(
            self._read(record, [named])[0] if self.track.is_large else np.isin(self.sites, named), bool
        )

    def _read(self, record: Record, fields: Sequence[Any]) -> Values:
        """Return [field, site]. On a large track, a record's fields name arrays of its .npz."""
        if self.track.is_large:
            arrays = read_arrays(record)
            fields = [arrays[name] for name in fields]
        return np.array(fields, float)


def studies_of(entries: Sequence[TaskEntry]) -> list[Study]:
    titles = distinct_titles(entry.row for entry in entries)
    return [Study(table, titles[table[0].row["oracle"]]) for table in by_table(entries)]


def is_an_estimate(scores: Values, exact: Values) -> bool:
    """Say whether the scores are on the scale of the effects."""
    total, wanted = np.abs(scores).clip(max=1e9).sum(), np.abs(exact).sum()
    return bool(wanted / SAME_SCALE < total < wanted * SAME_SCALE)


def relative(values: Values) -> Values:
    """Return the values as shares of the largest, from −1 to 1, which keeps sums of huge scores finite."""
    return np.asarray(values / (np.abs(values).max() or 1))
