"""Recording a model as a neuroscientist would: one number for each site and token, the norm of its output."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from truepatch import Activations, Subject
from truepatch.oracle.core.effects import Floats
from truepatch.tasks.pair import Run

JONAS_AND_KORDING = "Jonas and Kording 2017, doi 10.1371/journal.pcbi.1005268"

_RUNS: tuple[Run, Run] = ("clean", "corrupt")
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Samples:
    now: Floats
    """[sample, channel]."""
    before: Floats
    """The same, one token earlier."""
    positions: NDArray[np.int_]

    @property
    def of_sites(self) -> Floats:
        """[sample, site], standardised."""
        return standardised(self.now[:, 1:-1])


def rates(run: Activations) -> Floats:
    """[position, channel]. The channels are the embedding, each site, and the final stream."""
    channels = torch.cat([run.stream[:1], run.outputs, run.stream[-1:]])
    return np.asarray(channels.norm(dim=-1).T.cpu().double())


def recording(subject: Subject) -> Samples:
    """Record the tokens after BOS in both prompts of all pairs. A shared beginning counts once."""
    samples = {}
    for run in _RUNS:
        for activations in subject.activations(run):
            ids, by_position = activations.pair.ids(run), rates(activations)
            for at in range(1, len(ids)):
                samples[ids[: at + 1]] = by_position[at], by_position[at - 1], at
    return Samples(*map(np.array, zip(*samples.values(), strict=True)))


def standardised(values: Floats) -> Floats:
    """Each column with mean 0 and variance 1; or all 0, if it varies by no more than rounding."""
    centred, spread = values - values.mean(0), values.std(0)
    varies = spread > _ROUNDING * np.abs(values).max(0)
    return np.asarray(centred / np.where(varies, spread, np.inf))


def variance_between(values: Floats, groups: NDArray[np.generic]) -> Floats:
    """η²: the share of each column's variance that the means of the groups explain."""
    scaled = standardised(values)
    members = [groups == group for group in np.unique(groups)]
    return np.asarray(sum(member.mean() * scaled[member].mean(0) ** 2 for member in members))
