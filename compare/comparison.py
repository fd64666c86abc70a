"""Chosen methods on chosen tasks: one score on each, its mean, and one method's lead over the rest."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from truepatch.base.errors import TruepatchError, name_some, printable, quote
from truepatch.base.storage import Json
from truepatch.compare.means import mean_entries
from truepatch.compare.naming import distinct_titles, entries_named, heading_of
from truepatch.compare.ranking import LEADING, Sort, in_order
from truepatch.compare.rows import (
    Entry,
    MeanRow,
    Row,
    TaskEntry,
    Variant,
    grouped,
    measured_score,
    variant_of,
    why_missing,
)
from truepatch.compare.uncertainty import holm, lead_over
from truepatch.records.benchmarks import BENCHMARKS
from truepatch.records.scores import CIRCUIT_F, VERIFIED_SCORES, Score
from truepatch.records.tracks import TRACKS
from truepatch.records.types import Estimate

SIGNIFICANT = 0.05


class Lead(Estimate):
    """The chosen row's score less another's. In a mean, its interval and p allow for other tasks too."""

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
    def headings(self) -> list[str]:
        """Each task's name, with no more than tells it from the others."""
        has_models = len({task["model"] for task in self.tasks}) > 1
        short = [printable(f"{t['model']} {t['task']}" if has_models else t["task"]) for t in self.tasks]
        return short if len(set(short)) == len(short) else [*distinct_titles(self.tasks).values()]

    @property
    def models(self) -> str:
        return ", ".join(dict.fromkeys(task["model"] for task in self.tasks))

    @property
    def columns(self) -> list[str]:
        return [*self.headings, "mean"] if len(self.tasks) > 1 else self.headings

    def cells(self, row: ComparedRow) -> list[Cell | None]:
        """Return a row's cell in each of the columns."""
        return [*row["by_task"], row["mean"]] if len(self.tasks) > 1 else row["by_task"]

    def why_missing(self, row: ComparedRow) -> str:
        return row["reason"] or why_missing(self.score, row) or "it lacks that score"


def is_significant(p_holm: float | None) -> bool:
    return p_holm is not None and p_holm < SIGNIFICANT


def on_shared_oracles(
    names: Sequence[str], entries: Sequence[TaskEntry], of_each_task: bool, one_track: bool
) -> tuple[list[TaskEntry], list[str]]:
    """Return the tables where the most of the named methods have results, and any tasks that this loses.

    A task's name alone does not say on which model or track the user ran it. If no task is named, a benchmark
    that is among those tables stands for its track.
    """
    named = [[entry.row for entry in entries_named(name, entries)] for name in dict.fromkeys(names)]
    counts = Counter(
        oracle for rows in named for oracle in {r["oracle"] for r in rows if r["status"] == "ok"}
    )

    def fullest(tracks: Collection[str]) -> tuple[int, set[str]]:
        total, kept = 0, set()
        candidates = [row for rows in named for row in rows if row["track"] in tracks]
        for rivals in grouped(candidates, lambda row: row["task"] if of_each_task else None).values():
            most = max(counts[row["oracle"]] for row in rivals)
            total += most
            kept |= {row["oracle"] for row in rivals if counts[row["oracle"]] == most}
        return total, kept

    choices = [fullest([track]) for track in TRACKS] if one_track else [fullest(TRACKS)]
    _, oracles = max(choices, key=lambda choice: choice[0])
    shared = [entry for entry in entries if entry.row["oracle"] in oracles]
    for benchmark in () if of_each_task else BENCHMARKS:
        if oracles.issuperset(benchmark.oracles):
            shared = [
                e for e in shared if e.row["track"] != benchmark.track or benchmark.counts(e.records[0])
            ]
    lost = {entry.row["task"] for entry in entries} - {entry.row["task"] for entry in shared}
    return shared, sorted(lost) if of_each_task else []


def comparison(
    tasks: Sequence[Row], entries: Sequence[TaskEntry], sort: Sort | None, chosen: Variant | None
) -> Comparison:
    """Compare entries on `tasks` of one track, in the score that they are sorted by, or else ranked by."""
    leading = next((one for one in LEADING if any(one.of(entry.row) for entry in entries)), CIRCUIT_F)
    score = sort if isinstance(sort, Score) else leading
    done = grouped((e for e in entries if e.row["status"] == "ok"), lambda entry: entry.row["oracle"])
    by_task = [_only_entries(done.get(task["oracle"], [])) for task in tasks]
    means = {variant_of(mean.row): mean for mean in mean_entries(entries, len(tasks))}
    columns, overall = [_cells(column, score, chosen) for column in by_task], _cells(means, score, chosen)
    # A setting is named even if the method's other settings are not among those chosen.
    in_full = {variant_of(e.row): e.row["label"] for e in sorted(entries, key=lambda e: len(e.row["label"]))}
    rows: list[ComparedRow] = [
        {
            **mean.row,
            "label": max(mean.row["label"], in_full[variant], key=len),
            "by_task": [column.get(variant) for column in columns],
            "mean": overall.get(variant),
            "seeds": [len(column[variant].records) if variant in column else 0 for column in by_task],
            "is_chosen": variant == chosen,
        }
        for variant, mean in means.items()
    ]
    return Comparison(score, tasks, in_order(in_order(rows, score), sort or score))


def differences(entries: Sequence[TaskEntry], variants: Sequence[Variant], score: Score | None) -> list[Json]:
    """Return the first variant's lead over each of the others, on the entries' tasks, for `versus`."""
    tasks = [*{entry.row["oracle"]: entry.row for entry in entries}.values()]
    found = comparison(tasks, [e for e in entries if variant_of(e.row) in variants], score, variants[0])
    ours, *others = rows = sorted(found.rows, key=lambda row: variants.index(variant_of(row)))
    for row in rows:
        if lacking := [name for name, cell in zip(found.headings, row["by_task"], strict=True) if not cell]:
            raise TruepatchError(
                f"{quote(row['label'])} has no {found.score.heading} on {name_some(lacking)}: "
                f"{found.why_missing(row)}. Change --task or --score."
            )
    return [
        {
            "method": ours["label"],
            "baseline": row["label"],
            "score": found.score.key,
            "track": row["track"],
            "tasks": [
                heading_of(t) | _difference(cell) for t, cell in zip(tasks, row["by_task"], strict=True)
            ],
            "mean": _difference(row["mean"]),
            **_tally(row["by_task"]),
        }
        for row in others
    ]


def _tally(cells: Sequence[Cell | None]) -> dict[str, int]:
    """Count the tasks on which the chosen row is significantly ahead, neither, and behind."""
    leads = [cell["lead"] for cell in cells if cell and cell["lead"]]
    signs = Counter(lead["value"] > 0 if is_significant(lead["p_holm"]) else None for lead in leads)
    return {"wins": signs[True], "ties": signs[None], "losses": signs[False]}


def _difference(cell: Cell | None) -> Json:
    if not (cell and (lead := cell["lead"])):
        raise TruepatchError("The records were verified on different pairs. Verify them with one --pairs.")
    difference = {"value": lead["value"], "ci": lead["ci"]}
    return {
        "difference": difference,
        "p": lead["p"],
        "p_holm": lead["p_holm"],
        "predicted": lead["p"] is None,
    }


def _only_entries(entries: Sequence[TaskEntry]) -> dict[Variant, TaskEntry]:
    """Return one oracle's entries by their variants, but for a variant that has several."""
    by_variant = grouped(entries, lambda entry: variant_of(entry.row))
    return {variant: found[0] for variant, found in by_variant.items() if len(found) == 1}


def _cells(
    entries: Mapping[Variant, Entry[Any]], score: Score, chosen: Variant | None
) -> dict[Variant, Cell]:
    """Return a cell for each entry that has the score, with the chosen one's lead over it."""
    cells: dict[Variant, Cell] = {
        variant: {**found, "predicted": not measured_score(score, entry.row), "lead": None}
        for variant, entry in entries.items()
        if (found := score.of(entry.row))
    }
    if chosen not in cells:
        return cells
    ours, pairs = entries[chosen].records, _verified_pairs(entries[chosen], score)
    leads = {
        variant: lead_over(score, ours, entries[variant].records)
        for variant in cells
        if variant != chosen and _verified_pairs(entries[variant], score) == pairs
    }
    tested = [variant for variant in leads if not (cells[variant]["predicted"] or cells[chosen]["predicted"])]
    p_values = {variant: leads[variant].p_value for variant in tested}
    adjusted = dict(zip(tested, holm([*p_values.values()]), strict=True))
    for variant, lead in leads.items():
        cells[variant]["lead"] = {
            **lead.estimate(),
            "p": p_values.get(variant),
            "p_holm": adjusted.get(variant),
        }
    return cells


def _verified_pairs(entry: Entry[Any], score: Score) -> set[int]:
    """Return on how many pairs a verified score was measured. Other scores take all of them."""
    return {r["verifications"][-1]["pairs"] for r in entry.records} if score in VERIFIED_SCORES else set()
