"""How a method's run ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.claims.directions import Directions, Swaps
from truepatch.records.types import CircuitErrors, Cost, Status

if TYPE_CHECKING:
    from truepatch.oracle.measure.interchange import Control


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str | None = None
    claims: Sequence[CheckedClaim] = ()
    diagnostics: Mapping[str, float | str | None] = field(default_factory=dict)
    cost: Cost | None = None
    site_diagnostics: Mapping[str, list[float | None]] = field(default_factory=dict)
    directions: Directions | None = None
    control: "Control | str | None" = None
    """For a claim with directions: those that it finds on the control task, or why there are none."""
    control_directions: Directions | None = None
    swaps: Swaps | None = None
    """Once the directions have been swapped, these two take the place of `control`, which holds the model."""
    circuit_errors: CircuitErrors | str | None = None
    """Once its circuits have been run; or why they cannot be."""
