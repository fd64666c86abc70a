"""The metrics that an experiment can read from a run: ours by name, or a user's function of the logits."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import cycle
from typing import Any, cast

import torch
from torch import Tensor

from truepatch.base.errors import TruepatchError, quote, shorten
from truepatch.oracle.engine.shared.prediction import Prediction, log_likelihood, logit_difference
from truepatch.tasks.pair import TokenizedPair

Metric = Callable[[Prediction, Prediction, Sequence[TokenizedPair]], Tensor]
"""From a run, the clean run and the pairs to [*intervention, pair]."""

METRICS: dict[str, Metric] = {
    "logit-difference": lambda patched, _, pairs: logit_difference(patched, pairs),
    "probability": lambda patched, _, pairs: log_likelihood(patched, pairs).exp(),
    "log-probability": lambda patched, _, pairs: log_likelihood(patched, pairs),
    "kl": lambda patched, clean, _: clean.divergence(patched),
}


class NoGradientError(TruepatchError):
    """A user's metric has been asked for a gradient that it does not have."""


def as_metric(metric: str | Metric) -> Metric:
    return METRICS[metric] if isinstance(metric, str) else metric


def of_function(function: Callable[..., Any]) -> Metric:
    """It gets one run at a time. Batches are not in the user's order, so a tensor of theirs would not fit."""
    try:
        parameters = inspect.signature(function).parameters.values()
        takes_pair = sum(parameter.default is parameter.empty for parameter in parameters) > 1
    except ValueError:  # one of torch's own
        takes_pair = False

    def value(logits: Tensor, pair: TokenizedPair) -> float:
        try:
            found = float(function(logits, pair) if takes_pair else function(logits))
        except Exception as error:  # the user's code may raise anything
            raise TruepatchError(
                f"The metric fails ({type(error).__name__}: {shorten(str(error), 200)}). It gets one run's "
                "last logits as [vocab], and its pair if it has a second argument. Return one number."
            ) from error
        if not math.isfinite(found):
            raise TruepatchError(
                f"{pair.origin or quote(pair.clean)}: the metric is {found}. Keep it finite."
            )
        return found

    def with_gradient(logits: Tensor, pair: TokenizedPair) -> Tensor:
        with suppress(Exception):  # it has worked without a gradient
            if (found := function(logits, pair) if takes_pair else function(logits)).requires_grad:
                return cast(Tensor, found).reshape(())
        raise NoGradientError("The metric has no gradient. Compute it with torch, and return the tensor.")

    def metric(patched: Prediction, _clean: Prediction, pairs: Sequence[TokenizedPair]) -> Tensor:
        if patched.features.requires_grad:
            tensors = [*map(with_gradient, patched.each_run(), cycle(pairs))]
            return torch.stack(tensors).to(patched.features).view(patched.features.shape[:-1])
        values = [*map(value, patched.each_run(), cycle(pairs))]
        return patched.features.new_tensor(values).view(patched.features.shape[:-1])

    return metric
