"""The table of scores, and how a score's interval comes from its bootstrap replicates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, Literal, cast

import numpy as np

from truepatch.records.types import Estimate

Z_95 = 1.96
UNBOUNDED = (-inf, inf)


@dataclass(frozen=True)
class Score:
    name: str
    """Its key in records and rows."""
    label: str | None
    """Its heading in tables, or None if they leave it out."""
    bounds: tuple[float, float] = UNBOUNDED
    within: str | None = None
    """The key of the part of a row that has it, if the row does not have it itself."""
    lower_is_better: bool = False

    @property
    def key(self) -> str:
        """Its column in CSV."""
        return f"{self.within}_{self.name}" if self.within else self.name

    @property
    def heading(self) -> str:
        return self.label or self.name.replace("_", " ")

    def of(self, holder: Mapping[str, object]) -> Estimate | None:
        """Its estimate in a row, or in the part of a record or a row that has it."""
        part = holder.get(self.within, holder) if self.within else holder
        return cast(Estimate | None, part and cast(Mapping[str, object], part)[self.name])

    def estimate(self, value: float, replicates: Any) -> Estimate:
        return estimate(value, replicates, self.bounds)


SITE_SCORES = (
    FAITHFULNESS := Score("faithfulness", "site F", (-1.0, 1.0)),
    FAITHFULNESS_HEADS := Score("faithfulness_heads", "heads F", (-1.0, 1.0)),
    SUFFICIENCY := Score("sufficiency", "site S", (-1.0, 1.0)),
    MINIMALITY := Score("minimality", "site M", (0.0, 1.0)),
)
CIRCUIT_SCORES = (
    CIRCUIT_F := Score("faithfulness", "circuit F", (0.0, 1.0), "circuit"),
    ALONE := Score("alone", "area alone", (0.0, 1.0), "circuit"),
    CIRCUIT_S := Score("sufficiency", "circuit S", (-inf, 1.0), "circuit"),
    CIRCUIT_M := Score("minimality", "circuit M", (0.0, inf), "circuit"),
)
SWAP_SCORES = (
    LOG_ODDS := Score("log_odds", "log odds"),
    SELECTIVITY := Score("selectivity", "selectivity"),
    SWAP_F := Score("swap_faithfulness", "swap F", (-inf, 1.0)),
    ACCURACY := Score("accuracy", None, (0.0, 1.0)),
    ACCURACY_GAIN := Score("accuracy_gain", "IIA gain", (-1.0, 1.0)),
)
VERIFIED_SCORES = (
    Score("sufficiency", "alone", within="verified"),
    Score("comprehensiveness", "comp.", within="verified"),
    Score("f1", "F1", (0.0, 1.0), "verified"),
    Score("insertion_auc", None, within="verified"),
    Score("deletion_auc", None, within="verified", lower_is_better=True),
    Score("cpr", "CPR", within="verified"),
    Score("cmd", "CMD", (0.0, inf), "verified", lower_is_better=True),
)

RECORD_PARTS: dict[Literal["scores", "swaps"], Sequence[Score]] = {
    "scores": SITE_SCORES,
    "swaps": SWAP_SCORES,
}
"""Where a record keeps each score."""


def estimate(value: float, replicates: Any, bounds: tuple[float, float] = UNBOUNDED) -> Estimate:
    """value ± 1.96 standard errors, clipped to the score's range.

    Percentiles would put an exact method's 1.0 outside its own interval.
    """
    return clipped(value, margin(replicates), bounds)


def clipped(value: float, reach: float, bounds: tuple[float, float]) -> Estimate:
    low, high = bounds
    return {"value": value, "ci": [max(min(low, value), value - reach), min(high, value + reach)]}


def margin(replicates: Any) -> float:
    return Z_95 * float(np.std(replicates, ddof=1))
