"""A benchmark's tables: its board, and the cells and leads of one method."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from truepatch.compare.planted import describe_fit
from truepatch.compare.ranking import in_order
from truepatch.compare.rows import grouped, is_own
from truepatch.compare.standings import BenchmarkRow, Standings
from truepatch.compare.tables import legends
from truepatch.compare.tables.cells import Column, Line, Table, with_margin
from truepatch.compare.tables.scores import View, best_and_own, cost_notes, gflop_cell, kind_of
from truepatch.compare.tables.tasks import lead_cell, verdict_of
from truepatch.records.scores import ALONE, CIRCUIT_F, Score
from truepatch.records.types import Estimate

RELATIONS = {"best": "best", "above": "above", "below": "below", "at_its_cost": "best at its cost"}

ORDERS = "Each cell is a place among these rows, and a circuit F with its 95% interval."
_CHANGES = {"benchmark": "benchmark", "kl": "under KL", "mean": "mean ablation", "transfer": "ioi → ioi-abc"}

_ALONE = "Alone lets in none."
_UNITS = "± is a 95% interval. Cost is per pair."
_RANKS = "Rows share a rank unless they differ significantly on these cells."


def benchmark_table(standings: Standings, rows: Sequence[BenchmarkRow], view: View) -> Table:
    """Return the board of these rows. A terminal's has no room for the cells, and is shortened."""
    benchmark, in_terminal = standings.benchmark, view.medium == "terminal"
    shown = in_order(rows, view.sort)
    if not view.every_row:
        shown = best_and_own([row for row in shown if row["score"] or is_own(row)])
    lines = [(_cells(row, view), row) for row in shown]
    headings = [*_cells(standings.rows[0], view)]
    notes = [f"--all shows {len(rows) - len(shown)} more."] if len(shown) < len(rows) else []
    notes += [] if in_terminal or len(rows) < len(standings.rows) else cost_notes(rows)
    notes += legends.shared_notes((view.name(row), note) for row in shown for note in _notes(row, view))
    by_model = grouped(benchmark.cells, lambda cell: cell.model).items()
    where = " and ".join(f"{len(cells)} tasks on {model}" for model, cells in by_model)
    more = [_RANKS, legends.FORMS, *legends.marks_legend(shown)]
    return Table(
        [Column(heading, numeric=heading not in ("method", "")) for heading in headings],
        [
            [Line([*cells.values()], [1] if is_own(row) else [], row) for cells, row in part]
            for part in grouped(lines, lambda line: bool(line[1]["score"])).values()
        ],
        title=f"The benchmark {benchmark.name}",
        subtitle=f"{len(standings.scored)} methods, over {where}"
        + ("" if in_terminal else f"; {legends.setting_of(standings.tasks)}"),
        notes=notes,
        legend=[legends.SCORE, _ALONE, _UNITS, *more],
        name=(benchmark.name,),
        oracles=benchmark.oracles,
    )


def _cells(row: BenchmarkRow, view: View) -> dict[str, str]:
    """Return a row's cells by their headings."""
    in_terminal = view.medium == "terminal"
    cells = {
        "rank": str(row["rank"] or ""),
        "method": row["label"] if in_terminal else legends.name_with_marks(row),
        "score": with_margin(row["score"], digits=3),
    }
    cells["alone"] = _value(ALONE.of(row), digits=3)
    if isinstance(view.sort, Score) and view.sort not in (CIRCUIT_F, ALONE):
        cells[view.sort.key.replace("_", " ")] = with_margin(view.sort.of(row))
    by_cell = {cell["task"]: _value(cell["faithfulness"]) for cell in row["cells"]}
    return cells | {"GFLOP": gflop_cell(row)} | ({"": kind_of(row)} if in_terminal else by_cell)


def _value(estimate: Estimate | None, digits: int = 2) -> str:
    return f"{estimate['value']:.{digits}f}" if estimate else "n/a"


def _notes(row: BenchmarkRow, view: View) -> Iterator[str]:
    counts = [len(cell["seeds"]) for cell in row["cells"]]
    if not row["score"]:
        yield f"no score, because {row['reason']}."
    elif max(counts) > 1 and (view.medium == "document" or is_own(row)):
        yield legends.seeds_note(counts)
    yield from legends.copy_notes(row["copies"])


def cell_lines(evaluation: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return an evaluation's cells, each by the headings of its line."""
    return [
        {
            "model": cell["model"],
            "task": cell["task"],
            "circuit F": with_margin(cell["faithfulness"], digits=3),
            "alone": _value(cell["alone"], digits=3),
        }
        for cell in evaluation["cells"]
    ]


def rival_lines(evaluation: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return a line for each row that an evaluated method was tested against."""
    rivals = grouped(evaluation["rivals"].items(), lambda item: item[1]["baseline"])
    return [
        {
            "against": label,
            "": ", ".join(RELATIONS[relation] for relation, _ in its),
            "score": _value(its[0][1]["baseline_score"], digits=3),
            "its lead": lead_cell(its[0][1]["mean"]["difference"]),
            "W/T/L": "{wins}/{ties}/{losses}".format(**its[0][1]),
        }
        for label, its in rivals.items()
    ]


def order_lines(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """Return the cells of `robustness`'s rows by their headings."""
    return [
        {"method": f"{row['method']} {legends.SELF_REPORTED}" if row["self_reported"] else row["method"]}
        | {heading: f"{row[key]['place']:2}: {with_margin(row[key])}" for key, heading in _CHANGES.items()}
        for row in rows
    ]


def evaluation_summary(evaluation: Mapping[str, Any]) -> str:
    heading = f"{evaluation['method']} on {evaluation['benchmark']}"
    if not evaluation["score"]:
        return f"{heading}: {'no score' if evaluation['cells'] else 'not run'}"
    score = with_margin(evaluation["score"], digits=3)
    return f"{heading}: {score}, rank {evaluation['rank']} of {evaluation['of']}"


def evaluation_notes(evaluation: Mapping[str, Any]) -> Iterator[str]:
    """Yield the sentences about a method that has a score."""
    yield _verdict(evaluation)
    yield from (f"It is {note}" for note in legends.copy_notes(evaluation["copies"]))
    if evaluation["planted"]:
        yield describe_fit(evaluation["planted"])


def _verdict(evaluation: Mapping[str, Any]) -> str:
    """Say what the method costs, and whether it beats the best one that costs no more."""
    if not evaluation["cost"]:
        return "Its scores were handed in, so its cost is not known."
    cost = "It costs {:,.1f} GFLOP a pair".format(evaluation["cost"]["flops_per_pair"] / 1e9)
    if not (rival := evaluation["rivals"].get("at_its_cost")):
        return f"{cost}, and no other method on the board costs as little."
    how = {"ahead": "beats", "behind": "is beaten by"}.get(
        verdict_of(rival["mean"]), "is not shown to differ from"
    )
    return f"{cost}, and {how} {rival['baseline']}, the best method that costs no more."
