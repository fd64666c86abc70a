"""The tables of methods × scores, one for each oracle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from truepatch.compare.naming import distinct_titles
from truepatch.compare.ranking import LEADING, Sort, in_order, leaders_by_cost, leading_score, standing
from truepatch.compare.rows import (
    UNCONFIRMED,
    AnyRow,
    MethodRow,
    Row,
    grouped,
    is_of_one_task,
    is_own,
    is_predicted,
    role,
    shown_score,
    table_of,
    why_missing,
)
from truepatch.compare.tables import legends
from truepatch.compare.tables.cells import Column, Line, Table, with_margin
from truepatch.records.scores import (
    ACCURACY_GAIN,
    ALONE,
    CIRCUIT_F,
    CIRCUIT_M,
    CIRCUIT_SCORES,
    FAITHFULNESS,
    SWAP_SCORES,
    VERIFIED_SCORES,
    Score,
)
from truepatch.records.tracks import TRACKS
from truepatch.records.types import ADAPTED, PUBLISHED

TOP = 10
"""How many methods a shortened table has, besides the user's own and the controls."""
_IN_A_TERMINAL = 4
"""How many scores fit there."""
_FORMS = {
    PUBLISHED: "as published.",
    UNCONFIRMED: "its author says that it follows its paper.",
    ADAPTED: "adapted from its paper.",
}
_EVERY_CIRCUIT_SCORE = " or ".join(score.heading for score in CIRCUIT_SCORES)


@dataclass(frozen=True)
class View:
    """How methods' rows are shown."""

    medium: Literal["terminal", "document"] = "document"
    sort: Sort | None = None
    every_row: bool = True

    def name(self, row: MethodRow) -> str:
        """Return what a note calls a row. In a terminal, its line ends in a word in place of its marks."""
        return row["label"] if self.medium == "terminal" else legends.marked(row)


def oracle_tables(rows: Sequence[Row], view: View) -> Iterator[Table]:
    """Yield a table for each oracle. Records of different oracles are never ranked together."""
    titles = distinct_titles(rows)
    for members in grouped(rows, table_of).values():
        first = members[0]
        oracle, version = first["oracle"], first["benchmark_version"]
        subtitle = f"{legends.pair_counts([first])}, oracle {oracle[:8]}, benchmark version {version}"
        if ceiling := first["noise_ceiling"]:
            subtitle += f", noise ceiling of site F {with_margin(ceiling)}"
        yield replace(
            _table(members, view),
            title=titles[oracle],
            subtitle=subtitle + legends.screening([first]),
            name=("tasks", f"{first['model']}-{first['task']}-{first['track']}"),
            oracles=[oracle],
        )


def _score_cell(score: Score, row: MethodRow) -> str:
    mark = legends.NEW_BEST if score == CIRCUIT_M and legends.is_new_best(row) else ""
    return with_margin(score.of(row), is_predicted(row) and score in CIRCUIT_SCORES, mark)


def gflop_cell(row: MethodRow) -> str:
    return f"{row['cost']['flops_per_pair'] / 1e9:.1f}" if row["cost"] else "n/a"


def kind_of(row: MethodRow) -> str:
    """Return the word that ends a row's line in a terminal."""
    return role(row) or (row["origin"] if is_own(row) else row["fidelity"]) or ""


def best_and_own(rows: Sequence[AnyRow]) -> list[AnyRow]:
    """Return the rows of a shortened table, from rows that are in order."""
    best = {*map(id, [row for row in rows if not role(row)][:TOP])}
    return [row for row in rows if id(row) in best or role(row) or is_own(row)]


def cost_notes(rows: Sequence[MethodRow]) -> list[str]:
    """Return the note that names the best method in each class of cost, if there is one."""
    if not (leaders := leaders_by_cost(rows).values()):
        return []
    cheap, whole, dear = (
        f"{legends.marked(r)}, {_score_cell(CIRCUIT_F, r)}" if r else "none" for r in leaders
    )
    return [
        f"Best circuit F within a twentieth of exact patching's FLOPs: {cheap}. Within the whole of "
        f"them: {whole}. At any cost: {dear}."
    ]


def _table(rows: Sequence[MethodRow], view: View) -> Table:
    """Return the cells, notes and legend of these rows, as a table with no title."""
    shown = in_order(rows, view.sort)
    if not view.every_row:
        shown = best_and_own(shown)
    scores = _scores_shown(shown, view)

    notes = [f"--all shows {len(rows) - len(shown)} more."] if len(shown) < len(rows) else []
    notes += cost_notes(rows)
    notes += legends.shared_notes(
        (view.name(row), note) for row in shown for note in _notes(row, scores, view)
    )
    if view.medium == "terminal" and any(map(is_predicted, shown)):
        notes.append(legends.PREDICTIONS)  # it has a remedy, so it is no mere legend
    notes += [legends.presence_note([row]) for row in shown if is_of_one_task(row) and row["presence"]]
    if len({row["circuit"]["best_known"] for row in shown if row["circuit"]} - {None}) > 1:
        notes.append("Circuit S and M rest on more than one set of best-known circuits, so compare only F.")

    # A method that is shown alone is first of nothing.
    is_ranked = sum(row["rank"] or 0 for row in rows) > 1
    ranked_by = [
        score for score in LEADING if any(row["rank"] and leading_score(row) == score for row in rows)
    ]
    first = ranked_by[0] if is_ranked else None
    headings = [*_cells(rows[0], scores, view, first)]
    notes += [f"A rank in brackets is by {score.heading}, among those rows alone." for score in ranked_by[1:]]

    def line(row: MethodRow) -> Line:
        bold = [headings.index("method")] if is_own(row) else []
        return Line([*_cells(row, scores, view, first).values()], bold, row)

    marks = legends.marks_legend(shown) if view.medium == "document" else []
    return Table(
        [Column(heading, numeric=heading not in ("method", "")) for heading in headings],
        [[*map(line, part)] for part in grouped(shown, lambda row: standing(row, view.sort)[0]).values()],
        notes=notes,
        legend=[*legends.legend(shown, scores), *marks],
    )


def _scores_shown(rows: Sequence[MethodRow], view: View) -> list[Score]:
    """Return the scores that get a column: no empty one that the model gives, and few in a terminal."""
    scores = [
        score
        for score in (*TRACKS[rows[0]["track"]].scores, *VERIFIED_SCORES)
        if score.label and (score.within is None or any(row.get(score.within) for row in rows))
    ]
    if all(row["log_odds"] for row in rows):
        scores = [score for score in scores if score in SWAP_SCORES]
    most = len(scores) + 1
    if view.medium == "terminal":
        scores = [score for score in scores if score not in SWAP_SCORES or any(map(score.of, rows))]
        scores = [score for score in scores if score != ACCURACY_GAIN or FAITHFULNESS not in scores]
        # The area alone has a column only where it stands in for a circuit F.
        if not any(row["circuit"] and row["circuit"]["alone"] and not CIRCUIT_F.of(row) for row in rows):
            scores = [score for score in scores if score != ALONE]
        most = _IN_A_TERMINAL
    if isinstance(view.sort, Score) and view.sort not in scores[:most]:
        return [*scores[: most - 1], view.sort]
    return scores[:most]


def _cells(row: MethodRow, scores: Sequence[Score], view: View, ranked_by: Score | None) -> dict[str, str]:
    """Return a row's cells by their headings. A rank by another score than the table's is in brackets."""
    rank = str(row["rank"] or "")
    cells = {"rank": f"({rank})" if rank and leading_score(row) != ranked_by else rank} if ranked_by else {}
    cells["method"] = row["label"] if view.medium == "terminal" else legends.name_with_marks(row)
    for score in scores:
        is_shown = shown_score(score, row) or score == view.sort
        cells[score.heading] = _score_cell(score, row) if is_shown else "n/a"
    if view.medium == "terminal":
        return cells | {"GFLOP": gflop_cell(row), "": kind_of(row)}
    cost = row["cost"]
    passes = "{forward_passes_per_pair:.0f}+{backward_passes_per_pair:.0f}".format(**cost) if cost else "n/a"
    return cells | {"passes": passes, "GFLOP": gflop_cell(row)}


def _notes(row: MethodRow, scores: Sequence[Score], view: View) -> Iterator[str]:
    if row["status"] != "ok":
        yield f"{row['status']}: {row['reason']}."
    if is_of_one_task(row) and len(row["seeds"]) > 1:
        yield f"the mean of {len(row['seeds'])} seeds."
    if view.medium == "terminal" and is_own(row) and row["fidelity"] in _FORMS:
        yield _FORMS[row["fidelity"] or ""]
    yield from legends.copy_notes(row["copies"])
    expected = dict.fromkeys([*CIRCUIT_SCORES, *scores] if TRACKS[row["track"]].has_circuits else scores)
    for reason, missing in grouped(expected, lambda score: why_missing(score, row)).items():
        if reason:
            named = " or ".join(score.heading for score in missing)
            yield f"no {named.replace(_EVERY_CIRCUIT_SCORE, 'circuit scores')}, because {reason}."
    apart = row["circuit"] and row["circuit"]["set"]
    if apart and (view.medium == "document" or is_own(row)):
        s, m = (with_margin(one, is_predicted(row)) for one in (apart["sufficiency"], apart["minimality"]))
        worst = f", and {with_margin(apart['worst'])} in the worst case" if apart["worst"] else ""
        yield f"its set of {apart['size']:,.0f} has an M of {m} and a circuit S of {s}{worst}."
    if row["wrong_signs"]:
        yield "most of its signs are wrong. The scores rank magnitudes, and do not show that."
    if is_of_one_task(row) and (beyond := row["beyond_full_swap"]):
        yield (
            f"moves the output more than the whole vector does at {len(beyond)} of the sites, so the model "
            "may never use those directions."
        )
