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

# More of either keeps more loads in flight, in more registers.
_FOURS = 4  # sets of four points that a thread tests at once
_BLOCK = 512  # elements that a warp copies at once
_EVICT = tl.constexpr("")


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
    points, boxes = points.contiguous(), boxes.contiguous()
    (batch, size, width), (_, count, box_width) = points.shape, boxes.shape
    sizes = (size, count, num_samples, width, box_width)
    _find(batch * count, points, boxes, packed(lengths), empty, indices, *sizes, margin, _FOURS)
    _copy(
        *(batch * count * ceil_div(num_samples, 32), points, features.contiguous(), boxes),
        *(indices, pooled, *sizes, features.shape[2], canonical, _BLOCK),
        num_warps=1,
    )


@Kernel
def _find(
    points,
    boxes,
    lengths,
    empty,
    indices,
    size: tl.int32,
    count: tl.int32,
    samples: tl.int32,
    width: tl.int32,
    box_width: tl.int64,
    margin: tl.float64,
    FOURS: tl.constexpr,
):
    """Write the indices of a box's first points, and repeat them."""
    scene = (tl.program_id(0) // count).to(tl.int64)
    program = tl.program_id(0).to(tl.int64)
    points += scene * size * width
    indices += program * samples
    box = load_container(boxes + program * box_width, True, margin)
    length = valid_rows(lengths, scene, size)

    runs = tl.reshape(tl.arange(0, 4 * FOURS), (1, FOURS, 4))
    step = tl.arange(0, 128)[:, None, None] + 128 * runs
    found, done = 0, 0
    while (done < length) & (found < samples):
        row = points + tl.minimum(step, length - done - 1) * width  # cheaper than masked loads
        inside = holds(box, tl.load(row), tl.load(row + 1), tl.load(row + 2))
        inside &= step < length - done
        before, hits = _count(inside)
        tl.store(indices + found + before, done + step, inside & (before < samples - found))
        found += hits
        points += 512 * FOURS * width
        done += 512 * FOURS
    tl.store(empty + program, found == 0)
    tl.debug_barrier()

    done = found
    while done < samples:
        slot = done + tl.arange(0, 512)
        index = tl.load(indices + slot % tl.maximum(found, 1), found > 0, -1)
        tl.store(indices + slot, index, slot < samples)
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
    boxes,
    indices,
    pooled,
    size: tl.int32,
    count: tl.int32,
    samples: tl.int32,
    width: tl.int32,
    box_width: tl.int64,
    channels: tl.int32,
    CANONICAL: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """A warp writes 32 rows. It walks them as one flat run, whole cache lines at any width."""
    bands = tl.cdiv(samples, 32)
    box, top = tl.program_id(0) // bands, tl.program_id(0) % bands * 32
    scene, row = (box // count).to(tl.int64), box.to(tl.int64) * samples + top
    lane, rows, stride = tl.arange(0, 32), tl.minimum(samples - top, 32), 3 + channels
    pooled += row * stride
    index = tl.load(indices + row + lane, lane < rows, -1).to(tl.int32)
    point = load_points(points + (scene * size + index) * width, index >= 0)
    if CANONICAL:
        point = localise(load_container(boxes + box.to(tl.int64) * box_width, True, 0), *point[:3])
    for axis in tl.static_range(3):
        tl.store(pooled + lane * stride + axis, tl.where(index >= 0, point[axis], 0), lane < rows)

    features += scene * size * channels
    offset = tl.arange(0, BLOCK)
    left = tl.where(channels > 0, rows * stride, 0)
    done = 0
    while done < left:
        place = done % stride + offset
        slot = ((place + 0.5) * (1.0 / stride)).to(tl.int32)  # exact below a million channels
        channel = place - slot * stride - 3
        slot += done // stride
        wanted = (channel >= 0) & (slot < rows)
        source = tl.gather(index, slot & 31, 0)
        value = tl.load(
            features + source.to(tl.int64) * channels + channel, wanted & (source >= 0), 0
        )
        tl.store(pooled + done + offset, value, wanted, eviction_policy=_EVICT)
        done += BLOCK
