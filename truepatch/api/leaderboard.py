"""The verbs that read records: as rows, as the files of a paper, as heat maps, and as an audit."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from truepatch.api.arguments import FILTERS, verb
from truepatch.api.board import Board
from truepatch.api.differences import differences
from truepatch.api.display import FileResult, Leaderboard, VersusResult
from truepatch.api.selection import record_folders, selected
from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import Json, file_name, write_unless_different
from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.audit.gradients import ESTIMATORS, Estimates
from truepatch.compare.audit.validity import correlations, site_against_circuit
from truepatch.compare.board import TaskEntry, heading_of, is_own
from truepatch.compare.index import RecordIndex
from truepatch.compare.published import published_entries
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.core.models import ModelOrName
from truepatch.records.tracks import RESIDUAL
from truepatch.records.types import Record
from truepatch.tasks.reading import Columns, Reading

log = logging.getLogger(__name__)

BOARD_FILTERS = FILTERS | {
    "task": "Only these tasks, groups or files: ioi,capital. In Python, a list too.",
    "method": "Only these methods, in one table of methods × tasks: 'acdc,ugs,nested-circuits (effort=1)'. "
    "In Python, a list too.",
    "versus": "In that table, mark the rows that differ from this method's.",
    "track": "Only this track, or all. Given a task, the default is its usual one.",
    "family": "Only methods of these families: gradient,control.",
    "sort": "Order each table by this score, such as circuit_minimality or 'site F', or by cost.",
}

_USUAL_OUT = "results"
_FORMATS = ("png", "pdf")
_DRAWING = FILTERS | {"format": "Of the figures: png or pdf."}


@verb(BOARD_FILTERS)
def leaderboard(
    *folders: PathOrName,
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

    Returns a row for each method and oracle. Rows have the order and the `rank` of the printed table: by
    circuit F, or by site F in a table that has none. They keep your paths and errors, which `paper` omits.

    Example:
        frame = pandas.json_normalize(truepatch.leaderboard(task="core", model="gpt2"))
    """
    reading = Reading.checked(columns, answers)
    board = Board(record_folders(folders, out), task, model, track, family, sort, reading, method)
    return Leaderboard(map(dict, board.rows), board.sort)


@verb(BOARD_FILTERS)
def paper(
    *folders: PathOrName,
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
    filters = (task, model, track, family, sort, Reading.checked(columns, answers), method, versus)
    return Board(folders_for_paper(folders, out), *filters).write(user_path(out), force)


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

    Returns {"method", "baseline", "score", "track", "tasks", "mean"} for each baseline. The mean and each
    task have the paired `difference` with its interval, its `p`, and `p_holm` over the baselines. Both
    are None where a score was predicted by an earlier release.

    Args:
        method: A method that has records, named as in a table: 'nested-circuits (effort=1)'.
        baselines: The methods to compare it with.
        task: These tasks, groups or files: ioi,capital. By default, all that every one of the methods has.
            In Python, a list too.
        score: The score to compare, such as 'site F'; by default the one that ranks them.
        track: By default the one on which they share the most.

    Example:
        (found,) = truepatch.versus("integrated-gradients", "attribution-patching", task="core")
        print(found["mean"]["difference"], found["mean"]["p"])
    """
    filters = (task, model, track, Reading.checked(columns, answers))
    return differences(record_folders([], out), method, baselines, score, *filters)


def folders_for_paper(folders: Sequence[PathOrName], out: PathOrName) -> list[Path]:
    if given := record_folders(folders, out):
        return given
    if usual := record_folders([], _USUAL_OUT):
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
    from truepatch.compare.figures.heatmaps import residual_maps

    _require_format(format)
    by_oracle = defaultdict(list)
    index = RecordIndex(record_folders(folders, out))
    for entry in published_entries(selected(index, task, model, RESIDUAL.name)):
        by_oracle[entry.row["oracle"]].append(entry)
    if not by_oracle:
        raise TruepatchError("No record on the residual track matches. Check --task, --model and --out.")
    figures = []
    for oracle, entries in by_oracle.items():
        row, records = entries[0].row, [record for entry in entries for record in entry.records]
        path = (
            user_path(out)
            / "figures"
            / file_name(row["model"])
            / f"{file_name(row['task'])}-{oracle[:8]}.{format}"
        )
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
    from truepatch.compare.figures.gradients import scatter

    entries = published_entries(selected(RecordIndex(record_folders(folders, out)), task, model, "all"))
    gradients, panels = gradient_checks(entries)
    verified = correlations([entry.row for entry in entries])
    if not gradients and not verified:
        raise TruepatchError(
            "No record of attribution patching or integrated gradients matches. Run one, or check --task, "
            "--model and --out."
        )
    figures = []
    for (name, track), estimates in panels.items():
        subset = "" if task is None else f"-{file_name(Path(task).stem)}"
        path = user_path(out) / "figures" / file_name(name) / f"gradients-{track}{subset}.{format}"
        write_unless_different(path, scatter(f"{name} / {track}", estimates, format), force)
        figures.append(str(path))
    return {
        "gradients": gradients,
        "verified": verified,
        "figures": figures,
        "circuits": site_against_circuit([entry.row for entry in entries]),
    }


def gradient_checks(
    entries: Sequence[TaskEntry],
) -> tuple[list[dict[str, Any]], dict[tuple[str, str], list[Estimates]]]:
    """Return a check for each oracle that has an estimate, and the estimates by model and track."""
    found = defaultdict[str, dict[str, Record]](dict)
    committed = [record for entry in entries if not is_own(entry.row) for record in entry.records]
    own = [record for entry in entries if is_own(entry.row) for record in entry.records]
    time = itemgetter("time")
    for record in [*sorted(committed, key=time), *sorted(own, key=time, reverse=True)]:
        for estimator, names in ESTIMATORS.items():
            if (
                record["method"]["name"] in names
                and record["status"] == "ok"
                and record["claims"][0]["scores"]
            ):
                found[record["oracle"]["sha256"]].setdefault(estimator, record)

    checks, panels = [], defaultdict(list)
    for oracle, row in {
        entry.row["oracle"]: entry.row for entry in entries if entry.row["oracle"] in found
    }.items():
        records = {key: found[oracle][key] for key in ESTIMATORS if key in found[oracle]}
        values = {key: read_recorded(record) for key, record in records.items()}
        scores = {
            key: recorded.claims[0].scores
            for key, recorded in values.items()
            if recorded.claims[0].scores is not None
        }
        first = next(iter(values.values()))
        estimates = Estimates(row["task"], first.sites, first.effects, scores)
        panels[row["model"], row["track"]].append(estimates)
        heading = heading_of(row)
        checks.append(heading | {key: estimates.summary(key) for key in ESTIMATORS})
    return checks, panels
