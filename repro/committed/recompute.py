"""Measuring a random sample of each committed oracle's entries again, on the model."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from truepatch.base.progress import progress_bar
from truepatch.oracle.engine.model import Model
from truepatch.oracle.measure.runner import ExperimentRunner
from truepatch.oracle.store import Oracle, load_oracle
from truepatch.pipeline.workspace import Workspace
from truepatch.tasks.experiment import Experiment

log = logging.getLogger(__name__)

TOLERANCE = 1e-2
"""In one pair's logit difference. Pythia's logits are near 1e3, where float32 resolves 1e-4."""
SITES = 6
"""Of each split. Half are drawn in proportion to |effect|, since most sites have none."""


def recompute(folders: list[Path], seed: int, device: str) -> list[dict[str, Any]]:
    """A report for each oracle. One model is loaded at a time."""
    rng, reports, workspace = np.random.default_rng(seed), [], None
    with progress_bar("Recomputing", len(folders), unit="oracles") as bar:
        for folder in folders:
            oracle = load_oracle(folder)
            if workspace is None or workspace.ref.name != oracle.manifest["model"]["name"]:
                workspace = Workspace(oracle.manifest["model"]["name"], None, "", device)
            errors = np.abs(_differences(workspace.model_of(oracle), oracle, rng))
            agrees = bool(errors.max() <= (tolerance := _tolerance(oracle)))
            problem = (
                f"{folder}: an entry is off by {errors.max():.3g} logits (--seed {seed}), and the tolerance "
                f"is {tolerance:.2g}. Install the versions in repro/constraints.txt, or rebuild the oracle."
            )
            found = {"entries": len(errors), "largest_difference": float(errors.max())}
            reports.append(
                {"path": str(folder), "valid": agrees, "error": None if agrees else problem} | found
            )
            bar.update()
    return reports


def _tolerance(oracle: Oracle) -> float:
    """A screen holds a site's mean over the pairs, and all of its error may be in one of them."""
    screen, gaps = oracle.manifest.get("screen"), oracle.explain.clean - oracle.explain.corrupt
    return TOLERANCE + (screen["tolerance"] * abs(float(gaps.sum())) if screen else 0)


def _differences(model: Model, oracle: Oracle, rng: np.random.Generator) -> Any:
    """On one pair of each split: its two unpatched runs, some sites alone, and one set of the bank."""
    found = []
    for split in ("explain", "heldout"):
        stored, pairs = getattr(oracle, split), getattr(oracle.splits, split)
        sizes, pair = np.abs(stored.effects()), int(rng.integers(len(pairs)))
        sites = [
            site for p in (sizes / sizes.sum(), None) for site in rng.choice(len(sizes), SITES // 2, p=p)
        ]
        sets = rng.permutation(len(oracle.bank))[: int(split == "heldout")]
        track, like = oracle.track, oracle.splits.explain[0]
        runner = ExperimentRunner(model, [pairs[pair]], track, Experiment(), like)
        again = runner.measure([0], sites, oracle.bank[sets], None, lambda _: None)
        expected = [stored.clean[pair], stored.corrupt[pair], *stored.patched[sites, pair]]
        expected += [oracle.joint.patched[row, pair] for row in sets]
        found.append(np.concatenate([again.clean, again.corrupt, again.patched[:, 0]]) - expected)
    return np.concatenate(found)
