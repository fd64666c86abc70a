"""A benchmark's board: each method's score over its cells, and where one method stands among the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from truepatch.base.errors import name_some
from truepatch.base.storage import Json
from truepatch.compare.comparison import Comparison, comparison, differences
from truepatch.compare.means import mean_entries
from truepatch.compare.rows import (
    MeanRow,
    Row,
    TaskEntry,
    Variant,
    grouped,
    measured_score,
    role,
    variant_of,
    why_missing,
)
from truepatch.records.benchmarks import BENCHMARKS, Benchmark, BenchmarkCell
from truepatch.records.scores import ALONE, CIRCUIT_F
from truepatch.records.types import REFERENCE, Estimate


class CellScores(TypedDict):
    """A method's result on one cell. `reason` says why it has no circuit F there, if that is so."""

    model: str
    task: str
    faithfulness: Estimate | None
    alone: Estimate | None
    seeds: list[int]
    reason: str | None


class BenchmarkRow(MeanRow):
    benchmark: str
    score: Estimate | None
    """None, with a `reason`, unless it has a circuit F on every cell."""
    cells: list[CellScores]


@dataclass(frozen=True)
class Standings:
    benchmark: Benchmark
    entries: Sequence[TaskEntry]
    """Cell by cell."""
    rows: Sequence[BenchmarkRow]
    """Best first."""

    @classmethod
    def of(cls, benchmark: Benchmark, entries: Sequence[TaskEntry]) -> "Standings":
        """Rank those of the entries that are on the benchmark's cells."""
        counted = [e for e in entries if benchmark.counts(e.records[0]) and role(e.row) != REFERENCE]
        counted.sort(key=lambda entry: benchmark.oracles.index(entry.row["oracle"]))
        by_variant = grouped((entry.row for entry in counted), variant_of)
        means = (mean.row for mean in mean_entries(counted, len(benchmark.cells)))
        return cls(
            benchmark, counted, [_row(benchmark, mean, by_variant[variant_of(mean)]) for mean in means]
        )

    @property
    def tasks(self) -> list[Row]:
        """A row of each cell."""
        return [*{entry.row["oracle"]: entry.row for entry in self.entries}.values()]

    @property
    def scored(self) -> list[BenchmarkRow]:
        return [row for row in self.rows if row["score"]]

    def row_of(self, variant: Variant) -> BenchmarkRow:
        return next(row for row in self.rows if variant_of(row) == variant)

    def rivals(self, row: BenchmarkRow) -> dict[str, BenchmarkRow]:
        """Return the rows that one with a score is tested against, by what they are to it, best first."""
        scored = self.scored
        place = scored.index(row)
        methods = [other for other in scored if other is not row and not role(other)]
        found = {
            "best": methods,
            "above": scored[:place][-1:],
            "below": scored[place + 1 :],
            "at_its_cost": [other for other in methods if _costs_no_more(other, row)],
        }
        firsts = [(relation, rows[0]) for relation, rows in found.items() if rows]
        return dict(sorted(firsts, key=lambda item: scored.index(item[1])))

    def versus(self, row: BenchmarkRow, others: Sequence[BenchmarkRow]) -> list[Json]:
        """Return what `versus` gives for the row against each of the others."""
        found = differences(self.entries, [*map(variant_of, [row, *others])], CIRCUIT_F)
        return [
            lead | {"method": row["label"], "baseline": other["label"]}
            for lead, other in zip(found, others, strict=True)
        ]

    def compare(self, rows: Sequence[BenchmarkRow]) -> Comparison:
        variants = {*map(variant_of, rows)}
        entries = [entry for entry in self.entries if variant_of(entry.row) in variants]
        return comparison(self.tasks, entries, CIRCUIT_F, None)


def whole_benchmarks(entries: Sequence[TaskEntry]) -> list[Benchmark]:
    """Return the benchmarks that have entries on all of their cells."""
    oracles = {entry.row["oracle"] for entry in entries}
    return [benchmark for benchmark in BENCHMARKS if oracles.issuperset(benchmark.oracles)]


def _costs_no_more(row: BenchmarkRow, than: BenchmarkRow) -> bool:
    """Say so of FLOPs, within a hundredth: the same passes may be batched otherwise on another machine."""
    first, second = row["cost"], than["cost"]
    return bool(first and second and first["flops_per_pair"] <= 1.01 * second["flops_per_pair"])


def _row(benchmark: Benchmark, mean: MeanRow, by_task: Sequence[Row]) -> BenchmarkRow:
    by_oracle = grouped(by_task, lambda row: row["oracle"])
    cells = [_cell_scores(cell, by_oracle.get(cell.oracle, [])) for cell in benchmark.cells]
    score = measured_score(CIRCUIT_F, mean)
    lacking = grouped((cell for cell in cells if cell["reason"]), lambda cell: cell["reason"]).items()
    reasons = [
        f"on {'every cell' if len(its) == len(cells) else name_some([cell['task'] for cell in its])}, {why}"
        for why, its in lacking
    ]
    return {
        "benchmark": benchmark.name,
        "score": score,
        **mean,
        "rank": mean["rank"] if score else None,
        "status": "ok" if score else "no score",
        "reason": "; ".join(reasons) or mean["reason"],
        "cells": cells,
    }


def _cell_scores(cell: BenchmarkCell, rows: Sequence[Row]) -> CellScores:
    """`rows` are one method's there: a result, a failure, both or none."""
    row = max(rows, key=lambda row: row["status"] == "ok", default=None)
    if row is None:
        reason: str | None = "it has not been run"
    elif row["status"] != "ok":
        reason = f"it {'failed' if row['status'] == 'error' else 'skipped'}: {row['reason']}"
    else:
        reason = None if measured_score(CIRCUIT_F, row) else why_missing(CIRCUIT_F, row)
    return {
        "model": cell.model,
        "task": cell.task,
        "faithfulness": row and measured_score(CIRCUIT_F, row),
        "alone": row and measured_score(ALONE, row),
        "seeds": row["seeds"] if row else [],
        "reason": reason,
    }
