"""Rows as tables of text, the same for every format that people read."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, Generic, Literal, TypeVar

from truepatch.base.errors import printable
from truepatch.compare.board import (
    ACCURATE,
    NIL,
    MethodRow,
    Row,
    RowCost,
    distinct_titles,
    is_of_one_task,
    is_own,
    is_predicted,
    role,
    section,
    shown_score,
    table_of,
    value_of,
)
from truepatch.compare.cost_classes import EXACT, LIMITS
from truepatch.compare.means import Summary
from truepatch.compare.ordering import Sort, sections, shortened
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

Line = TypeVar("Line")
"""What a table has one line for: a method's row, a task, or a layer."""


@dataclass(frozen=True)
class Column(Generic[Line]):
    heading: str
    cell: Callable[[Line], str]
    numeric: bool = True
    highlights: Callable[[Line], bool] = lambda _: False
    of: MethodRow | None = None
    """In a table whose columns are methods, a row of this one's."""


@dataclass(frozen=True)
class Table(Generic[Line]):
    title: str
    subtitle: str
    columns: Sequence[Column[Line]]
    sections: list[list[Line]]
    notes: list[str]
    legend: Sequence[str] = ()
    name: tuple[str, ...] = ()
    """The folders and words of its file's name."""
    data: Sequence[MethodRow] = ()
    """Methods' rows, in the order that JSON and CSV have."""
    oracles: Sequence[str] = ()
    """Those that its rows are of."""

    @property
    def rows(self) -> list[Line]:
        return [row for part in self.sections for row in part]

    def cells(self, row: Line) -> list[str]:
        return [printable(column.cell(row)) for column in self.columns]


def joint_legend(shown: Sequence[Table[Any]]) -> str:
    return " ".join(dict.fromkeys(sentence for table in shown for sentence in table.legend))


@dataclass(frozen=True)
class View:
    """How methods' rows are shown."""

    medium: Literal["terminal", "document", "paper"] = "document"
    sort: Sort | None = None
    every_row: bool = True


def tables(rows: Sequence[Row], view: View) -> Iterator[Table[MethodRow]]:
    """One for each oracle. Records of different oracles are never ranked together."""
    titles = distinct_titles(rows)
    for _, group in groupby(rows, key=table_of):
        members = list(group)
        first = members[0]
        ceiling = first["noise_ceiling"]
        subtitle = (
            f"{pair_counts([first])}, oracle {first['oracle'][:8]}, benchmark version "
            f"{first['benchmark_version']}"
            + f", noise ceiling of site F {with_margin(ceiling)}"
            * bool(ceiling)
        )
        subtitle += screening([first])
        name = ("tasks", f"{first['model']}-{first['task']}-{first['track']}")
        yield replace(
            _table(titles[first["oracle"]], subtitle, name, members, view), oracles=[first["oracle"]]
        )


def summary_table(summary: Summary, rows: Sequence[MethodRow], view: View) -> Table[MethodRow]:
    """`rows` are those of the summary's that are to be shown."""
    first, by_model = summary.tasks[0], defaultdict(list)
    for task in summary.tasks:
        by_model[task["model"]].append(task["task"])
    listed = "; ".join(f"{model}: {', '.join(tasks)}" for model, tasks in by_model.items())
    whose, scope = "your " * summary.of_user, summary.model or "overall"
    table = _table(
        printable(f"{scope} / mean of {whose}{len(summary.tasks)} tasks / {first['track']}"),
        printable(
            f"{pair_counts(summary.tasks)} a task, benchmark version {first['benchmark_version']}. "
            f"The tasks are {listed}{screening(summary.tasks)}"
        ),
        (f"{scope}-{first['track']}" + "-own" * summary.of_user,),
        rows,
        view,
    )
    return replace(table, oracles=[task["oracle"] for task in summary.tasks])


def screening(rows: Sequence[Row]) -> str:
    if not (tolerance := max(row["tolerance"] or 0 for row in rows)):
        return ""
    return f". Site scores are screened, to {tolerance:g}, which favours methods near attribution patching"


def pair_counts(rows: Sequence[Row]) -> str:
    def span(key: Literal["explain_pairs", "heldout_pairs"]) -> str:
        counts = [row[key] for row in rows]
        return " to ".join(map(str, sorted({min(counts), max(counts)})))

    return f"{span('explain_pairs')} explain and {span('heldout_pairs')} held-out pairs"


def _table(
    heading: str, subtitle: str, name: tuple[str, ...], rows: Sequence[MethodRow], view: View
) -> Table[MethodRow]:
    parts = sections(rows, view.sort)
    ordered = [row for part in parts for row in part]
    parts = parts if view.every_row else shortened(parts)
    shown = [row for part in parts for row in part]
    scores = _scores_shown(rows, view)
    labels = defaultdict(list)
    for row in shown:
        for note in _notes(row, scores, view):
            labels[note].append(row["label"])
    notes = [printable(f"{', '.join(named)}: {note}") for note, named in labels.items()]
    notes += [printable(presence_note([row])) for row in shown if is_of_one_task(row) and row["presence"]]
    if len({row["circuit"]["best_known"] for row in shown if row["circuit"]} - {None}) > 1:
        notes.append("Circuit S and M rest on more than one set of best-known circuits, so compare only F.")
    notes[:0] = cost_notes(rows)
    if hidden := len(rows) - len(shown):
        notes.insert(0, f"--all shows {hidden} more.")
    about = legend(shown, view.medium == "paper", scores)
    return Table(
        heading,
        subtitle,
        _columns(rows, scores, view),
        parts,
        notes,
        about,
        name,
        ordered if view.sort else rows,
    )


def leaders_by_cost(rows: Sequence[MethodRow]) -> dict[str, MethodRow | None]:
    """The best circuit F within each class of cost. Empty if exact patching's cost is not known."""
    methods = [row for row in rows if CIRCUIT_F.of(row) and not role(row)]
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
    """A record taken from the oracle has no cost of its own."""
    return limit >= 1 and row["method"] in EXACT and bool(row["version"])


def cost_notes(rows: Sequence[MethodRow]) -> list[str]:
    def named(row: MethodRow | None) -> str:
        return f"{row['label']}, {_marked(row, with_margin(CIRCUIT_F.of(row)))}" if row else "none"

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
    for score in dict.fromkeys([*CIRCUIT_SCORES * TRACKS[row["track"]].has_circuits, *scores]):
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
    """By a score's key."""
    circuit = row["circuit"]
    reasons = {score.key: "it gives no directions" for score in SWAP_SCORES if section(row) in (1, 2)}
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


def _score(score: Score, view: View) -> Column[MethodRow]:
    def cell(row: MethodRow) -> str:
        is_asked_for = view.sort and view.sort.score == score
        text = with_margin(score.of(row) if is_asked_for else shown_score(score, row))
        if score == CIRCUIT_M and is_new_best(row):
            return text.replace(" ", f"{NEW_BEST} ")
        return _marked(row, text) if score in CIRCUIT_SCORES else text

    return Column(score.heading, cell)


def _cost(heading: str, text: Callable[[RowCost], str]) -> Column[MethodRow]:
    return Column(heading, lambda row: "n/a" if row["cost"] is None else text(row["cost"]))


FLOPS = _cost("GFLOP", lambda cost: f"{cost['flops_per_pair'] / 1e9:.1f}")


def _scores_shown(rows: Sequence[MethodRow], view: View) -> list[Score]:
    """A terminal has room for four. Columns that the model gives are left out if they would be empty."""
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


def _columns(rows: Sequence[MethodRow], scores: Sequence[Score], view: View) -> list[Column[MethodRow]]:
    """A paper has marks in place of origins, and no seconds, which depend on the machine."""
    by_circuit = any(map(CIRCUIT_F.of, rows))

    def rank(row: MethodRow) -> int | None:
        return (row["circuit"]["rank"] if row["circuit"] else None) if by_circuit else row["rank"]

    def name(row: MethodRow) -> str:
        return name_with_marks(row) if is_paper else row["label"] + f" [{role(row)}]" * bool(role(row))

    is_paper = view.medium == "paper"
    # A method that is shown alone is first of nothing.
    ranks = [Column[MethodRow]("rank", lambda row: str(rank(row) or ""))] * (
        sum(rank(row) or 0 for row in rows) > 1
    )
    of_scores = [_score(score, view) for score in scores]
    passes = _cost(
        "passes", lambda cost: f"{cost['forward_passes_per_pair']:.0f}+{cost['backward_passes_per_pair']:.0f}"
    )
    if view.medium == "terminal":
        kind = Column[MethodRow]("", lambda row: role(row) or row["origin"] * is_own(row) or form(row), False)
        return [*ranks, Column("method", lambda row: row["label"], False), *of_scores, FLOPS, kind]
    columns = [
        *ranks,
        Column("method", name, False, lambda row: is_paper and is_own(row)),
        *of_scores,
        passes,
        FLOPS,
    ]
    if is_paper:
        return columns
    return [
        *columns,
        _cost("seconds", lambda cost: f"{cost['seconds']:.1f}"),
        Column("origin", lambda row: row["origin"], numeric=False),
        Column("form", form, numeric=False),
    ]
