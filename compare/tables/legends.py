"""What a table's columns and marks mean. A table gives the parts that apply to its rows."""

from collections.abc import Sequence

from truepatch.compare.board import MethodRow, is_of_one_task, is_own

SELF_REPORTED, HANDED_IN = "†", "‡"

SWAPS = (
    "Directions are swapped on held-out pairs and ranked among themselves by log odds-ratio. Selectivity is "
    "that less a control task's, and IIA is interchange accuracy; each is the mean over layers of the best "
    "region."
)
_SCORES = (
    "F: faithfulness, whether the true causes are ranked first. S: sufficiency, whether the named sites "
    "predict unseen interventions. M: minimality, whether fewer would do. They measure agreement with "
    "single-site patching. ± is a 95% bootstrap interval. Passes (forward + backward) and GFLOP are per pair."
)
_CEILING = "The noise ceiling is the F of exact effects measured on other pairs."
_RANKS = "Ranks are by F, and methods that a paired bootstrap cannot tell apart share one."
_VERIFIED = (
    "Verified on the model, on held-out pairs: the circuit's sufficiency when run alone, its "
    "comprehensiveness, their F1, and MIB's areas CPR (higher is better) and CMD (lower is better). They are "
    "n/a where a record is not verified, and the areas where it has no scores."
)
_MARKS = {
    SELF_REPORTED: "Self-reported: the oracle is public, so it could have been copied.",
    HANDED_IN: "Handed in: the harness did not run the method, so its cost is n/a.",
}


def legend(rows: Sequence[MethodRow], marked: bool) -> str:
    applies = {
        _SCORES: rows,
        _CEILING: any(is_of_one_task(row) and row["noise_ceiling"] for row in rows),
        _RANKS: has_ranks(rows),
        SWAPS: any(row["log_odds"] for row in rows),
        _VERIFIED: any(row["verified"] for row in rows),
    }
    return " ".join([*(text for text in applies if applies[text]), *(marks_legend(rows) if marked else ())])


def marks_legend(rows: Sequence[MethodRow]) -> list[str]:
    return [f"{mark} {text}" for mark, text in _MARKS.items() if any(mark in marks(row) for row in rows)]


def has_ranks(rows: Sequence[MethodRow]) -> bool:
    """A method that is shown alone is first of nothing."""
    return sum(row["rank"] or 0 for row in rows) > 1


def marks(row: MethodRow) -> str:
    return SELF_REPORTED * is_own(row) + HANDED_IN * int(row["handed_in"])
