"""How far an emulator is off on methods' claims, none of which it was fitted on."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from truepatch.base.storage import Json
from truepatch.oracle.circuit_store import EmulatorDocument, EmulatorTest, Outcomes
from truepatch.oracle.scoring.circuit_scores import Spread
from truepatch.oracle.scoring.site_scores import ranks
from truepatch.records.scores import CIRCUIT_F, CIRCUIT_M, CIRCUIT_S, CIRCUIT_SCORES, Z_95, Score, margin
from truepatch.records.types import CircuitScores, Record

FEWEST_RANKINGS = 8
WORST_ERROR = 0.1
"""In circuit F. An emulator that is further off gives no prediction."""


def emulator_test(record: Record, predicted: CircuitScores) -> EmulatorTest:
    """The record's circuit scores must be measured ones."""
    assert record["scores"] is not None
    assert record["scores"]["circuit"] is not None

    def outcomes(circuit: CircuitScores) -> Outcomes:
        of_set = circuit["set"] and circuit["set"]["sufficiency"]
        singles = [*circuit["recovery"], *([round(of_set["value"], 4)] if of_set else [])]
        return {
            "scores": {s.name: round(found["value"], 4) for s in CIRCUIT_SCORES if (found := s.of(circuit))},
            "recovery": singles if len(record["claims"]) == 1 else [],
        }

    return {
        "method": record["method"]["name"],
        "record": record["fingerprint"],
        "measured": outcomes(record["scores"]["circuit"]),
        "predicted": outcomes(predicted),
        "margins": {name: round(margin(values), 4) for name, values in predicted["replicates"].items()},
    }


def why_untrusted(tests: Sequence[EmulatorTest]) -> str | None:
    errors = np.abs(_errors(tests, CIRCUIT_F))
    if len(errors) < FEWEST_RANKINGS:
        return f"the emulator has been tested on only {len(errors)} rankings"
    if errors.max() > WORST_ERROR:
        return f"the emulator is off by up to {errors.max():.2f} in circuit F, and the limit is {WORST_ERROR}"
    return None


def spread_of(tests: Sequence[EmulatorTest], sha256: str = "") -> Spread:
    by_score = (_errors(tests, score) for score in (CIRCUIT_F, CIRCUIT_S, CIRCUIT_M))
    return Spread(sha256, *map(_root_mean_square, (*by_score, _circuit_errors(tests))))


def report(emulator: EmulatorDocument) -> Json:
    """What `truepatch audit` says of it. docs/circuit-oracle.md defines each figure."""
    tests = emulator["tests"]
    rankings = _rankings(tests)
    measured, predicted = (
        np.array([outcomes["scores"][CIRCUIT_F.name] for outcomes in side])
        for side in ([test["measured"] for test in rankings], [test["predicted"] for test in rankings])
    )
    better = np.argsort(-measured, kind="stable")[: (len(measured) + 1) // 2]
    promised, confirmed = (
        np.clip(emulator["search"][key], 0, None).mean() for key in ("predicted", "measured")
    )
    return {
        "rankings": len(rankings),
        "spearman": _spearman(measured, predicted),
        "spearman_better_half": _spearman(measured[better], predicted[better]),
        "worst_error": float(np.abs(measured - predicted).max(initial=0)),
        "circuit_error": fmean(np.abs(_circuit_errors(tests) or [0])),
        "coverage": fmean([is_inside for test in tests for is_inside in _covered(test, tests)] or [0]),
        "search_gain": float(promised - confirmed),
        "problem": why_untrusted(tests),
    }


def _covered(test: EmulatorTest, tests: Sequence[EmulatorTest]) -> list[bool]:
    """Whether each of its measured scores is inside an interval made without any record of its method."""
    spread = spread_of([other for other in tests if other["method"] != test["method"]])
    measured, predicted = test["measured"]["scores"], test["predicted"]["scores"]
    if CIRCUIT_F.name not in predicted:
        reach = {CIRCUIT_S.name: spread.one_circuit}
    else:
        reach = {CIRCUIT_F.name: spread.faithfulness, CIRCUIT_S.name: spread.sufficiency}
        reach[CIRCUIT_M.name] = spread.minimality * predicted.get(CIRCUIT_M.name, 0)
    return [
        abs(measured[name] - predicted[name]) <= math.hypot(test["margins"][name], Z_95 * reach[name])
        for name in reach
        if name in measured and name in predicted
    ]


def _rankings(tests: Sequence[EmulatorTest]) -> list[EmulatorTest]:
    return [test for test in tests if CIRCUIT_F.name in test["measured"]["scores"]]


def _errors(tests: Sequence[EmulatorTest], score: Score) -> list[float]:
    """Of the rankings. Minimality is a ratio, so its errors are of its logarithm."""
    scale = math.log if score == CIRCUIT_M else float
    return [
        scale(test["predicted"]["scores"][score.name]) - scale(test["measured"]["scores"][score.name])
        for test in _rankings(tests)
        if score.name in test["measured"]["scores"]
    ]


def _circuit_errors(tests: Sequence[EmulatorTest]) -> list[float]:
    return [
        predicted - measured
        for test in tests
        for predicted, measured in zip(
            test["predicted"]["recovery"], test["measured"]["recovery"], strict=True
        )
    ]


def _root_mean_square(errors: Sequence[float]) -> float:
    return math.sqrt(fmean([error**2 for error in errors] or [0]))


def _spearman(first: np.ndarray, second: np.ndarray) -> float | None:
    if len(set(first)) < 2 or len(set(second)) < 2:
        return None
    return float(np.corrcoef(ranks(first), ranks(second))[0, 1])
