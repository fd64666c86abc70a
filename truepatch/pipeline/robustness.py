"""Circuit F of rankings when the benchmark's rules are changed. What is measured is kept, by claim."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from truepatch.base.progress import progress_bar
from truepatch.base.storage import json_hash, locked
from truepatch.oracle.core.effects import Floats
from truepatch.oracle.scoring.circuit_scores import circuit_sizes
from truepatch.oracle.scoring.estimates import resamples
from truepatch.oracle.scoring.site_scores import ranking, top_sets
from truepatch.pipeline.cell import Cell
from truepatch.records.documents import Format
from truepatch.records.scores import margin
from truepatch.records.store import COMMITTED
from truepatch.records.types import Signed
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.splits import subsample

PAIRS = 16
FILE_NAME = "robustness.json"


class Measured(Signed):
    """By a hash of the oracle, the options and the circuits: circuit F, and half of its interval."""

    robustness_version: Literal[1]
    results: dict[str, tuple[float, float]]


MEASURED = Format("robustness_version", 1, Measured, remedy="Remove the file, and it is measured again.")


class Trial(NamedTuple):
    """Some methods' scores of a cell's sites, whose circuits are to be run under an experiment's options."""

    cell: Cell
    experiment: Experiment
    scores: Sequence[Floats]

    def circuits(self) -> list[tuple[str, np.ndarray]]:
        """Return each ranking's top sets, after the key under which their result is kept."""
        about = self.cell.sha256, self.experiment.options, PAIRS
        every = (top_sets(ranking(one), circuit_sizes(len(one))) for one in self.scores)
        return [(json_hash([*about, np.packbits(tops).tolist()])[:16], tops) for tops in every]


def measure_trials(
    trials: Sequence[Trial], out: Path | None, force: bool
) -> Iterator[list[tuple[float, float]]]:
    """Yield each trial's results. Those that are new are kept under `out`; with None there must be none."""
    known = {} if force else read_measured(COMMITTED) | (read_measured(out) if out else {})
    for trial in trials:
        circuits = trial.circuits()
        if missing := {key: tops for key, tops in circuits if key not in known}:
            assert out is not None, "`make data` measures it"
            known |= (found := dict(zip(missing, _measure(trial, [*missing.values()]), strict=True)))
            with locked(out):
                MEASURED.write(
                    {"results": dict(sorted((read_measured(out) | found).items()))}, out / FILE_NAME
                )
        yield [known[key] for key, _ in circuits]


def read_measured(folder: Path) -> dict[str, tuple[float, float]]:
    return MEASURED.read(path)["results"] if (path := folder / FILE_NAME).is_file() else {}


def _measure(trial: Trial, rankings: Sequence[np.ndarray]) -> Iterator[tuple[float, float]]:
    from truepatch.oracle.measure.named_circuit import WiredRunner, Wiring, find_ablation

    cell, helps = trial.cell, trial.cell.helpers.sites
    pairs = subsample(cell.splits.heldout, PAIRS)
    wiring = Wiring(cell.load_model(), cell.site_names, pairs)
    runner = WiredRunner(
        wiring, pairs, trial.experiment, None, find_ablation(wiring, pairs, trial.experiment)
    )
    circuits = np.array([[tops, tops | helps, tops | ~helps] for tops in rankings])
    rows = (~circuits).astype(np.int8).reshape(-1, len(helps), 1)
    about = f"{cell.task.name}, {trial.experiment.label or 'as it is'}"
    with progress_bar(about, (len(np.unique(rows, axis=0)) + 2) * len(pairs)) as bar:
        runner.advance = bar.update
        full, empty, *metrics = runner([wiring.remove([]), wiring.keep([]), *rows])
    weights = resamples(pairs, 1).T
    errors = np.abs(metrics - full).reshape(*circuits.shape[:3], -1) @ weights
    for value, *replicates in (1 - errors / (np.abs(empty - full) @ weights)).min(1).clip(0).mean(1):
        yield round(float(value), 4), round(margin(replicates), 4)
