"""The tiles of a whole batch, built once and then searched by all threads."""

import math
from typing import NamedTuple

import numpy as np

from ..._core import simd_cpu as simd
from ..._core.numba_jit import Strided, kernel, length_of, optional
from ..._core.operator import Array
from ..._core.simd_cpu import LANES, load, minimum
from ..._core.threads import spread, threads_for
from ..._geometry import tiles_cpu
from ..._geometry.tiles_cpu import TILE, Tiles

NOBODY = 2**31 - 1
"""Above every index."""

# Sorting a cloud costs about as much as this many passes over it, so fewer queries go without.
_QUERIES_WORTH_A_SORT = 48


class Forest(NamedTuple):
    """The finite points of each cloud, as in `Tiles` but with a batch axis."""

    xyz: Array
    index: Array
    bounds: Array
    lowest: Array  # (B, nodes): the lowest index under each node
    counts: Array  # (B,): the number of points


def plant(
    points: Array, queries: Array, lengths: Array | None, query_lengths: Array | None
) -> tuple[Forest, Forest]:
    """Tiles of the points, and of the queries, so that each query is near the one before."""
    batch, size, _ = points.shape
    count = queries.shape[1]
    sort = count >= _QUERIES_WORTH_A_SORT and size > 2 * TILE
    of_points, of_queries = _allocate(points), _allocate(queries)
    query_counter = np.zeros(1, np.int64)

    def work(counter: Array) -> None:
        scratch = tiles_cpu.allocate(max(size, count), points.dtype)
        _build(counter, of_points, scratch.cells, scratch.stack, points, optional(lengths), sort)
        _build(
            query_counter,
            of_queries,
            scratch.cells,
            scratch.stack,
            queries,
            optional(query_lengths),
            sort,
        )

    spread(work, threads_for(2 * batch, batch * (size + count) * (25 if sort else 3)))
    return of_points, of_queries


def _allocate(points: Array) -> Forest:
    batch, size, _ = points.shape
    one = tiles_cpu.allocate(size, points.dtype)
    xyz, index, bounds = (
        np.empty((batch, *a.shape), a.dtype) for a in (one.xyz, one.index, one.bounds)
    )
    lowest = np.empty((batch, bounds.shape[2]), np.int32)
    return Forest(xyz, index, bounds, lowest, np.empty(batch, np.int64))


@kernel
def _build(
    counter: Array,
    forest: Forest,
    cells: Array,
    stack: Array,
    points: Strided,
    lengths: Strided,
    sort: bool,
) -> None:
    while True:
        b = simd.next_job(counter)
        if b >= len(points):
            return
        tiles = Tiles(forest.xyz[b], forest.index[b], forest.bounds[b], cells, stack)
        length = length_of(lengths, b, points.shape[1])
        count = forest.counts[b] = tiles_cpu.fill(tiles, points[b], 0, length)
        if count == 0:
            continue
        if sort:
            tiles_cpu.sort(tiles, count)
        tiles_cpu.bound(tiles, count)
        size, root = tiles_cpu.shape_of(count)
        for i in range(count, size * TILE):
            tiles.xyz[0, i] = math.nan  # the copies of the last point must not be found
        for tile in range(size):
            least = load(tiles.index, (0, tile * TILE))
            for step in range(LANES, TILE, LANES):
                least = minimum(least, load(tiles.index, (0, tile * TILE + step)))
            forest.lowest[b, tile] = simd.least(least)
        for block in range(root):
            forest.lowest[b, size + block] = simd.least(load(forest.lowest, (b, block * LANES)))
