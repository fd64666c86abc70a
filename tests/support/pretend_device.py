"""A pytest plugin that gives torch a device called `pretend`, as strict as CUDA and MPS together.

Its tensors wrap CPU tensors, so results are real. Mixing the two kinds raises, and so do float64 and
`numpy()`. A backend cannot be unregistered, so this is only ever loaded in a process of its own.
"""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "pretend"
_setup_privateuseone_for_python_backend(NAME)
_DEVICE, _ATEN = torch.device(NAME, 0), torch.ops.aten
_FROM_NUMBERS = {torch.tensor, torch.as_tensor, torch.arange, torch.linspace, torch.eye, torch.randperm}
_COPYING = {_ATEN.copy_, _ATEN._to_copy}
_INDEXING = {_ATEN.index, _ATEN.index_put, _ATEN.index_put_, _ATEN._index_put_impl_}


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise TypeError("The device has no float64.")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        self = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=_DEVICE, **layout)
        self.held = held
        return self

    def __repr__(self):
        return f"Pretend({self.held})"

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs, kind = kwargs or {}, operation.overloadpacket
        # Indices may be on the CPU, and so may a single number.
        checked = args[:1] + args[2:] if kind in _INDEXING else () if kind in _COPYING else args
        _each(_refuse_stray, checked)
        target = torch.device(kwargs.get("device") or NAME)
        on_cpu = kwargs | {"device": torch.device("cpu")} if "device" in kwargs else kwargs
        result = operation(*_each(_held, args), **{key: _each(_held, own) for key, own in on_cpu.items()})
        if torch.Tag.inplace_view in operation.tags:
            return return_and_correct_aliasing(operation, args, kwargs, cls(result))
        if kind.__name__.endswith("_") and operation._schema.is_mutable:
            return args[0]
        return _each(cls, result) if target.type == NAME else result


def _each(function, value):
    if isinstance(value, list | tuple):
        return (
            [_each(function, part) for part in value]
            if isinstance(value, list)
            else (*_each(function, [*value]),)
        )
    return function(value) if isinstance(value, torch.Tensor) else value


def _held(tensor):
    return tensor.held if isinstance(tensor, Pretend) else tensor


def _refuse_stray(tensor):
    if not isinstance(tensor, Pretend) and tensor.ndim:
        raise RuntimeError("Tensors are on two devices.")


def _create(operation, *args, **kwargs):
    """The backend's only kernel, for what has no tensor of it among its arguments."""
    return Pretend.__torch_dispatch__(operation, (), args, kwargs)


_KERNELS = torch.library.Library("_", "IMPL")
_KERNELS.fallback(_create, "PrivateUse1")


class _PythonData(TorchFunctionMode):
    """torch turns lists and numbers into tensors where no subclass sees it, so that is done here."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, first = kwargs or {}, args[0] if args else None
        if function in _FROM_NUMBERS and str(kwargs.get("device")).startswith(NAME):
            return function(*args, **kwargs | {"device": None}).to(_DEVICE)
        if isinstance(first, Pretend) and function is torch.Tensor.new_tensor:
            return Pretend(first.held.new_tensor(*args[1:], **kwargs))
        if isinstance(first, Pretend) and function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            index = tuple(map(_as_index, args[1] if isinstance(args[1], tuple) else args[1:2]))
            values = [torch.tensor(v, dtype=first.dtype) if np.isscalar(v) else v for v in args[2:]]
            return function(first, index, *values)
        return function(*args, **kwargs)


def _as_index(part):
    if not isinstance(part, list | range | np.ndarray):
        return part
    array = np.array(part)
    return torch.from_numpy(array if array.size else array.astype(int))


@pytest.fixture(autouse=True)
def _pretending(monkeypatch):
    monkeypatch.setattr("truepatch.oracle.engine.loading.checked_device", torch.device)
    with _PythonData():
        yield
