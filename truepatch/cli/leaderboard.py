"""The commands that read records."""

import gc
from collections.abc import Sequence
from typing import Literal

from truepatch.api.arguments import verb
from truepatch.api.leaderboard import (
    BOARD_FILTERS,
    audit,
    folders_for_paper,
    heatmap,
    paper_of,
    shown_tables,
    versus,
    write_paper,
)
from truepatch.api.selection import find_board, record_folders
from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.base.user_files import PathOrName
from truepatch.cli.command import add_command, call, command
from truepatch.cli.reports import listing, paths
from truepatch.compare.audit import ESTIMATORS, LEAST_ERROR, PAIRS
from truepatch.compare.board import Board
from truepatch.compare.naming import title_of
from truepatch.compare.tables.formats import as_csv, as_json, as_markdown
from truepatch.compare.tables.legends import IN_BRIEF, PREDICTIONS
from truepatch.compare.tables.scores import View
from truepatch.compare.tables.tasks import versus_lines
from truepatch.compare.tables.terminal import as_terminal, wrapped
from truepatch.tasks.task import Reading

_GRADIENTS = (
    "Gradient estimates against exact patching. The error is Σ|estimate − exact| / Σ|exact|. A site is\n"
    f"off by more than {LEAST_ERROR} of the gap and half of its effect. The worst is given as "
    "exact → estimate."
)
_VERIFIED = (
    "Spearman's correlation of the site scores with verified CMD (lower is better), and with the\n"
    "circuit's sufficiency when it is run alone."
)
_CIRCUITS = "Spearman's correlation of site F with circuit F, over n rankings and over their better half."


@verb(BOARD_FILTERS)
def leaderboard(
    *folders: PathOrName,
    format: Literal["table", "md", "csv", "json", "latex", "html"] | None = None,
    benchmark: str | None = None,
    task: str | None = None,
    model: str | None = None,
    track: str | None = None,
    family: str | None = None,
    method: str | None = None,
    versus: str | None = None,
    sort: str | None = None,
    columns: str | None = None,
    answers: str | None = None,
    all: bool = False,
    out: str | None = None,
    force: bool = False,
) -> None:
    """Show the benchmark's board, or a task's; with --out, write tables, figures and a web page.

    This one command is both of the verbs `leaderboard` and `paper`.

    Args:
        format: Print it so, and write nothing. Only a table has your paths and errors' messages.
        all: In a terminal's tables, show every row, and not just the ten best, yours and the controls.
        out: Read records there too and, without --format, write a paper's files there.
        force: Replace files there that you have edited.
    """
    gc.set_threshold(100_000)  # the records all stay in memory, so collecting often only costs time
    filters = (task, model, track, family, sort, Reading.checked(columns, answers), method, versus, benchmark)
    if format or out is None:
        found = record_folders(folders, "results" if out is None else out)
        board = find_board(found, *filters, is_whole=format == "html")
        print(_format_board(board, format or "table", all), end="")
    else:
        board = find_board(folders_for_paper(folders, out), *filters, is_whole=True)
        print(_format_board(board, "table", all), end="", flush=True)
        write_paper(board, out, force)


def _format_board(board: Board, format: str, every_row: bool) -> str:
    return {
        "table": lambda: as_terminal(shown_tables(board, View("terminal", board.sort, every_row))),
        "md": lambda: as_markdown(shown_tables(board.published(), View("document", board.sort))),
        "csv": lambda: as_csv(board.published().printed_rows),
        "json": lambda: as_json(board.published().printed_rows),
        "latex": lambda: paper_of(board).latex(),
        "html": lambda: paper_of(board).html(),
    }[format]()


add_command(
    leaderboard, lambda as_json, **given: call(leaderboard, given | ({"format": "json"} if as_json else {}))
)
command(heatmap)(paths)


@command(versus, "method", "baselines")
def leads(results: Sequence[Json]) -> str:
    first = results[0]
    heading = (
        f"{first['method']} less each baseline, in {first['score'].replace('_', ' ')} on {first['track']}"
    )
    table = listing([line for result in results for line in versus_lines(result)])
    lines = [printable(heading), "", table, "", IN_BRIEF]
    if any(one["predicted"] for result in results for one in result["tasks"]):
        lines += wrapped(PREDICTIONS, indent="")
    return "\n".join(lines)


@command(audit)
def report(results: Sequence[Json]) -> str:
    (result,) = results
    parts = {
        _GRADIENTS: [*map(_gradient_line, result["gradients"])],
        _VERIFIED: [
            _verified_line(e, key) for key in ("every_size", "equal_size") for e in result["verified"]
        ],
        _CIRCUITS: [*map(_circuits_line, result["circuits"])],
    }
    tables = [f"{text}\n\n{listing(lines)}" for text, lines in parts.items() if lines]
    return "\n\n".join([*tables, "\n".join(result["figures"])]).rstrip()


def _gradient_line(check: Json) -> dict[str, str]:
    cells = {"oracle": title_of(check)}
    for estimator in ESTIMATORS:
        name, error, off = estimator.replace("_", " "), "n/a", "n/a"
        if summary := check[estimator]:
            error, off = f"{summary['error']:.2f}", str(len(summary["disagreements"]))
            for worst in summary["disagreements"][:1]:
                off += " ({site} {exact:z.2f} → {estimate:z.2f})".format(**worst)
        cells |= {f"{name}: error": error, f"{name}: off": off}
    return cells


def _verified_line(entry: Json, key: str) -> dict[str, str]:
    oracle, size = (title_of(entry), f"{entry['size']:g}") if entry["oracle"] else ("all", "equal")
    cells = {
        "oracle": oracle,
        "size": "any" if key == "every_size" else size,
        "circuits": entry[key]["circuits"],
    }
    return cells | {" ~ ".join(pair): _number(entry[key][name], "+.2f") for name, pair in PAIRS.items()}


def _circuits_line(entry: Json) -> dict[str, str]:
    every, half = (_number(entry[key], "z.3f") for key in ("spearman", "spearman_better_half"))
    return {"oracle": title_of(entry), "n": entry["rankings"], "all": every, "half": half}


def _number(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)
