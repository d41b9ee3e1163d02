"""The adapter for PyTorch tensors, on any device. Importing it registers the operators."""

from typing import Any

import torch
from torch import Tensor

from ..._core import checks
from ..._core.operator import OPERATORS, Array
from . import library
from .autograd import backward, save
from .autograd import run as run
from .execution import DTYPES
from .execution import backend_of as backend_of
from .retired import RETIRED
from .state import is_batched, is_dynamo_compiling

NAME = "PyTorch"
xp = torch

_NAMES = {value: str(value).removeprefix("torch.") for value in DTYPES.values()}


def adopt(value: Tensor) -> Tensor:
    return value


def dtype(array: Tensor) -> str:
    return _NAMES[array.dtype]


def device(array: Tensor) -> torch.device:
    return array.device


def cast(array: Tensor, dtype: str) -> Tensor:
    return array.to(DTYPES[dtype])


def has_float64(array: Tensor) -> bool:
    if array.device.type == "xpu":
        return bool(torch.xpu.get_device_properties(array.device).has_fp64)
    return array.device.type in ("cpu", "cuda", "meta")


def upload(values: Array, like: Tensor) -> Tensor:
    if like.is_cuda and type(like) is Tensor and torch.cuda.is_current_stream_capturing():
        raise TypeError(
            "A CUDA graph cannot capture Python or NumPy integers, which are copied from the host. "
            "Pass `lengths`, `start`, `labels` and `indices` as tensors on the GPU."
        )
    return torch.tensor(values, device="cpu").to(like.device, non_blocking=like.is_cuda)


def stage(values: Any, like: Tensor) -> Any:
    if is_dynamo_compiling():  # it cannot follow a value through NumPy's checks
        make = torch.tensor if isinstance(values, (list, tuple, int)) else torch.as_tensor
        return make(values, device=like.device)
    return values


def index(array: Tensor, key: Any) -> Tensor:
    # Dropping a batch of one by indexing would fill and copy a whole gradient on the way back.
    return array.squeeze(0) if key == 0 and array.requires_grad else array[key]


def refuse_if(faults: Tensor, message: str) -> None:
    if torch.compiler.is_compiling() or faults.is_meta:
        torch._assert_async(~faults.any(), message)
    elif faults.is_cuda:  # reading it would wait for the GPU
        torch._assert_async(~faults._is_any_true(), message)
    elif faults._is_any_true():  # unlike `any`, it also reduces the axis that vmap maps
        raise ValueError(message)


def length(count: Tensor, most: int | None, advice: str) -> Any:
    checks.untraced("the length of a result")
    if not is_dynamo_compiling() and (count.is_meta or is_batched(count)):
        raise TypeError(
            f"The result's length depends on the data, which vmap and meta tensors do not allow. "
            f"{advice}"
        )
    length: Any = count.item()
    if is_dynamo_compiling() or type(length) is not int:
        torch._check(length >= 0)  # type: ignore[no-untyped-call]
        if most is not None:
            torch._check(length <= most)  # type: ignore[no-untyped-call]
    return length


for _operator in OPERATORS.values():
    library.register(_operator, save, backward)
for _schema, _function in RETIRED.items():
    library.register_retired(_schema, _function)
