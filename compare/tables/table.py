"""Rows as tables of text, the same for every format that people read."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Generic, Literal, TypeVar

from truepatch.base.errors import printable
from truepatch.compare.board import (
    ACCURATE,
    NIL,
    MethodRow,
    Row,
    RowCost,
    is_of_one_task,
    is_own,
    section,
    table_of,
    title_of,
)
from truepatch.compare.means import Summary
from truepatch.compare.tables.legends import has_ranks, legend, marks
from truepatch.records.scores import SWAP_SCORES, VERIFIED_SCORES, Score
from truepatch.records.tracks import TRACKS
from truepatch.records.types import Estimate

Line = TypeVar("Line")
"""What a table has one line for: a method's row, a task, or a layer."""


@dataclass(frozen=True)
class Column(Generic[Line]):
    heading: str
    cell: Callable[[Line], str]
    numeric: bool = True
    highlights: Callable[[Line], bool] = lambda _: False


@dataclass(frozen=True)
class Table(Generic[Line]):
    title: str
    subtitle: str
    columns: Sequence[Column[Line]]
    sections: list[list[Line]]
    notes: list[str]
    legend: str = ""
    name: tuple[str, ...] = ()
    """The folders and words of its file's name."""

    @property
    def rows(self) -> list[Line]:
        return [row for part in self.sections for row in part]

    def cells(self, row: Line) -> list[str]:
        return [printable(column.cell(row)) for column in self.columns]


def tables(rows: Sequence[Row], for_paper: bool = False) -> Iterator[Table[MethodRow]]:
    """One for each oracle. Records of different oracles are never ranked together."""
    for _, group in groupby(rows, key=table_of):
        members = list(group)
        first = members[0]
        ceiling = first["noise_ceiling"]
        subtitle = (
            f"{pair_counts([first])}, oracle {first['oracle'][:8]}, benchmark version "
            f"{first['benchmark_version']}" + f", noise ceiling of F {with_margin(ceiling)}" * bool(ceiling)
        )
        heading = title_of(first)
        name = ("tasks", f"{first['model']}-{first['task']}-{first['track']}")
        yield _table(heading, subtitle, name, members, _columns(members, for_paper), for_paper)


def summary_table(summary: Summary, rows: Sequence[MethodRow]) -> Table[MethodRow]:
    """`rows` are those of the summary's that are to be shown."""
    first, by_model = summary.tasks[0], defaultdict(list)
    for task in summary.tasks:
        by_model[task["model"]].append(task["task"])
    listed = "; ".join(f"{model}: {', '.join(tasks)}" for model, tasks in by_model.items())
    whose, scope = "your " * summary.of_user, summary.model or "overall"
    return _table(
        printable(f"{scope} / mean of {whose}{len(summary.tasks)} tasks / {first['track']}"),
        printable(
            f"{pair_counts(summary.tasks)} a task, benchmark version {first['benchmark_version']}. "
            f"The tasks are {listed}"
        ),
        (f"{scope}-{first['track']}" + "-own" * summary.of_user,),
        rows,
        _columns(rows, True),
        True,
    )


def pair_counts(rows: Sequence[Row]) -> str:
    def span(key: Literal["explain_pairs", "heldout_pairs"]) -> str:
        counts = [row[key] for row in rows]
        return " to ".join(map(str, sorted({min(counts), max(counts)})))

    return f"{span('explain_pairs')} explain and {span('heldout_pairs')} held-out pairs"


def _table(
    heading: str,
    subtitle: str,
    name: tuple[str, ...],
    rows: Sequence[MethodRow],
    columns: Sequence[Column[MethodRow]],
    marked: bool,
) -> Table[MethodRow]:
    labels = defaultdict(list)
    for row in rows:
        for note in _notes(row):
            labels[note].append(row["label"])
    notes = [printable(f"{', '.join(named)}: {note}") for note, named in labels.items()]
    notes += [printable(presence_note([row])) for row in rows if is_of_one_task(row) and row["presence"]]
    sections = [list(part) for _, part in groupby(rows, key=section)]
    return Table(heading, subtitle, columns, sections, notes, legend(rows, marked), name)


def presence_note(rows: Sequence[Row]) -> str:
    present, unused = (
        sum(row["presence"][key] for row in rows if row["presence"]) for key in ("present", "unused")
    )
    return (
        f"{rows[0]['label']}: present but not used: of {present:g} sites with an accuracy of {ACCURATE} or "
        f"more, {unused:g} have an exact effect under {NIL}."
    )


def _notes(row: MethodRow) -> Iterator[str]:
    if row["status"] != "ok":
        yield f"{row['status']}: {row['reason']}."
    if is_of_one_task(row) and len(row["seeds"]) > 1:
        yield f"the mean of {len(row['seeds'])} seeds."
    reasons = {score.name: "it gives no directions" for score in SWAP_SCORES if section(row) in (1, 2)}
    reasons |= row["reasons"]
    shown = TRACKS[row["track"]].scores
    for reason in dict.fromkeys(reasons.values()):
        if missing := [str(score.label) for score in shown if reasons.get(score.name) == reason]:
            yield f"no {' or '.join(missing)}, because {reason}."
    if is_of_one_task(row) and (beyond := row["beyond_full_swap"]):
        yield (
            f"moves the output more than the whole vector does at {len(beyond)} of the sites, so the model "
            "may never use those directions."
        )


def with_margin(score: Estimate | None) -> str:
    if score is None:
        return "n/a"
    value, (low, high) = score["value"], score["ci"]
    return f"{value:z.2f} ±{max(value - low, high - value):.2f}"


def _score(score: Score) -> Column[MethodRow]:
    return Column(str(score.label), lambda row: with_margin(score.of(row)))


def _verified(score: Score) -> Column[MethodRow]:
    return Column(
        str(score.label), lambda row: with_margin(score.of(row["verified"]) if row["verified"] else None)
    )


def _cost(heading: str, text: Callable[[RowCost], str]) -> Column[MethodRow]:
    return Column(heading, lambda row: "n/a" if row["cost"] is None else text(row["cost"]))


def _columns(rows: Sequence[MethodRow], for_paper: bool) -> list[Column[MethodRow]]:
    """A paper has the rank first, marks in place of origins, and no seconds, which depend on the machine."""
    ranks = [Column[MethodRow]("rank", lambda row: str(row["rank"] or ""))] * has_ranks(rows)
    is_verified = any(row["verified"] for row in rows)
    measures = [
        *map(_score, TRACKS[rows[0]["track"]].scores),
        *(_verified(score) for score in VERIFIED_SCORES if score.label and is_verified),
        _cost(
            "passes",
            lambda cost: f"{cost['forward_passes_per_pair']:.0f}+{cost['backward_passes_per_pair']:.0f}",
        ),
        _cost("GFLOP", lambda cost: f"{cost['flops_per_pair'] / 1e9:.1f}"),
    ]
    if for_paper:
        marked = Column[MethodRow](
            "method", lambda row: f"{row['label']} {marks(row)}".strip(), False, is_own
        )
        return [*ranks, marked, *measures]
    return [
        Column("method", lambda row: row["label"], numeric=False),
        *measures,
        _cost("seconds", lambda cost: f"{cost['seconds']:.1f}"),
        Column("origin", lambda row: row["origin"], numeric=False),
        *ranks,
    ]
