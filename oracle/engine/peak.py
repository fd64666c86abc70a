"""How fast a device is."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch

from truepatch.oracle.engine.shared import linear

Result = TypeVar("Result")


def measure_time(function: Callable[[], Result], device: torch.device) -> tuple[float, Result]:
    """Return the seconds until the device has finished too, and the result."""
    wait = torch.get_device_module(device).synchronize
    wait()
    started = time.perf_counter()
    result = function()
    wait()
    return time.perf_counter() - started, result


def measure_peak(device: torch.device) -> float:
    """Return the GFLOP/s of the fastest float32 product, by any of torch's routes."""
    is_cpu = device.type == "cpu"
    rows, d_in, d_out = (1024 * torch.get_num_threads(), 768, 3072) if is_cpu else (8192, 8192, 8192)
    x, weight, out = (
        torch.randn(shape, device=device) for shape in ((rows, d_in), (d_out, d_in), (rows, d_out))
    )
    routes = [partial(torch.mm, x, right, out=out) for right in (weight.T, weight.T.contiguous())]
    if is_cpu and linear.HAS_ONEDNN:
        routes += [
            partial(linear.multiply_by_onednn, x, form, None, None) for form in (weight, linear.pack(weight))
        ]
    return 2 * rows * d_in * d_out / min(measure_time(route, device)[0] for route in routes * 3) / 1e9
