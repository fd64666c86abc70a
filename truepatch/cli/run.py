"""The commands that make records."""

from collections.abc import Sequence
from pathlib import Path

from truepatch.api.coordinate_swaps import coordinate_swaps
from truepatch.api.display import run_summary
from truepatch.api.run import pairs, run, score
from truepatch.api.submit import submit
from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.cli.command import command, paths
from truepatch.compare.means import rows_of
from truepatch.compare.naming import record_title
from truepatch.compare.tables.cells import with_margin
from truepatch.compare.tables.scores import View
from truepatch.compare.tables.tasks import row_tables
from truepatch.compare.tables.terminal import as_terminal
from truepatch.compare.tables.trials import trials_table
from truepatch.records.scores import SITE_SCORES
from truepatch.records.types import Trials
from truepatch.records.validation import as_record


@command(pairs)
def handouts(results: Sequence[Json]) -> str:
    return "\n".join(
        f"{record_title(r)}: {len(r['pairs'])} pairs and {len(r['sites'])} sites" for r in results
    )


def failure_of(record: Json) -> str | None:
    return f"{record['reason']}." if record["status"] == "error" else None


@command(score, "scores")
@command(run, "method", failure=failure_of)
def records(results: Sequence[Json]) -> str:
    if all(map(failure_of, results)):
        return ""
    has_several = len({record["method"]["name"] for record in results}) > 1

    def named(record: Json) -> str:
        task: str = record["task"]["name"]
        return f"{task}, {record['method']['name']}" if has_several else task

    diagnostics = [
        f"{named(record)}: {key} = {f'{value:.4g}' if isinstance(value, float) else value}"
        for record in results
        for key, value in record["diagnostics"].items()
    ]
    if results[0]["oracle"] is None:
        return "\n".join([*map(run_summary, results), *map(printable, diagnostics)])
    rows = rows_of([as_record(record, Path()) for record in results])
    site_scores = [  # the table has no room for them
        f"{printable(row['task'])}: "
        + ", ".join(f"{score.label} = {with_margin(score.of(row))}" for score in SITE_SCORES[1:])
        for row in rows
        if not has_several and (row["circuit"] or row["log_odds"])
    ]
    return "\n".join(
        [
            as_terminal(row_tables(rows, View("terminal"))).rstrip(),
            *site_scores,
            *map(printable, diagnostics),
        ]
    )


command(submit, "method")(paths)


@command(coordinate_swaps)
def trials(results: Sequence[Trials]) -> str:
    return as_terminal([*map(trials_table, results)]).rstrip()
