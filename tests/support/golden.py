"""Each built-in method's claims on tiny models, kept with the version that made them.

Run as a script (`make golden`), it writes the file of each method that is new or has a new version. It never
changes the claims of a version that it has.
"""

import functools
import json
from contextlib import nullcontext, suppress
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import tiny

from truepatch.base.errors import UnsupportedModelError
from truepatch.base.storage import json_bytes
from truepatch.methods.harness import execution
from truepatch.methods.harness.discovery import built_in_methods
from truepatch.methods.harness.execution import execute_and_swap
from truepatch.methods.parts.jacobian_lens import obtain_lens
from truepatch.oracle.engine.patcher import Patcher
from truepatch.oracle.engine.shared.cost import FlopCounter
from truepatch.records.tracks import TRACKS
from truepatch.tasks.splits import Splits

FOLDER = Path(__file__).parents[1] / "methods" / "golden"
SHORT = {"steps": 3, "effort": 0.02, "samples": 2, "masks": 8, "draws": 2, "features": 4, "k": 3}
"""Quick; and with more features than the values have dimensions, rounding would choose the rest."""
NEED_THE_ANSWER_TO_WIN = {"minimum-faithful-circuit", "minimal-counterfactual"}
START_FROM_RANKS = {"nested-circuits"}
"""Rounding alone ranks the sites that have no effect, so only the better half is compared."""
HYPOTHESIS = {
    "nodes": {
        "early": {"sites": ["a0.h1", "m0"], "same": ["subject"]},
        "mover": {"sites": ["a2.h0"], "same": ["subject", "end"], "inputs": {"v": ["input", "early"]}},
    },
    "output": ["mover"],
}
TOLERANCE = 2e-3
"""Of the largest value. Processors differ by up to a tenth of that."""


def families(track):
    return ("gpt2", "neox", "llama", "qwen2-hooks") if track == "nodes" else ("neox", "qwen2-hooks")


def cases(file):
    return [(track, family) for track in file.method.tracks for family in families(track)]


def parameters_of(file):
    return {key: SHORT.get(key, default) for key, default in file.method.defaults.items()}


with_a_gap = functools.cache(tiny.pairs_with_a_gap)


@functools.cache
def splits_of(name, track, family):
    model = tiny.model(family)
    if track == "residual":
        explain, heldout, train = (tiny.labelled_pairs(model, *args) for args in ((6, 0), (2, 2), (24, 1)))
        return Splits(explain, heldout, train)
    if name in NEED_THE_ANSWER_TO_WIN:
        explain = with_a_gap(model, 12)
        explain = list(compress(explain, Patcher(model, explain).unpatched().clean > 0))
    elif name == "causal-scrubbing":
        explain = tiny.labelled_pairs(model, 8, seed=4)
    else:
        explain = with_a_gap(model, 4 if track == "nodes" else 1 + (name == "granger"))
    return Splits(explain, (), tiny.labelled_pairs(model, 4))


class NoCounter(nullcontext):
    """Counting FLOPs triples a tiny model's time."""

    flops = None


def run(file, track, family, device="cpu", counter=FlopCounter):
    model, parameters = tiny.model(family, device), parameters_of(file)
    if "lens" in parameters:
        with suppress(UnsupportedModelError):
            obtain_lens(model.bridge, "")  # or the first run alone would pay for the fit
    with TemporaryDirectory() as folder, mock.patch.object(execution, "FlopCounter", counter):
        if "hypothesis" in parameters:
            parameters["hypothesis"] = f"{folder}/hypothesis.json"
            Path(parameters["hypothesis"]).write_text(json.dumps(HYPOTHESIS))
        splits = splits_of(file.method.name, track, family)
        outcome = execute_and_swap(file, parameters, lambda: model, splits, 3, TRACKS[track])
    if outcome.claims and file.method.name in START_FROM_RANKS:
        scores = outcome.claims[0].scores
        np.maximum(scores, np.median(scores), out=scores)
    return outcome


def output_of(outcome):
    """What the scores rest on. A bare set has its diagnostics too, which are all that it measures."""
    output = {}
    for number, claim in enumerate(outcome.claims):
        output |= {f"scores_{number}": claim.scores, f"circuit_{number}": claim.circuit}
        if claim.scores is None:
            output["diagnostics"] = list(outcome.diagnostics.values()) or None
    output |= outcome.swaps.arrays() if outcome.swaps else {}
    return {key: np.ravel(values).astype(float) for key, values in output.items() if values is not None}


def differences(output, expected):
    """The names of the arrays that differ."""

    def agrees(key):
        if key not in output or key not in expected or len(output[key]) != len(expected[key]):
            return False
        return np.abs(output[key] - expected[key]).max() <= TOLERANCE * np.abs(expected[key]).max() + 1e-6

    return [key for key in sorted({*output, *expected}) if not agrees(key)]


def path_of(file):
    return FOLDER / f"{file.method.name}.json"


def read(file):
    return json.loads(path_of(file).read_text()) if path_of(file).exists() else {"version": 0, "claims": {}}


def update(file):
    golden, version = read(file), file.method.version
    claims = golden["claims"] if golden["version"] == version else {}
    missing = [case for case in cases(file) if "/".join(case) not in claims]
    for case in missing:
        outcome = run(file, *case)
        assert outcome.status != "error", outcome.reason
        claims["/".join(case)] = {
            key: [float(f"{value:.5g}") for value in values] for key, values in output_of(outcome).items()
        }
    if missing:
        path_of(file).write_bytes(json_bytes({"version": version, "claims": claims}))
        print(f"Wrote {path_of(file)}")


if __name__ == "__main__":
    for method_file in built_in_methods():
        update(method_file)
