"""A pytest plugin that runs the operator tests on a simulated ``PrivateUse1`` device alone.

That is the slot into which torch_mlu and torch_npu plug, and a process can fill it only once:

    pytest -p simulated_device -k simulated

The device keeps its data in hidden CPU tensors. Like a real one it refuses NumPy and operands on
the host. Like Apple's it has no float64, until the test itself uploads some.
"""

import traceback

import torch
from backends import BACKENDS, Torch
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from pointbox._frameworks.torch import autograd
from pointbox.nn import state

_setup_privateuseone_for_python_backend("mlu")
aten = torch.ops.aten
_TAKE_HOST_TENSORS = {aten.copy_.default, aten.index.Tensor, aten.index_put_.default}


class OnDevice(torch.Tensor):
    has_float64 = False
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, hidden):
        tensor = cls._make_wrapper_subclass(
            cls,
            hidden.shape,
            hidden.stride(),
            hidden.storage_offset(),
            dtype=hidden.dtype,
            device="mlu:0",
        )
        tensor.hidden = hidden
        return tensor

    def __repr__(self):
        return f"OnDevice({self.hidden})"

    def tolist(self):
        return self.hidden.tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        def reveal(value):
            if isinstance(value, list | tuple):
                return [reveal(item) for item in value]
            if isinstance(value, OnDevice):
                return value.hidden
            if isinstance(value, torch.Tensor) and value.ndim:
                assert function in _TAKE_HOST_TENSORS, f"{function} got a tensor on the host"
            return value

        options = {key: reveal(value) for key, value in (kwargs or {}).items()}
        leaves = options.get("device") == torch.device("cpu")
        if "device" in options:
            options["device"] = "cpu"
        result = function(*reveal(args), **options)
        if function._schema.is_mutable:
            return kwargs["out"] if "out" in options else args[0]
        return result if leaves else tree_map_only(torch.Tensor, _hide, result)


def _hide(tensor):
    if tensor.dtype == torch.float64 and not OnDevice.has_float64:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        assert not any(name.startswith("pointbox") for name in modules), "the device has no float64"
        OnDevice.has_float64 = True
    return OnDevice(tensor)


def _factory(function):
    return lambda *args, **kwargs: _hide(function(*args, **{**kwargs, "device": "cpu"}))


_LIBRARY = torch.library.Library("aten", "IMPL")
for _function in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step):
    _LIBRARY.impl(_function, _factory(_function), "PrivateUse1")


def _copy_from(source, target, non_blocking=False):
    """``torch.tensor`` uploads past the subclass."""
    target.hidden.copy_(source)
    return target


_LIBRARY.impl(aten._copy_from.default, _copy_from, "PrivateUse1")

# A real device's tensors are plain ones, and only the simulation needs a subclass.
autograd.PLAIN_TENSORS |= {OnDevice}
state.PLAIN_TENSORS |= {OnDevice}


class Simulated(Torch):
    widens_integers = False

    def prepare(self):
        super().prepare()
        OnDevice.has_float64 = False

    def array(self, values, dtype=None):
        tensor = torch.from_numpy(values.copy()).to(dtype and getattr(torch, dtype))
        OnDevice.has_float64 |= tensor.dtype == torch.float64
        return OnDevice(tensor)

    def numpy(self, array):
        return super().numpy(array.cpu())


BACKENDS.clear()
BACKENDS["simulated"] = Simulated("", device="mlu")
