"""Furthest point sampling on a CPU: one pick at a time, visiting only the tiles it can change.

Each node of the tiles' tree knows its furthest point. A pick lowers no distance under a node whose
box is at least that far away. Rounding is monotonic, so the gap to a box, computed like a distance,
never exceeds the distance to a point in it, and the picks are those of the plain loop.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._core import simd_cpu as simd
from ..._core.numba_jit import Strided, helper, inline, kernel, length_of, optional
from ..._core.operator import Array
from ..._core.simd_cpu import LANES, load, maximum, minimum, store, where
from ..._core.threads import spread, threads_for
from ..._geometry import tiles_cpu
from ..._geometry.tiles_cpu import TILE, Tiles, is_finite

# The sort costs about as much as this many passes over all points, so fewer picks go without.
_PICKS_WORTH_A_SORT = 48
_NOBODY = 2**31 - 1


class _Nodes(NamedTuple):
    """The furthest point under each node."""

    squared: Array  # its squared distance from the picks
    index: Array  # its index in the cloud: the lowest, if several are as far


def sample_points(
    points: Array,
    lengths: Array | None,
    starts: Array | None,
    start: int,
    num_samples: int,
    indices: Array,
    distances: Array,
) -> None:
    batch, size, _ = points.shape
    arguments = (points, optional(lengths), optional(starts), start, indices, distances)

    def work(counter: Array) -> None:
        tiles = tiles_cpu.allocate(size, points.dtype)
        room = tiles.bounds.shape[1]
        nodes = _Nodes(np.empty(room, points.dtype), np.empty(room, np.int32))
        _sample_clouds(counter, tiles, nodes, *arguments)

    spread(work, threads_for(batch, batch * (20 * size + 150 * num_samples)))


@kernel
def _sample_clouds(
    counter: Array,
    tiles: Tiles,
    nodes: _Nodes,
    points: Strided,
    lengths: Strided,
    starts: Strided,
    start: int,
    indices: Array,
    distances: Array,
) -> None:
    wanted = indices.shape[1]
    while True:
        b = simd.next_job(counter)
        if b >= len(points):
            return
        cloud = points[b]
        length = length_of(lengths, b, len(cloud))
        count = tiles_cpu.fill(tiles, cloud, 0, length)
        done = 0
        if count:
            first = min(max(starts[b] if len(starts) else start, 0), length - 1)
            if not is_finite(cloud, first):
                first = tiles.index[0, 0]
            if wanted >= _PICKS_WORTH_A_SORT:
                tiles_cpu.sort(tiles, count)
            tiles_cpu.bound(tiles, count)
            done = _pick_distinct(tiles, nodes, count, cloud, first, indices[b], distances[b])
        if done < wanted:
            simd.clear(distances, (b, done), wanted - done)
            _pick_rest(cloud, length, indices[b], done, tiles.index)


@helper
def _pick_distinct(
    tiles: Tiles,
    nodes: _Nodes,
    count: int,
    cloud: Strided,
    pick: int,
    indices: Array,
    distances: Array,
) -> int:
    """Pick until there are enough, or no point is any distance away. Gives the number of picks."""
    xyz, index, bounds, queue = tiles.xyz, tiles.index, tiles.bounds, tiles.stack
    size, root = tiles_cpu.shape_of(count)
    for i in range(0, size * TILE, LANES):
        store(xyz, (3, i), math.inf)  # the spare row holds each point's squared distance
    for node in range((root + 1) * LANES):
        nodes.squared[node] = math.inf if node < size + root else 0
    indices[0], distances[0] = pick, math.inf

    for done in range(1, len(indices)):
        x, y, z = cloud[pick, 0], cloud[pick, 1], cloud[pick, 2]
        queue[0] = root
        head, tail = 0, 1
        while head < tail:
            first = queue[head] * LANES
            head += 1
            dx = maximum(maximum(load(bounds, (0, first)) - x, x - load(bounds, (3, first))), 0)
            dy = maximum(maximum(load(bounds, (1, first)) - y, y - load(bounds, (4, first))), 0)
            dz = maximum(maximum(load(bounds, (2, first)) - z, z - load(bounds, (5, first))), 0)
            furthest = load(nodes.squared, first)
            # The first pick visits every node, to find its furthest point.
            mask = simd.bits((dx * dx + dy * dy) + dz * dz < furthest if done > 1 else furthest > 0)
            while mask:
                node = first + simd.lowest_bit(mask)
                mask &= mask - 1
                if node < size:
                    nodes.squared[node], nodes.index[node] = _lower_tile(xyz, index, node, x, y, z)
                else:
                    queue[tail] = node - size
                    tail += 1
        for position in range(tail - 1, 0, -1):
            node = size + queue[position]
            nodes.squared[node], nodes.index[node] = _furthest_in_block(nodes, queue[position])
        squared, pick = _furthest_in_block(nodes, queue[0])
        if squared == 0:
            return done
        indices[done], distances[done] = pick, math.sqrt(squared)
    return len(indices)


@inline
def _lower_tile(
    xyz: Array, index: Array, tile: int, x: float, y: float, z: float
) -> tuple[float, int]:
    """Apply a pick to a tile's distances, and give its furthest point."""
    furthest = simd.splat(x - x)
    for step in range(TILE // LANES):
        i = tile * TILE + step * LANES
        dx, dy, dz = load(xyz, (0, i)) - x, load(xyz, (1, i)) - y, load(xyz, (2, i)) - z
        squared = minimum((dx * dx + dy * dy) + dz * dz, load(xyz, (3, i)))
        store(xyz, (3, i), squared)
        furthest = maximum(furthest, squared)
    top = simd.greatest(furthest)
    lowest = simd.splat(np.int32(_NOBODY))
    for step in range(TILE // LANES):
        i = tile * TILE + step * LANES
        lowest = minimum(lowest, where(load(xyz, (3, i)) == top, load(index, (0, i)), _NOBODY))
    return top, simd.least(lowest)


@inline
def _furthest_in_block(nodes: _Nodes, block: int) -> tuple[float, int]:
    squared = load(nodes.squared, block * LANES)
    top = simd.greatest(squared)
    return top, simd.least(where(squared == top, load(nodes.index, block * LANES), _NOBODY))


@helper
def _pick_rest(cloud: Strided, length: int, indices: Array, done: int, spare: Array) -> None:
    """After `done` picks: the repeated points, then the non-finite ones, then -1."""
    taken = spare[1]
    simd.clear(taken, 0, length)
    for i in range(done):
        taken[indices[i]] = 1
    for finite in (True, False):
        for i in range(length):
            if done < len(indices) and not taken[i] and is_finite(cloud, i) == finite:
                indices[done] = i
                done += 1
    for i in range(done, len(indices)):
        indices[i] = -1
