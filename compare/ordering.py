"""The sections of a table, and its order under `--sort`."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from truepatch.base.errors import TruepatchError, quote
from truepatch.compare.board import AnyRow, MethodRow, Row, is_own, measured_score, role, standing, table_of
from truepatch.records.scores import (
    ACCURACY,
    CIRCUIT_SCORES,
    SITE_SCORES,
    SWAP_SCORES,
    VERIFIED_SCORES,
    Score,
)

TOP = 10


@dataclass(frozen=True)
class Sort:
    value: Callable[[MethodRow], float | None]
    """The best row has the largest."""
    score: Score | None = None


def by_score(score: Score) -> Sort:
    sign = -1 if score.lower_is_better else 1
    return Sort(lambda row: sign * found["value"] if (found := measured_score(score, row)) else None, score)


_SCORES = (*CIRCUIT_SCORES, *SITE_SCORES, *SWAP_SCORES, *VERIFIED_SCORES)
_SORTS = {score.key: by_score(score) for score in _SCORES} | {
    "flops_per_pair": Sort(lambda row: -row["cost"]["flops_per_pair"] if row["cost"] else None),
    "seconds": Sort(lambda row: -row["cost"]["seconds"] if row["cost"] else None),
}


def find_sort(key: str) -> Sort:
    """By a CSV column's name, or by a table's heading."""

    def plain(text: str) -> str:
        return re.sub(r"[\W_]", "", text).casefold()

    others = {score.name: score.key for score in VERIFIED_SCORES}
    others |= {f"site {score.name}": score.key for score in SITE_SCORES}
    others |= {score.label: score.key for score in _SCORES if score.label}
    others |= {str(score.label)[-1]: score.key for score in CIRCUIT_SCORES}
    others["IIA"] = ACCURACY.key
    others |= dict.fromkeys(("cost", "flops", "GFLOP"), "flops_per_pair")
    known = {
        plain(name): _SORTS[target] for name, target in (others | {name: name for name in _SORTS}).items()
    }
    if plain(key) not in known:
        raise TruepatchError(f"Cannot sort by {quote(key)}. Choose from: {', '.join(_SORTS)}.")
    return known[plain(key)]


def sections(rows: Iterable[AnyRow], sort: Sort | None = None) -> list[list[AnyRow]]:
    """One table's rows, best first, in groups that can be compared. Ties keep their order."""

    def position(row: MethodRow) -> tuple[int, float]:
        if sort is None:
            return standing(row)
        value = sort.value(row)
        return (1 + (row["status"] != "ok"), 0) if value is None else (0, -value)

    return [list(part) for _, part in groupby(sorted(rows, key=position), key=lambda row: position(row)[0])]


def sorted_rows(rows: Sequence[Row], sort: Sort | None) -> list[Row]:
    """Each table's among themselves."""
    return [row for _, table in groupby(rows, table_of) for part in sections(table, sort) for row in part]


def shortened(parts: Sequence[Sequence[AnyRow]]) -> list[list[AnyRow]]:
    """The best methods, the user's own rows, the controls and the references."""
    methods = [row for part in parts for row in part if not role(row)]
    hidden = {id(row) for row in methods[TOP:] if not is_own(row)}
    return [kept for part in parts if (kept := [row for row in part if id(row) not in hidden])]
