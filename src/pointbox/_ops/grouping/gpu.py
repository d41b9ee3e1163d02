"""Grouping on a GPU. A warp writes some whole rows of the groups, as one run of memory.

For stacked clouds it writes one query's block of channels by neighbours.
"""

from functools import partial

import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.grid import cloud_of
from ..._primitives.gpu.batches import extent_of, rising
from ..._primitives.gpu.copies import for_gathering
from ..._runtime.gpu.jit import Kernel, ceil_div, power_of_two
from ..gathering.gpu import gather_rows_backward
from . import portable

_NARROW, _WIDE = (32, 4), (4, 64)  # the rows and columns that a warp writes at a time
_STACKED = 512  # elements that a warp writes at a time

group_rows_backward = partial(portable.group_rows_backward, scatter=gather_rows_backward)


def group_rows(
    points: Tensor,
    centres: Tensor,
    indices: Tensor,
    features: Tensor | None,
    scale: float,
    out: Tensor,
) -> None:
    (batch, count, k, width), size = out.shape, points.shape[1]
    if features is not None:
        features = for_gathering(features, count * k)
    strides = (0, 0, 1) if features is None else features.stride()
    rows, columns = _NARROW if width <= 8 else _WIDE
    _group(
        ceil_div(batch * count * k, rows),
        *(out, points.contiguous(), centres.contiguous(), indices.contiguous(), features),
        *(batch * count * k, size, count, k, points.shape[2], centres.shape[2], width, *strides),
        *(scale, strides[2] == 1, rows, columns),
        num_warps=1,
    )


@Kernel
def _group(
    out,
    points,
    centres,
    indices,
    features,
    total: tl.int64,
    size: tl.int32,
    count: tl.int32,
    k: tl.int32,
    point_width: tl.int32,
    centre_width: tl.int32,
    width: tl.int32,
    scene_stride: tl.int64,
    row_stride: tl.int64,
    channel_stride: tl.int64,
    scale: tl.float64,
    CHANNELS_LAST: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    dtype: tl.constexpr = out.dtype.element_ty
    # Divide once in 64 bits, and then for each row in 32.
    top, step = tl.program_id(0).to(tl.int64) * ROWS, tl.arange(0, ROWS)[:, None]
    first_query = top // k
    first_scene = first_query // count
    further = ((top - first_query * k).to(tl.int32) + step) // k
    scene = first_scene + ((first_query - first_scene * count).to(tl.int32) + further) // count
    present = top + step < total
    index = tl.load(indices + top + step, present, -1)
    valid = (index >= 0) & (index < size)
    out += (top + step) * width

    column = tl.arange(0, COLUMNS)[None, :]
    point = tl.load(points + (scene * size + index) * point_width + column, valid & (column < 3), 0)
    centre = tl.load(
        centres + (first_query + further) * centre_width + column, valid & (column < 3), 0
    )
    value = tl.where(valid, (point - centre) * tl.full((), scale, dtype), 0)
    if features is None:
        tl.store(out + column, value, present & (column < 3))
    else:
        features += scene * scene_stride + index * row_stride
        head = _load_features(features, column, valid, width, channel_stride, CHANNELS_LAST)
        tl.store(
            out + column, tl.where(column < 3, value, head.to(dtype)), present & (column < width)
        )
        done = COLUMNS
        while done < width:
            rest = _load_features(
                features, done + column, valid, width, channel_stride, CHANNELS_LAST
            )
            tl.store(out + done + column, rest, present & (done + column < width))
            done += COLUMNS


@triton.jit
def _load_features(rows, column, valid, width, stride, CHANNELS_LAST: tl.constexpr):
    cells = rows + (column - 3 if CHANNELS_LAST else (column - 3) * stride)
    return tl.load(cells, valid & (column >= 3) & (column < width), 0)


def group_stacked(
    features: Tensor, sizes: Tensor, indices: Tensor, index_sizes: Tensor, out: Tensor, rows: Tensor
) -> None:
    (count, channels, k), size = out.shape, features.shape[0]
    edges = rising(sizes, size, index_sizes, count, sums=True)
    slots = min(max(power_of_two(k), 8), 32)
    columns = min(max(power_of_two(channels), 16), _STACKED // slots)
    _group_columns(
        *(count, out, rows, features.contiguous(), indices.contiguous(), *edges),
        *(edges[0].shape[0] - 1, size, count, channels, k, columns, slots),
        k == slots and channels % columns == 0,
        num_warps=1,
    )


@Kernel
def _group_columns(
    out,
    rows,
    features,
    indices,
    offsets,
    query_offsets,
    clouds: tl.int32,
    size: tl.int32,
    count: tl.int32,
    channels: tl.int32,
    k: tl.int32,
    COLUMNS: tl.constexpr,
    SLOTS: tl.constexpr,
    EVEN: tl.constexpr,
):
    """If the blocks are EVEN, it stores 16 bytes at a time. `out` must be aligned for that."""
    scene, _, _, present = cloud_of(tl.program_id(0), None, query_offsets, clouds, count)
    query, cloud = tl.program_id(0).to(tl.int64), extent_of(None, offsets, scene.to(tl.int64), size)
    length, start = tl.where(present, cloud.length, 0), 0
    out += query * channels * k
    while start < k:
        slot = start + tl.arange(0, SLOTS)
        index = tl.load(indices + query * k + slot, slot < k, -1)
        row = tl.where((index >= 0) & (index < length), cloud.first + index, -1)
        tl.store(rows + query * k + slot, row, slot < k)
        done = 0
        while done < channels:
            channel = done + tl.arange(0, COLUMNS)[:, None]
            cells = features + row[None, :] * channels + channel
            if EVEN:
                block = tl.multiple_of(out + done * SLOTS, 16)
                place = tl.arange(0, COLUMNS)[:, None] * SLOTS + tl.arange(0, SLOTS)[None, :]
                tl.store(block + place, tl.load(cells, row[None, :] >= 0, 0))
            else:
                value = tl.load(cells, (row[None, :] >= 0) & (channel < channels), 0)
                wanted = (slot[None, :] < k) & (channel < channels)
                tl.store(out + channel * k + slot[None, :], value, wanted)
            done += COLUMNS
        start += SLOTS
