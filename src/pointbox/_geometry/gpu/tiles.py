"""Cuts clouds into compact tiles on a GPU, by sorting them along a Hilbert curve.

A program takes one group of points: first to give each its place on the curve, and after the sort
to copy and bound that group's tiles.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._primitives.gpu.batches import (
    block_of,
    blocks_before,
    count_blocks,
    count_clouds,
    extent_of,
)
from ..._primitives.gpu.sort import highest_first
from ..._runtime.gpu.jit import Kernel
from ..._runtime.gpu.lanes import INF, clamp, nan_like
from .points import load_points, squared

# Up to this many points, a grid of 1,024 cells a side is fine enough, and its codes sort twice as
# fast as those of a million cells a side.
_COARSE = 2**17
GROUP = tl.constexpr(1024)  # points in a group of tiles
_SAMPLE = tl.constexpr(64)  # points that place the grid


class Tiles(NamedTuple):
    """Sorted clouds, with `total` tiles and `groups` groups of tiles in all.

    The arrays hold one cloud after another. Their shapes below are those of one cloud's part.
    """

    total: int
    groups: int
    xyz: Tensor
    """``(3, tiles * tile)``. NaN for non-finite points and padding, which come last."""
    rows: Tensor
    """``(tiles * tile,)`` int32: each point's row in its cloud, or beyond the cloud's end."""
    bounds: Tensor
    """``(6, tiles + groups)``: the lowest x, y, z and the highest, of tiles and of groups."""
    earliest: Tensor
    """``(tiles + groups,)`` int32: the lowest index in each."""


class Bounds(NamedTuple):
    """The corners of some tiles or groups."""

    low_x: Any
    low_y: Any
    low_z: Any
    high_x: Any
    high_y: Any
    high_z: Any


class Tree(NamedTuple):
    """One cloud's `Tiles`, and how many slots, tiles, and tiles and groups it has."""

    xyz: Any
    rows: Any
    bounds: Any
    earliest: Any
    slots: Any
    tiles: Any
    nodes: Any


def make_tiles(
    points: Tensor, lengths: Tensor | None, tile: int, offsets: Tensor | None = None
) -> Tiles:
    """Tiles of `tile` points, a power of two, from a contiguous batch that is not empty.

    A flat batch is ``(1, N, 3)``, with `rising` offsets.
    """
    (batch, size, width), clouds = points.shape, count_clouds(points, offsets)
    coarse = size <= _COARSE
    codes = points.new_empty((batch, size), dtype=torch.int32 if coarse else torch.int64)
    total, groups = (count_blocks(offsets, clouds, size, step) for step in (tile, GROUP.value))
    given, sizes = (points, lengths, offsets), (clouds, size, width)
    _encode(groups, *given, codes, *sizes, 10 if coarse else 20, num_warps=8)
    order = highest_first(codes, lengths, offsets)
    arrays = (
        points.new_empty(3 * total * tile),
        points.new_empty(total * tile, dtype=torch.int32),
        points.new_empty(6 * (total + groups)),
        points.new_empty(total + groups, dtype=torch.int32),
    )
    _cut(groups, *given, order, *arrays, *sizes, tile, num_warps=8)
    return Tiles(total, groups, *arrays)


@triton.jit
def tree_of(xyz, rows, bounds, earliest, offsets, scene, size, TILE: tl.constexpr):
    """One cloud's part of `Tiles`."""
    before = blocks_before(offsets, scene, size, TILE)
    nodes_before = before + blocks_before(offsets, scene, size, GROUP)
    size = extent_of(None, offsets, scene, size).size
    tiles = tl.cdiv(size, TILE)
    return Tree(
        xyz + 3 * TILE * before,
        rows + TILE * before,
        bounds + 6 * nodes_before,
        earliest + nodes_before,
        TILE * tiles.to(tl.int64),
        tiles,
        tiles + tl.cdiv(size, GROUP),
    )


@triton.jit
def load_tile(xyz, slot, slots):
    """The points at `slot` of one cloud's `Tiles.xyz`, which has `slots` in all."""
    return tl.load(xyz + slot), tl.load(xyz + slots + slot), tl.load(xyz + slots + slots + slot)


@triton.jit
def load_bounds(bounds, node, nodes):
    """Some tiles' or groups' bounds, from one cloud's `Tiles.bounds`, which has `nodes` in all."""
    row = bounds + clamp(node, 0, nodes - 1)
    return Bounds(
        tl.load(row),
        tl.load(row + nodes),
        tl.load(row + 2 * nodes),
        tl.load(row + 3 * nodes),
        tl.load(row + 4 * nodes),
        tl.load(row + 5 * nodes),
    )


@triton.jit
def gap(bounds, x, y, z):
    """A squared distance that is at most that of any point within the bounds, to the last bit."""
    return squared(
        tl.maximum(tl.maximum(bounds.low_x - x, x - bounds.high_x), 0),
        tl.maximum(tl.maximum(bounds.low_y - y, y - bounds.high_y), 0),
        tl.maximum(tl.maximum(bounds.low_z - z, z - bounds.high_z), 0),
    )


@Kernel
def _encode(
    points,
    lengths,
    offsets,
    codes,
    clouds: tl.int32,
    size: tl.int32,
    width: tl.int64,
    LEVELS: tl.constexpr,
):
    """Each point's place on the curve. The grid spans four times the bulk of a sample."""
    scene, group = block_of(offsets, clouds, size, tl.program_id(0), GROUP)
    first, size, length, _ = extent_of(lengths, offsets, scene, size)
    point = group * GROUP + tl.arange(0, GROUP)
    if group * GROUP >= length:
        tl.store(codes + first + point, -1, point < size)
        return
    points += first * width
    # Steps of the golden ratio stay out of phase with a scanner's rings.
    row = ((tl.arange(0, _SAMPLE) * 40503 % 65536).to(tl.int64) * length) >> 16
    x, y, z, real = load_points(points + row * width, row < length)
    middle_x, extent_x = _bulk(x, real)
    middle_y, extent_y = _bulk(y, real)
    middle_z, extent_z = _bulk(z, real)
    scale = 0.25 / tl.maximum(tl.maximum(extent_x, extent_y), tl.maximum(extent_z, 1e-30))

    x, y, z, real = load_points(points + point * width, point < length)
    code = _hilbert(
        _cell((x - middle_x) * scale, LEVELS),
        _cell((y - middle_y) * scale, LEVELS),
        _cell((z - middle_z) * scale, LEVELS),
        tl.zeros((GROUP,), codes.dtype.element_ty),
        LEVELS,
    )
    tl.store(codes + first + point, tl.where(real, code, -1), point < size)


@triton.jit
def _bulk(x, real):
    """The middle and the extent of the real values, less a sixteenth at each end."""
    spare = tl.sum(real.to(tl.int32), 0) // 16
    below = tl.sum((real[:, None] & (x[:, None] <= x[None, :])).to(tl.int32), 0)
    above = tl.sum((real[:, None] & (x[:, None] >= x[None, :])).to(tl.int32), 0)
    low = tl.min(tl.where(real & (below > spare), x, INF), 0)
    high = tl.max(tl.where(real & (above > spare), x, -INF), 0)
    return 0.5 * low + 0.5 * high, high - low


@triton.jit
def _cell(offset, LEVELS: tl.constexpr):
    # Off centre, so that the curve's coarsest cut does not run along the ground.
    return clamp((offset + 0.45) * (1 << LEVELS), 0, (1 << LEVELS) - 1).to(tl.int32)


@triton.jit
def _hilbert(x, y, z, code, LEVELS: tl.constexpr):
    """At each level, note the octant and turn the finer levels to suit it. That is a Gray code."""
    for step in range(LEVELS):
        level = LEVELS - 1 - step
        finer = (1 << level) - 1
        in_x, in_y, in_z = (x >> level) & 1, (y >> level) & 1, (z >> level) & 1
        code = (code << 3) | (in_x << 2) | (in_y << 1) | in_z
        x ^= finer * in_x
        swap = (x ^ y) & finer * (1 - in_y)
        x, y = x ^ swap ^ finer * in_y, y ^ swap
        swap = (x ^ z) & finer * (1 - in_z)
        x, z = x ^ swap ^ finer * in_z, z ^ swap
    for step in tl.static_range(5 if LEVELS <= 10 else 6):
        code ^= code >> (1 << step)
    return code


@Kernel
def _cut(
    points,
    lengths,
    offsets,
    order,
    xyz,
    index,
    bounds,
    earliest,
    clouds: tl.int32,
    size: tl.int32,
    width: tl.int64,
    TILE: tl.constexpr,
):
    """Copy one group's points in the curve's order, and bound them."""
    scene, group = block_of(offsets, clouds, size, tl.program_id(0), GROUP)
    tree = tree_of(xyz, index, bounds, earliest, offsets, scene, size, TILE)
    first, size, length, _ = extent_of(lengths, offsets, scene, size)
    tile = group * (GROUP // TILE) + tl.arange(0, GROUP // TILE)
    slot = tile[:, None] * TILE + tl.arange(0, TILE)[None, :]
    row = tl.load(order + first + slot, slot < size, size).to(tl.int32)
    tl.store(tree.rows + slot, row, slot < tree.slots)
    _store_least(tree.earliest, row, 1, tile, tree, group)
    point = load_points(points + (first + row) * width, row < length)
    for axis in tl.static_range(3):
        x = point[axis]
        out = tree.xyz + axis * tree.slots + slot
        tl.store(out, tl.where(point.real, x, nan_like(x)), slot < tree.slots)
        low = tree.bounds + axis * tree.nodes
        _store_least(low, tl.where(point.real, x, INF), 1, tile, tree, group)
        _store_least(low + 3 * tree.nodes, tl.where(point.real, -x, INF), -1, tile, tree, group)


@triton.jit
def _store_least(row, values, sign, tile, tree, group):
    least = tl.min(values, 1)
    tl.store(row + tile, sign * least, tile < tree.tiles)
    tl.store(row + tree.tiles + group, sign * tl.min(least, 0), tree.tiles + group < tree.nodes)
