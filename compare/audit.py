"""Checks on the instrument: gradients against exact effects, site scores against what circuits do, and what
must hold of a leaderboard before it goes into a paper."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from truepatch.base.correlation import pearson, ranks, spearman
from truepatch.base.errors import printable
from truepatch.base.storage import Json
from truepatch.compare.means import EXACT
from truepatch.compare.naming import heading_of, record_title
from truepatch.compare.rows import Row, TaskEntry, grouped, is_own, measured_score, role, table_of, value_of
from truepatch.compare.studies import Values, studies_of
from truepatch.records.scores import CIRCUIT_F, FAITHFULNESS
from truepatch.records.types import REFERENCE, Record

ESTIMATORS = {
    "first_order": ("attribution-patching", "edge-attribution-patching"),
    "integrated": ("integrated-gradients", "eap-ig-activations"),
}
LEAST_ERROR = 0.02
"""Of the gap. An estimate disagrees if it is off by more than this, and by more than half the effect."""
PAIRS = {
    "f_cmd": ("F", "CMD"),
    "f_alone": ("F", "alone"),
    "s_cmd": ("S", "CMD"),
    "s_alone": ("S", "alone"),
    "size_alone": ("size", "alone"),
}
"""`alone` is the verified sufficiency. Lower CMD is better, so agreement there is a negative correlation."""

_FEWEST = 5

Circuit = dict[str, float]
"""One circuit's scores and size, by their names in PAIRS. It may lack a score."""

_EXACT = (*EXACT, "full-swap")
_LEAST_EXACT_F = 0.99
_CHANCE = 0.1
_STANDARD_ERRORS = 5 / 1.96
"""Five of them, as a multiple of an interval's half width."""
_ENOUGH_DRAWS = 10


@dataclass(frozen=True)
class Estimates:
    """One oracle's exact effects, and each estimator's guess at them."""

    row: Row
    sites: Sequence[str]
    exact: Values
    by_estimator: Mapping[str, Values]

    def summary(self, estimator: str) -> Json | None:
        """Return the `error`, Σ|estimate − exact| / Σ|exact|, and the sites that disagree, worst first."""
        if (estimate := self.by_estimator.get(estimator)) is None:
            return None
        errors = np.abs(estimate - self.exact)
        is_off = errors > np.maximum(LEAST_ERROR, np.abs(self.exact) / 2)
        return {
            "error": float(errors.sum() / max(np.abs(self.exact).sum(), 1e-12)),
            "disagreements": [
                {"site": self.sites[i], "exact": float(self.exact[i]), "estimate": float(estimate[i])}
                for i in np.argsort(-errors, kind="stable")
                if is_off[i]
            ],
        }

    def check(self) -> Json:
        return heading_of(self.row) | {estimator: self.summary(estimator) for estimator in ESTIMATORS}


def gradient_estimates(entries: Sequence[TaskEntry]) -> Iterator[Estimates]:
    """Yield each oracle's estimates: the first that were committed, or else the user's latest."""
    estimator_of = {name: estimator for estimator, names in ESTIMATORS.items() for name in names}
    for study in studies_of([entry for entry in entries if entry.row["method"] in estimator_of]):
        by_time = sorted(study.claims, key=lambda claim: claim.entry.records[0]["time"])
        best_last = [c for c in by_time if is_own(c.row)] + [c for c in by_time[::-1] if not is_own(c.row)]
        if scores := {estimator_of[claim.row["method"]]: claim.scores for claim in best_last}:
            yield Estimates(study.row, study.sites, study.exact, scores)


def correlations(rows: Sequence[Row]) -> list[Json]:
    """Correlate PAIRS for each oracle and then for all: over every circuit, and over the commonest size.

    Across oracles each value is first turned into its rank within its own, since their scales differ.
    """
    results, every, equal = [], [], []
    for verified in grouped((row for row in rows if row["verified"]), table_of).values():
        if len(verified) >= _FEWEST:
            ((size, _),) = Counter(row["named"] for row in verified).most_common(1)
            every.append([*map(_circuit, verified)])
            equal.append([circuit for circuit in every[-1] if circuit.get("size") == size])
            found = {"size": size, "every_size": _correlate(every[-1:]), "equal_size": _correlate(equal[-1:])}
            results.append(heading_of(verified[0]) | found)
    overall = {"oracle": None, "every_size": _correlate(every), "equal_size": _correlate(equal)}
    return [*results, overall] if results else []


def site_against_circuit(rows: Sequence[Row]) -> Iterator[Json]:
    """Correlate site F with measured circuit F on each oracle, over all rankings and the better half."""
    measured = [row for row in rows if measured_score(CIRCUIT_F, row) and row["faithfulness"]]
    for ranked in grouped((row for row in measured if role(row) != REFERENCE), table_of).values():
        if len(ranked) >= 2 * _FEWEST:
            ranked.sort(key=lambda row: -value_of(CIRCUIT_F, row))
            site, circuit = ([value_of(score, row) for row in ranked] for score in (FAITHFULNESS, CIRCUIT_F))
            half = (len(ranked) + 1) // 2
            yield heading_of(ranked[0]) | {
                "rankings": len(ranked),
                "spearman": _or_none(spearman(site, circuit)),
                "spearman_better_half": _or_none(spearman(site[:half], circuit[:half])),
            }


def _circuit(row: Row) -> Circuit:
    assert row["verified"] is not None
    scores = {
        "F": row["faithfulness"],
        "S": row["sufficiency"],
        "CMD": row["verified"]["cmd"],
        "alone": row["verified"]["sufficiency"],
    }
    values = {key: score["value"] for key, score in scores.items() if score}
    return values if row["named"] is None else values | {"size": row["named"]}


def _correlate(oracles: Sequence[list[Circuit]]) -> Json:
    return {"circuits": sum(map(len, oracles))} | {key: _pooled(oracles, *PAIRS[key]) for key in PAIRS}


def _pooled(oracles: Sequence[list[Circuit]], x: str, y: str) -> float | None:
    """Return the correlation of x with y, each as its relative rank among the circuits of its oracle."""
    xs, ys = list[float](), list[float]()
    for circuits in oracles:
        complete = [values for values in circuits if x in values and y in values]
        xs.extend((ranks([values[x] for values in complete]) + 0.5) / len(complete))
        ys.extend((ranks([values[y] for values in complete]) + 0.5) / len(complete))
    return _or_none(pearson(xs, ys)) if len(xs) >= _FEWEST else None


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else value


def problems(entries: Sequence[TaskEntry]) -> list[str]:
    """Return a message for each fault, which names a record's file."""
    found = [*_mixed_oracles(entries), *filter(None, map(_misplaced_control, entries))]
    return [printable(f"{record['path']}: {problem}") for record, problem in found]


def _mixed_oracles(entries: Sequence[TaskEntry]) -> Iterator[tuple[Record, str]]:
    by_task, first_of = defaultdict[tuple[str, ...], dict[tuple[str, int], Record]](dict), dict[str, Record]()
    # Committed entries come first, so that the record that is named is the user's.
    for entry in sorted(entries, key=lambda entry: is_own(entry.row)):
        row = entry.row
        task = (row["model"], row["task"], row["task_kind"], row["track"], row["revision"])
        by_task[task].setdefault((row["oracle"], row["benchmark_version"]), entry.records[0])
        for record in entry.records:
            if not _share_a_truth(record, first_of.setdefault(row["oracle"], record)):
                yield (
                    record,
                    f"oracles are mixed: it names oracle {row['oracle'][:8]}, but not with the model, task "
                    "and effects that other records give. Make it again with --force.",
                )
    for found in by_task.values():
        if len(found) > 1:
            oracles = " and ".join(f"{oracle[:8]} (version {version})" for oracle, version in found)
            *_, last = found.values()
            yield (
                last,
                f"oracles are mixed: {record_title(last)} has records of {oracles}. Move the "
                "records of all but one away, or leave the task out with --task.",
            )


def _share_a_truth(*records: Record) -> bool:
    first, second = (record["oracle"]["effects"] for record in records)
    settings = {(r["model"]["revision"], r["task"]["sha256"], len(r["oracle"]["effects"])) for r in records}
    # On edges `effects` is the name of an array. Otherwise another machine may round its last digit.
    return len(settings) == 1 and (first == second or np.allclose(first, second, atol=1e-6))


def _misplaced_control(entry: TaskEntry) -> tuple[Record, str] | None:
    row, record = entry.row, entry.records[0]
    f, s, found = row["faithfulness"], row["sufficiency"], None
    if row["family"] not in ("control", "intervention"):  # a user's method may have any name
        return None
    # Under options the oracle measures something else than these methods do.
    if row["method"] in _EXACT and f and not record["task"]["experiment"] and f["value"] < _LEAST_EXACT_F:
        found = f"a site F of {f['value']:.2f}, where exact patching has 1"
    elif row["method"] == "random" and f and len(record["claims"]) >= _ENOUGH_DRAWS:
        if abs(f["value"]) > max(_CHANCE, _STANDARD_ERRORS * (f["ci"][1] - f["ci"][0]) / 2):
            found = f"a site F of {f['value']:.2f}, where chance has 0"
    elif row["method"] == "whole-state" and s and s["value"] < 1 - 1e-6:
        found = f"a site S of {s['value']:.2f}, where the whole model has 1"
    if found is None:
        return None
    return record, f"a control is out of place: {row['label']} has {found}. Make it again with --force."
