"""How a method's run ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from truepatch.oracle.claims.claim import CheckedClaim
from truepatch.oracle.claims.directions import Directions, Swaps
from truepatch.records.types import Cost, Status


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str | None = None
    claims: Sequence[CheckedClaim] = ()
    diagnostics: Mapping[str, float | str | None] = field(default_factory=dict)
    cost: Cost | None = None
    site_diagnostics: Mapping[str, list[float | None]] = field(default_factory=dict)
    directions: Directions | None = None
    control_directions: Directions | None = None
    """Those that the method finds on the control task."""
    swaps: Swaps | None = None
