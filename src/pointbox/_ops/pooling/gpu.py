"""RoI point pooling on a GPU: a program finds a box's points and then writes its rows.

One box's search, which is arithmetic, runs while others write, which is bound by memory. Many
boxes in a large cloud first find their points through its tiles, with a warp for each box.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.boxes import holds, load_container, localise, meets
from ..._geometry.gpu.listing import list_first
from ..._geometry.gpu.points import load_points
from ..._geometry.gpu.tiles import make_tiles, tree_of
from ..._runtime.gpu.jit import Kernel, packed
from ..._runtime.gpu.lanes import valid_rows
from .portable import pool_points_backward

__all__ = ["pool_points", "pool_points_backward"]

# More of these keep more loads in flight, and take more registers.
_FOURS = tl.constexpr(8)  # sets of four points that a thread tests at once
_PLACES = tl.constexpr(256)  # elements of a band that a program copies at once
_BANDS = tl.constexpr(16)  # bands of 32 rows that it copies at once
# A few boxes are shared among up to this many programs, to fill the GPU. Each repeats the search.
_PROGRAMS, _MOST_SHARES = 400, 4
# Tiles are for at least this many boxes a cloud, and pairs of a box and a point in all.
_MANY_BOXES, _MANY_PAIRS = 1024, 2**28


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
    (batch, size, width), (_, count, box_width) = points.shape, boxes.shape
    channels = features.shape[2]
    # Rows are written in one piece, since writing part of a cache line costs a read. Coordinates
    # that are not a plain copy therefore wait in `xyz`.
    xyz = None if channels else pooled
    if channels and (canonical or points.dtype != pooled.dtype):
        xyz = pooled.new_empty(batch * count * num_samples * 3)
    shares = min(max(_PROGRAMS // (batch * count), 1), _MOST_SHARES)
    points, boxes, lengths, counts = points.contiguous(), boxes.contiguous(), packed(lengths), None
    if count >= _MANY_BOXES and batch * count * size >= _MANY_PAIRS:
        counts = indices.new_empty(batch * count, dtype=torch.int32)
        _find(
            *(batch * count, points, boxes, lengths, *make_tiles(points, lengths, 32)[2:]),
            *(indices, counts, size, count, num_samples, width, box_width, margin),
            num_warps=1,
        )
    _pool(
        *(batch * count * shares, points, features.contiguous(), boxes),
        *(lengths, counts, xyz, pooled, empty, indices),
        *(size, count, num_samples, channels, width, box_width, shares, margin, canonical),
    )


@Kernel
def _find(
    points,
    boxes,
    lengths,
    xyz,
    rows,
    bounds,
    earliest,
    indices,
    counts,
    size: tl.int32,
    count: tl.int32,
    samples: tl.int32,
    width: tl.int64,
    box_width: tl.int64,
    margin: tl.float64,
):
    roi = tl.program_id(0).to(tl.int64)
    scene = roi // count
    box = load_container(boxes + roi * box_width, True, margin)
    tree = tree_of(xyz, rows, bounds, earliest, None, scene, size, 32)
    points += scene * size * width
    indices += roi * samples
    length = valid_rows(lengths, scene, size)
    tl.store(
        counts + roi, list_first(box, points, length, width, tree, indices, samples, holds, meets)
    )


@Kernel
def _pool(
    points,
    features,
    boxes,
    lengths,
    counts,
    xyz,
    pooled,
    empty,
    indices,
    size: tl.int32,
    count: tl.int32,
    samples: tl.int32,
    channels: tl.int32,
    width: tl.int32,
    box_width: tl.int64,
    shares: tl.int32,
    margin: tl.float64,
    CANONICAL: tl.constexpr,
):
    scene = (tl.program_id(0) // shares // count).to(tl.int64)
    roi = (tl.program_id(0) // shares).to(tl.int64)
    points += scene * size * width
    indices += roi * samples
    if xyz is not None:
        xyz += roi * samples * 3
    box = load_container(boxes + roi * box_width, True, margin)
    if counts is None:
        found = _search(points, valid_rows(lengths, scene, size), width, box, indices, samples)
    else:
        found = tl.load(counts + roi)
    tl.store(empty + roi, found == 0)
    tl.debug_barrier()

    filled = tl.where(found > 0, samples, 0)
    done = found if xyz is None else 0
    while done < samples:
        slot = done + tl.arange(0, 512)
        wanted = slot < samples
        index = tl.load(indices + slot % tl.maximum(found, 1), slot < filled, -1)
        tl.store(indices + slot, index, wanted & (slot >= found))
        if xyz is not None:
            point = load_points(points + index * width, index >= 0)
            if CANONICAL:
                point = localise(box, point.x, point.y, point.z)
            for axis in tl.static_range(3):
                cell = xyz + 3 * slot.to(tl.int64) + axis
                tl.store(cell, tl.where(index >= 0, point[axis], 0), wanted)
        done += 512
    tl.debug_barrier()

    source = (points, width, features + scene * size * channels, channels)
    pooled += roi * samples * (3 + channels)
    top = 0
    while (top < samples) & (channels > 0):
        start = tl.program_id(0) % shares * _PLACES
        while start < 32 * (3 + channels):
            if (found > 0) & (top + 32 * _BANDS <= samples):
                _copy(source, xyz, indices, pooled, top, start, None)
            else:
                _copy(source, xyz, indices, pooled, top, start, samples)
            start += shares * _PLACES
        top += 32 * _BANDS


@triton.jit
def _search(points, length, width, box, indices, samples):
    """Write the indices of a box's first points. Gives their number, which may pass `samples`."""
    runs = tl.reshape(tl.arange(0, 4 * _FOURS), (1, _FOURS, 4))
    step = tl.arange(0, 128)[:, None, None] + 128 * runs
    found, done = 0, 0
    while (done < length) & (found < samples):
        row = points + tl.minimum(step, length - done - 1) * width  # cheaper than masked loads
        inside = holds(box, tl.load(row), tl.load(row + 1), tl.load(row + 2))
        inside &= step < length - done
        before, hits = _count(inside)
        tl.store(indices + found + before, done + step, inside & (before < samples - found))
        found += hits
        done += 512 * _FOURS
        points += 512 * _FOURS * width
    return found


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


@triton.jit
def _copy(source, xyz, indices, pooled, top, start, samples):
    """Copy some places of each band of 32 rows, which is whole cache lines at any width.

    Masks double the work. Without `samples` there are none, and every row must have a point.
    """
    points, width, features, channels = source
    columns = 3 + channels
    place = tl.minimum(start + tl.arange(0, _PLACES)[:, None], 32 * columns - 1)
    slot, column = top + place // columns, place % columns
    band = 32 * tl.arange(0, _BANDS)[None, :]
    wanted = True if samples is None else band < samples - slot
    index = tl.load(indices + slot + band, wanted, -1).to(tl.int32)
    found = True if samples is None else index >= 0
    if xyz is not None:
        origin, stride, index = xyz + 3 * slot.to(tl.int64), 3, tl.where(column < 3, band, index)
    else:
        origin, stride = points, width
    cell = tl.where(column < 3, origin, features - 3) + column
    value = tl.load(_step(cell, index, tl.where(column < 3, stride, channels)), found, 0)
    target = _step(pooled + top.to(tl.int64) * columns + place, band, columns)
    tl.store(target, value, wanted, cache_modifier=".cs")


@triton.jit
def _step(pointer, steps, stride):
    """``pointer + steps * stride``, as one multiply-add from 32 to 64 bits."""
    size = (stride * (pointer.dtype.element_ty.primitive_bitwidth // 8)).to(tl.uint32)
    address = pointer.to(tl.int64, bitcast=True) + steps.to(tl.uint32).to(tl.int64) * size
    return address.to(pointer.dtype, bitcast=True)
