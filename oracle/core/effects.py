"""From raw metrics to effects; and the bank of joint interventions, which sufficiency has to predict."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from truepatch.base.errors import TruepatchError
from truepatch.tasks.experiment import Experiment

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

MIN_GAP = 0.01


def checked_gap(clean: float, corrupt: float) -> float:
    """clean − corrupt, which every effect is divided by."""
    if not abs(clean - corrupt) >= MIN_GAP:  # written so that NaN is refused too
        raise TruepatchError(
            f"The gap between the mean clean metric ({clean:.4f}) and the mean corrupt one ({corrupt:.4f}) "
            f"is {clean - corrupt:.4f}, too small to divide by (under {MIN_GAP}). Use pairs that the model "
            "tells apart, with `answer` the right continuation of `clean` in all of them."
        )
    return clean - corrupt


@dataclass(frozen=True)
class Patches:
    """Raw metrics of some interventions: `clean` and `corrupt` are [pair], `patched` [intervention, pair]."""

    clean: Floats
    corrupt: Floats
    patched: Floats

    def effects(self, weights: Floats | None = None) -> Floats:
        """(mean patched − mean corrupt) / (mean clean − mean corrupt), [intervention].

        With `weights` [resample, pair] the means are weighted, and the result is [resample, intervention].
        """
        if weights is None:
            weights = np.ones_like(self.clean)
        gap = weights @ (self.clean - self.corrupt)
        effects: Floats = weights @ (self.patched - self.corrupt).T / np.expand_dims(gap, -1)
        return effects

    def rounded(self, step: float) -> "Patches":
        """Each patch's change as a multiple of at most `step` in effect. No effect moves by over half of it.

        A pair then has few distinct values, and they lie side by side, so the array compresses well.
        """
        unit = 2.0 ** math.floor(math.log2(step * abs((self.clean - self.corrupt).mean())))
        changes = np.round((self.patched - self.corrupt) / unit) * unit
        return Patches(self.clean, self.corrupt, np.asfortranarray(self.corrupt + changes))

    def under(self, experiment: Experiment) -> "Patches":
        """Rescaled so that `effects` is the experiment's: the way gone from its base run to the other."""
        start, end = (
            (self.corrupt, self.clean) if experiment.base == "corrupt" else (self.clean, self.corrupt)
        )
        if experiment.normalise == "dataset":
            return Patches(end, start, self.patched)
        return Patches(np.ones_like(end), np.zeros_like(end), (self.patched - start) / (end - start))


BANK_SIZE = 256


def draw_bank(n_sites: int, seed: int) -> Flags:
    """[intervention, site]: random sets of 1% to 10% of the sites (at least two).

    Each set takes the sites used least so far, so no two sites' counts differ by more than one.
    """
    rng = np.random.default_rng(seed)
    smallest, largest = max(2, math.ceil(n_sites / 100)), max(2, n_sites // 10)
    bank = np.zeros((BANK_SIZE, n_sites), dtype=bool)
    uses = np.zeros(n_sites)
    for members, size in zip(bank, rng.integers(smallest, largest, BANK_SIZE, endpoint=True), strict=True):
        members[np.argsort(uses + rng.random(n_sites))[:size]] = True
        uses += members
    return bank
