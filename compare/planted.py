"""What methods find of the planted models' keys, and how well each score agrees with that."""

from collections.abc import Sequence
from statistics import fmean
from typing import TypedDict

from truepatch.base.correlation import spearman
from truepatch.compare.naming import label_rows
from truepatch.compare.rows import Row, TaskEntry, by_table, grouped, is_own, variant_of
from truepatch.records.planted import AVERAGE_PRECISION, DECOYS, MECHANISMS, MODELS, TASK, fit_to_key
from truepatch.records.scores import Score
from truepatch.records.types import Record

USUALLY, SELDOM = 0.8, 0.2
_FEWEST = 5


class Fit(TypedDict):
    """`found` is the share of runs that found each mechanism, and that kept the decoys out."""

    average_precision: float
    found: dict[str, float]


def mean_fit(records: Sequence[Record]) -> Fit | None:
    """Return the mean over the models of the mean over seeds, if every record has a fit to its key."""
    by_model = grouped(records, lambda record: record["oracle"]["sha256"]).values()
    fits = [[*filter(None, (fit_to_key(record["diagnostics"]) for record in its))] for its in by_model]
    if not records or sum(map(len, fits)) < len(records):
        return None
    means = {name: fmean(fmean(fit[name] for fit in seeds) for seeds in fits) for name in fits[0][0]}
    return {"average_precision": means.pop(AVERAGE_PRECISION), "found": means}


def fits_by_method(entries: Sequence[TaskEntry]) -> list[tuple[Row, Fit]]:
    """Return a row and the fit of each method with a claim on every planted model, best first."""
    found = []
    for its in grouped(_on_planted_models(entries), lambda entry: variant_of(entry.row)).values():
        is_whole = sorted(entry.row["model"] for entry in its) == sorted(MODELS)
        if is_whole and (fit := mean_fit([record for entry in its for record in entry.records])):
            found.append((max((entry.row for entry in its), key=is_own).copy(), fit))
    label_rows([row for row, _ in found])
    return sorted(found, key=lambda one: -one[1]["average_precision"])


def agreement_with_keys(entries: Sequence[TaskEntry], score: Score) -> list[float]:
    """Return each model's rank correlation, over methods, of a score with the average precision."""
    correlations = []
    for table in by_table(_on_planted_models(entries)):
        both = [(score.of(entry.row), mean_fit(entry.records)) for entry in table]
        values = [(found["value"], fit["average_precision"]) for found, fit in both if found and fit]
        correlations += [spearman(*zip(*values, strict=True))] if len(values) >= _FEWEST else []
    return correlations


def _on_planted_models(entries: Sequence[TaskEntry]) -> list[TaskEntry]:
    """A folder of the user's may have the name of a committed model, so the oracle decides."""
    done = [e for e in entries if e.row["task"] == TASK and e.row["status"] == "ok"]
    oracles = {e.row["oracle"] for e in done if e.row["model"] in MODELS and not is_own(e.row)}
    return [entry for entry in done if entry.row["oracle"] in oracles]


def describe_fit(fit: Fit) -> str:
    """Say which mechanisms a method usually finds, which it sometimes does, and which it misses."""

    def grade(name: str) -> int:
        share = round(fit["found"][name], 6)
        return (share < USUALLY) + (share <= SELDOM)

    verbs, decoys = ("finds", "sometimes finds", "misses"), ("is not", "is sometimes", "is")[grade(DECOYS)]
    by_grade = sorted(grouped(MECHANISMS, grade).items())
    clauses = [f"{verbs[one]} {_listed([MECHANISMS[name] for name in names])}" for one, names in by_grade]
    return (
        f"On the planted models its average precision is {fit['average_precision']:.2f}. It "
        f"{'; '.join(clauses)}; and {decoys} fooled by decoys."
    )


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
