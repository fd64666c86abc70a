"""Checking, regenerating and timing what the project publishes. Each imports its own work when called."""

from os import PathLike
from typing import Any

__all__ = ["bench", "check", "suite"]


def check() -> list[dict[str, Any]]:
    """Verify the committed oracles, and score each committed record again from its raw claim."""
    from truepatch.repro.rescoring import check_committed

    return check_committed()


def suite(*, device: str = "cpu", out: str | PathLike[str] = "results") -> list[dict[str, Any]]:
    """Make every committed oracle and record again under `out`, keeping those already there."""
    from truepatch.repro.regeneration import regenerate

    return regenerate(device, out)


def bench(
    task: str | PathLike[str] | None = None, *, model: str = "gpt2", quick: bool = False
) -> dict[str, Any]:
    """Time a sweep over all heads beside TransformerLens's. `quick` leaves out the memory runs."""
    from truepatch.repro.head_sweep import benchmark

    return benchmark(task, model, quick)
