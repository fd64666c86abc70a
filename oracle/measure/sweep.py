"""Effects of chosen sites on given pairs, under an experiment's options, with nothing stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from truepatch.base.errors import TruepatchError
from truepatch.base.progress import progress_bar
from truepatch.oracle.claims.claim import known_names
from truepatch.oracle.core.effects import Floats, Patches, checked_gap
from truepatch.oracle.core.fine_sites import fine_sites
from truepatch.oracle.engine.fine_patcher import FineSites, active_features
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.shared.dictionary import Dictionary
from truepatch.oracle.measure.runner import ExperimentRunner
from truepatch.oracle.measure.screening import combined, pairs_at_once, unscreened
from truepatch.oracle.scoring.estimates import resamples
from truepatch.records.scores import Z_95
from truepatch.records.tracks import Track
from truepatch.records.types import Screen
from truepatch.tasks.experiment import Experiment
from truepatch.tasks.pair import TokenizedPair

JOINT = "joint"

_SHORT_SWEEP = 16
"""With no more patches a pair than this, the gap is checked afterwards, from the sweep's own runs."""
_PAIRS_AT_ONCE = 8
_ROWS_AT_ONCE = 2**15


class Sweep:
    """Each of `sites` alone and then all of them together, at each place. With None, every site alone."""

    def __init__(
        self,
        model: Model,
        pairs: Sequence[TokenizedPair],
        sites: Sequence[str] | None,
        track: Track,
        experiment: Experiment,
        tolerance: float | None = None,
        function: Callable[..., Any] | None = None,
        autoencoders: Mapping[int, Sequence[Dictionary]] | None = None,
    ) -> None:
        """A user's `function` of the logits takes the metric's place.

        With `autoencoders`, each layer's in every way that it may be read, the sites are by default their
        active features.
        """
        self._experiment, self._tolerance = experiment, tolerance
        dictionaries, active = active_features(model, pairs, autoencoders) if autoencoders else ({}, None)
        chosen = active if sites is None else fine_sites(sites, bool(autoencoders))
        if chosen == []:
            raise TruepatchError("No feature fires on these prompts. Check that --sae is for this model.")
        fine = FineSites(model, chosen, dictionaries) if chosen else None
        self._runner = ExperimentRunner(model, pairs, track, experiment, fine=fine, function=function)
        index_of = {name: index for index, name in enumerate(self._runner.names)}
        self._names = (
            [*index_of] if sites is None or fine else [*dict.fromkeys(known_names(sites, [*index_of]))]
        )
        self._indices = [index_of[name] for name in self._names]
        self._together = np.zeros((0 if sites is None else 1, len(index_of)), dtype=bool)
        self._together[:, self._indices] = True
        self._is_screened = tolerance is not None and self._runner.can_screen(sites is None)
        self._step = track.shard_pairs if sites is None else _PAIRS_AT_ONCE
        if self._is_screened:
            self._step = pairs_at_once(len(index_of))
        self._finished: list[Patches] = []
        self._screens: list[tuple[Screen, int]] = []

    @property
    def pairs_done(self) -> int:
        return sum(len(patches.clean) for patches in self._finished)

    def run(self) -> dict[str, Any]:
        """Return the result. It takes a few pairs at a time, so that an interruption leaves whole pairs."""
        runner, n_pairs = self._runner, len(self._runner.pairs)
        total = (len(self._indices) + len(self._together)) * len(runner.places) * n_pairs
        if total > _SHORT_SWEEP * n_pairs or self._experiment.normalise == "prompt":
            runner.require_gap()
        with progress_bar("Patching", total) as bar:
            for start in range(0, n_pairs, self._step):
                members = range(n_pairs)[start : start + self._step]
                by_place = [self._measure(members, place, bar.update) for place in runner.places]
                self._finished.append(replace(by_place[0], patched=np.vstack([p.patched for p in by_place])))
        result = self.result()
        checked_gap(result["clean"], result["corrupt"])
        first = self._finished[0].under(self._experiment)
        sizes = np.abs((first.patched - first.corrupt).mean(1))[: len(self._indices)]
        largest = [self._indices[index] for index in np.argsort(-sizes)]
        precision = runner.estimate_rounding(largest)
        return result | ({"precision": precision} if precision else {})

    def _measure(self, members: range, place: str | None, advance: Callable[[int], object]) -> Patches:
        if self._tolerance is None or not self._is_screened:
            return self._runner.measure(members, self._indices, self._together, place, advance)
        patches, screen = self._runner.screen(
            members, self._indices, self._together, place, self._tolerance, advance
        )
        self._screens.append((screen, len(members)))
        return patches

    def _report_screen(self, done: Patches, tolerance: float) -> Screen:
        if not self._screens:
            return unscreened(tolerance)
        screen = combined(self._screens)
        if self.pairs_done < len(self._runner.pairs) and self._experiment.normalise == "dataset":
            # The screen held to a share of all the pairs' gap, and these effects are shares of their own.
            widening = max(1.0, abs(self._runner.require_gap() / float((done.clean - done.corrupt).mean())))
            screen["tolerance"] *= widening
            screen["audit_error"] *= widening
        return screen

    def result(self) -> dict[str, Any]:
        """Return the effects on the pairs that are done. In a sweep over places a key is `site@place`."""
        columns = zip(*((done.clean, done.corrupt, done.patched) for done in self._finished), strict=True)
        raw, pairs = Patches(*map(np.hstack, columns)), self._runner.pairs[: self.pairs_done]
        effects, reach = _estimate_margins(raw.under(self._experiment), resamples(pairs, 0))
        rows = [*self._names, *[JOINT] * len(self._together)]
        keys = [f"{row}@{at}" for at in self._runner.places for row in rows] if self._experiment.by else rows
        values = dict(zip(keys, effects.tolist(), strict=True))
        can_resample = len({pair.group for pair in pairs}) > 1
        intervals = {
            key: [values[key] - margin, values[key] + margin] if can_resample else None
            for key, margin in zip(keys, reach.tolist(), strict=True)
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
            **({"tokens": self._runner.tokens()} if self._experiment.by == "position" else {}),
            **({} if self._tolerance is None else {"screen": self._report_screen(raw, self._tolerance)}),
            "partial": len(pairs) < len(self._runner.pairs),
        }


def _estimate_margins(patches: Patches, weights: Floats) -> Floats:
    """Return each effect and half of its interval, as [2, intervention]."""
    found = []
    for start in range(0, len(patches.patched), _ROWS_AT_ONCE):
        some = replace(patches, patched=patches.patched[start : start + _ROWS_AT_ONCE])
        with np.errstate(divide="ignore", invalid="ignore"):  # a resample's gap can be zero
            effects = np.nan_to_num(some.effects(weights), posinf=0, neginf=0)
        found.append([effects[0], Z_95 * effects[1:].std(axis=0, ddof=1)])
    return np.hstack(found)
