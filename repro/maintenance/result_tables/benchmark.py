"""The README's table, and those of docs/results/benchmark.md."""

from collections.abc import Iterator

from truepatch.api.robustness import compare_orders
from truepatch.compare.rows import value_of
from truepatch.compare.standings import BenchmarkRow, Standings
from truepatch.compare.tables.benchmark import order_lines
from truepatch.compare.tables.cells import with_margin
from truepatch.compare.tables.scores import gflop_cell
from truepatch.compare.tables.tasks import lead_cell
from truepatch.records.benchmarks import find_benchmark
from truepatch.records.scores import ALONE
from truepatch.repro.maintenance.result_tables.rows import Cells, committed_entries, form, table

_HEADLINE = ("activation-patching", "attribution-patching", "random")
"""Besides the top rows."""
_BASELINES = {"nodes-1": "integrated-gradients", "edges-1": "eap-ig-inputs"}
_TOP = 5


def _standings(name: str) -> Standings:
    return Standings.of(find_benchmark(name), committed_entries())


def _score_cells(row: BenchmarkRow) -> Cells:
    score, alone = with_margin(row["score"], digits=3), f"{value_of(ALONE, row):.3f}"
    return str(row["rank"]), f"`{row['label']}`", form(row), score, alone, gflop_cell(row)


@table
def headline() -> Iterator[Cells]:
    rows = _standings("nodes-1").scored
    return (_score_cells(row) for row in rows if row in rows[:_TOP] or row["method"] in _HEADLINE)


@table
def nodes_1() -> Iterator[Cells]:
    return map(_score_cells, _standings("nodes-1").scored)


@table
def edges_1() -> Iterator[Cells]:
    return map(_score_cells, _standings("edges-1").scored)


@table
def benchmark_leads() -> Iterator[Cells]:
    """The best rows against integrated gradients, in the score and in the area alone."""
    for name, method in _BASELINES.items():
        standings = _standings(name)
        (baseline,) = (row for row in standings.scored if row["method"] == method)
        for row in [row for row in standings.scored if row is not baseline][:_TOP]:
            (lead,) = standings.versus(row, [baseline])
            alone = value_of(ALONE, row) - value_of(ALONE, baseline)
            tally = "{wins}, {ties}, {losses}".format(**lead)
            yield (
                f"`{name}`",
                f"`{row['label']}`",
                lead_cell(lead["mean"]["difference"]),
                tally,
                f"{alone:+.3f}",
            )


@table
def orders() -> Iterator[Cells]:
    for line in order_lines(compare_orders(_standings("nodes-1"), [], "cpu", None, False)):
        name, *cells = line.values()
        yield f"`{name}`", *map(str.strip, cells)
