"""Neighbour search on a GPU, with a warp for each query.

Both searches want the k points with the lowest keys: indices within the ball, or distances. The
warp keeps its k best in registers. It opens groups, and the tiles in them, from the lowest key
that each could hold, until none could beat the worst of those k. A ball too large for the
registers, in a small cloud, or in one that `probe` spares the tiles, is listed in index order
instead. Many balls in small clouds go to `sweep`.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.listing import finish_list, list_first, shift, walk
from ...._geometry.gpu.points import load_points, squared
from ...._geometry.gpu.tiles import gap, load_bounds, load_tile, make_tiles, tree_of
from ...._primitives.gpu.batches import extent_of
from ...._runtime.gpu.jit import Kernel, power_of_two
from ...._runtime.gpu.lanes import INF, as_integer, first, root
from .. import portable
from .probe import probe
from .queries import Clouds, flat, holds, in_ball, load_query, meets, padded
from .sweep import suits_sweep, sweep

# Sorting into tiles takes as long as comparing this many pairs, or as one warp takes to walk this
# many points.
_FEW_PAIRS, _FEW_POINTS = 2**27, 8192
MOST_NEAREST = 1024  # more do not fit in registers, so array code sorts all the distances
_LARGE_BALL = 256  # more points than this are collected in index order, not kept in registers
_NONE = tl.constexpr(2**31 - 1)  # above every index


class Best(NamedTuple):
    """The points kept so far, and the one that is next to go."""

    keys: Any
    rows: Any
    worst_key: Any
    worst_row: Any


def search_ball(
    points: Tensor,
    queries: Tensor,
    lengths: Tensor | None,
    query_lengths: Tensor | None,
    radius: float,
    min_radius: float,
    k: int,
    indices: Tensor,
    count: Tensor,
) -> None:
    _ball(padded(points, queries, lengths, query_lengths), radius, min_radius, k, indices, count)


def search_flat_ball(
    points: Tensor, queries: Tensor, offsets: Tensor, query_offsets: Tensor, *rest: Any
) -> None:
    _ball(flat(points, queries, offsets, query_offsets), *rest)


def search_nearest(
    points: Tensor,
    queries: Tensor,
    lengths: Tensor | None,
    query_lengths: Tensor | None,
    k: int,
    indices: Tensor,
    distances: Tensor,
) -> None:
    if k > MOST_NEAREST:
        clouds = points.detach(), queries.detach(), lengths, query_lengths
        portable.search_nearest(*clouds, k, indices, distances)
    else:
        _nearest(padded(points, queries, lengths, query_lengths), k, indices, distances)


def search_flat_nearest(
    points: Tensor,
    queries: Tensor,
    offsets: Tensor,
    query_offsets: Tensor,
    k: int,
    indices: Tensor,
    distances: Tensor,
) -> None:
    if k > MOST_NEAREST:
        clouds = points.detach(), queries.detach(), offsets, query_offsets
        portable.search_flat_nearest(*clouds, k, indices, distances)
    else:
        _nearest(flat(points, queries, offsets, query_offsets), k, indices, distances)


def _ball(
    clouds: Clouds, radius: float, min_radius: float, k: int, indices: Tensor, count: Tensor
) -> None:
    small = _small(clouds)
    if not small and suits_sweep(clouds):
        sweep(clouds, radius, min_radius, k, indices, count)
        return
    listed = small or k > _LARGE_BALL
    tiled = None if listed or clouds.offsets is not None else probe(clouds, radius, min_radius, k)
    tiles = _tiles(clouds if tiled is None else clouds._replace(lengths=tiled), not small)
    arrays, scalars = (*clouds, indices, count, *tiles), (*clouds.sizes, k, radius, min_radius)
    options = {"num_warps": 1, "enable_fp_fusion": False}
    if listed:
        _list_ball(clouds.total, *arrays, *scalars, **options)
    else:
        _search(clouds.total, *arrays, tiled, *scalars, True, max(power_of_two(k), 32), **options)


def _nearest(clouds: Clouds, k: int, indices: Tensor, distances: Tensor) -> None:
    _search(
        clouds.total,
        *(*clouds, indices, distances, *_tiles(clouds, not _small(clouds)), None),
        *(*clouds.sizes, k, 0.0, 0.0, False, max(power_of_two(k), 32)),
        num_warps=1,
        enable_fp_fusion=False,
    )


def _small(clouds: Clouds) -> bool:
    """Any cloud of a flat batch may be as large as the whole."""
    size = clouds.points.shape[1]
    return size <= _FEW_POINTS and size * clouds.total <= _FEW_PAIRS


def _tiles(clouds: Clouds, wanted: bool) -> tuple[Any, ...]:
    if wanted:
        return make_tiles(clouds.points, clouds.lengths, 32, clouds.offsets)[2:]
    return (None,) * 4


@Kernel
def _list_ball(
    points,
    queries,
    lengths,
    query_lengths,
    offsets,
    query_offsets,
    indices,
    counts,
    xyz,
    index,
    bounds,
    earliest,
    clouds: tl.int32,
    size: tl.int32,
    width: tl.int64,
    count: tl.int32,
    query_width: tl.int64,
    k: tl.int32,
    radius: tl.float64,
    min_radius: tl.float64,
):
    """Without tiles, it walks the cloud until the ball is full."""
    program, radii = tl.program_id(0), (radius, min_radius)
    scene, real, query = load_query(
        queries, query_lengths, query_offsets, program, clouds, count, query_width, radii
    )
    cloud = extent_of(lengths, offsets, scene, size)
    length = tl.where(real, cloud.length, 0)
    indices += tl.program_id(0).to(tl.int64) * k
    points += cloud.first * width
    if xyz is None:
        found = walk(query, points, length, width, indices, k, holds)
    else:
        tree = tree_of(xyz, index, bounds, earliest, offsets, scene, size, 32)
        found = list_first(query, points, length, width, tree, indices, k, holds, meets)
    if offsets is not None:
        tl.debug_barrier()
        shift(indices, found, cloud.base)
    finish_list(indices, counts, found, k)


@Kernel
def _search(
    points,
    queries,
    lengths,
    query_lengths,
    offsets,
    query_offsets,
    indices,
    extras,
    xyz,
    index,
    bounds,
    earliest,
    tiled,
    clouds: tl.int32,
    size: tl.int32,
    width: tl.int64,
    count: tl.int32,
    query_width: tl.int64,
    k: tl.int32,
    radius: tl.float64,
    min_radius: tl.float64,
    BALL: tl.constexpr,
    SLOTS: tl.constexpr,
):
    """`extras` are the counts of balls, or distances. Without tiles, it tries every point."""
    program, radii = tl.program_id(0), (radius, min_radius)
    scene, real, query = load_query(
        queries, query_lengths, query_offsets, program, clouds, count, query_width, radii
    )
    cloud = extent_of(lengths, offsets, scene, size)
    if tiled is not None:  # noqa: SIM102  # only this condition is a constant
        if tl.load(tiled + scene) == 0:
            own, length = indices + program.to(tl.int64) * k, tl.where(real, cloud.length, 0)
            listed = walk(query, points + cloud.first * width, length, width, own, k, holds)
            finish_list(own, extras, listed, k)
            return
    # A key is an index or a distance's bits. Vacant slots have distinct keys above all those.
    slot = tl.arange(0, SLOTS)
    vacant = _NONE - 2 * SLOTS if BALL else as_integer(tl.full((), INF, query.x.dtype)) + 1
    best = Best(tl.where(slot < k, vacant + slot, -1), slot, vacant + k - 1, k - 1)
    if real:
        if xyz is None:
            length, done = cloud.length, 0
            while done < length:
                row = done + tl.arange(0, 32)
                x, y, z, whole = load_points(points + (cloud.first + row) * width, row < length)
                best = _offer(best, query, x, y, z, row, whole, BALL)
                done += 32
        else:
            tree = tree_of(xyz, index, bounds, earliest, offsets, scene, size, 32)
            best = _descend(best, query, tree, BALL)

    keys, rows = best.keys, best.rows
    found = tl.sum(((slot < k) & (keys < vacant)).to(tl.int32), 0)
    keys = tl.where(keys < vacant, keys, -1)
    ranked_keys, ranked_rows = tl.full((SLOTS,), -1, keys.dtype), tl.full((SLOTS,), -1, tl.int32)
    left = found
    while left > 0:
        left -= 1
        key, row, chosen = _worst(keys, rows, BALL)
        keys = tl.where(chosen, -1, keys)
        ranked_keys = tl.where(slot == left, key, ranked_keys)
        ranked_rows = tl.where(slot == left, cloud.base + row, ranked_rows)

    out = tl.program_id(0).to(tl.int64) * k + slot
    if BALL:
        leader = tl.sum(tl.where(slot == 0, ranked_rows, 0), 0)
        tl.store(indices + out, tl.where(slot < found, ranked_rows, leader), slot < k)
        tl.store(extras + tl.program_id(0), found)
    else:
        distance = tl.where(slot < found, ranked_keys.to(query.x.dtype, bitcast=True), INF)
        tl.store(indices + out, ranked_rows, slot < k)
        tl.store(extras + out, root(distance), slot < k)


@triton.jit
def _descend(best, query, tree, BALL: tl.constexpr):
    """Offer the points of every tile that could hold a better one, taking groups 32 at a time."""
    tiles, nodes = tree.tiles, tree.nodes
    lane = tl.arange(0, 32)
    span = tl.cdiv(nodes - tiles, 32) * 32
    start, done = 0, 0
    if not BALL and span > 32:  # begin with the nearest group, which rules out most others
        nearest = tl.max(best.keys, 0)
        while done < span:
            least = tl.min(_lowest_keys(best, query, tree, tiles + done + lane, nodes, BALL), 0)
            start, nearest = tl.where(least < nearest, done, start), tl.minimum(least, nearest)
            done += 32
        done = 0
    while done < span:
        base = start + done - tl.where(start + done < span, 0, span)
        group_keys = _lowest_keys(best, query, tree, tiles + base + lane, nodes, BALL)
        group_keys, key, group = _pop(group_keys)
        while key <= best.worst_key:
            tile_keys = _lowest_keys(best, query, tree, 32 * (base + group) + lane, tiles, BALL)
            tile_keys, key, tile = _pop(tile_keys)
            while key <= best.worst_key:
                slot = 32 * (32 * (base + group) + tile) + lane
                x, y, z = load_tile(tree.xyz, slot, tree.slots)
                best = _offer(best, query, x, y, z, tl.load(tree.rows + slot), x == x, BALL)
                tile_keys, key, tile = _pop(tile_keys)
            group_keys, key, group = _pop(group_keys)
        done += 32
    return best


@triton.jit
def _lowest_keys(best, query, tree, node, end, BALL: tl.constexpr):
    """For tiles or groups: no point in one has a lower key."""
    bounds = load_bounds(tree.bounds, node, tree.nodes)
    distance = gap(bounds, query.x, query.y, query.z)
    useful = (node < end) & (bounds.low_x <= bounds.high_x)
    if BALL:
        return tl.load(
            tree.earliest + node, useful & ((distance == 0) | (distance < query.outer)), _NONE
        )
    else:
        return _contenders(
            best, as_integer(distance), tl.load(tree.earliest + node, useful), useful
        )


@triton.jit
def _contenders(best, keys, rows, real):
    """Distances' keys, less those that lose to the worst kept point on a tie."""
    return tl.where(
        real & ((keys != best.worst_key) | (rows < best.worst_row)), keys, _highest(keys)
    )


@triton.jit
def _highest(keys):
    return tl.full((), 2 ** (keys.dtype.primitive_bitwidth - 1) - 1, keys.dtype)


@triton.jit
def _pop(keys):
    """32 keys without their lowest, that key, and its lane.

    The keys come first: Triton 3.4 crashes on a loop that carries a tensor last, and a scalar that
    only its condition reads.
    """
    lane = tl.arange(0, 32)
    key = tl.min(keys, 0)
    at = first(lane, keys == key, 32)
    return tl.where(lane == at, _highest(keys), keys), key, at


@triton.jit
def _offer(best, query, x, y, z, row, real, BALL: tl.constexpr):
    """Let each of 32 points that beats the worst kept one take its place."""
    keys, rows, worst_key, worst_row = best
    distance = squared(x - query.x, y - query.y, z - query.z)
    if BALL:
        offers = tl.where(real & in_ball(distance, query), row, _NONE)
        key = tl.min(offers, 0)
        while key < worst_key:
            keys = tl.where(keys == worst_key, key, keys)
            worst_key = tl.max(keys, 0)
            key = first(offers, offers > key, _NONE)
    else:
        offers = _contenders(best, as_integer(distance), row, real)
        key = tl.min(offers, 0)
        while key <= worst_key:
            taken = first(row, offers == key, _NONE)
            replaced = (keys == worst_key) & (rows == worst_row)
            replaced &= (key < worst_key) | (taken < worst_row)
            keys, rows = tl.where(replaced, key, keys), tl.where(replaced, taken, rows)
            worst_key, worst_row, _ = _worst(keys, rows, BALL)
            offers = tl.where(row == taken, _highest(keys), offers)
            key = tl.min(offers, 0)
    return Best(keys, rows, worst_key, worst_row)


@triton.jit
def _worst(keys, rows, BALL: tl.constexpr):
    """The highest key, the highest row that has it, and which slot that is."""
    key = tl.max(keys, 0)
    if BALL:
        return key, key, keys == key
    else:
        row = tl.max(tl.where(keys == key, rows, -1), 0)
        return key, row, (keys == key) & (rows == row)
