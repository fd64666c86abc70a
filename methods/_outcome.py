"""How a method's run ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from truepatch.oracle.claim import CheckedClaim


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str | None = None
    claims: Sequence[CheckedClaim] = ()
    diagnostics: Mapping[str, float | str | None] = field(default_factory=dict)
    cost: Mapping[str, Any] | None = None
