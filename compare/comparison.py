"""Chosen methods on chosen tasks: one score on each, its mean over exactly those, and each row's distance
from a chosen one."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, cast

from truepatch.base.errors import printable
from truepatch.compare.board import (
    LEADING,
    Entry,
    Row,
    TaskEntry,
    Variant,
    distinct_titles,
    measured_score,
    variant_of,
)
from truepatch.compare.means import MeanRow, mean_entries
from truepatch.compare.ordering import by_score, sections
from truepatch.compare.uncertainty import holm
from truepatch.records.scores import CIRCUIT_F, VERIFIED_SCORES, Score
from truepatch.records.tracks import TRACKS
from truepatch.records.types import Estimate

SIGNIFICANT = 0.05


class Lead(Estimate):
    """The chosen row's score less another's."""

    p: float | None
    """None if either score is a prediction."""
    p_holm: float | None
    """Adjusted for the number of rows that the chosen one is tested against there."""


class Cell(Estimate):
    predicted: bool
    lead: Lead | None


class ComparedRow(MeanRow):
    by_task: list[Cell | None]
    mean: Cell | None
    seeds: list[int]
    """How many it has on each task."""
    is_chosen: bool


@dataclass(frozen=True)
class Comparison:
    score: Score
    tasks: Sequence[Row]
    """A row of each."""
    rows: Sequence[ComparedRow]
    """Best first."""

    @property
    def chosen(self) -> ComparedRow | None:
        return next((row for row in self.rows if row["is_chosen"]), None)

    @property
    def headings(self) -> list[str]:
        """Each task's, with no more than tells it from the others."""
        has_models = len({task["model"] for task in self.tasks}) > 1
        short = [printable(f"{task['model']} " * has_models + task["task"]) for task in self.tasks]
        return short if len(set(short)) == len(short) else [*distinct_titles(self.tasks).values()]


def is_significant(p_holm: float | None) -> bool:
    return p_holm is not None and p_holm < SIGNIFICANT


def shared_oracles(named: Sequence[Sequence[TaskEntry]], of_each_task: bool, one_track: bool) -> set[str]:
    """Those on which the most of the `named` methods have results: for each task, or among all.

    A task's name alone does not say on which model or track the user ran it.
    """
    rows = {entry.row["oracle"]: entry.row for entries in named for entry in entries}
    counts = Counter(
        oracle
        for entries in named
        for oracle in {entry.row["oracle"] for entry in entries if entry.row["status"] == "ok"}
    )

    def fullest(oracles: Collection[str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for oracle in oracles:
            groups[rows[oracle]["task"] * of_each_task].append(oracle)
        most = {key: max(counts[oracle] for oracle in group) for key, group in groups.items()}
        return {key: [one for one in group if counts[one] == most[key]] for key, group in groups.items()}

    choices = [fullest([one for one in rows if rows[one]["track"] == track]) for track in TRACKS]
    kept = max(choices, key=lambda groups: sum(counts[group[0]] for group in groups.values()))
    return {oracle for group in (kept if one_track else fullest(rows)).values() for oracle in group}


def comparison(
    tasks: Sequence[Row], entries: Sequence[TaskEntry], score: Score | None, chosen: Variant | None
) -> Comparison:
    """`entries` are on `tasks`, which have one track. With no `score`, it is the one that ranks them."""
    score = score or next((one for one in LEADING if any(one.of(e.row) for e in entries)), CIRCUIT_F)
    by_variant = defaultdict[Variant, dict[str, list[TaskEntry]]](lambda: defaultdict(list))
    for entry in entries:
        by_variant[variant_of(entry.row)][entry.row["oracle"]].append(entry)
    means = mean_entries(entries, len(tasks))

    def on(task: Row, variant: Variant) -> TaskEntry | None:
        found = [entry for entry in by_variant[variant][task["oracle"]] if entry.row["status"] == "ok"]
        return found[0] if len(found) == 1 else None

    variants = [variant_of(mean.row) for mean in means]
    # A setting is named even if the method's other settings are not among those chosen.
    in_full = {variant_of(e.row): e.row["label"] for e in sorted(entries, key=lambda e: len(e.row["label"]))}
    place = variants.index(chosen) if chosen in variants else None
    by_task = [[on(task, variant) for variant in variants] for task in tasks]
    columns, overall = [_cells(column, score, place) for column in by_task], _cells(means, score, place)
    rows: list[ComparedRow] = [
        {
            **mean.row,
            "label": max(mean.row["label"], in_full[variants[index]], key=len),
            "by_task": [column[index] for column in columns],
            "mean": overall[index],
            "seeds": [len(one.records) if (one := column[index]) else 0 for column in by_task],
            "is_chosen": index == place,
        }
        for index, mean in enumerate(means)
    ]
    return Comparison(score, tasks, [row for part in sections(rows, by_score(score)) for row in part])


def _cells(entries: Sequence[Entry[Any] | None], score: Score, chosen: int | None) -> list[Cell | None]:
    scored = {index: entry for index, entry in enumerate(entries) if entry and score.of(entry.row)}
    measured = {index for index, entry in scored.items() if measured_score(score, entry.row)}
    leads: dict[int, Lead] = {}
    if chosen in scored:
        ours = scored[chosen].mean(score)
        differences = {
            index: ours - entry.mean(score)
            for index, entry in scored.items()
            if index != chosen and _on_same_pairs(entry, scored[chosen], score)
        }
        p_values = {index: one.p_value for index, one in differences.items() if {index, chosen} <= measured}
        adjusted = dict(zip(p_values, holm([*p_values.values()]), strict=True))
        for index, difference in differences.items():
            leads[index] = {**difference.estimate(), "p": p_values.get(index), "p_holm": adjusted.get(index)}
    return [
        {
            **cast(Estimate, score.of(scored[index].row)),
            "predicted": index not in measured,
            "lead": leads.get(index),
        }
        if index in scored
        else None
        for index in range(len(entries))
    ]


def _on_same_pairs(first: Entry[Any], second: Entry[Any], score: Score) -> bool:
    """Only a verification takes some of the pairs."""
    sizes = [{one["pairs"] for one in entry.verifications} for entry in (first, second)]
    return score not in VERIFIED_SCORES or sizes[0] == sizes[1]
