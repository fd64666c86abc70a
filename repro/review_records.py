"""Checking a submitted record against all that can be derived without running its method or the model."""

from collections.abc import Iterator

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.oracle.claims.recorded import SiteWriter, read_recorded
from truepatch.oracle.core.models import PLANTED
from truepatch.oracle.planted.key import compare_with_key, find_key
from truepatch.oracle.scoring.circuit_scores import DRAWS, N_SIZES, circuit_sizes
from truepatch.oracle.scoring.estimates import groups_of
from truepatch.oracle.store import Oracle
from truepatch.pipeline.workspace import Workspace
from truepatch.records.measurement import measurement_of
from truepatch.records.scores import ALONE, CIRCUIT_SCORES
from truepatch.records.store import COMMITTED, find_records, read_arrays
from truepatch.records.types import FULL_PRECISION, CircuitErrors, CircuitScores, Record
from truepatch.repro.committed.rescore import rescore, rescore_circuits

_ROUNDING, _NEAR_ZERO = 1e-3, 0.2
_EMPTY_TOLERANCE = 100
"""A hundredth of the empty circuit's mean error. Processors differ by far less."""


def require_consistent(record: Record, oracle: Oracle) -> None:
    if problem := next(_problems(record, oracle), None):
        raise TruepatchError(f"{record['path']}: {problem}. Run the method again, and submit that.")


def _problems(record: Record, oracle: Oracle) -> Iterator[str]:
    """Only the first may be taken: each check counts on those before it."""
    yield from _misstated_oracle(record, oracle)
    if not (cost := record["cost"]):
        yield "it has no cost"
    elif cost["forward_passes_per_pair"] + cost["backward_passes_per_pair"] and not cost["flops"]:
        yield "its cost has passes of the model, but no FLOPs"
    measured = measurement_of(record)
    if measured.scores:
        whole = Workspace(record["model"]["name"], None, COMMITTED).find_whole_splits(oracle)
        assert whole is not None
        if measured.scores["pairs"] != len(whole.heldout):
            yield f"its circuits were not run on the task's {len(whole.heldout)} held-out pairs"
        if measured.errors:
            yield from _misfit_errors(record, measured.errors, groups_of(whole.heldout), oracle)
        else:
            yield from _contradictions(measured.scores, len(oracle.sites))
    if (folder := PLANTED.get(record["model"]["name"])) and (key := find_key(folder)):
        fit = compare_with_key(read_recorded(record).claims, oracle.sites, key)
        if not fit.items() <= record["diagnostics"].items():
            yield "its fit to the planted key is not that of its claim"
    try:
        rescore_circuits(rescore(record["path"], oracle), oracle)
    except TruepatchError:
        yield "its scores are not those of its claim and its circuits' errors on the committed oracle"


def _misstated_oracle(record: Record, oracle: Oracle) -> Iterator[str]:
    """The number of pairs matters since a cost is shown for one pair."""
    writer, stated = SiteWriter(oracle), record["oracle"]
    counts = len(oracle.splits.explain), len(oracle.splits.heldout)
    if (stated["explain_pairs"], stated["heldout_pairs"]) != counts:
        yield "its numbers of pairs are not its oracle's"
    true, arrays = writer.oracle_effects(), read_arrays(record)
    for ours, theirs in ((true[key], stated[key]) for key in ("effects", "heldout_effects")):
        first = np.asarray(writer.arrays[ours] if isinstance(ours, str) else ours)
        second = np.asarray(arrays[theirs] if isinstance(theirs, str) else theirs)
        if first.shape != second.shape or not np.allclose(first, second, atol=1e-5):
            yield "its exact effects are not its oracle's"


def _misfit_errors(record: Record, errors: CircuitErrors, groups: list[int], oracle: Oracle) -> Iterator[str]:
    """The errors are self-reported, but their shape and the empty circuit's are the same for every method."""
    claims = read_recorded(record).claims[:DRAWS]
    rankings = [claim for claim in claims if claim.scores is not None]
    sizes = [int(claim.circuit.sum()) for claim in claims if claim.circuit is not None]
    let_in = errors.get("let_in")
    for case in (errors, let_in["helpers"], let_in["rest"]) if let_in else (errors,):
        lengths = [[*map(len, draw)] for draw in (*case["rankings"], case["sets"])]
        if lengths != [[len(groups)] * N_SIZES] * len(rankings) + [[len(groups)] * len(sizes)]:
            yield "its errors are not one for each of its circuits and held-out pairs"
    if (errors["groups"], errors["sites"], errors["set_sizes"]) != (groups, len(oracle.sites), sizes):
        yield "its errors are of other pairs, sites or sets than its oracle's and its claim's"
    if let_in and let_in["helpers_from"] != "oracle":
        yield "its worst case did not take the sites that help from the oracle"
    committed = (other["circuit_errors"] for other in find_records(COMMITTED / oracle.place))
    empty = next(filter(None, committed))["empty"]
    is_exact = record["engine"].get("dtype", FULL_PRECISION) == FULL_PRECISION
    # Half precision moves each pair's error, and leaves their mean as it is.
    summary = np.asarray if is_exact else np.mean
    if (
        len(errors["empty"]) != len(empty)
        or np.abs(summary(errors["empty"]) - summary(empty)).max() > _EMPTY_TOLERANCE
    ):
        yield "the errors of its empty circuit are not those that the model gives"


def _contradictions(circuit: CircuitScores, n_sites: int) -> Iterator[str]:
    """A record of an earlier release has no errors, so its scores can only be held to each other."""
    if circuit["helpers_from"] or circuit["faithfulness"]:
        yield "it has a worst case, but not the errors that it would come from"
    for score in CIRCUIT_SCORES:
        if stated := dict(circuit)[score.name]:
            assert isinstance(stated, dict)
            again = score.estimate(stated["value"], circuit["replicates"][score.name])
            if not np.allclose(again["ci"], stated["ci"], atol=_ROUNDING):
                yield f"the interval of its {score.label} is not that of its replicates"
    if area := circuit["alone"]:
        curve = np.array(circuit["recovery"])
        is_a_curve = circuit["sizes"] == circuit_sizes(n_sites).tolist() and len(curve) == N_SIZES
        if not is_a_curve or curve.max() > 1 or abs(area["value"] - curve.clip(0).mean()) > _leeway(curve):
            yield f"its {ALONE.label} is not that of its curve"


def _leeway(curve: np.ndarray) -> float:
    """A curve is the mean of its draws, each of which was cut off at 0 by itself."""
    return _ROUNDING + _NEAR_ZERO * float((curve < _NEAR_ZERO).mean())
