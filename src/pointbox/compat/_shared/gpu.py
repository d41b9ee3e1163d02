"""The kernels of `copies` that know a client's conventions. Each is one launch, with no wait."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.grid import cloud_of
from ..._primitives.gpu.copies import contiguous as contiguous
from ..._primitives.gpu.copies import convert as convert
from ..._runtime.gpu.jit import Kernel, ceil_div

_BLOCK = tl.constexpr(512)


def offsets_from_ends(
    ends: Tensor, rows: int, query_ends: Tensor, query_rows: int
) -> tuple[Tensor, Tensor]:
    """Wrong ends fail an assertion on the device, as a wrong index does in PyTorch."""
    clouds = ends.shape[0]
    own, other = (ends.new_empty(clouds + 1, dtype=torch.int64) for _ in range(2))
    arrays = own, other, ends.contiguous(), query_ends.contiguous()
    _prepend_zero(clouds // _BLOCK.value + 1, *arrays, clouds, rows, query_rows, debug=True)
    return own, other


@Kernel
def _prepend_zero(
    offsets, query_offsets, ends, query_ends, clouds: tl.int64, rows: tl.int64, query_rows: tl.int64
):
    _copy_ends(offsets, ends, clouds, rows)
    _copy_ends(query_offsets, query_ends, clouds, query_rows)


@triton.jit
def _copy_ends(offsets, ends, clouds, rows):
    at = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    start = tl.load(ends + at - 1, (at > 0) & (at <= clouds), 0).to(tl.int64)
    end = tl.load(ends + at, at < clouds, 0).to(tl.int64)
    valid = (at > clouds) | tl.where(at < clouds, start <= end, start == rows)
    tl.device_assert(valid, "`offset` and `new_offset` must rise to the number of rows")
    tl.store(offsets + at, start, at <= clouds)


def pad_nearest(
    indices: Tensor,
    distances: Tensor,
    spare: int | tuple[Tensor, Tensor],
    furthest: float,
    squared: bool,
) -> tuple[Tensor, Tensor]:
    narrow = indices.new_empty(indices.shape, dtype=torch.int32)
    layout, index = (spare, 0) if isinstance(spare, tuple) else ((None, None), spare)
    clouds = 0 if layout[0] is None else layout[0].shape[0] - 1
    if total := indices.numel():
        scalars = total, indices.shape[-1], clouds, index, furthest
        arrays = narrow, indices, distances, *layout
        _pad_nearest(ceil_div(total, _BLOCK.value), *arrays, *scalars, squared)
    return narrow, distances


@Kernel
def _pad_nearest(
    narrow,
    indices,
    distances,
    offsets,
    query_offsets,
    total: tl.int64,
    k: tl.int64,
    clouds: tl.int64,
    spare: tl.int64,
    furthest: tl.float64,
    SQUARED: tl.constexpr,
):
    at = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    index, distance = tl.load(indices + at, at < total, 0), tl.load(distances + at, at < total, 0)
    if offsets is None:
        index = tl.where(index < 0, spare, index)
    else:
        cloud, _, _, _ = cloud_of(at // k, None, query_offsets, clouds, 0)
        index = tl.maximum(index, tl.load(offsets + cloud))
    distance = distance * distance if SQUARED else distance
    tl.store(narrow + at, index, at < total)
    tl.store(
        distances + at, tl.minimum(distance, tl.full((), furthest, distance.dtype)), at < total
    )


def without_repeats(indices: Tensor, counts: Tensor) -> Tensor:
    if total := indices.numel():
        _clear_spare(ceil_div(total, _BLOCK.value), indices, counts, total, indices.shape[-1])
    return indices


@Kernel
def _clear_spare(indices, counts, total: tl.int64, k: tl.int64):
    at = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    tl.store(indices + at, -1, at % k >= tl.load(counts + at // k, at < total, k))


def off_origin(points: Tensor, squared_radius: float) -> Tensor:
    (batch, size, _), moved = points.shape, points.new_empty(points.shape)
    if total := batch * size:
        programs = ceil_div(total, _BLOCK.value)
        _move_to_first(programs, moved, points.contiguous(), total, size, squared_radius)
    return moved


@Kernel
def _move_to_first(moved, points, total: tl.int64, size: tl.int64, squared_radius: tl.float64):
    row = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)[:, None]
    axis = tl.arange(0, 4)[None, :]
    wanted = (row < total) & (axis < 3)
    point = tl.load(points + 3 * row + axis, wanted, 0)
    near = tl.sum(point * point, 1, keep_dims=True) <= squared_radius
    first = tl.load(points + 3 * (row - row % size) + axis, wanted & near, 0)
    tl.store(moved + 3 * row + axis, tl.where(near, first, point), wanted)


def offsets_from_batch(batch: Tensor, clouds: int) -> Tensor:
    """A batch vector that is out of order or of range fails an assertion on the device."""
    rows, offsets = batch.shape[0], batch.new_empty(clouds + 1, dtype=torch.int64)
    programs = max(rows, clouds) // _BLOCK.value + 1
    _find_starts(programs, offsets, batch.contiguous(), rows, clouds, debug=True)
    return offsets


@Kernel
def _find_starts(offsets, batch, rows: tl.int64, clouds: tl.int64):
    """A lane checks one row, and finds where the cloud of its own number starts."""
    at = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    before, own = (
        tl.load(batch + at - 1, (at > 0) & (at < rows), 0),
        tl.load(batch + at, at < rows, 0),
    )
    tl.device_assert(
        (before <= own) & (own < clouds), "`batch` must be sorted and below `batch_size`"
    )
    start, left = tl.zeros_like(at), tl.where(tl.program_id(0) * _BLOCK <= clouds, rows + 1, 0)
    while left > 1:
        half = left // 2
        start += tl.where(tl.load(batch + start + half - 1) < at, half, 0)
        left -= half
    tl.store(offsets + at, start, at <= clouds)
