"""Rows as tables of text, the same for every format that people read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from truepatch.compare.board import Row, section, table_of

LEGEND = (
    "F: faithfulness. S: sufficiency. M: minimality. ± is a 95% bootstrap interval. They measure agreement "
    "with single-site patching. Passes (forward + backward) and GFLOP are per pair."
)
_LETTERS = {"faithfulness": "F", "faithfulness_heads": "F heads", "sufficiency": "S", "minimality": "M"}


@dataclass(frozen=True)
class Column:
    heading: str
    cell: Callable[[Row], str]
    numeric: bool = True


@dataclass(frozen=True)
class Table:
    """One oracle's rows. Records of different oracles are never ranked together."""

    title: str
    subtitle: str
    columns: Sequence[Column]
    sections: list[list[Row]]
    notes: list[str]

    def cells(self, row: Row) -> list[str]:
        return [printable(column.cell(row)) for column in self.columns]


def tables(rows: Sequence[Row]) -> Iterator[Table]:
    for _, group in groupby(rows, key=table_of):
        own = list(group)
        first = own[0]
        yield Table(
            title=title(first["model"], first["task"], first["task_kind"], first["track"]),
            subtitle=(
                f"{first['explain_pairs']} explain and {first['heldout_pairs']} held-out pairs, "
                f"oracle {first['oracle'][:8]}, benchmark version {first['benchmark_version']}"
            ),
            columns=_COLUMNS,
            sections=[list(part) for _, part in groupby(own, key=section)],
            notes=[printable(note) for row in own for note in _notes(row)],
        )


def title(model: str, task: str, kind: str, track: str) -> str:
    """Tasks made from templates share their names, so the title says whose word lists they have."""
    marked = task if kind in ("built-in", "file") else f"{task} ({kind})"
    return printable(f"{model} / {marked} / {track}")


def printable(text: str) -> str:
    """A record is anybody's file, and must not send control characters to a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _notes(row: Row) -> Iterator[str]:
    if row["status"] != "ok":
        yield f"{row['label']}: {row['status']}: {row['reason']}."
    if len(row["seeds"]) > 1:
        yield f"{row['label']}: the mean of {len(row['seeds'])} seeds."
    for reason in dict.fromkeys(row["reasons"].values()):
        axes = [letter for axis, letter in _LETTERS.items() if row["reasons"].get(axis) == reason]
        yield f"{row['label']}: no {' or '.join(axes)}, because {reason}."


def _score(axis: str) -> Column:
    def cell(row: Row) -> str:
        if row[axis] is None:
            return "n/a"
        value, (low, high) = row[axis]["value"], row[axis]["ci"]
        return f"{value:z.2f} ±{max(value - low, high - value):.2f}"

    return Column(_LETTERS[axis], cell)


def _cost(heading: str, text: Callable[[dict[str, Any]], str]) -> Column:
    return Column(heading, lambda row: "n/a" if row["cost"] is None else text(row["cost"]))


_COLUMNS = (
    Column("method", lambda row: row["label"], numeric=False),
    *map(_score, _LETTERS),
    _cost(
        "passes", lambda cost: f"{cost['forward_passes_per_pair']:.0f}+{cost['backward_passes_per_pair']:.0f}"
    ),
    _cost("GFLOP", lambda cost: f"{cost['flops_per_pair'] / 1e9:.1f}"),
    _cost("seconds", lambda cost: f"{cost['seconds']:.1f}"),
    Column("origin", lambda row: row["origin"], numeric=False),
)
