"""`robustness`: whether the benchmark's order survives a change of its rules."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from truepatch.api.arguments import verb
from truepatch.api.selection import record_folders
from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import Json
from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.index import RecordIndex
from truepatch.compare.naming import method_names, one_variant
from truepatch.compare.rows import is_own, role, variant_of
from truepatch.compare.standings import BenchmarkRow, Standings
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.core.effects import Floats
from truepatch.pipeline.evaluation import open_cells
from truepatch.pipeline.robustness import Trial, measure_trials
from truepatch.records.benchmarks import BENCHMARKS
from truepatch.records.scores import clipped
from truepatch.tasks.experiment import Experiment

_BEST = 10
_FROM, _TO = "ioi", "ioi-abc"


@verb()
def robustness(
    method: str | Sequence[str] | None = None,
    *,
    device: str = "cpu",
    out: PathOrName = "results",
    force: bool = False,
) -> list[Json]:
    """Give the order of the ten best methods on nodes-1, and of yours, under other rules.

    Returns a row for each, with its "method", and its "benchmark", "kl", "mean" and "transfer" as {"value",
    "ci", "place"}. No method is run again, and the committed ones' circuits are not either.

    Args:
        method: Methods that you have evaluated, with commas. In Python, a list too.

    Example:
        print([row["kl"]["place"] for row in truepatch.robustness()])
    """
    entries = RecordIndex(record_folders((), out)).on_benchmark(BENCHMARKS[0])
    standings = Standings.of(BENCHMARKS[0], entries)
    chosen = (
        [standings.row_of(one_variant(name, standings.entries)) for name in method_names(method, entries)]
        if method
        else []
    )
    if lacking := next((row for row in chosen if not row["score"]), None):
        raise TruepatchError(
            f"{quote(lacking['label'])} has no score, because {lacking['reason']}. Evaluate it."
        )
    return compare_orders(standings, chosen, device, user_path(out), force)


def compare_orders(
    standings: Standings, chosen: Sequence[BenchmarkRow], device: str, out: Path | None, force: bool
) -> list[Json]:
    best = [row for row in standings.scored if not role(row) and row["version"]][:_BEST]
    rows = [row for row in standings.scored if row in best or row in chosen]
    cells = {cell.task.name: cell for cell in open_cells(standings.benchmark, out or "", device)}

    def claims(task: str) -> list[Floats]:
        """Return each row's scores from its first seed."""
        records = {
            variant_of(e.row): e.records[0]
            for e in standings.entries
            if e.row["task"] == task and e.row["status"] == "ok"
        }
        found = (read_recorded(records[variant_of(row)]).claims[0].scores for row in rows)
        return [scores for scores in found if scores is not None]

    # Each model is loaded once.
    trials = [("transfer", Trial(cells[_TO], Experiment(), claims(_FROM)))]
    changes = {"kl": Experiment.checked(metric="kl"), "mean": Experiment.checked(ablation="mean")}
    trials += [
        (name, Trial(cell, how, claims(task)))
        for task, cell in cells.items()
        for name, how in changes.items()
    ]
    results = [*measure_trials([trial for _, trial in trials], out, force)]
    columns = {"benchmark": [row["score"] or clipped(0, 0, (0, 1)) for row in rows]}
    for name in (*changes, "transfer"):
        by_row = zip(
            *(found for (its, _), found in zip(trials, results, strict=True) if its == name), strict=True
        )
        columns[name] = [
            clipped(fmean(v for v, _ in its), math.hypot(*(m for _, m in its)) / len(its), (0, 1))
            for its in by_row
        ]
    return [
        {"method": row["label"], "self_reported": is_own(row)}
        | {
            name: {
                **column[number],
                "place": 1 + sum(one["value"] > column[number]["value"] for one in column),
            }
            for name, column in columns.items()
        }
        for number, row in enumerate(rows)
    ]
