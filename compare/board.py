"""A leaderboard: ranked tables, which of their rows are shown, and the same as others may see it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from truepatch.compare.comparison import Comparison, comparison
from truepatch.compare.naming import label_rows
from truepatch.compare.ranking import Sort, in_order
from truepatch.compare.rows import (
    Entry,
    MethodRow,
    Row,
    TaskEntry,
    Variant,
    by_table,
    grouped,
    is_own,
    variant_of,
)
from truepatch.compare.standings import BenchmarkRow, Standings
from truepatch.records.benchmarks import Benchmark
from truepatch.records.publishing import published, published_reasons, without_paths
from truepatch.records.types import Trials


@dataclass(frozen=True)
class Board:
    entries: Sequence[TaskEntry]
    """Whole tables: ranks, and which tasks are averaged, do not depend on which methods are shown."""
    variants: Collection[Variant]
    """The methods that are shown."""
    sort: Sort | None
    compares: bool
    """Whether it is shown as tables of methods × tasks, which take the place of any benchmark's."""
    chosen: Variant | None
    """The method that those tables test the others against."""
    trials: Sequence[Trials]
    benchmarks: Mapping[Benchmark, Sequence[TaskEntry]]
    """The entries of each benchmark that has all of its cells here, unless it compares."""
    benchmark: Benchmark | None
    """The one that is printed alone, if there is one."""

    @cached_property
    def shown(self) -> list[TaskEntry]:
        return [entry for entry in self.entries if variant_of(entry.row) in self.variants]

    @cached_property
    def rows(self) -> list[Row]:
        return [row for table in by_table(self.shown) for row in in_order((e.row for e in table), self.sort)]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """One for each track, if it compares."""
        if not self.compares:
            return []
        found, variants = [], {*self.variants, self.chosen}
        for rows in grouped(self.rows, lambda row: (row["track"], row["benchmark_version"])).values():
            tasks = {row["oracle"]: row for row in rows}
            entries = [e for e in self.entries if e.row["oracle"] in tasks and variant_of(e.row) in variants]
            found.append(comparison([*tasks.values()], entries, self.sort, self.chosen))
        return found

    @cached_property
    def standings(self) -> list[Standings]:
        """One for each of its benchmarks that has a row to show."""
        found = (Standings.of(benchmark, entries) for benchmark, entries in self.benchmarks.items())
        return [standings for standings in found if self.rows_in(standings)]

    def rows_in(self, standings: Standings) -> list[BenchmarkRow]:
        return in_order((row for row in standings.rows if variant_of(row) in self.variants), self.sort)

    @property
    def printed(self) -> Standings | None:
        """The standings that are printed in place of the tasks' tables, if any are."""
        return next((one for one in self.standings if one.benchmark == self.benchmark), None)

    @property
    def printed_rows(self) -> Sequence[MethodRow]:
        return self.rows_in(self.printed) if self.printed else self.rows

    def published(self) -> "Board":
        benchmarks = {key: published_entries(entries) for key, entries in self.benchmarks.items()}
        return replace(self, entries=published_entries(self.entries), benchmarks=benchmarks)


def published_entries(entries: Sequence[TaskEntry]) -> list[TaskEntry]:
    """Return copies of whole tables without the user's paths and errors' messages, and with the same ranks.

    Only a terminal's table and Python's rows keep those.
    """
    copies = [*map(_published, entries)]
    for table in by_table(copies):
        label_rows([entry.row for entry in table])
    return copies


def _published(entry: TaskEntry) -> TaskEntry:
    if not is_own(entry.row):
        return Entry(entry.row.copy(), entry.records)
    records = [*map(published, entry.records)]
    row: Row = {
        **entry.row,
        "parameters": records[0]["method"]["parameters"],
        "reason": records[0]["reason"],
        "reasons": published_reasons(entry.row["reasons"]),
    }
    return Entry(without_paths(row), records)
