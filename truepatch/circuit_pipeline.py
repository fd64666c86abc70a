"""Making a circuit oracle: the best-known circuits, their reference record, the emulator, and its test."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json, require_writable
from truepatch.circuit_scorer import CircuitScorer
from truepatch.methods.harness.discovery import built_in_methods
from truepatch.oracle.circuit_store import BEST_KNOWN, EMULATOR, PARTS, EmulatorTest, FittedEmulator
from truepatch.oracle.claims.recorded import read_recorded
from truepatch.oracle.scoring.circuit_scores import ClaimedCircuits
from truepatch.oracle.scoring.emulator import Emulator
from truepatch.oracle.scoring.emulator_tests import FEWEST_RANKINGS, emulator_test, report
from truepatch.oracle.store import Oracle
from truepatch.pipeline import run_method, score_reference
from truepatch.records.store import Arrays, find_records, run_key
from truepatch.records.types import REFERENCE, Record
from truepatch.tasks.task import Task
from truepatch.workspace import Workspace

log = logging.getLogger(__name__)

PANEL = "emulator-test"
"""The suite of quick methods that are run if an oracle has too few records to test its emulator on."""


def build_circuit_oracle(workspace: Workspace, task: Task, oracle: Oracle, force: bool) -> Json:
    """A part that is already there is left as it is, unless `force`. Returns a summary of both."""
    scorer, folder = CircuitScorer(workspace, oracle, task), workspace.circuit_folders(oracle)[0]
    if reason := scorer.why_not():
        raise TruepatchError(f"There can be no circuit oracle, because {reason}. Leave out --circuits.")
    if force or not (scorer.best_known and scorer.emulator):
        _build(workspace, task, oracle, folder, force)
    else:
        log.info("There is already a circuit oracle for %s. --force builds it again.", task.name)
    scorer = CircuitScorer(workspace, oracle, task)
    assert scorer.best_known is not None
    assert scorer.emulator is not None
    best = scorer.best_known.document
    return {
        "best_known": {
            "sha256": scorer.best_known.sha256,
            "sizes": best["sizes"],
            "recovery": best["recovery"],
        },
        "emulator": {"sha256": scorer.emulator.sha256, **report(scorer.emulator.document)},
    }


def _build(workspace: Workspace, task: Task, oracle: Oracle, folder: Path, force: bool) -> None:
    from truepatch.oracle.measure.circuit_oracle import CircuitOracleBuild

    for name, part in PARTS.items():
        if not force and (folder / name).exists() and not part.find(oracle, [folder]):
            raise TruepatchError(
                f"{folder}: belongs to an earlier oracle. Move it, or replace it with --force."
            )
    require_writable(partial := folder.with_name(f"{folder.name}.partial"))
    splits = workspace.find_or_draw_splits(oracle, task)
    build = CircuitOracleBuild(workspace.model_of(oracle), oracle, splits, partial)
    log.info(
        "A circuit oracle for %s takes about %.0f minutes here. If it is stopped, the same command goes on.",
        task.name,
        max(1, build.seconds() / 60),
    )
    if force or not CircuitScorer(workspace, oracle).best_known:
        BEST_KNOWN.write(oracle, *build.best_known(), folder)
    scorer = CircuitScorer(workspace, oracle, task)
    assert scorer.best_known is not None
    score_reference(workspace, task, oracle, scores := scorer.best_known.arrays["scores"], force)
    fitted, arrays = build.emulator(scores)
    rankings = [record for record in measured_records(workspace, oracle) if record["claims"][0]["scores"]]
    if len(rankings) < FEWEST_RANKINGS:
        log.info("Running some built-in methods, to test the emulator on.")
        for file in built_in_methods(oracle.track):
            if PANEL in file.method.suites:
                record = run_method(workspace, file, task, oracle.track, {}, 0, False)
                if record["status"] == "ok" and not record["scores"].get(
                    "circuit"
                ):  # an older one was reused
                    run_method(workspace, file, task, oracle.track, {}, 1, False)
    write_emulator(workspace, oracle, task, fitted, arrays)
    shutil.rmtree(partial, ignore_errors=True)
    log.info("Wrote %s", folder)


def write_emulator(
    workspace: Workspace, oracle: Oracle, task: Task, fitted: FittedEmulator, arrays: Arrays
) -> None:
    """With its test on every measured record. The user's records get their S and M too, if they lack them."""
    scorer = CircuitScorer(workspace, oracle, task)
    for record in measured_records(workspace, oracle):
        if record["path"].is_relative_to(workspace.out):
            scorer.add_to(record, measure=True)
    fields = {key: value for key, value in fitted.items() if key in FittedEmulator.__annotations__}
    tests = [*emulator_tests(scorer, oracle, Emulator(fitted, arrays), measured_records(workspace, oracle))]
    EMULATOR.write(oracle, fields | {"tests": tests}, arrays, workspace.circuit_folders(oracle)[0])


def emulator_tests(
    scorer: CircuitScorer, oracle: Oracle, emulator: Emulator, records: Sequence[Record]
) -> Iterator[EmulatorTest]:
    for record in records:
        predicted = scorer.scored(
            emulator.errors(ClaimedCircuits(read_recorded(record).claims, oracle.sha256))
        )
        assert not isinstance(predicted, str)
        yield emulator_test(record, predicted)


def measured_records(workspace: Workspace, oracle: Oracle) -> list[Record]:
    """The methods' records on this oracle whose circuits have been run; each run once."""
    folders = [folder for folder in workspace.record_folders(oracle) if folder.is_dir()]
    found = {
        run_key(record).digest: record
        for folder in reversed(folders)
        for record in find_records(folder)
        if record["oracle"]["sha256"] == oracle.sha256
        and record["method"]["family"] != REFERENCE
        and record["scores"]
        and (circuit := record["scores"]["circuit"])
        and circuit["source"] == "measured"
    }
    return list(found.values())
