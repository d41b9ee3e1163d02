"""Exact furthest point sampling by the whole GPU at once: the launches around `picking`.

A warp resets each tile. Then as many warps as can run at once share the tiles out, and find the
radius at which each point is picked. A sort by that radius gives the order.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.points import load_points
from ...._geometry.gpu.tiles import make_tiles
from ...._primitives.gpu.batches import block_of, count_blocks, count_clouds, extent_of
from ...._primitives.gpu.sort import highest_first
from ...._runtime.gpu.jit import Kernel, power_of_two, processors, registers
from ...._runtime.gpu.lanes import INF, as_integer, clamp, first, root
from .picking import allocate, find_cloud, list_first_pick, reset_tile, visit

NOT_FINITE = tl.constexpr(-1)
"""The key of a non-finite point. Keys order the points; a finite one's is its radius's bits."""
SPENT = tl.constexpr(-2)
"""The key of a row that cannot be picked."""

# A tile makes its picks one after another, so small tiles finish sooner, until there are more of
# them than warps. Tiles grow from 32 to 256 points to keep their number down to this.
_TILES = 2048
_WARPS_PER_PROCESSOR = 16  # all are resident at once on any GPU, given the next limit
_REGISTERS = 128


class Job(NamedTuple):
    """A call's contiguous arrays. The kernels take them in this order."""

    points: Tensor
    lengths: Tensor | None
    offsets: Tensor | None
    slots: Tensor | None
    """The offsets of the results, if they are flat too."""
    starts: Tensor | None
    indices: Tensor
    distances: Tensor


def sample_in_parallel(job: Job, start: int, samples: int, least: int) -> None:
    """Fill the results. Of a flat batch, only those of clouds with at least `least` points."""
    points, lengths, offsets, slots, starts, indices, distances = job
    (batch, size, width), clouds = points.shape, count_clouds(points, offsets)
    tile = min(max(power_of_two(batch * size // max(_TILES, clouds)), 32), 256)
    tiles = make_tiles(points, lengths, tile, offsets)
    state = allocate(tiles, clouds)
    arrays = (tiles.xyz, tiles.rows, tiles.bounds, *state, lengths, offsets, slots)
    sizes = (clouds, size, samples, least)
    _begin(tiles.total, *arrays, points, starts, *sizes, start, width, tile, num_warps=1)
    keys = points.new_empty(
        (batch, size), dtype=torch.int32 if points.itemsize == 4 else torch.int64
    )
    _pick(
        min(tiles.total, processors(points) * _WARPS_PER_PROCESSOR or 1),
        *(*arrays, keys, *sizes, tiles.total, tile),
        num_warps=1,
        enable_fp_fusion=False,
        launch_cooperative_grid=True,  # all warps run at once, or the launch fails
        **registers(_REGISTERS),
    )
    order = highest_first(keys, None, offsets)
    programs = count_blocks(slots, clouds, samples, 256)
    _finish(programs, keys, order, offsets, slots, indices, distances, *sizes, 256)


@triton.jit
def first_pick(points, starts, scene, start, length, width):
    """The start, or the first finite point if that is not finite, or `length` if none is."""
    if starts is not None:
        start = clamp(tl.load(starts + scene), 0, length).to(tl.int32)
    pick = tl.maximum(tl.minimum(start, length - 1), 0)
    pick = tl.where(load_points(points + pick * width, length > 0).real, pick, length)
    done = 0
    while (pick == length) & (done < length):
        point = done + tl.arange(0, 128)
        pick = first(point, load_points(points + point * width, point < length).real, length)
        done += 128
    return pick


@triton.jit
def _find_tile(offsets, slots, clouds, size, samples, least, job, TILE: tl.constexpr):
    """A job's cloud and tile, and the picks wanted of that cloud: 0 if the job is to be skipped."""
    scene, tile = block_of(offsets, clouds, size, job, TILE)
    if offsets is not None:
        rows = extent_of(None, offsets, scene, size).size
        samples = extent_of(None, slots, scene, samples).size
        samples = tl.where((tile * TILE < rows) & (rows >= least), samples, 0)
    return scene, tile, samples


@Kernel
def _begin(
    xyz,
    index,
    bounds,
    reals,
    integers,
    lengths,
    offsets,
    slots,
    points,
    starts,
    clouds: tl.int32,
    size: tl.int32,
    samples: tl.int32,
    least: tl.int32,
    start: tl.int32,
    width: tl.int64,
    TILE: tl.constexpr,
):
    job = tl.program_id(0)
    scene, tile, wanted = _find_tile(offsets, slots, clouds, size, samples, least, job, TILE)
    if wanted > 0:
        cloud = find_cloud(xyz, index, bounds, reals, integers, offsets, scene, size, TILE)
        reset_tile(cloud, tile, TILE)
        if tile == 0:
            tl.debug_barrier()
            extent = extent_of(lengths, offsets, scene, size)
            own = points + extent.first * width
            pick = first_pick(own, starts, scene, start, extent.length, width)
            x, y, z, real = load_points(own + pick * width, pick < extent.length)
            list_first_pick(cloud, tl.where(real, pick, -1), x, y, z)


@Kernel
def _pick(
    xyz,
    index,
    bounds,
    reals,
    integers,
    lengths,
    offsets,
    slots,
    keys,
    clouds: tl.int32,
    size: tl.int32,
    samples: tl.int32,
    least: tl.int32,
    jobs: tl.int32,
    TILE: tl.constexpr,
):
    """Go round this warp's tiles until each is finished, and write their points' keys."""
    job, unfinished = tl.program_id(0), 0
    while job < jobs:
        picks = _find_tile(offsets, slots, clouds, size, samples, least, job, TILE)[2]
        unfinished += (picks > 0).to(tl.int32)
        job += tl.num_programs(0)
    job = tl.program_id(0)
    while unfinished > 0:
        scene, tile, wanted = _find_tile(offsets, slots, clouds, size, samples, least, job, TILE)
        cloud = find_cloud(xyz, index, bounds, reals, integers, offsets, scene, size, TILE)
        cursor = tl.load(cloud.cursors + tile, wanted > 0, -1)
        if cursor >= 0:
            cursor, radius = visit(cloud, tile, cursor, wanted, unfinished == 1, TILE)
            tl.store(cloud.cursors + tile, cursor)
            if cursor < 0:
                extent = extent_of(lengths, offsets, scene, size)
                slot = tile * TILE + tl.arange(0, TILE)
                row, x = tl.load(cloud.rows + slot), tl.load(cloud.xyz + slot)
                key = tl.where(x == x, as_integer(tl.abs(radius)), NOT_FINITE)
                top = as_integer(tl.full((), INF, radius.dtype)) + 1
                key = tl.where(row == tl.load(cloud.origin), top, key)
                key = tl.where(row < extent.length, key, SPENT)
                tl.store(keys + extent.first + row, key, row < extent.size)
                unfinished -= 1
            tl.debug_barrier()
        job += tl.num_programs(0)
        job = tl.where(job < jobs, job, tl.program_id(0))


@Kernel
def _finish(
    keys,
    order,
    offsets,
    slots,
    indices,
    distances,
    clouds: tl.int32,
    size: tl.int32,
    samples: tl.int32,
    least: tl.int32,
    BLOCK: tl.constexpr,
):
    """Turn the first sorted keys into indices and distances."""
    scene, block = block_of(slots, clouds, samples, tl.program_id(0), BLOCK)
    cloud, picks = extent_of(None, offsets, scene, size), extent_of(None, slots, scene, samples)
    slot = block * BLOCK + tl.arange(0, BLOCK)
    wanted = slot < tl.where(cloud.size >= least, picks.size, 0)
    row = tl.load(order + cloud.first + slot, wanted & (slot < cloud.size), 0)
    key = tl.load(keys + cloud.first + row, wanted & (slot < cloud.size), SPENT)
    dtype = distances.dtype.element_ty
    radius = clamp(key, 0, as_integer(tl.full((), INF, dtype))).to(dtype, bitcast=True)
    tl.store(indices + picks.first + slot, tl.where(key == SPENT, -1, cloud.base + row), wanted)
    tl.store(distances + picks.first + slot, root(radius), wanted)
