"""Do the site scores predict what circuits do on the model? Rank correlations over rows."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import pandas as pd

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


def correlations(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """For each oracle and then for all: over every circuit, and over those of its commonest size.

    Across oracles each value is first turned into its rank within its own, since their scales differ.
    """
    results, every, equal = [], [], []
    for _, group in groupby((row for row in rows if row["verified"]), key=table_of):
        verified = list(group)
        if len(verified) >= _FEWEST:
            ((size, _),) = Counter(row["named"] for row in verified).most_common(1)
            every.append(pd.DataFrame(map(_values, verified), dtype=float))
            equal.append(every[-1][every[-1]["size"] == size])
            heading = heading_of(verified[0])
            results.append(heading | {"size": size} | _both(every[-1:], equal[-1:]))
    return [*results, {"oracle": None} | _both(every, equal)] if results else []


def _values(row: Row) -> dict[str, float | None]:
    assert row["verified"] is not None
    scores = {
        "F": row["faithfulness"],
        "S": row["sufficiency"],
        "CMD": row["verified"]["cmd"],
        "alone": row["verified"]["sufficiency"],
    }
    return {key: score["value"] if score else None for key, score in scores.items()} | {"size": row["named"]}


def _both(every: Sequence[pd.DataFrame], equal: Sequence[pd.DataFrame]) -> dict[str, Any]:
    return {"every_size": _spearman(every), "equal_size": _spearman(equal)}


def _spearman(tables: Sequence[pd.DataFrame]) -> dict[str, Any]:
    found: dict[str, Any] = {"circuits": sum(map(len, tables))}
    for key, columns in PAIRS.items():
        complete = [table[list(columns)].dropna() for table in tables]
        ranks = pd.concat((table.rank() - 0.5) / max(1, len(table)) for table in complete)
        value = ranks.corr(min_periods=_FEWEST).iloc[0, 1]
        found[key] = None if pd.isna(value) else float(value)
    return found


def site_against_circuit(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """For each oracle: site F against measured circuit F, over all rankings and over the better half."""
    results = []
    measured = (
        row
        for row in rows
        if CIRCUIT_F.of(row) and row["faithfulness"] and not is_predicted(row) and role(row) != REFERENCE
    )
    for _, group in groupby(measured, key=table_of):
        ranked = sorted(group, key=lambda row: -value_of(CIRCUIT_F, row))
        if len(ranked) >= 2 * _FEWEST:
            table = pd.DataFrame(
                [[value_of(score, row) for score in (CIRCUIT_F, FAITHFULNESS)] for row in ranked]
            )
            found = (part.rank().corr().iloc[0, 1] for part in (table, table[: (len(table) + 1) // 2]))
            every, better = (None if pd.isna(value) else float(value) for value in found)
            results.append(
                heading_of(ranked[0])
                | {"rankings": len(ranked), "spearman": every, "spearman_better_half": better}
            )
    return results
