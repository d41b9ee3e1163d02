"""RoI point pooling on a GPU: one program finds a box's points and writes its rows."""

import triton
import triton.language as tl
from torch import Tensor

from ..._core.triton_jit import Kernel, packed
from ..._geometry.boxes_gpu import holds, load_container, localise
from ..._geometry.lanes_gpu import valid_rows
from ..._geometry.points_gpu import load_points
from .portable import pool_points_backward

__all__ = ["pool_points", "pool_points_backward"]

# Elements in flight and warps for each box. A few boxes need large programs to hide the memory's
# latency. With many, small programs let one box's search overlap another's writing.
_FEW_BOXES = 300
_LARGE, _SMALL = (4096, 16), (2048, 8)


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
    block, warps = _LARGE if batch * count <= _FEW_BOXES else _SMALL
    _pool(
        *(batch * count, points.contiguous(), features.contiguous(), boxes.contiguous()),
        *(packed(lengths), pooled, empty, indices),
        *(size, count, num_samples, features.shape[2], width, box_width, margin, canonical, block),
        num_warps=warps,
    )


@Kernel
def _pool(
    points,
    features,
    boxes,
    lengths,
    pooled,
    empty,
    indices,
    size: tl.int32,
    count: tl.int32,
    samples: tl.int32,
    channels: tl.int32,
    width: tl.int64,
    box_width: tl.int64,
    margin: tl.float64,
    CANONICAL: tl.constexpr,
    BLOCK: tl.constexpr,
):
    program = tl.program_id(0).to(tl.int64)
    scene = program // count
    points += scene * size * width
    indices += program * samples
    pooled += program * samples * (3 + channels)
    box = load_container(boxes + program * box_width, True, margin)

    found = _search(points, valid_rows(lengths, scene, size), width, box, indices, samples, BLOCK)
    tl.store(empty + program, found == 0)
    tl.debug_barrier()

    done = 0
    while done < samples:
        slot = done + tl.arange(0, BLOCK // 8)
        filled = (slot < samples) & (found > 0)
        index = tl.load(indices + slot % tl.maximum(found, 1), filled, -1)
        tl.store(indices + slot, index, (found <= slot) & (slot < samples))
        x, y, z, _ = load_points(points + index * width, filled)
        if CANONICAL:
            x, y, z = localise(box, x, y, z)
        row = pooled + slot.to(tl.int64) * (3 + channels)
        tl.store(row, tl.where(filled, x, 0), slot < samples)
        tl.store(row + 1, tl.where(filled, y, 0), slot < samples)
        tl.store(row + 2, tl.where(filled, z, 0), slot < samples)
        done += BLOCK // 8
    tl.debug_barrier()

    if channels > 0:
        _copy_features(
            features + scene * size * channels, indices, pooled, samples, channels, BLOCK
        )


@triton.jit
def _search(points, length, width, box, indices, samples, BLOCK: tl.constexpr):
    """Write the indices of the box's first points. Gives their number, which may pass `samples`."""
    found = 0
    done = 0
    while (done < length) & (found < samples):
        point = done + tl.arange(0, BLOCK)
        x, y, z, _ = load_points(points + point * width, point < length)
        inside = (point < length) & holds(box, x, y, z)
        slot = found + tl.cumsum(inside.to(tl.int32), 0) - 1
        tl.store(indices + slot, point, inside & (slot < samples))
        found += tl.sum(inside.to(tl.int32), 0)
        done += BLOCK
    return found


@triton.jit
def _copy_features(features, indices, pooled, samples, channels, BLOCK: tl.constexpr):
    """Walk the box's rows as one flat run, so that stores are coalesced at any width."""
    width = 3 + channels
    offset = tl.arange(0, BLOCK)
    slot, channel = offset // width, offset % width - 3
    left = samples.to(tl.int64) * width
    while left > 0:
        wanted = (slot < samples) & (channel >= 0)
        index = tl.load(indices + slot, wanted, -1).to(tl.int32)
        value = tl.load(features + index.to(tl.int64) * channels + channel, index >= 0, 0)
        tl.store(pooled + offset, value, wanted)
        channel += BLOCK % width
        slot += BLOCK // width + (channel >= channels).to(tl.int32)
        channel -= tl.where(channel >= channels, width, 0)
        pooled += BLOCK
        left -= BLOCK
