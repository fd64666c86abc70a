"""What half precision does to effects, on a sample that is also run in float32."""

from collections.abc import Sequence

import numpy as np

from truepatch.oracle.core.effects import Patches
from truepatch.oracle.engine.loading import unrounded
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.shared.precision import float32_arithmetic
from truepatch.oracle.measure.runner import ExperimentRunner
from truepatch.records.types import FULL_PRECISION, Precision
from truepatch.tasks.experiment import Experiment

_PAIRS, _SITES = 4, 16


def rounding_error(
    model: Model, runner: ExperimentRunner, experiment: Experiment, largest_first: Sequence[int]
) -> Precision | None:
    """Of the sites `largest_first`, half of the sample is the first, and half is spread over the rest."""
    if model.precision == FULL_PRECISION:
        return None
    rest = largest_first[_SITES // 2 :]
    sites = [*largest_first[: _SITES // 2], *rest[:: max(1, len(rest) // (_SITES // 2))]][:_SITES]
    members = np.unique(np.linspace(0, len(runner.pairs) - 1, _PAIRS).round().astype(int)).tolist()

    def measured(own: Model) -> Patches:
        no_sets = np.zeros((0, len(runner.sites)), dtype=bool)
        return (
            runner.on(own).measure(members, sites, no_sets, experiment.at, lambda _: None).under(experiment)
        )

    rounded, reference = measured(model), unrounded(model)
    with float32_arithmetic(reference.dtype):
        exact = measured(reference)
    # A few pairs' own gap can be near zero, so each side's error is taken over that of all the pairs.
    whole = runner.unpatched.under(experiment)
    gap = (whole.clean - whole.corrupt).mean()
    gap_error = ((rounded.clean - rounded.corrupt) - (exact.clean - exact.corrupt)).mean()
    first, second = ((own.patched - own.corrupt).mean(1) for own in (rounded, exact))
    error = float(np.abs(first / gap - second / (gap - gap_error)).max())
    return {"dtype": model.precision, "error": error, "sites": len(sites), "pairs": len(members)}
