"""Frees the Python wrappers in ``pcdet.ops`` from CUDA.

They allocate with ``torch.cuda.FloatTensor``. In their modules alone, that name comes to mean the
device of the call's first tensor.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from inspect import isfunction
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

import pointbox

_device: ContextVar[torch.device | str] = ContextVar("device", default="cuda")


def follow_inputs(module: ModuleType) -> None:
    names = vars(module)
    for name, value in list(names.items()):
        if getattr(value, "__module__", None) != module.__name__:
            continue
        if isfunction(value):
            names[name] = _following(value)
        elif isinstance(value, type) and issubclass(value, torch.autograd.Function):
            for step in ("forward", "backward"):
                setattr(value, step, staticmethod(_following(getattr(value, step))))
    names["torch"] = _Torch()


def follow_boxes(module: ModuleType) -> None:
    """For ``iou3d_nms_utils``, whose suppression also calls ``.cuda()``."""
    follow_inputs(module)
    vars(module).update(nms_gpu=nms_gpu, nms_normal_gpu=nms_normal_gpu)


def nms_gpu(
    boxes: Tensor, scores: Tensor, thresh: float, pre_maxsize: int | None = None, **kwargs: Any
) -> tuple[Tensor, None]:
    if pre_maxsize is None:
        return pointbox.nms3d(boxes, scores, min(float(thresh), 1)), None
    best = scores.argsort(descending=True, stable=True)[:pre_maxsize]
    return best[nms_gpu(boxes[best], scores[best], thresh)[0]], None


def nms_normal_gpu(
    boxes: Tensor, scores: Tensor, thresh: float, **kwargs: Any
) -> tuple[Tensor, None]:
    return pointbox.nms3d(boxes, scores, min(float(thresh), 1), iou="normal"), None


def _following(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        devices = (a.device for a in (*arguments, *options.values()) if isinstance(a, Tensor))
        token = _device.set(next(devices, _device.get()))
        try:
            return function(*arguments, **options)
        finally:
            _device.reset(token)

    return call


def _empty(dtype: torch.dtype, *shape: Any) -> Tensor:
    return torch.empty(*shape, dtype=dtype, device=_device.get())


class _Cuda(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        return getattr(torch.cuda, name)


class _Torch:
    cuda = _Cuda(FloatTensor=partial(_empty, torch.float32), IntTensor=partial(_empty, torch.int32))

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)
