"""What the tables share: their register, the committed rows, and the text of a cell."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any

from truepatch.compare.index import RecordIndex
from truepatch.compare.ranking import in_order
from truepatch.compare.rows import MethodRow, Row, TaskEntry, grouped, role, value_of
from truepatch.records.scores import (
    CIRCUIT_F,
    CIRCUIT_M,
    CIRCUIT_S,
    FAITHFULNESS,
    MINIMALITY,
    SUFFICIENCY,
    Score,
)

Cells = Sequence[str]
Generator = Callable[[], Iterable[Cells]]

TABLES: dict[str, Generator] = {}

FSM = (FAITHFULNESS, SUFFICIENCY, MINIMALITY)
CIRCUIT_FSM = (CIRCUIT_F, CIRCUIT_S, CIRCUIT_M)


def table(generator: Generator) -> Generator:
    TABLES[generator.__name__] = generator
    return generator


@cache
def committed_entries() -> list[TaskEntry]:
    """Not from `leaderboard`, which would add whatever is in ./results."""
    return RecordIndex().entries()


def rows_of(model: str, track: str, tasks: Sequence[str] | None = None) -> list[Row]:
    """Those with a result, in the order in which people see each task's."""
    rows = [
        row
        for row in (entry.row for entry in committed_entries())
        if (row["model"], row["track"], row["status"]) == (model, track, "ok")
    ]
    names = dict.fromkeys(row["task"] for row in rows) if tasks is None else tasks
    return [row for task in names for row in in_order(r for r in rows if r["task"] == task)]


def by_method(rows: Iterable[Row]) -> dict[str, list[Row]]:
    return grouped(rows, lambda row: row["method"])


def mean_score(score: Score, rows: Sequence[Row]) -> float | None:
    """None if any row lacks the score."""
    return fmean(value_of(score, row) for row in rows) if all(map(score.of, rows)) else None


def form(row: MethodRow) -> str:
    return role(row) or row["fidelity"] or ""


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.2f}"


def scores_cell(rows: Sequence[Row], scores: Sequence[Score] = FSM) -> str:
    return " / ".join(number(mean_score(score, rows)) for score in scores)


def flops(row: Row) -> float:
    assert row["cost"] is not None
    return row["cost"]["flops_per_pair"]


def oracle_name(row: Mapping[str, Any]) -> str:
    return f"{row['model']} `{row['task']}`, {row['track']}"
