"""One oracle's exact effects beside each method's claim, and the rules that choose which of them to show.

Figures take their tasks and methods from those rules, so that nothing in them is picked by hand.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truepatch.compare.naming import distinct_titles
from truepatch.compare.rows import (
    MethodRow,
    Row,
    TaskEntry,
    by_table,
    grouped,
    is_own,
    is_unconfirmed,
    measured_score,
    role,
    shown_score,
    value_of,
)
from truepatch.records.scores import FAITHFULNESS, Score
from truepatch.records.store import read_arrays
from truepatch.records.tracks import TRACKS
from truepatch.records.tracks.track import Grid
from truepatch.records.types import Record

Values = NDArray[np.float64]

SAME_SCALE = 3

_UNFAITHFUL, _FAITHFUL = 0.5, 0.9
CONTRAST_RULE = (
    f"The first is the most plausible method with a site F under {_UNFAITHFUL}, and the second the cheapest "
    f"with one of {_FAITHFUL} or more. Controls and users' methods are left out."
)
PLAUSIBILITY_RULE = (
    "Plausibility is a proxy, computed from the claim alone: the mean of its sparsity (the Gini coefficient "
    "of its scores) and its stability (how often a site of its top tenth is over twice one of the rest)."
)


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


def featured(studies: Sequence[Study]) -> dict[str, Study]:
    """Return each track's task with most of the user's rows; then with most results; then the first."""

    def size(study: Study) -> tuple[int, int]:
        rows = [entry.row for entry in study.entries if entry.row["status"] == "ok"]
        return sum(map(is_own, rows)), len(rows)

    by_track = grouped(studies, lambda study: study.row["track"])
    return {track: max(by_track[track], key=size) for track in TRACKS if track in by_track}


def scored(study: Study) -> list[MethodClaim]:
    """Return the claims that have a site F, best first."""
    claims = [claim for claim in study.claims if shown_score(FAITHFULNESS, claim.row)]
    return sorted(claims, key=lambda claim: -claim.faithfulness)


def contrast(study: Study) -> tuple[MethodClaim, MethodClaim] | None:
    """Return a claim that looks convincing and is not, and a faithful one."""
    methods = [claim for claim in scored(study) if not (role(claim.row) or is_unconfirmed(claim.row))]
    unfaithful = [claim for claim in methods if claim.faithfulness < _UNFAITHFUL]
    faithful = [claim for claim in methods if claim.faithfulness >= _FAITHFUL and claim.row["cost"]]
    if not (unfaithful and faithful):
        return None
    return (
        max(unfaithful, key=lambda claim: plausibility(claim.draws)),
        min(faithful, key=lambda claim: flops_of(claim.row)),
    )


def spread(claims: Sequence[MethodClaim], count: int) -> list[MethodClaim]:
    """Return `count` claims: the user's, up to half of them, and others at even steps from first to last."""
    users = [index for index, claim in enumerate(claims) if is_own(claim.row)][: count // 2]
    rest = [index for index in range(len(claims)) if index not in users]
    steps = np.linspace(0, len(rest) - 1, min(len(rest), count - len(users))).round().astype(int)
    return [claims[index] for index in sorted([*users, *(rest[step] for step in steps)])]


def pareto_front(rows: Sequence[MethodRow], score: Score = FAITHFULNESS) -> list[int]:
    """Return the indices of the measured rows that none beats in both FLOPs and the score, cheapest first.

    A row that only its author vouches for is not on it, and hides no other.
    """
    front: list[int] = []
    values = [value_of(score, row) for row in rows]
    for index in sorted(range(len(rows)), key=lambda i: (flops_of(rows[i]), -values[i])):
        counts = measured_score(score, rows[index]) and not is_unconfirmed(rows[index])
        if counts and (not front or values[index] > values[front[-1]]):
            front.append(index)
    return front


def flops_of(row: MethodRow) -> float:
    """Return the FLOPs per pair of a row that is known to have a cost."""
    assert row["cost"] is not None
    return row["cost"]["flops_per_pair"]


def plausibility(draws: Values) -> float:
    """Return a proxy for how convincing a claim looks, over `draws` [draw, site]. No reader was asked.

        plausibility = (sparsity + stability) / 2

    Sparsity is the Gini coefficient of |score|. Stability is the share of pairs, of one site in the top tenth
    and one outside it, whose order would survive halving the first.
    """
    magnitudes = [np.sort(np.abs(relative(scores))) for scores in draws]
    return float(
        np.mean([(_sparsity(sizes) + _stability(sizes)) / 2 if sizes.any() else 0 for sizes in magnitudes])
    )


def _sparsity(rising: Values) -> float:
    n = len(rising)
    return float((2 * np.arange(1, n + 1) - n - 1) @ rising / (n * rising.sum()))


def _stability(rising: Values) -> float:
    # A site with no score is never in the top.
    top = min(math.ceil(len(rising) / 10), int(np.count_nonzero(rising)))
    rest = rising[:-top]
    return float(np.searchsorted(rest, rising[-top:] / 2).mean() / max(1, len(rest)))
