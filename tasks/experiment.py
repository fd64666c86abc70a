"""How a task's pairs are patched, and how the result is read."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from truepatch.base.errors import TruepatchError, quote
from truepatch.tasks.pair import Run

WHOLE_ANSWER, FUNCTION = "whole-answer", "function"
"""Two metrics. The second stands for a user's own, and cannot be chosen by name."""
CHOICES = {
    "direction": ("denoising", "noising"),
    "ablation": (None, "zero", "mean", "resample"),
    "metric": ("logit-difference", "probability", "log-probability", WHOLE_ANSWER, "kl"),
    "normalise": ("dataset", "prompt"),
    "by": (None, "position", "region"),
}
MAX_SEED = 2**32 - 1


def require_seed(seed: int) -> None:
    if not 0 <= seed <= MAX_SEED:
        raise TruepatchError(f"The seed is {seed}. Choose one from 0 to {MAX_SEED}.")


@dataclass(frozen=True)
class Experiment:
    """The defaults are the benchmark's own."""

    direction: str = "denoising"
    ablation: str | None = None
    metric: str = "logit-difference"
    normalise: str = "dataset"
    at: str | None = None
    """Only at this region, or this position. Position 0 is BOS, and −1 the last token."""
    by: str | None = None
    seed: int = 0
    """Draws the donors of a resample ablation."""

    @classmethod
    def checked(cls, **given: Any) -> "Experiment":
        """None leaves an option at its default. An ablation is made on the clean run, and so is noising."""
        options = {key: value for key, value in given.items() if value is not None}
        if unknown := options.keys() - {field.name for field in fields(cls)}:
            raise TruepatchError(f"There is no option {quote(min(unknown))}. Remove it.")
        for key in options.keys() & CHOICES.keys():
            options[key] = str(options[key]).strip().lower().replace("_", "-").replace(" ", "-")
            if options[key] not in CHOICES[key]:
                known = ", ".join(filter(None, CHOICES[key]))
                raise TruepatchError(f"--{key} cannot be {quote(str(given[key]))}. Choose from: {known}.")
        if "ablation" in options and options.setdefault("direction", "noising") != "noising":
            raise TruepatchError("An ablation is made on the clean run. Leave out --direction denoising.")
        if "at" in options and "by" in options:
            raise TruepatchError("--by goes through every place, and --at names one. Give only one of them.")
        if (options.get("metric"), options.get("ablation")) == (WHOLE_ANSWER, "mean"):
            raise TruepatchError("The prompts give no mean at an answer's tokens. Use --ablation resample.")
        experiment = cls(**options)
        if type(experiment.seed) is not int:
            raise TruepatchError(f"The seed is {experiment.seed!r}. Give a whole number.")
        require_seed(experiment.seed)
        at = None if experiment.at is None else str(experiment.at).strip()
        return replace(experiment, at=at, seed=experiment.seed if experiment.ablation == "resample" else 0)

    @property
    def base(self) -> Run:
        return "corrupt" if self.direction == "denoising" else "clean"

    @property
    def unread_columns(self) -> tuple[str, ...]:
        """Those of a file that the metric does not need."""
        if self.metric in ("kl", FUNCTION):
            return "answer", "distractor"
        return () if self.metric == "logit-difference" else ("distractor",)

    @property
    def options(self) -> dict[str, Any]:
        """The options that are not the benchmark's."""
        usual = asdict(Experiment())
        return {key: value for key, value in asdict(self).items() if value != usual[key]}

    @property
    def label(self) -> str:
        """Such as "zero, kl, at S2"."""
        shown = {key: value for key, value in self.options.items() if key != "direction" or not self.ablation}
        prefixes = {"normalise": "per ", "at": "at ", "by": "by ", "seed": "seed "}
        return ", ".join(f"{prefixes.get(key, '')}{value}" for key, value in shown.items())
