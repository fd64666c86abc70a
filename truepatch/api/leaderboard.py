"""The verbs that read records: as rows, as the files of a paper, as heat maps, and as an audit."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from truepatch.api.arguments import FILTERS, verb
from truepatch.api.display import FileResult, Leaderboard, VersusResult
from truepatch.api.selection import find_board, record_folders, selected
from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.base.generated import write_generated
from truepatch.base.storage import Json, file_name, write_unless_different
from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.audit import correlations, gradient_estimates, site_against_circuit
from truepatch.compare.board import Board, published_entries
from truepatch.compare.comparison import differences, on_shared_oracles
from truepatch.compare.index import RecordIndex
from truepatch.compare.naming import method_names, one_variant
from truepatch.compare.ranking import find_sort
from truepatch.compare.rows import grouped
from truepatch.compare.tables.benchmark import benchmark_table
from truepatch.compare.tables.cells import Table
from truepatch.compare.tables.scores import View
from truepatch.compare.tables.tasks import comparison_table, row_tables
from truepatch.compare.tables.trials import trials_table
from truepatch.oracle.core.models import ModelOrName
from truepatch.records.tracks import RESIDUAL, find_track
from truepatch.tasks.task import Columns, Reading

if TYPE_CHECKING:
    from truepatch.compare.paper import Paper

log = logging.getLogger(__name__)

BOARD_FILTERS = FILTERS | {
    "benchmark": "nodes-1 or edges-1. With no task, model, track or method, the default is nodes-1.",
    "task": "Only these tasks, groups or files: ioi,capital. In Python, a list too.",
    "method": "Only these methods, in one table of methods × tasks: 'acdc,ugs,nested-circuits (effort=1)'. "
    "In Python, a list too.",
    "versus": "In that table, mark the rows that differ from this method's.",
    "track": "Only this track, or all. Given a task, the default is its usual one.",
    "family": "Only methods of these families: gradient,control.",
    "sort": "Order each table by this score, such as circuit_minimality or 'site F', or by cost.",
}

_FORMATS = ("png", "pdf")
_DRAWING = FILTERS | {"format": "Of the figures: png or pdf."}


@verb(BOARD_FILTERS)
def leaderboard(
    *folders: PathOrName,
    benchmark: str | None = None,
    task: PathOrName | Sequence[PathOrName] | None = None,
    model: ModelOrName | None = None,
    track: str | None = None,
    family: str | None = None,
    method: str | Sequence[str] | None = None,
    sort: str | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    out: PathOrName = "results",
) -> list[Json]:
    """Rank the committed records, those under `out` and those in `folders`.

    Returns a benchmark's rows, with their `score`, `rank` and `cells`; or, given a task, model, track or
    method, a row for each method and oracle. Rows have the order and the `rank` of the printed table. They
    keep your paths and errors, which `paper` omits.

    Example:
        frame = pandas.json_normalize(truepatch.leaderboard(task="core", model="gpt2"))
    """
    reading = Reading.checked(columns, answers)
    filters = (task, model, track, family, sort, reading, method)
    board = find_board(record_folders(folders, out), *filters, benchmark=benchmark)
    return Leaderboard(
        map(dict, board.printed_rows), partial(shown_tables, board, View("terminal", board.sort, False))
    )


@verb(BOARD_FILTERS)
def paper(
    *folders: PathOrName,
    benchmark: str | None = None,
    task: PathOrName | Sequence[PathOrName] | None = None,
    model: ModelOrName | None = None,
    track: str | None = None,
    family: str | None = None,
    method: str | Sequence[str] | None = None,
    versus: str | None = None,
    sort: str | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    out: PathOrName = "paper",
    force: bool = False,
) -> list[str]:
    """Write the leaderboard's tables, figures, BibTeX and web page, and return their paths.

    With no `folders`, and no records under `out`, the user's own are those in ./results.

    Args:
        out: The folder to write to.
        force: Replace files there that you have edited.

    Example:
        truepatch.paper(task="ioi", out="paper")
    """
    filters = (task, model, track, family, sort, Reading.checked(columns, answers), method, versus, benchmark)
    return write_paper(find_board(folders_for_paper(folders, out), *filters, is_whole=True), out, force)


@verb(BOARD_FILTERS, shows=VersusResult)
def versus(
    method: str,
    *baselines: str,
    task: PathOrName | Sequence[PathOrName] | None = None,
    score: str | None = None,
    model: ModelOrName | None = None,
    track: str | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    out: PathOrName = "results",
) -> list[Json]:
    """Test whether a method's lead over each baseline is real, on each task and over them.

    Returns {"method", "baseline", "score", "track", "tasks", "mean", "wins", "ties", "losses"} for each
    baseline. The mean and each task have the paired `difference` with its interval, its `p`, and `p_holm`
    over the baselines. Both are None where a score was predicted by an earlier release. The mean's resample
    the tasks too.

    Args:
        method: A method that has records, named as in a table: 'nested-circuits (effort=1)'.
        baselines: The methods to compare it with.
        task: These tasks, groups or files: ioi,capital. By default the benchmark's, if each of the methods
            has those, and otherwise all that they share. In Python, a list too.
        score: The score to compare, such as 'site F'; by default the one that ranks them.
        track: By default the one on which they share the most.

    Example:
        (found,) = truepatch.versus("integrated-gradients", "attribution-patching", task="core")
        print(found["mean"]["difference"], found["mean"]["p"])
    """
    if not baselines:
        raise TruepatchError("There is nothing to compare with. Name one or more baselines after the method.")
    if isinstance(chosen := None if score is None else find_sort(score), str):
        raise TruepatchError(f"{quote(str(score))} is a cost, which has no interval. Choose a score.")
    index, on_track = RecordIndex(record_folders([], out)), find_track(track).name if track else "all"
    every = published_entries(selected(index, task, model, on_track, Reading.checked(columns, answers)))
    names = [method, *(name for given in baselines for name in method_names(given, every))]
    entries, lost = on_shared_oracles(names, every, task is not None, one_track=True)
    if lost:
        raise TruepatchError(f"The methods have no records on {name_some(lost)}. Change --task.")
    variants = [one_variant(name, entries) for name in names]
    if len(set(variants)) < len(variants):
        raise TruepatchError("One row is named twice. Name each once.")
    return differences(entries, variants, chosen)


def shown_tables(board: Board, view: View) -> list[Table]:
    """Return the tables that are printed for a board."""
    if board.printed:
        return [benchmark_table(board.printed, board.rows_in(board.printed), view)]
    if board.compares:
        return [*map(comparison_table, board.comparisons)]
    return [*row_tables(board.rows, view), *map(trials_table, board.trials)]


def paper_of(board: Board) -> "Paper":
    from truepatch.compare.paper import Paper
    from truepatch.methods.harness.discovery import built_ins

    sources = {
        one.identity: {"about": one.docstring, "file": f"methods/{one.path.name}", "source": one.text}
        for one in built_ins()
    }
    return Paper(board, sources)


def write_paper(board: Board, out: PathOrName, force: bool) -> list[str]:
    folder, files = user_path(out), paper_of(board).files()
    if kept := write_generated(folder, files, force):
        log.info("%d files of earlier runs are kept as they were: %s.", len(kept), name_some(kept, 3))
    log.info("Wrote the tables and figures to %s. Open %s to explore them.", folder, folder / "index.html")
    return [str(folder / name) for name in sorted(files)]


def folders_for_paper(folders: Sequence[PathOrName], out: PathOrName) -> list[Path]:
    if given := record_folders(folders, out):
        return given
    if usual := record_folders([], "results"):
        log.info("Your records in %s are included.", usual[0])
    return usual


def _require_format(file_format: str) -> None:
    if file_format not in _FORMATS:
        raise TruepatchError(f"Cannot draw {quote(file_format)}. Choose from: {', '.join(_FORMATS)}.")


@verb(_DRAWING, shows=FileResult)
def heatmap(
    *folders: PathOrName,
    task: PathOrName,
    model: ModelOrName | None = None,
    format: str = "png",
    out: PathOrName = "results",
    force: bool = False,
) -> list[dict[str, Any]]:
    """Draw each method's layer × region map beside the oracle's.

    Returns {"model", "task", "path"} for each figure.

    Args:
        task: A task or a group.

    Example:
        truepatch.heatmap(task="agr_sv_num_pp", model="pythia-70m", format="pdf")
    """
    from truepatch.compare.figures.maps import residual_maps

    _require_format(format)
    index = RecordIndex(record_folders(folders, out))
    if not (entries := published_entries(selected(index, task, model, RESIDUAL.name))):
        raise TruepatchError("No record on the residual track matches. Check --task, --model and --out.")
    figures = []
    for oracle, table in grouped(entries, lambda entry: entry.row["oracle"]).items():
        row, records = table[0].row, [record for entry in table for record in entry.records]
        path = _figure_path(out, row["model"], f"{file_name(row['task'])}-{oracle[:8]}.{format}")
        write_unless_different(path, residual_maps(records, format), force)
        figures.append({"model": row["model"], "task": row["task"], "path": str(path)})
    return figures


@verb(_DRAWING)
def audit(
    *folders: PathOrName,
    task: PathOrName | None = None,
    model: ModelOrName | None = None,
    format: str = "png",
    out: PathOrName = "results",
    force: bool = False,
) -> dict[str, Any]:
    """Check oracles against gradients, and site scores against circuits.

    It needs no model. Returns {"gradients", "verified", "figures", "circuits"}.

    Example:
        errors = [check["first_order"]["error"] for check in truepatch.audit(task="ioi")["gradients"]]
    """
    _require_format(format)
    from truepatch.compare.figures.details import gradients_figure

    entries = published_entries(selected(RecordIndex(record_folders(folders, out)), task, model, "all"))
    rows, gradients = [entry.row for entry in entries], [*gradient_estimates(entries)]
    verified = correlations(rows)
    if not gradients and not verified:
        raise TruepatchError(
            "No record of attribution patching or integrated gradients matches. Run one, or check --task, "
            "--model and --out."
        )
    figures, subset = [], "" if task is None else f"-{file_name(Path(task).stem)}"
    for (name, track), oracles in grouped(gradients, lambda e: (e.row["model"], e.row["track"])).items():
        path = _figure_path(out, name, f"gradients-{track}{subset}.{format}")
        write_unless_different(path, gradients_figure(f"{name} / {track}", oracles, format), force)
        figures.append(str(path))
    return {
        "gradients": [estimates.check() for estimates in gradients],
        "verified": verified,
        "figures": figures,
        "circuits": [*site_against_circuit(rows)],
    }


def _figure_path(out: PathOrName, model: str, name: str) -> Path:
    return user_path(out) / "figures" / file_name(model) / name
