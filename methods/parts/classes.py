"""A task's classes: as a variable, and as the source of directions, as in CausalGym's baselines.

The variable is a prompt's class label or, where there are none, the token that should follow it.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from truepatch import Skip, Subject
from truepatch.methods.harness.subject import model_of

Examples = NDArray[np.float64]
"""[example, d_model]."""
Classes = NDArray[np.bool_]
"""[example]: whether each is in the second class, by name."""


def corrupt_classes(subject: Subject) -> Classes:
    labels = [pair.labels[1] for pair in subject.pairs if pair.labels]
    if len(labels) < len(subject.pairs):
        raise Skip("the task has no class labels")
    if len(set(labels)) != 2:
        raise Skip(f"the task has {len(set(labels))} classes, and the method tells two apart")
    return np.isin(labels, max(labels))


def site_examples(subject: Subject) -> Iterator[tuple[int, NDArray[np.bool_], Examples]]:
    """Each site whose corrupt values vary: its index, the pairs that it can patch, and their values."""
    for index, values in enumerate(subject.values("corrupt").double().unbind(1)):
        is_live = values.any(-1).numpy()
        examples = values.numpy()[is_live]
        if (examples != examples[:1]).any():
            yield index, is_live, examples


def unsupervised(subject: Subject, fit: Callable[[Examples], Examples]) -> Examples:
    """[site, d_model]: what `fit` makes of each site's values on the corrupt `train` prompts."""
    directions = np.zeros((len(subject.sites), model_of(subject).shape.d_model))
    for index, _, examples in site_examples(subject.train):
        directions[index] = fit(examples)
    return directions


def supervised(subject: Subject, fit: Callable[[Examples, Classes], Examples]) -> Examples:
    """The same, with the prompts' classes. A site that sees only one class gets no direction."""
    classes = corrupt_classes(subject.train)
    directions = np.zeros((len(subject.sites), model_of(subject).shape.d_model))
    for index, is_live, examples in site_examples(subject.train):
        if len(set(classes[is_live])) == 2:
            directions[index] = fit(examples, classes[is_live])
    return directions


def both_runs(subject: Subject) -> Float[Tensor, "prompt site d_model"]:
    """The clean prompts' values, then the corrupt prompts'."""
    return torch.cat([subject.values("clean"), subject.values("corrupt")])


def indicators(subject: Subject) -> tuple[Float[Tensor, "prompt level"], Float[Tensor, "prompt level"]]:
    """The variable on `train` and on `explain`, one-hot over the former's levels, as in `both_runs`."""

    def variable(source: Subject) -> list[str]:
        return [
            (pair.labels or (pair.answer, pair.distractor))[run] for run in (0, 1) for pair in source.pairs
        ]

    levels = sorted(set(variable(subject.train)))
    train, explain = (
        torch.tensor([[float(value == level) for level in levels] for value in variable(source)])
        for source in (subject.train, subject)
    )
    return train, explain
