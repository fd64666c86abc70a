"""Timing a work beside its peer, and beside the best that the machine can do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from truepatch.base import provenance
from truepatch.base.errors import TruepatchError
from truepatch.oracle.core.effects import Floats
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.peak import measure_peak, measure_time
from truepatch.oracle.engine.shared import linear
from truepatch.oracle.engine.shared.cost import FlopCounter


@dataclass(frozen=True)
class Work:
    """Two ways to compute the same numbers."""

    what: str
    model: Model
    ours: Callable[[], Floats]
    peer_name: str
    peer: Callable[[], Floats]
    sample: Any = ...
    """An index of the part of our numbers that a slow peer computes. Its time is scaled up to the whole."""
    tolerance: float | None = None
    """By default, what rounding explains."""
    notes: dict[str, Any] = field(default_factory=dict)
    """More for the result."""


def compare(work: Work) -> dict[str, Any]:
    """Time both sides, and refuse to report on two that disagree."""
    device = work.model.device
    with FlopCounter() as counter:  # this also warms ours up
        work.ours()
    # Ours is short, so it runs before and after the peer, to meet the same load on average.
    first_peak, (before, found) = measure_peak(device), measure_time(work.ours, device)
    peer_seconds, expected = measure_time(work.peer, device)
    seconds = (before + measure_time(work.ours, device)[0]) / 2
    peak = max(first_peak, measure_peak(device))
    difference = float(np.abs(found[work.sample] - expected).max())
    # Hooks in float32 cannot resolve Pythia's attention scores, which reach 1e5.
    tolerance = work.tolerance or (5e-2 if work.model.network.config.model_type == "gpt_neox" else 1e-3)
    if not difference <= tolerance:
        raise TruepatchError(
            f"{work.what}: truepatch and {work.peer_name} differ by {difference:.1e}, where "
            f"{tolerance:g} is allowed. Please report this, with the model and the task."
        )
    peer_seconds *= found.size / expected.size
    return {
        "work": work.what,
        "model": work.model.ref.name,
        "hardware": work.model.hardware,
        "threads": torch.get_num_threads(),
        "kernel": linear.choose_kernel() if device.type == "cpu" else "plain",
        "versions": provenance.versions(),
        "seconds": seconds,
        "gflop": counter.flops / 1e9,
        "peak_gflops": peak,
        "share_of_peak": counter.flops / 1e9 / seconds / peak,
        "peer": {"name": work.peer_name, "seconds": peer_seconds, "share_run": expected.size / found.size},
        "speedup": peer_seconds / seconds,
        "largest_difference": difference,
        **work.notes,
    }


def compare_on_two_cores(work: Work) -> dict[str, Any]:
    """Add the gain over one core, and that of the peak, which is small where two cores share their units."""
    with _use_threads(2):
        result = compare(work)
    with _use_threads(1):
        seconds, peak = measure_time(work.ours, work.model.device)[0], measure_peak(work.model.device)
    return result | {"gain": seconds / result["seconds"], "gain_of_peak": result["peak_gflops"] / peak}


@contextmanager
def _use_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
