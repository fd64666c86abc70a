"""Time, memory, and what this machine can do at best."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


def timed(function: Callable[..., Result], *arguments: Any) -> tuple[float, Result]:
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, result


def matrix_product_peak(size: int = 2048, tries: int = 8) -> float:
    """GFLOP/s of the fastest of several square float32 products."""
    left, right, product = torch.randn(3, size, size)
    fastest = min(timed(lambda: torch.mm(left, right, out=product))[0] for _ in range(tries))
    return 2 * size**3 / fastest / 1e9


def peak_memory_gb() -> float:
    """Return this process's peak resident memory, libraries and weights included."""
    if sys.platform == "linux":
        # getrusage would start from the peak of the parent process.
        peak = int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0]) * 1024
    elif sys.platform == "win32":
        import psutil

        peak = psutil.Process().memory_info().peak_wset
    else:
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e9
