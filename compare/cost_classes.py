"""Classes of cost, as shares of exact patching's FLOPs, so that a dear method does not hide a cheap one."""

from collections.abc import Iterable
from math import inf

from truepatch.records.types import ESTIMATED_FLOPS, Record

LIMITS = {"twentieth": 1 / 20, "whole": 1, "any": inf}
"""From the cheapest on."""
EXACT = ("activation-patching", "exact-edge-patching")


def exact_prices(records: Iterable[Record]) -> dict[str, float]:
    """By oracle, the FLOPs a pair of the built-in exact method. The first record that has them counts."""
    prices: dict[str, float] = {}
    for record in records:
        if record["method"]["name"] in EXACT and record["method"]["version"]:
            cost, oracle = record["cost"], record["oracle"]
            price = (
                cost["flops"] / oracle["explain_pairs"]
                if cost
                else record["diagnostics"].get(ESTIMATED_FLOPS)
            )
            if isinstance(price, float):
                prices.setdefault(oracle["sha256"], price)
    return prices


def cost_class(flops: float | None, exact_flops: float | None) -> str | None:
    """The cheapest that it is within."""
    if flops is None or not exact_flops:
        return None
    return next(name for name, limit in LIMITS.items() if flops <= limit * exact_flops * (1 + 1e-9))
