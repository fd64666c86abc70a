"""Running a submitted method where no committed file helps it: on twins, and on a new planted model."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import TypedDict

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.compare.naming import record_title
from truepatch.methods.harness.discovery import MethodFile
from truepatch.methods.harness.execution import execute_and_swap
from truepatch.methods.harness.outcome import Outcome
from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.engine.twin import Twin
from truepatch.oracle.planted.key import KEY_FILE, Key, compare_with_key, find_key
from truepatch.pipeline.cell import Cell
from truepatch.pipeline.planting import plant_model
from truepatch.pipeline.workspace import Workspace
from truepatch.records import planted
from truepatch.records.measurement import measurement_of
from truepatch.records.tracks import TRACKS
from truepatch.records.types import CircuitScores, Record
from truepatch.tasks.catalog import Catalog

log = logging.getLogger(__name__)

MEAN_FALL, ONE_FALL = 0.03, 0.25
"""How far circuit F may fall on the twins: in the mean over the cells, and on any one of them.

On one cell, a weakly trained mask moves by up to 0.16 by chance.
"""
STRONG, LEAST_PRECISION = 0.4, 0.6
"""A score over the first needs the second against the key. One random ranking in 70 reaches that."""
WEAK, LEAST_SHARE = 0.2, 0.5
"""On a track with no key, a score over the first needs that share of itself as its circuit F."""
_SEEDS = 3
_BLIND = "it does not find a mechanism that nobody has published"


class Trial(TypedDict):
    """A circuit F as it was `submitted`, and that or the fit to a key `now`. `reason` says why it fails."""

    where: str
    submitted: float
    now: float | None
    reason: str | None


def try_on_twin(file: MethodFile, record: Record, cell: Cell, rng: np.random.Generator) -> Trial:
    """Run the method on a twin of the cell's model, and score its claim where those heads came from."""
    twin = Twin(cell.load_model(), rng)
    parameters, places = (
        file.method.parameters(record["method"]["parameters"]),
        twin.places_of(cell.site_names),
    )
    outcome = execute_and_swap(file, parameters, lambda: twin.model, cell.splits, record["seed"], cell.track)
    moved = [
        replace(
            claim,
            **{
                key: value[places]
                for key in ("scores", "circuit")
                if (value := getattr(claim, key)) is not None
            },
        )
        for claim in outcome.claims
    ]
    trial = _trial(
        f"the twin of {record_title(record)}", _stated(record), replace(outcome, claims=moved), cell
    )
    if trial["now"] is not None:
        fall = trial["submitted"] - trial["now"]
        if fall > MEAN_FALL and _are_equal(outcome.claims[0], read_recorded(record).claims[0]):
            trial["reason"] = f"{_fall(trial)}: it names the same places, though other heads are there"
        elif fall > ONE_FALL:
            trial["reason"] = f"{_fall(trial)}: it does not follow the heads"
    return trial


def mean_of_twins(trials: Sequence[Trial]) -> Iterator[Trial]:
    """Yield their mean, in which a seed's luck counts for less."""
    found = [trial["now"] for trial in trials if trial["now"] is not None]
    if len(found) == len(trials) > 1:
        stated = fmean(trial["submitted"] for trial in trials)
        mean = Trial(where=f"the {len(trials)} twins", submitted=stated, now=fmean(found), reason=None)
        yield mean | {"reason": _fall(mean) if fmean(found) < stated - MEAN_FALL else None}


def try_on_planted(file: MethodFile, settings: Sequence[Sequence[Record]], seed: int) -> Iterator[Trial]:
    """Plant a model, and try each setting on it. A setting is given as its records on the benchmark."""
    with TemporaryDirectory() as folder, TemporaryDirectory() as out:
        _plant(Path(folder), seed)
        key = find_key(Path(folder))
        assert key is not None
        Path(folder, KEY_FILE).unlink()
        workspace, (task,) = Workspace(Path(folder), None, out), Catalog().find(planted.TASK)
        for records in settings:
            first = records[0]
            cell = Cell.without_oracle(workspace, task, TRACKS[first["track"]])
            parameters = file.method.parameters(first["method"]["parameters"])
            outcome = execute_and_swap(
                file, parameters, cell.load_model, cell.splits, first["seed"], cell.track
            )
            yield _planted_trial(fmean(map(_stated, records)), outcome, cell, key)


def _planted_trial(score: float, outcome: Outcome, cell: Cell, key: Key) -> Trial:
    """Judge nodes by the key. With so few, a blind ranking can get the circuit F of a weak, honest one."""
    if outcome.status == "ok" and {*key["decoys"]} <= {*cell.site_names}:
        now = compare_with_key(outcome.claims, cell.site_names, key)[
            planted.PREFIX + planted.AVERAGE_PRECISION
        ]
        trial = Trial(where="a new planted model's key", submitted=score, now=now, reason=None)
        if score > STRONG and now < LEAST_PRECISION:
            trial["reason"] = f"its average precision is {now:.2f}, under {LEAST_PRECISION}: {_BLIND}"
        return trial
    trial = _trial("a new planted model", score, outcome, cell)
    if trial["now"] is not None and score > max(WEAK, trial["now"] / LEAST_SHARE):
        trial["reason"] = f"{_fall(trial)}: {_BLIND}"
    return trial


def _plant(folder: Path, seed: int) -> None:
    """Plant a model. A seed whose key is not certified gives way to the next."""
    log.info("Planting a new model")
    for earlier in range(seed, seed + _SEEDS - 1):
        with suppress(TruepatchError):
            plant_model(folder, earlier, "small")
            return
    plant_model(folder, seed + _SEEDS - 1, "small")


def _trial(where: str, stated: float, outcome: Outcome, cell: Cell) -> Trial:
    if outcome.status != "ok":
        verb = "fails" if outcome.status == "error" else "skips"
        return Trial(where=where, submitted=stated, now=None, reason=f"it {verb} ({outcome.reason})")
    measured = cell.measure_circuits(outcome.claims, force=True)
    now = _worst_case(measured.scores) if measured.scores else None
    return Trial(where=where, submitted=stated, now=now, reason=measured.reason if now is None else None)


def _stated(record: Record) -> float:
    circuit = measurement_of(record).scores
    assert circuit is not None
    return _worst_case(circuit)


def _worst_case(circuit: CircuitScores) -> float:
    """Return a ranking's circuit F, or a set's worst case."""
    found = circuit["faithfulness"] or (circuit["set"] and circuit["set"]["worst"])
    return max(0, found["value"]) if found else 0


def _fall(trial: Trial) -> str:
    return f"its circuit F falls from {trial['submitted']:.2f} to {trial['now']:.2f}"


def _are_equal(first: CheckedClaim, second: CheckedClaim) -> bool:
    one, other = (claim.circuit if claim.scores is None else claim.scores for claim in (first, second))
    return one is not None and other is not None and np.allclose(one, other, rtol=1e-3, atol=0)
