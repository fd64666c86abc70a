"""The commands that read records."""

import gc
import logging
from collections.abc import Sequence
from typing import Literal

from truepatch.api.arguments import verb
from truepatch.api.leaderboard import BOARD_FILTERS, Board, audit, folders_for_paper, heatmap
from truepatch.api.selection import record_folders
from truepatch.base.errors import TruepatchError, printable
from truepatch.base.storage import Json
from truepatch.base.user_files import PathOrName, user_path
from truepatch.cli.command import add_command, call, command, listing, paths
from truepatch.compare.audit.gradients import ESTIMATORS, LEAST_ERROR
from truepatch.compare.board import title_of
from truepatch.compare.tables.formats import FORMATS, as_terminal

log = logging.getLogger(__name__)

_GRADIENTS = (
    "Gradient estimates against exact patching. The error is Σ|estimate − exact| / Σ|exact|. A site is\n"
    f"off by more than {LEAST_ERROR} of the gap and half of its effect. The worst is given as "
    "exact → estimate."
)
_VERIFIED = (
    "Spearman's correlation of the model-free scores with verified CMD (lower is better), and with the\n"
    "circuit's sufficiency when it is run alone."
)


@verb(BOARD_FILTERS)
def leaderboard(
    *folders: PathOrName,
    format: Literal["table", "md", "csv", "json", "latex", "html"] | None = None,
    task: str | None = None,
    model: str | None = None,
    track: str | None = None,
    family: str | None = None,
    out: str | None = None,
    force: bool = False,
) -> None:
    """Rank the committed records and your own; with --out, write tables, figures and a web page.

    This one command is both of the verbs `leaderboard` and `paper`.

    Args:
        format: Print it so, and write nothing.
        out: Read records there too and, without --format, write a paper's files there.
        force: Replace files there that you have edited.
    """
    gc.set_threshold(100_000)  # the records all stay in memory, so collecting often only costs time
    if format or out is None:
        board = Board(record_folders(folders, "results" if out is None else out), task, model, track, family)
        if format in ("latex", "html"):
            print(board.paper().latex() if format == "latex" else board.paper().html(), end="")
        else:
            print(FORMATS[format or "table"](board.rows, board.trials), end="")
        return

    board = Board(folders_for_paper(folders, out), task, model, track, family)
    print(as_terminal(board.rows, board.trials), end="", flush=True)
    try:
        board.write(user_path(out), force)
    except TruepatchError as error:
        # Scripts give their folder of results as --out just to have it printed, and those must not fail.
        if not record_folders([], out):
            raise
        log.warning("error: %s\nThe paper's files were not written.", error)


add_command(
    leaderboard, lambda as_json, **given: call(leaderboard, given | ({"format": "json"} if as_json else {}))
)
command(heatmap)(paths)


@command(audit)
def report(results: Sequence[Json]) -> str:
    (result,) = results
    gradients = [{"oracle": _name(check)} | _estimates(check) for check in result["gradients"]]
    verified = [
        _correlations(entry, key) for key in ("every_size", "equal_size") for entry in result["verified"]
    ]
    tables = [
        f"{text}\n\n{listing(rows)}"
        for text, rows in ((_GRADIENTS, gradients), (_VERIFIED, verified))
        if rows
    ]
    return "\n\n".join([*tables, "\n".join(result["figures"])]).rstrip()


def _name(entry: Json) -> str:
    return title_of(entry) if entry["oracle"] else "all"


def _estimates(check: Json) -> dict[str, str]:
    cells = {}
    for estimator in ESTIMATORS:
        summary, name = check[estimator], estimator.replace("_", " ")
        off = summary["disagreements"] if summary else []
        cells[f"{name}: error"] = f"{summary['error']:.2f}" if summary else "n/a"
        cells[f"{name}: off"] = f"{len(off)}" if summary else "n/a"
        if off:
            cells[f"{name}: off"] += printable(" ({site} {exact:z.2f} → {estimate:z.2f})".format(**off[0]))
    return cells


def _correlations(entry: Json, key: str) -> dict[str, str]:
    from truepatch.compare.audit.validity import PAIRS  # it imports pandas

    correlation = entry[key]
    size = "any" if key == "every_size" else f"{entry['size']:g}" if entry["oracle"] else "equal"
    return {"oracle": _name(entry), "size": size, "circuits": str(correlation["circuits"])} | {
        " ~ ".join(columns): "n/a" if correlation[name] is None else f"{correlation[name]:+.2f}"
        for name, columns in PAIRS.items()
    }
