"""Furthest point sampling on a GPU.

For a small job, one program holds a cloud in registers and makes its picks one at a time. Large
jobs go to `parallel_gpu`.
"""

import math

import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.points import load_points, squared
from ..._runtime.gpu.jit import Kernel, packed, power_of_two
from ..._runtime.gpu.lanes import INF, as_integer, first, root, valid_rows
from .parallel_gpu import NOT_FINITE, SPENT, first_pick, sample_in_parallel

# For clouds of up to so many points: the warps that hold one in registers, and the microseconds
# that a pick then takes on an H100. More warps shorten its arithmetic and lengthen its reduction.
_ONE_BY_ONE = {
    128: (1, 0.17),
    256: (1, 0.2),
    512: (1, 0.27),
    1024: (4, 0.34),
    2048: (4, 0.41),
    4096: (4, 0.6),
    8192: (8, 1.0),
    16384: (16, 2.1),
}
# Picking in parallel takes about this many microseconds, and this many for each point, until the
# clouds are so many that they fill the GPU one by one too.
_PARALLEL, _PARALLEL_EACH, _MANY_CLOUDS = 200, 0.002, 128


def sample_points(
    points: Tensor,
    lengths: Tensor | None,
    starts: Tensor | None,
    start: int,
    num_samples: int,
    indices: Tensor,
    distances: Tensor,
) -> None:
    points, lengths, starts = points.contiguous(), packed(lengths), packed(starts)
    batch, size, width = points.shape
    block = max(power_of_two(size), 128)
    warps, each = _ONE_BY_ONE.get(block, (0, math.inf))
    if num_samples * each > _PARALLEL + _PARALLEL_EACH * size * min(batch, _MANY_CLOUDS):
        sample_in_parallel(points, lengths, starts, start, indices, distances)
        return
    _one_by_one(
        *(batch, points, lengths, starts, indices, distances),
        *(size, start, num_samples, width, block),
        num_warps=warps,
        enable_fp_fusion=False,
    )


@Kernel
def _one_by_one(
    points,
    lengths,
    starts,
    indices,
    distances,
    size: tl.int32,
    start: tl.int32,
    samples: tl.int32,
    width: tl.int32,
    BLOCK: tl.constexpr,
):
    """One program a cloud. A point's key is the bits of its squared distance from the picks."""
    scene = tl.program_id(0).to(tl.int64)
    points += scene * size * width
    length = valid_rows(lengths, scene, size)
    point = tl.arange(0, BLOCK)
    x, y, z, real = load_points(points + point * width, point < length)
    x, y, z = tl.where(real, x, 0), tl.where(real, y, 0), tl.where(real, z, 0)
    key = as_integer(tl.full((BLOCK,), INF, x.dtype))
    key = tl.where(real, key, tl.where(point < length, NOT_FINITE, SPENT))

    best = tl.max(key, 0)
    pick = tl.where(best < 0, 0, first_pick(points, starts, scene, start, length, width))
    done = 0
    while done < samples:
        px, py, pz, _ = load_points(points + pick * width, best >= 0)
        tl.store(indices + scene * samples + done, tl.where(best == SPENT, -1, pick))
        distance = root(tl.maximum(best, 0).to(x.dtype, bitcast=True))
        tl.store(distances + scene * samples + done, distance)
        key = tl.minimum(key, as_integer(squared(x - px, y - py, z - pz)))
        key = tl.where(point == pick, SPENT, key)
        best = tl.max(key, 0)
        pick = first(point, key == best, BLOCK)
        done += 1
