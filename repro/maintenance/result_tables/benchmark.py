"""The README's table, and those of docs/results/benchmark.md."""

from collections.abc import Iterator, Sequence

from truepatch.api.robustness import compare_orders
from truepatch.compare.ranking import leaders_by_cost
from truepatch.compare.rows import MethodRow, role, value_of
from truepatch.compare.standings import BenchmarkRow, Standings
from truepatch.compare.tables.benchmark import order_lines
from truepatch.compare.tables.cells import with_margin
from truepatch.compare.tables.scores import gflop_cell
from truepatch.compare.tables.tasks import lead_cell
from truepatch.records.benchmarks import BENCHMARKS, find_benchmark
from truepatch.records.scores import ALONE, CIRCUIT_F
from truepatch.repro.maintenance.result_tables.rows import Cells, committed_entries, form, table, value_cell

_HEADLINE = (
    *("nested-circuits", "matryoshka-attribution", "integrated-gradients", "ugs", "acdc"),
    *("activation-patching", "relevance-patching", "attribution-patching", "node-probe"),
)
_BASELINES = {"nodes-1": "integrated-gradients", "edges-1": "eap-ig-inputs"}
_TESTED = 8


def _standings(name: str) -> Standings:
    return Standings.of(find_benchmark(name), committed_entries())


def _score_cells(row: BenchmarkRow) -> Cells:
    score, alone = with_margin(row["score"], digits=3), f"{value_of(ALONE, row):.3f}"
    return str(row["rank"]), f"`{row['label']}`", role(row) or form(row), score, alone, gflop_cell(row)


@table
def headline() -> Iterator[Cells]:
    for row in _standings("nodes-1").scored:
        if role(row) or (row["method"] in _HEADLINE and row["parameters"].get("effort", 1) == 1):
            yield _score_cells(row)


def _board(name: str) -> Iterator[Cells]:
    for row in _standings(name).scored:
        yield *_score_cells(row), *(value_cell(cell["faithfulness"]) for cell in row["cells"])


@table
def nodes_1() -> Iterator[Cells]:
    return _board("nodes-1")


@table
def edges_1() -> Iterator[Cells]:
    return _board("edges-1")


@table
def benchmark_leads() -> Iterator[Cells]:
    """The best rows against integrated gradients, in the score and in the area alone."""
    for name, method in _BASELINES.items():
        standings = _standings(name)
        (baseline,) = (row for row in standings.scored if row["method"] == method)
        for row in [row for row in standings.scored if row is not baseline][:_TESTED]:
            (lead,) = standings.versus(row, [baseline])
            alone = value_of(ALONE, row) - value_of(ALONE, baseline)
            tally = "{wins} / {ties} / {losses}".format(**lead)
            yield (
                f"`{name}`",
                f"`{row['label']}`",
                lead_cell(lead["mean"]["difference"]),
                tally,
                f"{alone:+.3f}",
            )


@table
def cost_classes() -> Iterator[Cells]:
    for benchmark in BENCHMARKS:
        rows: Sequence[MethodRow] = _standings(benchmark.name).scored
        leaders = leaders_by_cost(rows).values()
        yield (
            f"`{benchmark.name}`",
            *(f"`{one['label']}` {value_of(CIRCUIT_F, one):.3f}" if one else "none" for one in leaders),
        )


@table
def orders() -> Iterator[Cells]:
    for line in order_lines(compare_orders(_standings("nodes-1"), [], "cpu", None, False)):
        name, *cells = line.values()
        yield f"`{name}`", *map(str.strip, cells)
