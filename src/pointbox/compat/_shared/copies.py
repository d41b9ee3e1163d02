"""The copies between pointbox's conventions and a client's.

Within a planned call on a GPU each is a kernel of ours, so that one plan holds the whole call.
"""

from typing import Any

import torch
from torch import Tensor

from ..._frameworks.torch import execution
from ..._frameworks.torch.state import is_dynamo_compiling
from ..._runtime.gpu.launches import RECORDER


def widened(indices: Tensor) -> Tensor:
    """A client's int32 indices, ready for an operator."""
    if getattr(indices, "dtype", None) == torch.int32 and (kernels := _kernels(indices)):
        return kernels.convert(indices, torch.int64, -1, None)  # type: ignore[no-any-return]
    return indices


def zeroed(indices: Tensor, dtype: torch.dtype, chosen: Tensor | None = None) -> Tensor:
    """An operator's indices with 0 for -1, and where `chosen` is 0. They may be overwritten."""
    if kernels := _kernels(indices):
        return kernels.convert(indices, dtype, 0, chosen)  # type: ignore[no-any-return]
    if chosen is not None:
        indices.masked_fill_(chosen.logical_not(), 0)
    return indices.clamp_min_(0).to(dtype)


def channels_first(rows: Tensor) -> Tensor:
    """``(B, ..., C)`` as a contiguous ``(B, C, ...)``."""
    turned = rows.movedim(-1, 1)
    if turned.ndim > 2 and (kernels := _kernels(rows)):
        return kernels.contiguous(turned.flatten(2), turned.shape)  # type: ignore[no-any-return]
    return turned.contiguous()


def _kernels(tensor: Tensor) -> Any:
    if is_dynamo_compiling() or RECORDER.get() is None or execution.backend_of(tensor) != "gpu":
        return None
    import pointbox._primitives.gpu.copies as kernels

    return kernels
