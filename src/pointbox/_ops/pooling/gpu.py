"""RoI point pooling on a GPU: a program for each box finds its points, then all copy rows."""

import triton
import triton.language as tl
from torch import Tensor

from ..._core.triton_jit import Kernel, ceil_div, packed
from ..._geometry.boxes_gpu import holds, load_container, localise
from ..._geometry.lanes_gpu import valid_rows
from ..._geometry.points_gpu import load_points
from .portable import pool_points_backward

__all__ = ["pool_points", "pool_points_backward"]

_FOURS = 8  # sets of four points that a thread tests at once: fewer round trips, more registers
_PLACES = 128  # threads that copy together
_BANDS = 16  # elements for each: more share the set-up, and take more registers


def pool_points(
    points: Tensor,
    features: Tensor,
    boxes: Tensor,
    lengths: Tensor | None,
    num_samples: int,
    margin: float,
    canonical: bool,
    pooled: Tensor,
    empty: Tensor,
    indices: Tensor,
) -> None:
    points = points.contiguous()
    (batch, size, width), (_, count, box_width) = points.shape, boxes.shape
    channels = features.shape[2]
    # Rows are written in one piece, since writing part of a cache line costs a read. Coordinates
    # that are not a plain copy therefore wait in `xyz`.
    xyz = None if channels else pooled
    if channels and (canonical or points.dtype != pooled.dtype):
        xyz = pooled.new_empty(batch * count * num_samples * 3)
    _find(
        *(batch * count, points, boxes.contiguous(), packed(lengths), xyz, empty, indices),
        *(size, count, num_samples, width, box_width, margin, canonical, _FOURS),
    )
    if channels:
        parts = ceil_div(32 * (3 + channels), _PLACES) * ceil_div(num_samples, 32 * _BANDS)
        _copy(
            *(batch * count * parts, points, features.contiguous(), xyz, empty, indices, pooled),
            *(size, count, num_samples, width, channels, _PLACES, _BANDS),
            num_warps=_PLACES // 32,
        )


@Kernel
def _find(
    points,
    boxes,
    lengths,
    xyz,
    empty,
    indices,
    size: tl.int32,
    count: tl.int32,
    samples: tl.int32,
    width: tl.int32,
    box_width: tl.int64,
    margin: tl.float64,
    CANONICAL: tl.constexpr,
    FOURS: tl.constexpr,
):
    """Write the indices of a box's first points, repeated, and their coordinates if asked."""
    scene = (tl.program_id(0) // count).to(tl.int64)
    program = tl.program_id(0).to(tl.int64)
    points += scene * size * width
    indices += program * samples
    box = load_container(boxes + program * box_width, True, margin)
    length = valid_rows(lengths, scene, size)

    runs = tl.reshape(tl.arange(0, 4 * FOURS), (1, FOURS, 4))
    step = tl.arange(0, 128)[:, None, None] + 128 * runs
    found, done, block = 0, 0, points
    while (done < length) & (found < samples):
        row = block + tl.minimum(step, length - done - 1) * width  # cheaper than masked loads
        inside = holds(box, tl.load(row), tl.load(row + 1), tl.load(row + 2))
        inside &= step < length - done
        before, hits = _count(inside)
        tl.store(indices + found + before, done + step, inside & (before < samples - found))
        found += hits
        done += 512 * FOURS
        block += 512 * FOURS * width
    tl.store(empty + program, found == 0)
    tl.debug_barrier()

    done = found if xyz is None else 0
    while done < samples:
        slot = done + tl.arange(0, 512)
        wanted = slot < samples
        index = tl.load(indices + slot % tl.maximum(found, 1), wanted & (found > 0), -1)
        tl.store(indices + slot, index, wanted & (slot >= found))
        if xyz is not None:
            point = load_points(points + index * width, index >= 0)
            if CANONICAL:
                point = localise(box, point[0], point[1], point[2])
            for axis in tl.static_range(3):
                cell = xyz + (program * samples + slot) * 3 + axis
                tl.store(cell, tl.where(index >= 0, point[axis], 0), wanted)
        done += 512


@triton.jit
def _count(inside):
    """For runs of 128 points along axis 0: the hits before each point, and all hits.

    A run's count fits in a byte, so four runs share each sum across threads.
    """
    shift = 8 * tl.arange(0, 4)[None, None, :]
    ones = tl.sum(inside.to(tl.int32) << shift, 2)
    within = ((tl.cumsum(ones, 0) - ones)[:, :, None] >> shift) & 255
    runs = (tl.sum(ones, 0)[None, :, None] >> shift) & 255
    fours = tl.sum(runs, 2)
    return within + tl.cumsum(runs, 2) - runs + (tl.cumsum(fours, 1) - fours)[:, :, None], tl.sum(
        fours
    )


@Kernel
def _copy(
    points,
    features,
    xyz,
    empty,
    indices,
    pooled,
    size: tl.int32,
    count: tl.int32,
    samples: tl.int32,
    width: tl.int32,
    channels: tl.int32,
    PLACES: tl.constexpr,
    BANDS: tl.constexpr,
):
    """A band of 32 rows is whole cache lines at any width. A thread has one place in each band."""
    columns = 3 + channels
    across, down = tl.cdiv(32 * columns, PLACES), tl.cdiv(samples, 32 * BANDS)
    box, top = tl.program_id(0) // across // down, tl.program_id(0) // across % down * 32 * BANDS
    place = tl.program_id(0) % across * PLACES + tl.arange(0, PLACES)[:, None]
    place = tl.minimum(place, 32 * columns - 1)
    slot, column = place // columns, place % columns
    band = 32 * tl.arange(0, BANDS)[None, :]
    row = box.to(tl.int64) * samples + top
    scene_row = (box // count).to(tl.int64) * size

    # Addresses are in bytes, which makes each one a single multiply-add.
    ITEM: tl.constexpr = pooled.dtype.element_ty.primitive_bitwidth // 8
    if xyz is None:
        origin, stride = points + scene_row * width, width
    else:
        origin, stride = xyz + 3 * (row + slot), 3
    source = tl.where(column < 3, origin, features + scene_row * channels - 3) + column
    stride = ITEM * tl.where(column < 3, stride, channels)
    target = _step(pooled + row * columns + place, band, ITEM * columns)
    indices += row + slot + band
    if (top + 32 * BANDS <= samples) & ~tl.load(empty + box):  # masks would double the work
        index = tl.load(indices).to(tl.int32)
        if xyz is not None:
            index = tl.where(column < 3, band, index)
        tl.store(target, tl.load(_step(source, index, stride)), cache_modifier=".cs")
    else:
        wanted = band < samples - top - slot
        index = tl.load(indices, wanted, -1).to(tl.int32)
        found = index >= 0
        if xyz is not None:
            index = tl.where(column < 3, band, index)
        tl.store(target, tl.load(_step(source, index, stride), found, 0), wanted)


@triton.jit
def _step(pointer, steps, stride):
    """A pointer moved by `steps` of `stride` bytes."""
    address = pointer.to(tl.int64, bitcast=True) + steps.to(tl.uint32).to(tl.int64) * stride.to(
        tl.uint32
    )
    return address.to(pointer.dtype, bitcast=True)
