"""Where gradient estimates disagree with an oracle's exact effects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

ESTIMATORS = {
    "first_order": ("attribution-patching", "edge-attribution-patching"),
    "integrated": ("integrated-gradients", "eap-ig-activations"),
}
LEAST_ERROR = 0.02
"""Of the gap. An estimate disagrees if it is off by more than this, and by more than half the effect."""


@dataclass(frozen=True)
class Estimates:
    task: str
    sites: Sequence[str]
    exact: NDArray[np.float64]
    by_estimator: Mapping[str, NDArray[np.float64]]

    def summary(self, estimator: str) -> dict[str, Any] | None:
        """`error` is Σ|estimate − exact| / Σ|exact|. Sites that disagree are listed worst first."""
        if (estimate := self.by_estimator.get(estimator)) is None:
            return None
        errors = np.abs(estimate - self.exact)
        is_off = errors > np.maximum(LEAST_ERROR, np.abs(self.exact) / 2)
        return {
            "error": float(errors.sum() / max(np.abs(self.exact).sum(), 1e-12)),
            "disagreements": [
                {"site": self.sites[i], "exact": float(self.exact[i]), "estimate": float(estimate[i])}
                for i in np.argsort(-errors, kind="stable")
                if is_off[i]
            ],
        }
