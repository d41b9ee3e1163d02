"""RoI point pooling on a GPU: `search` finds the points, and then the rows are written."""

import triton
import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.boxes import load_container, localise
from ...._geometry.gpu.points import load_points
from ...._runtime.gpu.jit import Kernel, ceil_div, packed
from ..portable import pool_points_backward
from .search import list_by_tiles, list_marked, mark

__all__ = ["pool_points", "pool_points_backward"]

# Tiles are for at least this many boxes a cloud, and pairs of a box and a point in all.
_MANY_BOXES, _MANY_PAIRS = 1024, 2**28
_BAND = tl.constexpr(1024)  # rows, whose elements can be numbered in 31 bits at any width
_BLOCK = tl.constexpr(512)  # elements that a warp writes: fewer spend longer on their addresses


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
    points, features, boxes = points.contiguous(), features.contiguous(), boxes.contiguous()
    bits = counts = None
    if count >= _MANY_BOXES and batch * count * size >= _MANY_PAIRS:
        counts = list_by_tiles(points, boxes, packed(lengths), margin, indices)
    else:
        bits = mark(points, boxes, packed(lengths), margin)
    # Rows are written in one piece, since writing part of a cache line costs a read. Coordinates
    # that are not a plain copy therefore wait in `xyz`.
    xyz = None if channels else pooled
    if channels and (canonical or points.dtype != pooled.dtype):
        xyz = pooled.new_empty(batch * count * num_samples * 3)
    _list(
        *(batch * count, points, boxes, bits, counts, xyz, empty, indices),
        *(size, count, num_samples, width, box_width, canonical),
    )
    if channels:
        blocks = ceil_div(min(num_samples, _BAND.value) * (3 + channels), _BLOCK.value)
        shares = ceil_div(num_samples, _BAND.value) * blocks
        _write(
            *(batch * count * shares, points, features, xyz, indices, pooled),
            *(size, count, num_samples, channels, width, shares, blocks, *_divisor(3 + channels)),
            num_warps=1,
        )


def _divisor(divisor: int) -> tuple[int, int]:
    """A factor and a shift that divide any 31-bit number, as ``(n * factor) >> (32 + shift)``."""
    shift = (divisor - 1).bit_length() - 1
    return ceil_div(1 << (32 + shift), divisor), shift


@Kernel
def _list(
    points,
    boxes,
    bits,
    counts,
    xyz,
    empty,
    indices,
    size: tl.int32,
    count: tl.int32,
    samples: tl.int32,
    width: tl.int32,
    box_width: tl.int64,
    CANONICAL: tl.constexpr,
):
    """Fill a box's indices, from its `bits` or by repeating the first `counts`, and its `xyz`."""
    scene, roi = (tl.program_id(0) // count).to(tl.int64), tl.program_id(0).to(tl.int64)
    points += scene * size * width
    indices += roi * samples
    if counts is None:
        found = list_marked(bits, roi, size, indices, samples)
    else:
        found = tl.load(counts + roi)
    tl.store(empty + roi, found == 0)
    if xyz is not None:
        xyz += roi * samples * 3
    if CANONICAL:
        box = load_container(boxes + roi * box_width, True, 0.0)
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


@Kernel
def _write(
    points,
    features,
    xyz,
    indices,
    pooled,
    size: tl.int32,
    count: tl.int32,
    samples: tl.int32,
    channels: tl.int32,
    width: tl.int32,
    shares: tl.int32,
    blocks: tl.int32,
    factor: tl.int64,
    shift: tl.int32,
):
    """Write one of the `blocks` of a band of a box's rows. Blocks ignore where the rows end."""
    scene = (tl.program_id(0) // shares // count).to(tl.int64)
    roi = (tl.program_id(0) // shares).to(tl.int64)
    top = roi * samples + tl.program_id(0) % shares // blocks * _BAND
    end = tl.minimum((roi + 1) * samples - top, _BAND).to(tl.int32) * (3 + channels)
    start = tl.program_id(0) % shares % blocks * _BLOCK
    if xyz is not None:
        xyz += 3 * top
    source = (points + scene * size * width, width, features + scene * size * channels, channels)
    band = (indices + top, pooled + top * (3 + channels), tl.load(indices + top))
    place = start + tl.arange(0, _BLOCK)
    if start + _BLOCK <= end:
        _copy(source, xyz, band, place, factor, shift)
    elif start < end:  # writing the last element several times is cheaper than masks
        _copy(source, xyz, band, tl.minimum(place, end - 1), factor, shift)


@triton.jit
def _copy(source, xyz, band, place, factor, shift):
    """Write some places of a band of rows, which are zeros if its first index is -1."""
    points, width, features, channels = source
    indices, pooled, leader = band
    row = tl.umulhi(place.to(tl.uint32), tl.cast(factor, tl.uint32)) >> tl.cast(shift, tl.uint32)
    column = (place + row.to(tl.int32) * (-3 - channels)).to(tl.uint32)
    index = tl.load(indices + row).to(tl.uint32)
    if xyz is not None:
        points, width, index = xyz, 3, tl.where(column < 3, row, index)
    stride = tl.where(column < 3, width, channels).to(tl.uint32)
    origin = tl.where(column < 3, points, features - 3)
    filled = tl.broadcast_to(leader, place.shape) >= 0
    value = tl.load(origin + (index.to(tl.int64) * stride + column), filled, 0)
    tl.store(pooled + place, value, cache_modifier=".cs")
