"""CausalGym's tables: log odds-ratio and selectivity, for each task and each family of tasks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from truepatch.compare.board import Row, Variant, labels, title, value_of, variant_of
from truepatch.compare.tables.cells import Column, Line, Table
from truepatch.compare.tables.legends import SWAPS, form, marks, marks_legend
from truepatch.compare.tables.table import pair_counts, presence_note
from truepatch.records.scores import LOG_ODDS, SELECTIVITY, Score

_SHOWN = {LOG_ODDS: "log odds-ratio", SELECTIVITY: "selectivity"}

OfOracle = dict[Variant, Row]
"""The rows of one oracle."""
Oracles = dict[tuple[str, str, str], OfOracle]
"""Rows by their task's family, their task and their oracle."""


def family_tables(rows: Sequence[Row], marked: bool = False) -> Iterator[Table]:
    """Yield two tables for each model and set of word lists with more than one task."""
    boards = defaultdict[tuple[Any, ...], Oracles](lambda: defaultdict(dict))
    for row in rows:
        if row["log_odds"] and row["task_family"]:
            board = boards[row["model"], row["task_kind"], row["revision"], row["benchmark_version"]]
            board[row["task_family"], row["task"], row["oracle"]][variant_of(row)] = row
    for (model, kind, *_), oracles in boards.items():
        if len({task for _, task, _ in oracles}) > 1:
            yield from (_table(model, kind, score, dict(sorted(oracles.items())), marked) for score in _SHOWN)


def _mean(variant: Variant, score: Score, among: Sequence[OfOracle]) -> float | None:
    """Return a method's mean score, or None if it lacks a task or a task would count twice."""
    rows = [one[variant] for one in among if variant in one and score.of(one[variant])]
    is_complete = len({row["task"] for row in rows}) == len(among)
    return fmean(value_of(score, row) for row in rows) if is_complete else None


def _table(model: str, kind: str, score: Score, oracles: Oracles, marked: bool) -> Table:
    """Return a table of tasks × methods, whose methods are ranked by log odds-ratio."""
    tasks, every = [task for _, task, _ in oracles], [*oracles.values()]
    rows = [row for one in every for row in one.values()]
    row_of = {variant_of(row): row for row in rows}
    label_of = dict(zip(row_of, labels([*row_of.values()]), strict=True))
    overall = {variant: _mean(variant, LOG_ODDS, every) for variant in row_of}
    ranked = sorted(row_of, key=lambda variant: (overall[variant] is None, -(overall[variant] or 0), variant))

    def line(name: str, among: Sequence[OfOracle]) -> Line:
        means = (_mean(variant, score, among) for variant in ranked)
        return Line([name, *("n/a" if mean is None else f"{mean:z.2f}" for mean in means)])

    sections = []
    for family in dict.fromkeys(family for family, _, _ in oracles):
        members = {key: one for key, one in oracles.items() if key[0] == family}
        lines = [
            line(task if tasks.count(task) == 1 else f"{task} (oracle {oracle[:8]})", [one])
            for (_, task, oracle), one in members.items()
        ]
        sections.append([*lines, line(f"{family}: mean of {len(members)}", [*members.values()])])

    columns, notes, by_form = [Column("task", numeric=False)], [], defaultdict(list)
    for variant in ranked:
        row, label = row_of[variant], label_of[variant]
        columns.append(Column(f"{label} {marks(row) if marked else ''}".rstrip(), of=row))
        by_form[form(row)].append(label)
        if score == SELECTIVITY and row["presence"]:
            notes.append(presence_note([one[variant] for one in every if variant in one]))
    notes += [f"{', '.join(named)}: {shared}." for shared, named in by_form.items() if shared]
    return Table(
        columns,
        [*sections, [line(f"all: mean of {len(every)}", every)]],
        title=f"{title(model, 'CausalGym', kind, 'residual')}: {_SHOWN[score]}",
        subtitle=(
            f"{_SHOWN[score]} on held-out pairs, as the mean over layers of the best region; "
            f"{pair_counts(rows)} a task, benchmark version {rows[0]['benchmark_version']}"
        ),
        notes=notes,
        legend=[SWAPS, *marks_legend(rows)],
        name=(f"{model}-{kind}-{score.name.replace('_', '-')}",),
    )
