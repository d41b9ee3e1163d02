"""The copies between pointbox's conventions and a client's.

Within a planned call on a GPU each is a kernel of ours, so that one plan holds the whole call.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import pointbox

from ..._frameworks.torch import execution
from ..._frameworks.torch.state import is_dynamo_compiling, is_readable
from ..._runtime.gpu.launches import RECORDER

_SMALL, _TRANSPOSED = 2**15, (torch.float32, torch.float64, torch.int64)


def widened(indices: Tensor) -> Tensor:
    """A client's int32 indices, ready for an operator."""
    if getattr(indices, "dtype", None) == torch.int32 and (kernels := kernels_for(indices)):
        return kernels.convert(indices, torch.int64, -1, None)  # type: ignore[no-any-return]
    return indices


def zeroed(indices: Tensor, dtype: torch.dtype, chosen: Tensor | None = None) -> Tensor:
    """An operator's indices with 0 for -1, and where `chosen` is 0. They may be overwritten."""
    if kernels := kernels_for(indices):
        return kernels.convert(indices, dtype, 0, chosen)  # type: ignore[no-any-return]
    if chosen is not None:
        indices.masked_fill_(chosen.logical_not(), 0)
    return indices.clamp_min_(0).to(dtype)


def channels_first(rows: Tensor) -> Tensor:
    """``(B, ..., C)`` as a contiguous ``(B, C, ...)``."""
    turned = rows.movedim(-1, 1)
    if turned.ndim > 2 and (kernels := kernels_for(rows)):
        return kernels.contiguous(turned.flatten(2), turned.shape)  # type: ignore[no-any-return]
    large = is_readable(rows) and rows.numel() > _SMALL and rows.dtype in _TRANSPOSED
    if large and rows.is_contiguous() and not turned.is_contiguous():
        return _ChannelsFirst.apply(rows)  # type: ignore[no-any-return,no-untyped-call]
    return turned.contiguous()


class _ChannelsFirst(torch.autograd.Function):
    """On a CPU, PyTorch's own copy of a large batch misses the cache, and takes far longer."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        from ..._primitives.cpu.copies import transpose

        columns = rows.new_empty(rows.movedim(-1, 1).shape)
        transpose(rows.flatten(1, -2).numpy(force=True), columns.flatten(2).numpy())
        return columns

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return upstream.movedim(1, -1)


def pad_nearest(
    found: pointbox.Nearest[Tensor],
    spare: int | tuple[Tensor, Tensor],
    furthest: float,
    squared: bool,
) -> tuple[Tensor, Tensor]:
    """int32 indices, and distances or their squares of at most `furthest`. `found` is overwritten.

    A missing index becomes `spare`, or its cloud's first row if `spare` is a search's offsets.
    """
    indices, distances = found
    if kernels := kernels_for(indices):
        return kernels.pad_nearest(indices, distances, spare, furthest, squared)  # type: ignore[no-any-return]
    indices = indices.int()
    if isinstance(spare, tuple):
        if not is_readable(indices) or (indices.numpy()[:, -1:] < 0).any():
            indices.clamp_min_(first_rows(*spare, len(indices)).int())
    elif spare != -1:
        indices.masked_fill_(indices < 0, spare)
    return indices, (distances.square_() if squared else distances).clamp_max_(furthest)


def offsets_from_batch(batch: Tensor, clouds: int) -> Tensor:
    """The offsets of so many clouds, from each row's cloud."""
    if kernels := kernels_for(batch):
        return kernels.offsets_from_batch(batch, clouds)  # type: ignore[no-any-return]
    return torch.bucketize(torch.arange(clouds + 1, device=batch.device), batch.contiguous())


def first_rows(offsets: Tensor, query_offsets: Tensor, count: int) -> Tensor:
    """``(count, 1)``: where the cloud of each query begins."""
    queries = torch.arange(count, device=offsets.device)
    return offsets[torch.bucketize(queries, query_offsets[1:], right=True), None]


def without_repeats(found: pointbox.Ball[Tensor]) -> Tensor:
    """A ball's indices with -1 in the spare slots. They are overwritten."""
    indices, counts = found
    if kernels := kernels_for(indices):
        return kernels.without_repeats(indices, counts)  # type: ignore[no-any-return]
    if is_readable(indices):  # NumPy takes a third as long
        spare = np.arange(indices.shape[-1], dtype=np.int32) >= counts.int().numpy()[..., None]
        np.copyto(indices.numpy(), -1, where=spare)
        return indices
    slots = torch.arange(indices.shape[-1], device=indices.device)
    return indices.masked_fill_(slots >= counts[..., None], -1)


def off_origin(points: Tensor, squared_radius: float) -> Tensor:
    """``(B, N, 3)`` points, with those near the origin moved onto their cloud's first."""
    if points.dtype == torch.float32 and (kernels := kernels_for(points)):
        return kernels.off_origin(points, squared_radius)  # type: ignore[no-any-return]
    if is_readable(points) and points.dtype == torch.float32:  # NumPy takes a third as long
        x, y, z = np.square(points.numpy()).reshape(-1, 3).T
        if not (x + y + z <= squared_radius).any():
            return points
    x, y, z = points.square().unbind(2)
    near = x + y + z <= squared_radius
    return torch.where(near[..., None], points[:, :1], points)


def kernels_for(tensor: Tensor) -> Any:
    """The module of the kernels, within a planned call on a GPU. Otherwise None."""
    if is_dynamo_compiling() or RECORDER.get() is None or execution.backend_of(tensor) != "gpu":
        return None
    import pointbox.compat._shared.gpu as kernels

    return kernels
