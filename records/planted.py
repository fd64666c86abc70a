"""The committed planted models, and the diagnostics in which a record says how its claim fits their key."""

from collections.abc import Mapping
from typing import Literal

TASK = "planted"
Size = Literal["small", "large"]
SIZES: dict[Size, int] = {"small": 4, "large": 6}
"""Their numbers of layers."""
MODELS: dict[str, tuple[int, Size]] = {
    f"planted-{seed}": (seed, "large" if seed == 4 else "small") for seed in range(1, 6)
}
"""The seed and the size of each."""

DECOYS = "decoys"
MECHANISMS = {
    "direct": "direct paths",
    "chain": "chains",
    "backup": "backups",
    "negative": "negative heads",
    "saturated": "saturated gates",
    "cancelling": "cancelling pairs",
}
"""Each one's name in a sentence."""

PREFIX, AVERAGE_PRECISION = "key_", "average_precision"
DIAGNOSTICS = tuple(PREFIX + name for name in (AVERAGE_PRECISION, *MECHANISMS, DECOYS))


def fit_to_key(diagnostics: Mapping[str, object]) -> dict[str, float] | None:
    """Return a record's average precision and its share for each mechanism, if it has them."""
    found = {name.removeprefix(PREFIX): diagnostics.get(name) for name in DIAGNOSTICS}
    numbers = {name: float(value) for name, value in found.items() if isinstance(value, int | float)}
    return numbers if len(numbers) == len(found) else None
