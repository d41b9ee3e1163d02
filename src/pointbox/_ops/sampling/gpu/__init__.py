"""Furthest point sampling on a GPU.

For a small job, one program holds a cloud in registers and makes its picks one at a time. Large
jobs go to `parallel`. Only the GPU knows the sizes in a flat batch, so both may be launched,
and each cloud is then taken by the one that suits it.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.points import load_points, squared
from ...._primitives.gpu.batches import count_clouds, extent_of, rising
from ...._runtime.gpu.jit import Kernel, packed, power_of_two
from ...._runtime.gpu.lanes import INF, as_integer, first, root
from .parallel import NOT_FINITE, SPENT, Job, first_pick, sample_in_parallel

# For clouds of up to so many points: the warps that hold one in registers, and the microseconds
# that a pick then takes at most on an H100. More warps shorten its arithmetic and lengthen
# its reduction.
_ONE_BY_ONE = {
    128: (1, 0.17),
    256: (1, 0.2),
    512: (1, 0.23),
    1024: (4, 0.24),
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
    job = Job(points.contiguous(), packed(lengths), None, None, packed(starts), indices, distances)
    _sample(job, start, num_samples, points.shape[1], num_samples)


def sample_flat_points(
    points: Tensor,
    offsets: Tensor,
    slots: Tensor | None,
    starts: Tensor | None,
    start: int,
    num_samples: int,
    indices: Tensor,
    distances: Tensor,
) -> None:
    size, clouds = points.shape[0], offsets.shape[0] - 1
    edges = rising(offsets, size, slots, num_samples)
    job = Job(points.contiguous()[None], None, *edges, packed(starts), indices, distances)
    usual = min(3 * size // (2 * clouds), size)  # allows for clouds above the mean
    _sample(job, start, num_samples, usual, min(indices.numel() // clouds, usual))


def _sample(job: Job, start: int, samples: int, usual_size: int, usual_samples: int) -> None:
    (_, size, width), clouds = job.points.shape, count_clouds(job.points, job.offsets)
    block = max(power_of_two(usual_size), 128)
    warps, each = _ONE_BY_ONE.get(block, (0, math.inf))
    parallel = _PARALLEL + _PARALLEL_EACH * usual_size * min(clouds, _MANY_CLOUDS)
    if not warps or usual_samples * each > parallel:
        sample_in_parallel(job, start, samples, 0)
        return
    scalars = (size, start, samples, width, block, warps)
    _one_by_one(clouds, *job, *scalars, num_warps=warps, enable_fp_fusion=False)
    if size > block:
        sample_in_parallel(job, start, samples, block + 1)


@Kernel
def _one_by_one(
    points,
    lengths,
    offsets,
    slots,
    starts,
    indices,
    distances,
    size: tl.int32,
    start: tl.int32,
    samples: tl.int32,
    width: tl.int32,
    BLOCK: tl.constexpr,
    WARPS: tl.constexpr,
):
    """One program a cloud. A point's key is the bits of its squared distance from the picks."""
    scene = tl.program_id(0).to(tl.int64)
    top, size, length, base = extent_of(lengths, offsets, scene, size)
    slot, samples, _, _ = extent_of(None, slots, scene, samples)
    if offsets is not None:
        samples, length = tl.where(size <= BLOCK, samples, 0), tl.minimum(length, BLOCK)
    points += top * width
    point = tl.arange(0, BLOCK)
    x, y, z, real = load_points(points + point * width, point < length)
    x, y, z = tl.where(real, x, 0), tl.where(real, y, 0), tl.where(real, z, 0)
    key = as_integer(tl.full((BLOCK,), INF, x.dtype))
    key = tl.where(real, key, tl.where(point < length, NOT_FINITE, SPENT))

    indices, distances = indices + slot, distances + slot
    best = tl.max(key, 0)
    pick, done = first_pick(points, starts, scene, start, length, width), 0
    while (done < samples) & (best > 0):
        px, py, pz, _real = load_points(points + pick * width, best > 0)
        tl.store(indices + done, base + pick)
        tl.store(distances + done, root(best.to(x.dtype, bitcast=True)))
        key = tl.minimum(key, as_integer(squared(x - px, y - py, z - pz)))
        best, pick = _furthest(key, BLOCK, WARPS)
        done += 1

    # Repeats, non-finite points and padding are left. Only now must picks be told from repeats.
    tl.debug_barrier()
    unmarked = tl.where(done < samples, done, 0)
    while unmarked > 0:
        unmarked -= 1
        key = tl.where(point == (tl.load(indices + unmarked) - base).to(tl.int32), SPENT, key)
    while done < samples:
        best, pick = _furthest(key, BLOCK, WARPS)
        tl.store(indices + done, tl.where(best == SPENT, -1, base + pick))
        tl.store(distances + done, 0)
        key = tl.where(point == pick, SPENT, key)
        done += 1


@triton.jit
def _furthest(key, BLOCK: tl.constexpr, WARPS: tl.constexpr):
    """The highest key and its first point: in each thread, then each warp, then among the warps."""
    shape: tl.constexpr = (BLOCK // (32 * WARPS), WARPS, 32)
    key, point = tl.reshape(key, shape), tl.reshape(tl.arange(0, BLOCK), shape)
    thread_best = tl.max(key, 0)
    thread_pick = first(point, key == thread_best[None, :, :], BLOCK)
    warp_best = tl.max(thread_best, 1)
    warp_pick = tl.min(tl.where(thread_best == warp_best[:, None], thread_pick, BLOCK), 1)
    if key.dtype == tl.int32:  # both fit in one word, which spares the warps a second exchange
        both = tl.max((warp_best.to(tl.int64) << 32) | (BLOCK - warp_pick), 0)
        return (both >> 32).to(tl.int32), BLOCK - both.to(tl.int32)
    else:
        best = tl.max(warp_best, 0)
        return best, first(warp_pick, warp_best == best, BLOCK)
