"""Allocates tensors as PyTorch's own generated code does, in a third of ``new_empty``'s time."""

from collections.abc import Callable

import torch
from torch import Tensor

from .launches import RECORDER, current_device

DYNAMO_HELPERS = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
empty_on_current_device: Callable[..., Tensor] = getattr(
    DYNAMO_HELPERS,
    "_empty_strided_cuda",
    lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cuda"),
)


def new_tensor(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: int
) -> Tensor:
    """On a GPU, or with a `device` of -1 on the CPU, for Triton's interpreter."""
    if device >= 0 and device == current_device() and not RECORDER.get():
        return empty_on_current_device(shape, strides, dtype)
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu" if device < 0 else device)
