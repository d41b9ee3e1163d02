"""Ball query with a lane for each query, where queries are many and clouds are small.

A warp sweeps its cloud in index order, 32 points at a time. It skips those that all miss the box
around its queries, which is small where they lie together as the grid points of a proposal do.
Otherwise a rough table of all 32 x 32 distances tells each lane which points to test exactly.
"""

import triton
import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.boxes import words
from ...._geometry.gpu.points import load_points
from ...._geometry.gpu.tiles import Bounds
from ...._primitives.gpu.batches import extent_of
from ...._runtime.gpu.jit import Kernel, ceil_div
from ...._runtime.gpu.lanes import INF, anywhere, first, lowest_bit, word
from .queries import Clouds, Query, holds, load_query, meets

# It needs this many queries to fill the GPU, and this many for each point to beat the tiles.
_QUERIES, _QUERIES_PER_POINT = 2**15, 4
# The most points in the mean cloud, and in a flat batch, of which one cloud may have nearly all.
_MEAN_POINTS, _POINTS = 4096, 2**16
_NONE = tl.constexpr(2**31 - 1)


def suits_sweep(clouds: Clouds) -> bool:
    """Whether `sweep` is likely to be the quickest way."""
    batch, size, _ = clouds.points.shape
    small = size <= _POINTS and batch * size <= _MEAN_POINTS * clouds.sizes[0]
    return small and clouds.total >= max(_QUERIES, _QUERIES_PER_POINT * batch * size)


def sweep(
    clouds: Clouds, radius: float, min_radius: float, k: int, indices: Tensor, count: Tensor
) -> None:
    """Fill a ball query's results."""
    _sweep(
        *(ceil_div(clouds.total, 32), *clouds, indices, count),
        *(*clouds.sizes, clouds.total, k, radius, min_radius),
        num_warps=1,
        enable_fp_fusion=False,
    )


@Kernel
def _sweep(
    points,
    queries,
    lengths,
    query_lengths,
    offsets,
    query_offsets,
    indices,
    counts,
    clouds: tl.int32,
    size: tl.int32,
    width: tl.int64,
    count: tl.int32,
    query_width: tl.int64,
    total: tl.int32,
    k: tl.int32,
    radius: tl.float64,
    min_radius: tl.float64,
):
    row, radii = tl.program_id(0) * 32 + tl.arange(0, 32), (radius, min_radius)
    scenes, real, query = load_query(
        queries, query_lengths, query_offsets, row, clouds, count, query_width, radii
    )
    scenes = tl.where(real, scenes.to(tl.int32), _NONE)
    indices += row.to(tl.int64) * k
    found = tl.zeros((32,), tl.int32)
    scene = tl.min(scenes, 0)
    while scene < _NONE:
        cloud = extent_of(lengths, offsets, scene.to(tl.int64), size)
        room = tl.where(scenes == scene, k, 0)
        found = _sweep_cloud(
            points + cloud.first * width, width, cloud, query, indices, found, room
        )
        scene = first(scenes, scenes > scene, _NONE)

    tl.store(counts + row, found, row < total)
    tl.debug_barrier()
    leader, done = tl.load(indices, found > 0, -1), 0
    while done < k:
        slot = done + tl.arange(0, 16)[None, :]
        spare = (slot >= tl.where(row < total, found, k)[:, None]) & (slot < k)
        tl.store(indices[:, None] + slot, leader[:, None], spare)
        done += 16


@triton.jit
def _sweep_cloud(points, width, cloud, query, indices, found, room):
    """List one cloud's points, until each query has `found` as many as it has `room` for."""
    low_x, high_x = _span(query.x, room > 0)
    low_y, high_y = _span(query.y, room > 0)
    low_z, high_z = _span(query.z, room > 0)
    box = Bounds(low_x, low_y, low_z, high_x, high_y, high_z)
    done = 0
    while (done < cloud.length) & anywhere(found < room):
        point = done + tl.arange(0, 32)
        x, y, z, real = load_points(points + point * width, point < cloud.length)
        wanted = word(real & meets(Query(x, y, z, query.outer, query.inner), box))
        if wanted != 0:
            near = tl.where(found < room, _roughly_near(x, y, z, query) & wanted, 0)
            while anywhere(near != 0):
                at = done + lowest_bit(near)
                own = load_points(points + at * width, near != 0)
                hit = (near != 0) & holds(query, own.x, own.y, own.z)
                tl.store(indices + found, cloud.base + at, hit)
                found += hit.to(tl.int32)
                near = tl.where(found < room, near & (near - 1), 0)
        done += 32
    return found


@triton.jit
def _roughly_near(x, y, z, query):
    """For each query, a set of points that has all those in its ball, however these sums round."""
    dx, dy = x[:, None] - query.x[None, :], y[:, None] - query.y[None, :]
    dz = z[:, None] - query.z[None, :]
    return words(tl.fma(dz, dz, tl.fma(dy, dy, dx * dx)) <= 1.0001 * query.outer + 1e-36)


@triton.jit
def _span(x, chosen):
    return tl.min(tl.where(chosen, x, INF), 0), tl.max(tl.where(chosen, x, -INF), 0)
