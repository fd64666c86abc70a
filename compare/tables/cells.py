"""A table of cells, which every format is written from."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from truepatch.base.errors import printable
from truepatch.compare.rows import MethodRow
from truepatch.records.types import Estimate

PREDICTED = "~"


@dataclass
class Column:
    heading: str
    numeric: bool = True
    of: MethodRow | None = None
    """In a table whose columns are methods, a row of this one's."""

    def __post_init__(self) -> None:
        self.heading = printable(self.heading)


@dataclass
class Line:
    cells: Sequence[str]
    bold: Collection[int] = ()
    """The indices of the cells that stand out."""
    of: MethodRow | None = None
    """In a table whose lines are methods, this one's row."""

    def __post_init__(self) -> None:
        self.cells = [*map(printable, self.cells)]


@dataclass
class Table:
    """A table as text. Control characters become spaces here, so that no writer meets one."""

    columns: Sequence[Column]
    sections: Sequence[Sequence[Line]]
    title: str = ""
    subtitle: str = ""
    notes: Sequence[str] = ()
    legend: Sequence[str] = ()
    name: tuple[str, ...] = ()
    """The folders and words of its file's name."""
    oracles: Sequence[str] = ()
    """The hashes of the oracles that its lines are of."""

    def __post_init__(self) -> None:
        self.title, self.subtitle = printable(self.title), printable(self.subtitle)
        self.notes, self.legend = [*map(printable, self.notes)], [*map(printable, self.legend)]

    @property
    def headings(self) -> list[str]:
        return [column.heading for column in self.columns]

    @property
    def lines(self) -> list[Line]:
        return [line for section in self.sections for line in section]

    @property
    def method_rows(self) -> list[MethodRow]:
        return [line.of for line in self.lines if line.of]


def plain_table(entries: Sequence[Mapping[str, Any]], text: Callable[[Any], str]) -> Table:
    """Return a table with a line for each entry, and a column for each key of the first."""
    keys = [*entries[0]]
    lines = [Line([text(entry.get(key)) for key in keys]) for entry in entries]
    return Table([Column(text(key), numeric=False) for key in keys], [lines])


def joint_legend(tables: Iterable[Table]) -> str:
    return " ".join(dict.fromkeys(sentence for table in tables for sentence in table.legend))


def with_margin(score: Estimate | None, is_predicted: bool = False, mark: str = "", digits: int = 2) -> str:
    """Return a score's cell, as in 0.81 ±0.02. A `mark` follows the value."""
    if score is None:
        return "n/a"
    value, (low, high) = score["value"], score["ci"]
    margin = max(value - low, high - value)
    return f"{PREDICTED if is_predicted else ''}{value:z.{digits}f}{mark} ±{margin:.{digits}f}"
