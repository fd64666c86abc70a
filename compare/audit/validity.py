"""Do the site scores predict what circuits do on the model? Rank correlations over rows."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from truepatch.base.correlation import pearson, ranks, spearman
from truepatch.compare.board import Row, heading_of, is_predicted, role, table_of, value_of
from truepatch.records.scores import CIRCUIT_F, FAITHFULNESS
from truepatch.records.types import REFERENCE

PAIRS = {
    "f_cmd": ("F", "CMD"),
    "f_alone": ("F", "alone"),
    "s_cmd": ("S", "CMD"),
    "s_alone": ("S", "alone"),
    "size_alone": ("size", "alone"),
}
"""`alone` is the verified sufficiency. Lower CMD is better, so agreement there is a negative correlation."""

_FEWEST = 5

Values = dict[str, float]
"""One circuit's scores and size, by their names in PAIRS. It may lack a score."""


def correlations(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Correlate PAIRS for each oracle and then for all: over every circuit, and over the commonest size.

    Across oracles each value is first turned into its rank within its own, since their scales differ.
    """
    results, every, equal = [], [], []
    for _, group in groupby((row for row in rows if row["verified"]), key=table_of):
        verified = list(group)
        if len(verified) >= _FEWEST:
            ((size, _),) = Counter(row["named"] for row in verified).most_common(1)
            every.append([*map(_values, verified)])
            equal.append([values for values in every[-1] if values.get("size") == size])
            heading = heading_of(verified[0])
            results.append(heading | {"size": size} | _both(every[-1:], equal[-1:]))
    return [*results, {"oracle": None} | _both(every, equal)] if results else []


def _values(row: Row) -> Values:
    assert row["verified"] is not None
    scores = {
        "F": row["faithfulness"],
        "S": row["sufficiency"],
        "CMD": row["verified"]["cmd"],
        "alone": row["verified"]["sufficiency"],
    }
    values = {key: score["value"] for key, score in scores.items() if score}
    return values if row["named"] is None else values | {"size": row["named"]}


def _both(every: Sequence[list[Values]], equal: Sequence[list[Values]]) -> dict[str, Any]:
    return {"every_size": _correlate(every), "equal_size": _correlate(equal)}


def _correlate(oracles: Sequence[list[Values]]) -> dict[str, Any]:
    return {"circuits": sum(map(len, oracles))} | {key: _pooled(oracles, *PAIRS[key]) for key in PAIRS}


def _pooled(oracles: Sequence[list[Values]], x: str, y: str) -> float | None:
    """Return the correlation of x with y, each as its relative rank among the circuits of its oracle."""
    xs, ys = list[float](), list[float]()
    for circuits in oracles:
        complete = [values for values in circuits if x in values and y in values]
        xs.extend((ranks([values[x] for values in complete]) + 0.5) / len(complete))
        ys.extend((ranks([values[y] for values in complete]) + 0.5) / len(complete))
    return _or_none(pearson(xs, ys)) if len(xs) >= _FEWEST else None


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else value


def site_against_circuit(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Correlate site F with measured circuit F on each oracle, over all rankings and the better half."""
    results = []
    measured = (
        row
        for row in rows
        if CIRCUIT_F.of(row) and row["faithfulness"] and not is_predicted(row) and role(row) != REFERENCE
    )
    for _, group in groupby(measured, key=table_of):
        ranked = sorted(group, key=lambda row: -value_of(CIRCUIT_F, row))
        if len(ranked) >= 2 * _FEWEST:
            site, circuit = ([value_of(score, row) for row in ranked] for score in (FAITHFULNESS, CIRCUIT_F))
            half = (len(ranked) + 1) // 2
            every, better = (_or_none(spearman(site[:count], circuit[:count])) for count in (None, half))
            results.append(
                heading_of(ranked[0])
                | {"rankings": len(ranked), "spearman": every, "spearman_better_half": better}
            )
    return results
