"""The commands that read records."""

import gc
from collections.abc import Sequence
from typing import Literal

from truepatch.api.arguments import verb
from truepatch.api.board import Board
from truepatch.api.display import versus_lines
from truepatch.api.leaderboard import BOARD_FILTERS, audit, folders_for_paper, heatmap, versus
from truepatch.api.selection import record_folders
from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.base.user_files import PathOrName, user_path
from truepatch.cli.command import add_command, call, command, listing, paths
from truepatch.compare.audit.gradients import ESTIMATORS, LEAST_ERROR
from truepatch.compare.audit.validity import PAIRS
from truepatch.compare.board import title_of
from truepatch.compare.tables.cells import Table
from truepatch.compare.tables.comparison import comparison_table
from truepatch.compare.tables.formats import as_csv, as_json, as_markdown, board_tables
from truepatch.compare.tables.legends import PREDICTIONS
from truepatch.compare.tables.table import View
from truepatch.compare.tables.terminal import as_terminal, wrapped
from truepatch.tasks.reading import Reading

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
_VERSUS = (
    "± is a paired 95% interval, over held-out pairs and any seeds. p is two-sided, and Holm's correction\n"
    "is for the number of baselines. The mean is of these tasks, and says nothing of others.\n"
    "Where a method has one seed, the interval leaves out what another would give."
)
_CORRELATIONS = {"spearman": "all", "spearman_better_half": "half"}


@verb(BOARD_FILTERS)
def leaderboard(
    *folders: PathOrName,
    format: Literal["table", "md", "csv", "json", "latex", "html"] | None = None,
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
    """Rank the committed records and your own; with --out, write tables, figures and a web page.

    This one command is both of the verbs `leaderboard` and `paper`.

    Args:
        format: Print it so, and write nothing. Only a table has your paths and errors' messages.
        all: In a terminal's tables, show every row, and not just the ten best, yours and the controls.
        out: Read records there too and, without --format, write a paper's files there.
        force: Replace files there that you have edited.
    """
    gc.set_threshold(100_000)  # the records all stay in memory, so collecting often only costs time
    filters = (task, model, track, family, sort, Reading.checked(columns, answers), method, versus)
    if format or out is None:
        board = Board(record_folders(folders, "results" if out is None else out), *filters)
        print(_format_board(board, format or "table", all), end="")
        return

    board = Board(folders_for_paper(folders, out), *filters)
    print(_format_board(board, "table", all), end="", flush=True)
    board.write(user_path(out), force)


def _format_board(board: Board, format: str, every_row: bool) -> str:
    def tables(shown: Board, view: View) -> list[Table]:
        return [*map(comparison_table, shown.comparisons)] or board_tables(shown.rows, shown.trials, view)

    return {
        "table": lambda: as_terminal(tables(board, View("terminal", board.sort, every_row))),
        "md": lambda: as_markdown(tables(board.published(), View("document", board.sort))),
        "csv": lambda: as_csv(board.published().rows),
        "json": lambda: as_json(board.published().rows),
        "latex": lambda: board.paper().latex(),
        "html": lambda: board.paper().html(),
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
    lines = [printable(heading), "", table, "", _VERSUS]
    if any(one["predicted"] for result in results for one in result["tasks"]):
        lines += wrapped(PREDICTIONS, indent="")
    return "\n".join(lines)


@command(audit)
def report(results: Sequence[Json]) -> str:
    (result,) = results
    gradients = [{"oracle": _name(check)} | _estimates(check) for check in result["gradients"]]
    verified = [
        _correlations(entry, key) for key in ("every_size", "equal_size") for entry in result["verified"]
    ]
    circuits = [_figures(entry) for entry in result["circuits"]]
    parts = ((_GRADIENTS, gradients), (_VERIFIED, verified), (_CIRCUITS, circuits))
    tables = [f"{text}\n\n{listing(rows)}" for text, rows in parts if rows]
    return "\n\n".join([*tables, "\n".join(result["figures"])]).rstrip()


def _name(entry: Json) -> str:
    return title_of(entry) if entry["oracle"] else "all"


def _figures(entry: Json) -> dict[str, str]:
    return {"oracle": _name(entry), "n": str(entry["rankings"])} | {
        heading: "n/a" if entry[key] is None else f"{entry[key]:z.3f}"
        for key, heading in _CORRELATIONS.items()
    }


def _estimates(check: Json) -> dict[str, str]:
    cells = {}
    for estimator in ESTIMATORS:
        summary, name = check[estimator], estimator.replace("_", " ")
        off = summary["disagreements"] if summary else []
        cells[f"{name}: error"] = f"{summary['error']:.2f}" if summary else "n/a"
        cells[f"{name}: off"] = f"{len(off)}" if summary else "n/a"
        if off:
            cells[f"{name}: off"] += " ({site} {exact:z.2f} → {estimate:z.2f})".format(**off[0])
    return cells


def _correlations(entry: Json, key: str) -> dict[str, str]:
    correlation = entry[key]
    size = "any" if key == "every_size" else f"{entry['size']:g}" if entry["oracle"] else "equal"
    return {"oracle": _name(entry), "size": size, "circuits": str(correlation["circuits"])} | {
        " ~ ".join(columns): "n/a" if correlation[name] is None else f"{correlation[name]:+.2f}"
        for name, columns in PAIRS.items()
    }
