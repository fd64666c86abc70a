"""The words around a table's numbers: its marks, its notes, and the parts of the legend that apply to it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from truepatch.base.errors import name_some
from truepatch.compare.means import ACCURATE, NIL
from truepatch.compare.ranking import leading_score
from truepatch.compare.rows import (
    UNCONFIRMED,
    Copy,
    MethodRow,
    Row,
    grouped,
    is_of_one_task,
    is_own,
    is_predicted,
    role,
)
from truepatch.compare.tables.cells import PREDICTED
from truepatch.records.scores import ALONE, CIRCUIT_M, CIRCUIT_SCORES, SITE_SCORES, VERIFIED_SCORES, Score
from truepatch.records.types import REFERENCE

SELF_REPORTED, HANDED_IN, COPY, NEW_BEST = "†", "‡", "§", "*"

IN_BRIEF = "± is a 95% interval. `truepatch list terms` explains the columns and the marks."
"""A terminal's whole legend."""
SCORE = (
    "The score is the mean circuit F (faithfulness) of the cells: how much of the model's output a ranking's "
    "top sites recover, at worst, if other sites are let in."
)
LEADS = (
    "A lead is a paired difference. Over several tasks its interval resamples the tasks too, and W/T/L are "
    "those won, tied and lost. p is two-sided, and Holm's correction is for the number of baselines. Where a "
    "method has one seed, the interval leaves out what another would give."
)
SWAPS = (
    "Directions are swapped on held-out pairs and ranked among themselves by log odds-ratio. Selectivity is "
    "that less a control task's, and IIA gain what the swap adds to interchange accuracy; each is the mean "
    "over layers of the best region. Swap F is how nearly the swaps do what the whole vectors do. Chance is "
    "0 in all four. It is not in the other scores, so those are not shown for directions."
)
FORMS = (
    "A published row is its paper's method, on these sites and pairs. An adapted one departs from its paper, "
    "as its file says, and its score is no verdict on that paper. An original one follows no paper."
)
_UNCONFIRMED = "An unconfirmed row follows its paper on its own authors' word."
_CIRCUITS = (
    "Circuit scores run a claim's top sites on held-out pairs. F (faithfulness) is how much of the model's "
    "output they recover, at worst, if other sites are let in, as a mean over sizes. S (sufficiency) is what "
    "they recover alone at the best-known size for 0.8, and M (minimality) that size over the claim's own."
)
_ALONE = "The area alone is the mean over sizes with no other site let in."
_SITES = (
    "Site scores measure agreement with single-site patching: whether the largest effects are ranked first "
    "(F), whether the named sites predict unseen interventions (S), and whether fewer would do (M)."
)
_UNITS = "± is a 95% interval, over pairs and any seeds. Cost is per pair."
_PASSES = "Passes are forward + backward."
_CEILING = "The noise ceiling is the site F of exact effects measured on other pairs."
_RANKS = (
    "Ranks are by {}. A method shares the rank of the first in its group unless their paired difference is "
    "significant, so two neighbours of different ranks need not differ from each other."
)
PREDICTIONS = (
    f"{PREDICTED} Predicted by an earlier release and not measured, so it has no rank and no test. To "
    "measure it, hand the scores in again with truepatch score, or run truepatch verify on its record."
)
_NEW_BEST = f"{NEW_BEST} Smaller than the best-known circuit."
_REFERENCE = "The reference is the ranking that an earlier release's long search found, and takes no rank."
_VERIFIED = (
    "Verified on the model, on held-out pairs: the circuit's sufficiency when run alone, its "
    "comprehensiveness, their F1, and MIB's areas CPR (higher is better) and CMD (lower is better). They are "
    "n/a where a record is not verified, and the areas where it has no scores."
)
_MARKS = {
    SELF_REPORTED: "Self-reported: run by its own authors.",
    HANDED_IN: "Handed in: the harness did not run the method, so its cost is n/a.",
    COPY: "Nearly a copy of a built-in method's claim, on at least one task.",
}


TERMS = {
    "score": SCORE,
    "circuit F, S, M": _CIRCUITS,
    "alone": _ALONE,
    "site F, S, M": _SITES,
    "noise ceiling": _CEILING,
    "log odds, swap F": SWAPS,
    "±, GFLOP": _UNITS,
    "rank": _RANKS.format("the first score"),
    "lead, W/T/L, p": LEADS,
    "published, adapted": f"{FORMS} {_UNCONFIRMED}",
    "control": "A method whose result is known beforehand, such as a random ranking.",
    "reference": _REFERENCE,
    "local": _MARKS[SELF_REPORTED],
    "handed-in": _MARKS[HANDED_IN],
    **{text[0]: text[2:] for text in (_NEW_BEST, PREDICTIONS)},
}
"""The words and marks of a terminal's tables."""


def legend(rows: Sequence[MethodRow], scores: Sequence[Score], is_ranked: bool = True) -> list[str]:
    """Return the sentences that explain a table of these rows and scores."""
    ranked_by = dict.fromkeys(score.heading for row in rows if row["rank"] and (score := leading_score(row)))
    applies = {
        _CIRCUITS: any(score in CIRCUIT_SCORES for score in scores),
        _ALONE: ALONE in scores,
        _SITES: any(score in SITE_SCORES for score in scores),
        _UNITS: rows,
        _PASSES: len(scores) > 4,
        _CEILING: any(is_of_one_task(row) and row["noise_ceiling"] for row in rows),
        _RANKS.format(" and, apart, by ".join(ranked_by)): is_ranked and ranked_by and len(rows) > 1,
        SWAPS: any(row["log_odds"] for row in rows),
        _VERIFIED: any(score in VERIFIED_SCORES for score in scores),
        FORMS: any(row["fidelity"] for row in rows if not role(row)),
        _UNCONFIRMED: any(row["fidelity"] == UNCONFIRMED for row in rows),
        _REFERENCE: any(role(row) == REFERENCE for row in rows),
        PREDICTIONS: any(map(is_predicted, rows)),
        _NEW_BEST: is_ranked and any(map(is_new_best, rows)),
    }
    return [text for text in applies if applies[text]]


def marks(row: MethodRow) -> str:
    is_handed_in = row["handed_in"] and role(row) != REFERENCE
    applies = {SELF_REPORTED: is_own(row), HANDED_IN: is_handed_in, COPY: row["copies"]}
    return "".join(mark for mark in applies if applies[mark])


def marked(row: MethodRow) -> str:
    return f"{row['label']} {marks(row)}".rstrip()


def marks_legend(rows: Sequence[MethodRow]) -> list[str]:
    return [f"{mark} {text}" for mark, text in _MARKS.items() if any(mark in marks(row) for row in rows)]


def name_with_marks(row: MethodRow) -> str:
    kind = role(row) or row["fidelity"]
    return " ".join(filter(None, [row["label"], kind and f"[{kind}]", marks(row)]))


def is_new_best(row: MethodRow) -> bool:
    found = CIRCUIT_M.of(row)
    return found is not None and found["value"] >= 1.005 and not is_predicted(row) and role(row) != REFERENCE


def shared_notes(notes: Iterable[tuple[str, str]]) -> list[str]:
    """Return each note once, after the labels that it is about. `notes` are pairs of a label and a note."""
    by_note = grouped(notes, lambda pair: pair[1])
    return [f"{', '.join(label for label, _ in pairs)}: {note}" for note, pairs in by_note.items()]


def copy_notes(copies: Sequence[Copy]) -> Iterator[str]:
    """Yield a note for each row that these are nearly copies of."""
    for label, its in grouped(copies, lambda copy: copy["of"]).items():
        where = name_some([copy["task"] for copy in its])
        share = min(copy["overlap"] for copy in its)
        yield f"nearly a copy of {label} on {where}, sharing {share:.0%} of its top sites."


def seeds_note(counts: Sequence[int]) -> str:
    """Return the note of a mean that has these numbers of seeds on its tasks."""
    least, most = min(filter(None, counts)), max(counts)
    return f"the mean of {f'{least} to {most}' if least < most else most} seeds a task."


def presence_note(rows: Sequence[Row]) -> str:
    """Return what one method's probes found, summed over its rows."""
    present, unused = (
        sum(row["presence"][key] for row in rows if row["presence"]) for key in ("present", "unused")
    )
    return (
        f"{marked(rows[0])}: present but not used: of {present:g} sites with an accuracy of {ACCURATE} or "
        f"more, {unused:g} have an exact effect under {NIL}."
    )


def pair_counts(rows: Sequence[Row]) -> str:
    def span(key: Literal["explain_pairs", "heldout_pairs"]) -> str:
        counts = [row[key] for row in rows]
        return " to ".join(map(str, sorted({min(counts), max(counts)})))

    return f"{span('explain_pairs')} explain and {span('heldout_pairs')} held-out pairs"


def setting_of(tasks: Sequence[Row]) -> str:
    return f"{pair_counts(tasks)} a task, benchmark version {tasks[0]['benchmark_version']}"


def screening(rows: Sequence[Row]) -> str:
    """Return what a subtitle adds if any of these rows' oracles is screened."""
    if not (tolerance := max(row["tolerance"] or 0 for row in rows)):
        return ""
    return f". Site scores are screened, to {tolerance:g}, which favours methods near attribution patching"
