"""CausalGym's tables: log odds-ratio and selectivity, for each task and each family of tasks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, TypedDict

from truepatch.base.errors import printable
from truepatch.compare.board import Row, Variant, labels, title, variant_of
from truepatch.compare.tables.legends import SWAPS, form, marks, marks_legend
from truepatch.compare.tables.table import Column, Table, pair_counts, presence_note
from truepatch.records.scores import LOG_ODDS, SELECTIVITY, Score

_SHOWN = {LOG_ODDS: "log odds-ratio", SELECTIVITY: "selectivity"}

Line = dict[Variant, Row]
"""The rows of one oracle."""


class Means(TypedDict):
    task: str
    means: dict[Variant, float | None]


def family_tables(rows: Sequence[Row], marked: bool = False) -> Iterator[Table[Means]]:
    """For each model and set of word lists with more than one task. Methods are ranked by log odds-ratio."""
    boards = defaultdict[tuple[Any, ...], dict[tuple[str, str, str], Line]](lambda: defaultdict(dict))
    for row in rows:
        if row["log_odds"] and row["task_family"]:
            board = boards[row["model"], row["task_kind"], row["revision"], row["benchmark_version"]]
            board[row["task_family"], row["task"], row["oracle"]][variant_of(row)] = row
    for (model, kind, *_), lines in boards.items():
        if len({task for _, task, _ in lines}) > 1:
            yield from (_table(model, kind, score, dict(sorted(lines.items())), marked) for score in _SHOWN)


def _table(
    model: str, kind: str, score: Score, lines: dict[tuple[str, str, str], Line], marked: bool
) -> Table[Means]:
    tasks = [task for _, task, _ in lines]
    first = {variant: row for line in lines.values() for variant, row in line.items()}

    def mean(variant: Variant, averaged: Score, among: Sequence[Line]) -> float | None:
        """A method that lacks a task is not averaged as if it were complete, and no task counts twice."""
        estimates = [averaged.of(line[variant]) if variant in line else None for line in among]
        is_repeated = len({next(iter(line.values()))["task"] for line in among}) < len(among)
        return (
            None
            if is_repeated or not all(estimates)
            else fmean(found["value"] for found in estimates if found)
        )

    def line_of(name: str, among: Sequence[Line]) -> Means:
        return {"task": name, "means": {variant: mean(variant, score, among) for variant in first}}

    label_of = dict(zip(first, labels([*first.values()]), strict=True))

    def column(variant: Variant) -> Column[Means]:
        return Column(
            printable(f"{label_of[variant]} {marks(first[variant]) * marked}".rstrip()),
            lambda line: "n/a" if line["means"][variant] is None else f"{line['means'][variant]:z.2f}",
            of=first[variant],
        )

    sections = []
    for family in dict.fromkeys(family for family, _, _ in lines):
        members = {key: line for key, line in lines.items() if key[0] == family}
        names = [
            task if tasks.count(task) == 1 else f"{task} (oracle {oracle[:8]})" for _, task, oracle in members
        ]
        sections.append([line_of(name, [line]) for name, line in zip(names, members.values(), strict=True)])
        sections[-1].append(line_of(f"{family}: mean of {len(members)}", list(members.values())))
    every = list(lines.values())
    rows = [row for line in every for row in line.values()]
    overall = {variant: mean(variant, LOG_ODDS, every) for variant in first}
    ranked = sorted(first, key=lambda variant: (overall[variant] is None, -(overall[variant] or 0), variant))
    probes = [
        [line[variant] for line in every if variant in line]
        for variant in ranked
        if first[variant]["presence"]
    ]
    by_form = defaultdict(list)
    for variant in ranked:
        by_form[form(first[variant])].append(label_of[variant])
    return Table(
        title=f"{title(model, 'CausalGym', kind, 'residual')}: {_SHOWN[score]}",
        subtitle=(
            f"{_SHOWN[score]} on held-out pairs, as the mean over layers of the best region; "
            f"{pair_counts(rows)} a task, benchmark version {rows[0]['benchmark_version']}"
        ),
        columns=[Column("task", lambda line: line["task"], numeric=False), *map(column, ranked)],
        sections=[*sections, [line_of(f"all: mean of {len(every)}", every)]],
        notes=[
            *(printable(presence_note(probe_rows)) for probe_rows in probes if score == SELECTIVITY),
            *(printable(f"{', '.join(named)}: {kind}.") for kind, named in by_form.items() if kind),
        ],
        legend=[SWAPS, *marks_legend(rows)],
        name=(f"{model}-{kind}-{score.name.replace('_', '-')}",),
    )
