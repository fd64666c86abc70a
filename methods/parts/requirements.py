"""What a method requires: of its parameters, of the model, and of the task."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress

from truepatch import Skip, Subject
from truepatch.methods.harness.subject import model_of
from truepatch.oracle.core.models import pinned_name
from truepatch.oracle.engine.fast.weights import Weights
from truepatch.tasks.pair import Run


def as_run(base: str) -> Run:
    if base not in ("clean", "corrupt"):
        raise ValueError("base must be clean or corrupt")
    return "clean" if base == "clean" else "corrupt"


def require_positive(**parameters: float) -> None:
    for name, value in parameters.items():
        if value <= 0:
            raise ValueError(f"{name} must be above 0")


def require_fast_path(subject: Subject) -> Weights:
    if (weights := model_of(subject).weights) is None:
        raise Skip("it needs a model that the fast path serves")
    return weights


def require_grid(subject: Subject) -> None:
    if not model_of(subject).has_grid:
        raise Skip("it needs equally many attention heads in every block, and no mixer")


def require_known_norms(subject: Subject) -> None:
    """Skip a model whose blocks have norms that its architecture does not list, which no rule would see."""
    model = model_of(subject)
    in_blocks = (module for name, module in model.network.named_modules() if re.search(r"\.\d+\.", name))
    present = sum("Norm" in type(module).__name__ and not any(module.children()) for module in in_blocks)
    architecture = model.architecture
    if model.weights is None and present > sum(n is not architecture.final_norm for n in architecture.norms):
        raise Skip("it has no rule for some of this model's norms")


def require_model(subject: Subject, model: str) -> None:
    """Models of one shape share their site names, so only the name tells them apart."""
    loaded = model_of(subject).ref.source
    if (pinned_name(loaded) or loaded) != (pinned_name(model) or model):
        raise Skip(f"it is about {model}")


def require_regions(subject: Subject, names: Iterable[str]) -> None:
    if missing := sorted(set(names) - {region.name for region in subject.pairs[0].token_regions}):
        raise Skip(f"the task has no region {', '.join(missing)}")


def positive_numbers(name: str, text: str) -> list[float]:
    """A sweep's values, with commas or spaces between them."""
    with suppress(ValueError):
        values = [float(word) for word in text.replace(",", " ").split()]
        if values and all(0 < value < math.inf for value in values):
            return values
    raise ValueError(f"{name} must be numbers above 0, with commas between them")
