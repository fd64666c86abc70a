"""Which of a table's rows are best: their order, their ranks, and the leader in each class of cost."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from math import inf
from typing import Any, Literal

from truepatch.base.errors import TruepatchError, quote
from truepatch.compare.naming import label_rows
from truepatch.compare.rows import (
    AnyRow,
    Entry,
    MethodRow,
    grouped,
    is_predicted,
    is_unconfirmed,
    measured_score,
    role,
    value_of,
)
from truepatch.compare.uncertainty import Mean, mean_of
from truepatch.records import scores
from truepatch.records.publishing import published_parameters
from truepatch.records.scores import ALONE, CIRCUIT_F, CIRCUIT_M, CIRCUIT_S, FAITHFULNESS, LOG_ODDS, Score
from truepatch.records.types import REFERENCE

LEADING = (LOG_ODDS, CIRCUIT_F, ALONE, FAITHFULNESS, CIRCUIT_S)
"""A row is ordered by the first of these that it has, among the rows of which that is so too."""
COST_CLASSES = {"twentieth": 1 / 20, "whole": 1, "any": inf}
"""Shares of exact patching's FLOPs, so that a dear method does not hide a cheap one."""

Sort = Score | Literal["flops_per_pair", "seconds"]

_SCORES = (*scores.CIRCUIT_SCORES, *scores.SITE_SCORES, *scores.SWAP_SCORES, *scores.VERIFIED_SCORES)
_SORTS: dict[str, Sort] = {
    **{score.key: score for score in _SCORES},
    "flops_per_pair": "flops_per_pair",
    "seconds": "seconds",
}
_OTHER_NAMES: dict[str, Sort] = {
    **{score.name: score for score in scores.VERIFIED_SCORES},
    **{f"site {score.name}": score for score in scores.SITE_SCORES},
    **{score.heading: score for score in _SCORES},
    **{score.heading[-1]: score for score in (CIRCUIT_F, CIRCUIT_S, CIRCUIT_M)},
    "score": CIRCUIT_F,
    "IIA": scores.ACCURACY,
    **dict.fromkeys(("cost", "flops", "GFLOP"), _SORTS["flops_per_pair"]),
}


def find_sort(name: str) -> Sort:
    """Return the score or cost that a CSV column's name or a table's heading stands for."""

    def plain(text: str) -> str:
        return re.sub(r"[\W_]", "", text).casefold()

    known = {plain(key): sort for key, sort in [*_OTHER_NAMES.items(), *_SORTS.items()]}
    if plain(name) not in known:
        raise TruepatchError(f"Cannot sort by {quote(name)}. Choose from: {', '.join(_SORTS)}.")
    return known[plain(name)]


def leading_score(row: MethodRow) -> Score | None:
    """Return the score by which the row is ordered."""
    return next((score for score in LEADING if measured_score(score, row)), None)


def standing(row: MethodRow, sort: Sort | None = None) -> tuple[int, float]:
    """Return the number of the row's section of its table, and a value that is least for the best there."""
    if isinstance(sort, str):
        if row["cost"]:
            return 0, row["cost"][sort]
    else:
        for section, score in enumerate([sort] if sort else LEADING):
            if found := measured_score(score, row):
                return section, found["value"] if score.lower_is_better else -found["value"]
    return len(LEADING) + (row["status"] != "ok"), 0


def in_order(rows: Iterable[AnyRow], sort: Sort | None = None) -> list[AnyRow]:
    """Return one table's rows, best first. Ties keep their order."""
    return sorted(rows, key=lambda row: standing(row, sort))


def ranked(entries: Iterable[Entry[AnyRow]]) -> list[Entry[AnyRow]]:
    """Return one table's entries, best first, with their rows' `label` and `rank` filled in.

    Directions are ranked among themselves. Other rows are ranked by circuit F, or by site F if no ranking's
    circuits have been run.
    """
    ordered = sorted(entries, key=lambda entry: _position(entry.row))
    label_rows([entry.row for entry in ordered])
    methods = [entry for entry in ordered if role(entry.row) != REFERENCE and not is_predicted(entry.row)]
    competing = grouped(methods, lambda entry: leading_score(entry.row))
    for score in (LOG_ODDS, CIRCUIT_F if competing.keys() & {CIRCUIT_F, ALONE} else FAITHFULNESS):
        rivals = competing.get(score, [])
        for entry, rank in zip(
            rivals, shared_ranks([mean_of(score, e.records) for e in rivals]), strict=True
        ):
            entry.row["rank"] = rank
            if score == CIRCUIT_F and entry.row["circuit"]:
                entry.row["circuit"]["rank"] = rank
    return ordered


def _position(row: MethodRow) -> tuple[Any, ...]:
    """Return the row's standing, and what breaks a tie there in the same way in a terminal and in a paper."""
    site_score = row["faithfulness"] or row["sufficiency"] or row["faithfulness_heads"]
    setting = str(published_parameters(row["parameters"]))
    return (
        standing(row),
        -site_score["value"] if site_score else 0,
        row["method"],
        setting,
        row["source_sha256"],
    )


def shared_ranks(means: Sequence[Mean]) -> list[int]:
    """Return the ranks, such as 1, 1, 3, of means that are in falling order.

    Each shares the rank of the first of the group above it, unless the 95% interval of their paired
    difference leaves out 0.
    """
    ranks, leader = [], 0
    for index, mean in enumerate(means):
        if (means[leader] - mean).is_clear:
            leader = index
        ranks.append(leader + 1)
    return ranks


def cost_class(flops: float | None, exact_flops: float | None) -> str | None:
    """Return the cheapest class that a cost is within, if both it and exact patching's are known."""
    if flops is None or not exact_flops:
        return None
    return next(name for name, limit in COST_CLASSES.items() if flops <= limit * exact_flops * (1 + 1e-9))


def leaders_by_cost(rows: Sequence[MethodRow]) -> dict[str, MethodRow | None]:
    """Return the row of best measured circuit F in each class of cost, if exact patching's cost is known.

    No row leads on its author's word alone.
    """
    methods = [
        row for row in rows if measured_score(CIRCUIT_F, row) and not (role(row) or is_unconfirmed(row))
    ]
    if len(methods) < 2 or not any(row["cost_class"] for row in methods):
        return {}
    return {
        name: max(
            (row for row in methods if COST_CLASSES[row["cost_class"] or "any"] <= limit),
            key=partial(value_of, CIRCUIT_F),
            default=None,
        )
        for name, limit in COST_CLASSES.items()
    }
