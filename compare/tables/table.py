"""The tables of methods × scores: one for each oracle, and one for each mean over tasks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Literal

from truepatch.base.errors import printable
from truepatch.compare.board import (
    ACCURATE,
    NIL,
    MethodRow,
    Row,
    distinct_titles,
    is_of_one_task,
    is_own,
    is_predicted,
    measured_score,
    role,
    shown_score,
    table_of,
    value_of,
)
from truepatch.compare.cost_classes import EXACT, LIMITS
from truepatch.compare.means import Summary
from truepatch.compare.ordering import Sort, sections, shortened
from truepatch.compare.tables.cells import Column, Line, Table
from truepatch.compare.tables.legends import NEW_BEST, PREDICTED, form, is_new_best, legend, name_with_marks
from truepatch.records.scores import (
    ACCURACY_GAIN,
    CIRCUIT_F,
    CIRCUIT_M,
    CIRCUIT_SCORES,
    FAITHFULNESS,
    SWAP_SCORES,
    VERIFIED_SCORES,
    Score,
)
from truepatch.records.tracks import TRACKS
from truepatch.records.types import ADAPTED, PUBLISHED, Estimate

_OF_WORDS = ("method", "origin", "form", "")
"""The headings of the columns that are not numeric."""


@dataclass(frozen=True)
class View:
    """How methods' rows are shown."""

    medium: Literal["terminal", "document", "paper"] = "document"
    sort: Sort | None = None
    every_row: bool = True


def tables(rows: Sequence[Row], view: View) -> Iterator[Table]:
    """Yield a table for each oracle. Records of different oracles are never ranked together."""
    titles = distinct_titles(rows)
    for _, group in groupby(rows, key=table_of):
        members = list(group)
        first = members[0]
        oracle, version = first["oracle"], first["benchmark_version"]
        subtitle = f"{pair_counts([first])}, oracle {oracle[:8]}, benchmark version {version}"
        if ceiling := first["noise_ceiling"]:
            subtitle += f", noise ceiling of site F {with_margin(ceiling)}"
        yield replace(
            _table(members, view),
            title=titles[oracle],
            subtitle=subtitle + screening([first]),
            name=("tasks", f"{first['model']}-{first['task']}-{first['track']}"),
            oracles=[oracle],
        )


def summary_table(summary: Summary, rows: Sequence[MethodRow], view: View) -> Table:
    """Return the table of a mean over tasks. `rows` are those of the summary's that are to be shown."""
    first, by_model = summary.tasks[0], defaultdict(list)
    for task in summary.tasks:
        by_model[task["model"]].append(task["task"])
    listed = "; ".join(f"{model}: {', '.join(tasks)}" for model, tasks in by_model.items())
    scope = summary.model or "overall"
    whose, suffix = ("your ", "-own") if summary.of_user else ("", "")
    return replace(
        _table(rows, view),
        title=f"{scope} / mean of {whose}{len(summary.tasks)} tasks / {first['track']}",
        subtitle=(
            f"{pair_counts(summary.tasks)} a task, benchmark version {first['benchmark_version']}. "
            f"The tasks are {listed}{screening(summary.tasks)}"
        ),
        name=(f"{scope}-{first['track']}{suffix}",),
        oracles=[task["oracle"] for task in summary.tasks],
    )


def screening(rows: Sequence[Row]) -> str:
    if not (tolerance := max(row["tolerance"] or 0 for row in rows)):
        return ""
    return f". Site scores are screened, to {tolerance:g}, which favours methods near attribution patching"


def pair_counts(rows: Sequence[Row]) -> str:
    def span(key: Literal["explain_pairs", "heldout_pairs"]) -> str:
        counts = [row[key] for row in rows]
        return " to ".join(map(str, sorted({min(counts), max(counts)})))

    return f"{span('explain_pairs')} explain and {span('heldout_pairs')} held-out pairs"


def _table(rows: Sequence[MethodRow], view: View) -> Table:
    """Return the cells, notes and legend of these rows, as a table with no title."""
    parts = sections(rows, view.sort)
    parts = parts if view.every_row else shortened(parts)
    shown = [row for part in parts for row in part]
    scores = _scores_shown(rows, view)
    labels = defaultdict(list)
    for row in shown:
        for note in _notes(row, scores, view):
            labels[note].append(row["label"])
    notes = [f"{', '.join(named)}: {note}" for note, named in labels.items()]
    notes += [presence_note([row]) for row in shown if is_of_one_task(row) and row["presence"]]
    if len({row["circuit"]["best_known"] for row in shown if row["circuit"]} - {None}) > 1:
        notes.append("Circuit S and M rest on more than one set of best-known circuits, so compare only F.")
    notes[:0] = cost_notes(rows)
    if hidden := len(rows) - len(shown):
        notes.insert(0, f"--all shows {hidden} more.")
    # A method that is shown alone is first of nothing.
    is_ranked = sum(row["rank"] or 0 for row in rows) > 1

    def line(row: MethodRow) -> Line:
        cells = _cells(row, scores, view, is_ranked)
        bold = [[*cells].index("method")] if view.medium == "paper" and is_own(row) else []
        return Line([*cells.values()], bold, row)

    return Table(
        [Column(heading, heading not in _OF_WORDS) for heading in _cells(rows[0], scores, view, is_ranked)],
        [[*map(line, part)] for part in parts],
        notes=notes,
        legend=legend(shown, view.medium == "paper", scores),
    )


def leaders_by_cost(rows: Sequence[MethodRow]) -> dict[str, MethodRow | None]:
    """Return the row of best measured circuit F in each class of cost, if exact patching's cost is known."""
    methods = [row for row in rows if measured_score(CIRCUIT_F, row) and not role(row)]
    if len(methods) < 2 or not any(row["cost_class"] for row in methods):
        return {}
    return {
        name: max(
            (row for row in methods if LIMITS[row["cost_class"] or "any"] <= limit or _is_exact(row, limit)),
            key=partial(value_of, CIRCUIT_F),
            default=None,
        )
        for name, limit in LIMITS.items()
    }


def _is_exact(row: MethodRow, limit: float) -> bool:
    """Say whether it is exact patching and fits the limit. Taken from the oracle, it has no cost."""
    return limit >= 1 and row["method"] in EXACT and bool(row["version"])


def cost_notes(rows: Sequence[MethodRow]) -> list[str]:
    def named(row: MethodRow | None) -> str:
        return f"{row['label']}, {with_margin(CIRCUIT_F.of(row))}" if row else "none"

    if not (leaders := leaders_by_cost(rows)):
        return []
    cheap, whole, dear = map(named, leaders.values())
    return [
        printable(
            f"Best circuit F within a twentieth of exact patching's FLOPs: {cheap}. Within the whole of "
            f"them: {whole}. At any cost: {dear}."
        )
    ]


def presence_note(rows: Sequence[Row]) -> str:
    present, unused = (
        sum(row["presence"][key] for row in rows if row["presence"]) for key in ("present", "unused")
    )
    return (
        f"{rows[0]['label']}: present but not used: of {present:g} sites with an accuracy of {ACCURATE} or "
        f"more, {unused:g} have an exact effect under {NIL}."
    )


def _notes(row: MethodRow, scores: Sequence[Score], view: View) -> Iterator[str]:
    if row["status"] != "ok":
        yield f"{row['status']}: {row['reason']}."
    if is_of_one_task(row) and len(row["seeds"]) > 1:
        yield f"the mean of {len(row['seeds'])} seeds."
    if view.medium == "terminal" and is_own(row) and row["fidelity"] in (PUBLISHED, ADAPTED):
        yield "as published." if row["fidelity"] == PUBLISHED else "adapted from its paper."
    circuit, reasons = row["circuit"], why_missing(row)
    missing = defaultdict(list)
    for score in dict.fromkeys([*CIRCUIT_SCORES, *scores] if TRACKS[row["track"]].has_circuits else scores):
        if score.key in reasons:
            missing[reasons[score.key]].append(str(score.label))
    for reason, labels in missing.items():
        named = " or ".join(labels).replace("circuit F or circuit S or circuit M", "circuit scores")
        yield f"no {named}, because {reason}."
    if (
        circuit
        and circuit["faithfulness"]
        and (apart := circuit["set"])
        and (view.medium != "terminal" or is_own(row))
    ):
        s, m = (_marked(row, with_margin(found)) for found in (apart["sufficiency"], apart["minimality"]))
        yield f"its set of {apart['size']:,.0f} has a circuit S of {s} and an M of {m}."
    if row["wrong_signs"]:
        yield "most of its signs are wrong. The scores rank magnitudes, and do not show that."
    if is_of_one_task(row) and (beyond := row["beyond_full_swap"]):
        yield (
            f"moves the output more than the whole vector does at {len(beyond)} of the sites, so the model "
            "may never use those directions."
        )


def why_missing(row: MethodRow) -> dict[str, str]:
    """Return the reason for each score that the row lacks, by the score's key."""
    circuit = row["circuit"]
    lacks_directions = row["status"] == "ok" and not row["log_odds"]
    reasons = {score.key: "it gives no directions" for score in SWAP_SCORES if lacks_directions}
    reasons |= row["reasons"]
    for score in CIRCUIT_SCORES:
        if reason := circuit["reasons"].get(score.name) if circuit else row["reasons"].get("circuit"):
            reasons[score.key] = reason
    return reasons


def with_margin(score: Estimate | None) -> str:
    if score is None:
        return "n/a"
    value, (low, high) = score["value"], score["ci"]
    return f"{value:z.2f} ±{max(value - low, high - value):.2f}"


def _marked(row: MethodRow, cell: str) -> str:
    return PREDICTED + cell if is_predicted(row) and cell != "n/a" else cell


def _score_cell(score: Score, row: MethodRow, view: View) -> str:
    is_asked_for = view.sort and view.sort.score == score
    text = with_margin(score.of(row) if is_asked_for else shown_score(score, row))
    if score == CIRCUIT_M and is_new_best(row):
        return text.replace(" ", f"{NEW_BEST} ")
    return _marked(row, text) if score in CIRCUIT_SCORES else text


def gflop_cell(row: MethodRow) -> str:
    return f"{row['cost']['flops_per_pair'] / 1e9:.1f}" if row["cost"] else "n/a"


def _scores_shown(rows: Sequence[MethodRow], view: View) -> list[Score]:
    """Return the scores that get a column: no empty one that the model gives, and four in a terminal."""
    scores = [
        score
        for score in (*TRACKS[rows[0]["track"]].scores, *VERIFIED_SCORES)
        if score.label and (score.within is None or any(row.get(score.within) for row in rows))
    ]
    if all(row["log_odds"] for row in rows):
        scores = [score for score in scores if score in SWAP_SCORES]
    if view.medium == "terminal":
        scores = [score for score in scores if score not in SWAP_SCORES or any(map(score.of, rows))]
        scores = [score for score in scores if score != ACCURACY_GAIN or FAITHFULNESS not in scores][:4]
    if view.sort and view.sort.score and view.sort.score not in scores:
        scores = [*(scores[:3] if view.medium == "terminal" else scores), view.sort.score]
    return scores


def _cells(row: MethodRow, scores: Sequence[Score], view: View, is_ranked: bool) -> dict[str, str]:
    """Return a row's cells by their headings."""
    cells = {"rank": str(row["rank"] or "")} if is_ranked else {}
    cells["method"] = row["label"]
    cells |= {score.heading: _score_cell(score, row, view) for score in scores}
    if view.medium == "terminal":
        kind = row["origin"] if is_own(row) else form(row)
        return cells | {"GFLOP": gflop_cell(row), "": role(row) or kind}

    passes = seconds = "n/a"
    if cost := row["cost"]:
        passes = f"{cost['forward_passes_per_pair']:.0f}+{cost['backward_passes_per_pair']:.0f}"
        seconds = f"{cost['seconds']:.1f}"
    cells |= {"passes": passes, "GFLOP": gflop_cell(row)}
    if view.medium == "paper":  # marks stand for origins, and seconds depend on the machine
        return cells | {"method": name_with_marks(row)}
    if role(row):
        cells["method"] += f" [{role(row)}]"
    return cells | {"seconds": seconds, "origin": row["origin"], "form": form(row)}
