"""Keeping a caller's torch settings and ours apart, without importing torch."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_PRECISIONS = (
    *((backend, "all") for backend in ("generic", "cuda", "mkldnn")),
    *(("cuda", "matmul"), ("mkldnn", "matmul"), ("mkldnn", "conv")),
)
"""Each one that is unset reads as the one above it, so those are cleared first."""


@contextmanager
def default_torch_settings() -> Iterator[None]:
    """Run the block as a new process would, and then put the settings back, whatever it did to them."""
    with ExitStack() as undo:
        if torch := sys.modules.get("torch"):
            devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            undo.enter_context(torch.random.fork_rng(devices))
            undo.enter_context(torch.inference_mode(False))
            _set_defaults(torch, undo)
        try:
            yield
        finally:
            if not torch and (torch := sys.modules.get("torch")):  # the block imported it
                _set_defaults(torch, ExitStack())


def _set_defaults(torch: Any, undo: ExitStack) -> None:
    undo.callback(torch.set_num_threads, torch.get_num_threads())
    undo.callback(torch.set_grad_enabled, torch.is_grad_enabled())
    torch.set_grad_enabled(True)
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    undo.callback(torch.set_anomaly_enabled, torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled())
    torch.set_anomaly_enabled(False)
    for device in ("cpu", "cuda", "mps"):
        undo.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
        torch.set_autocast_enabled(device, False)
    _use_full_precision(torch, undo)
    _clear_default_device(torch, undo)


def _use_full_precision(torch: Any, undo: ExitStack) -> None:
    """TF32 takes Pythia's error from 2e-6 to 4e-4."""
    # From torch 2.9 each backend has a precision, and the overall one cannot be read while they differ.
    for backend, op in _PRECISIONS if hasattr(torch.backends, "fp32_precision") else ():
        undo.callback(
            torch._C._set_fp32_precision_setter, backend, op, torch._C._get_fp32_precision_getter(backend, op)
        )
        torch._C._set_fp32_precision_setter(backend, op, "none")
    undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")


def _clear_default_device(torch: Any, undo: ExitStack) -> None:
    """A default device is a mode. Covering it with torch.device("cpu") would slow every operation."""

    def set_modes(modes: list[Any]) -> None:
        for _ in torch.overrides._get_current_function_mode_stack():
            torch.overrides._pop_mode()
        for mode in modes:
            torch.overrides._push_mode(mode)

    theirs = torch.overrides._get_current_function_mode_stack()
    undo.callback(set_modes, theirs)
    set_modes([mode for mode in theirs if type(mode).__name__ != "DeviceContext"])
    held = vars(torch._GLOBAL_DEVICE_CONTEXT)  # emptied, since torch 2.6 cannot read a None there
    undo.callback(held.update, dict(held))
    undo.callback(held.clear)
    held.clear()
    undo.callback(torch.set_default_device, None)
