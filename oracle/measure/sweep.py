"""Exact effects of chosen sites on given pairs, under an experiment's options, with nothing stored."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from truepatch.base.progress import progress_bar
from truepatch.oracle.claims.claim import known_names
from truepatch.oracle.core.effects import Patches
from truepatch.oracle.engine.model import Model
from truepatch.oracle.measure.runner import ExperimentRunner
from truepatch.oracle.scoring.estimates import resamples
from truepatch.records.scores import estimate
from truepatch.records.tracks import Track
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.pair import TokenizedPair

JOINT = "joint"

_PAIRS_AT_ONCE = 8


class Sweep:
    """Each of `sites` alone and then all of them together, at each place. With None, every site alone."""

    def __init__(
        self,
        model: Model,
        pairs: Sequence[TokenizedPair],
        sites: Sequence[str] | None,
        track: Track,
        experiment: Experiment,
    ) -> None:
        self._runner, self._experiment = ExperimentRunner(model, pairs, track, experiment), experiment
        every = self._runner.names
        self._names = every if sites is None else list(dict.fromkeys(known_names(sites, every)))
        self._together = np.isin(every, self._names)[None][: sites is not None]
        self._step = track.shard_pairs if sites is None else _PAIRS_AT_ONCE
        self._finished: list[Patches] = []

    @property
    def pairs_done(self) -> int:
        return sum(len(patches.clean) for patches in self._finished)

    def run(self) -> None:
        """A few pairs at a time, so that an interruption leaves whole pairs."""
        runner, n_pairs = self._runner, len(self._runner.pairs)
        runner.require_gap()
        index_of = {name: index for index, name in enumerate(runner.names)}
        indices = [index_of[name] for name in self._names]
        total = (len(indices) + len(self._together)) * len(runner.places) * n_pairs
        with progress_bar("Patching", total) as bar:
            for start in range(0, n_pairs, self._step):
                members = range(n_pairs)[start : start + self._step]
                by_place = [
                    runner.measure(members, indices, self._together, at, bar.update) for at in runner.places
                ]
                self._finished.append(
                    Patches(by_place[0].clean, by_place[0].corrupt, np.vstack([p.patched for p in by_place]))
                )

    def result(self) -> dict[str, Any]:
        """On the pairs that are done. In a sweep over places a key is `site@place`."""
        columns = zip(
            *((patches.clean, patches.corrupt, patches.patched) for patches in self._finished), strict=True
        )
        raw, pairs = Patches(*map(np.hstack, columns)), self._runner.pairs[: self.pairs_done]
        with np.errstate(divide="ignore", invalid="ignore"):  # a resample's gap can be zero
            effects = np.nan_to_num(
                raw.under(self._experiment).effects(resamples(pairs, 0)), posinf=0, neginf=0
            )
        rows = [*self._names, *[JOINT] * len(self._together)]
        keys = [f"{row}@{at}" for at in self._runner.places for row in rows] if self._experiment.by else rows
        values = dict(zip(keys, effects[0].tolist(), strict=True))
        can_resample = len({pair.group for pair in pairs}) > 1
        intervals = {
            key: estimate(values[key], replicates)["ci"] if can_resample else None
            for key, replicates in zip(keys, effects[1:].T, strict=True)
        }
        joint = {JOINT: values.pop(JOINT)} if JOINT in values else {}
        return {
            "pairs": len(pairs),
            "clean": float(raw.clean.mean()),
            "corrupt": float(raw.corrupt.mean()),
            "effects": values,
            **joint,
            "intervals": intervals,
            "experiment": asdict(self._experiment),
            "partial": len(pairs) < len(self._runner.pairs),
        }
