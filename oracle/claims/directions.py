"""What a claim on the residual track says should be swapped at each site, and what the swap did."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from truepatch.base.errors import TruepatchError, quote
from truepatch.oracle.claims.labels import is_counter, is_pandas
from truepatch.oracle.core.effects import Patches
from truepatch.records.types import SwapScores

MAX_RANK = 64


@dataclass(frozen=True)
class PairwiseSwap:
    """A swap whose direction depends on the pair. It is given prompts and values, but never the answers."""

    shifts: Callable[[list[int], list[int], Any], Any]
    """From the clean and the corrupt prompts' last differing tokens, and the corrupt values."""


Directions = NDArray[np.float32] | Literal["full"] | PairwiseSwap
"""An array is [site, rank, d_model]. Its rows span the subspace, and rows of zeros span nothing."""


@dataclass(frozen=True)
class Swaps:
    """What swapping a claim's directions did on the held-out pairs."""

    log_odds: NDArray[np.float32]
    """[site, pair]."""
    control_log_odds: NDArray[np.float32] | None
    """The same on the control task, for the directions that the method finds there."""
    why_no_control: str | None

    def arrays(self) -> dict[str, NDArray[np.float32]]:
        control = {} if self.control_log_odds is None else {"control_log_odds": self.control_log_odds}
        return {"log_odds": self.log_odds, **control}

    @classmethod
    def stored(cls, scores: SwapScores, arrays: Mapping[str, Any]) -> Self:
        return cls(arrays["log_odds"], arrays.get("control_log_odds"), scores["reasons"].get("selectivity"))

    def patches(self, heldout: Patches) -> Patches:
        return Patches(heldout.clean, heldout.corrupt, heldout.corrupt + self.log_odds)


def check_directions(given: Any, n_sites: int, d_model: int) -> Directions:
    if isinstance(given, PairwiseSwap):
        return given
    expected = f'Give an array [{n_sites} sites, {d_model}] or [{n_sites} sites, rank, {d_model}], or "full"'
    if isinstance(given, str):
        if given != "full":
            raise TruepatchError(f"the directions are {quote(given)}. {expected}.")
        return "full"
    if is_pandas(given) and not is_counter(given.index):
        raise TruepatchError(f"the directions have labels, which are not read. {expected}.")
    try:
        if isinstance(given, list | tuple):
            given = [_detached(direction) for direction in given]
        directions = np.array(_detached(given), dtype=np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TruepatchError(f"the directions are not one array of numbers. {expected}.") from error
    shape = directions.shape
    if len(shape) not in (2, 3) or (shape[0], shape[-1]) != (n_sites, d_model) or not directions.size:
        raise TruepatchError(f"the directions have shape {shape}. {expected}.")
    directions = directions.reshape(n_sites, -1, d_model)
    if directions.shape[1] > MAX_RANK:
        raise TruepatchError(f'the directions have rank {shape[1]}. Give up to {MAX_RANK}, or "full".')
    if not np.isfinite(directions).all():
        raise TruepatchError("a direction has NaN or an infinity. Use zeros for a site that has none.")
    return directions


def orthonormal(directions: NDArray[np.float32]) -> NDArray[np.float64]:
    """Rows with the same span at each site. Those that add nothing to it become zero."""
    rows = directions.astype(np.float64)
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    _, singular, basis = np.linalg.svd(rows / np.where(norms > 0, norms, 1), full_matrices=False)
    spanning: NDArray[np.float64] = basis * (singular > 1e-5)[..., None]  # above float32's rounding
    return spanning


def _detached(values: Any) -> Any:
    return values.detach().cpu().float().numpy() if hasattr(values, "detach") else values
