"""Swapping a record's stored directions again, on the model."""

from pathlib import Path
from typing import Any

import numpy as np

from truepatch.api.record_file import workspace_of
from truepatch.base.errors import TruepatchError
from truepatch.oracle.claims.directions import check_directions
from truepatch.oracle.measure.interchange import Control, ControlTask, run_swaps
from truepatch.oracle.scoring.estimates import score_swaps
from truepatch.records.scores import SWAP_SCORES
from truepatch.records.store import read_arrays, read_record
from truepatch.records.tracks import TRACKS
from truepatch.records.types import SwapScores

TOLERANCE = 1e-2
"""In one pair's log odds-ratio. Pythia's logits are near 1e3, where float32 resolves 1e-4."""


def replay_directions(path: Path, model: str | None, device: str, out: str | Path) -> dict[str, Any]:
    record = read_record(path)
    arrays = read_arrays(record)
    if "directions" not in arrays or not record["swaps"]:
        raise TruepatchError(f"{path}: stores no directions. Give a record whose .npz has them.")
    workspace = workspace_of(record, model, out, device)
    oracle = workspace.oracle_by_hash(record["oracle"]["sha256"], TRACKS[record["track"]])
    loaded = workspace.model_of(oracle)

    def stored(key: str) -> Any:
        return check_directions(arrays[key], len(oracle.sites), loaded.shape.d_model)

    control: Control | str = "the record has no control"
    if "control_log_odds" in arrays:
        found = stored("control_directions" if "control_directions" in arrays else "directions")
        control = Control(ControlTask(loaded, oracle.splits.explain), found)
    swaps = run_swaps(loaded, oracle.splits, stored("directions"), control)
    difference = max(float(np.abs(again - arrays[key]).max()) for key, again in swaps.arrays().items())
    again = score_swaps(swaps, oracle)
    return {
        "path": str(path),
        "stored": _values(record["swaps"]),
        "replayed": _values(again),
        "largest_difference": difference,
        "agrees": difference <= TOLERANCE,
    }


def _values(swaps: SwapScores) -> dict[str, float]:
    return {score.name: found["value"] for score in SWAP_SCORES if (found := score.of(swaps))}
