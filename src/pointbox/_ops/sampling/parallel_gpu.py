"""Exact furthest point sampling by the whole GPU at once: the launches around `picking_gpu`.

A warp resets each tile. Then as many warps as can run at once share the tiles out, and find the
radius at which each point is picked. A sort by that radius gives the order.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.points import load_points
from ..._geometry.gpu.tiles import make_tiles
from ..._primitives.gpu.sort import highest_first
from ..._runtime.gpu.jit import Kernel, ceil_div, power_of_two, processors
from ..._runtime.gpu.lanes import INF, as_integer, clamp, first, root, valid_rows
from .picking_gpu import allocate, find_cloud, list_first_pick, reset_tile, visit

NOT_FINITE = tl.constexpr(-1)
"""The key of a non-finite point. Keys order the points; a finite one's is its radius's bits."""
SPENT = tl.constexpr(-2)
"""The key of a row that cannot be picked."""

# A tile makes its picks one after another, so small tiles finish sooner, until there are more of
# them than warps. Tiles grow from 32 to 256 points to keep their number down to this.
_TILES = 2048
_WARPS_PER_PROCESSOR = 16  # all are resident at once on any GPU, given the next limit
_REGISTERS = 128


def sample_in_parallel(
    points: Tensor,
    lengths: Tensor | None,
    starts: Tensor | None,
    start: int,
    indices: Tensor,
    distances: Tensor,
) -> None:
    """Fill `indices` and `distances` from contiguous arguments."""
    batch, size, width = points.shape
    samples = indices.shape[1]
    tile = min(max(power_of_two(batch * size // _TILES), 32), 256)
    tiles = make_tiles(points, lengths, tile)
    arrays = (tiles.xyz, tiles.rows, tiles.bounds, *allocate(tiles), lengths)
    jobs = batch * tiles.total
    _begin(jobs, *arrays, points, starts, size, start, width, tile, num_warps=1)
    keys = points.new_empty(
        (batch, size), dtype=torch.int32 if points.itemsize == 4 else torch.int64
    )
    _pick(
        min(jobs, processors(points) * _WARPS_PER_PROCESSOR or 1),
        *(*arrays, keys, size, jobs, samples, tile),
        num_warps=1,
        enable_fp_fusion=False,
        launch_cooperative_grid=True,  # all warps run at once, or the launch fails
        **({} if torch.version.hip else {"maxnreg": _REGISTERS}),
    )
    order = highest_first(keys)
    _finish(batch * ceil_div(samples, 256), keys, order, indices, distances, size, samples, 256)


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


@Kernel
def _begin(
    xyz,
    index,
    bounds,
    reals,
    integers,
    lengths,
    points,
    starts,
    size: tl.int32,
    start: tl.int32,
    width: tl.int64,
    TILE: tl.constexpr,
):
    count = tl.cdiv(size, TILE)
    scene, tile = (tl.program_id(0) // count).to(tl.int64), tl.program_id(0) % count
    cloud = find_cloud(xyz, index, bounds, reals, integers, scene, size, TILE)
    reset_tile(cloud, tile, TILE)
    if tile == 0:
        tl.debug_barrier()
        points += scene * size * width
        length = valid_rows(lengths, scene, size)
        pick = first_pick(points, starts, scene, start, length, width)
        x, y, z, real = load_points(points + pick * width, pick < length)
        list_first_pick(cloud, tl.where(real, pick, -1), x, y, z)


@Kernel
def _pick(
    xyz,
    index,
    bounds,
    reals,
    integers,
    lengths,
    keys,
    size: tl.int32,
    jobs: tl.int32,
    samples: tl.int32,
    TILE: tl.constexpr,
):
    """Go round this warp's tiles until each is finished, and write their points' keys."""
    count = tl.cdiv(size, TILE)
    job = tl.program_id(0)
    unfinished = tl.cdiv(jobs - job, tl.num_programs(0))
    while unfinished > 0:
        scene, tile = (job // count).to(tl.int64), job % count
        cloud = find_cloud(xyz, index, bounds, reals, integers, scene, size, TILE)
        cursor = tl.load(cloud.cursors + tile)
        if cursor >= 0:
            cursor, radius = visit(cloud, tile, cursor, samples, unfinished == 1, TILE)
            tl.store(cloud.cursors + tile, cursor)
            if cursor < 0:
                slot = tile * TILE + tl.arange(0, TILE)
                row, x = tl.load(cloud.rows + slot), tl.load(cloud.xyz + slot)
                key = tl.where(x == x, as_integer(tl.abs(radius)), NOT_FINITE)
                top = as_integer(tl.full((), INF, radius.dtype)) + 1
                key = tl.where(row == tl.load(cloud.origin), top, key)
                key = tl.where(row < valid_rows(lengths, scene, size), key, SPENT)
                tl.store(keys + scene * size + row, key, row < size)
                unfinished -= 1
            tl.debug_barrier()
        job += tl.num_programs(0)
        job = tl.where(job < jobs, job, tl.program_id(0))


@Kernel
def _finish(
    keys, order, indices, distances, size: tl.int32, samples: tl.int32, BLOCK: tl.constexpr
):
    """Turn the first sorted keys into indices and distances."""
    blocks = tl.cdiv(samples, BLOCK)
    scene = (tl.program_id(0) // blocks).to(tl.int64)
    slot = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    wanted = slot < samples
    row = tl.load(order + scene * size + slot, wanted)
    key = tl.load(keys + scene * size + row, wanted)
    dtype = distances.dtype.element_ty
    radius = clamp(key, 0, as_integer(tl.full((), INF, dtype))).to(dtype, bitcast=True)
    tl.store(indices + scene * samples + slot, tl.where(key == SPENT, -1, row), wanted)
    tl.store(distances + scene * samples + slot, root(radius), wanted)
