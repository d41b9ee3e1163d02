"""Pairs within a radius on a CPU. A job is a run of queries, which open the tiles near them."""

from functools import partial
from typing import Any

import numpy as np

from ..._core.operator import Array
from ..._geometry.cpu.forest import Forest, build_forest
from ..._geometry.cpu.tiles import TILE, Tiles, allocate_sort, is_finite, search
from ..._primitives.cpu.ordering import sort_indices
from ..._primitives.portable.flat import Group
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import Strided, kernel, unsigned
from ..._runtime.cpu.simd import LANES
from ..._runtime.cpu.threads import spread, threads_for
from ..neighbours.cpu import QUERIES_WORTH_A_SORT, shell_of
from ..neighbours.cpu.walk import squared_distances
from . import portable

_QUERIES = 64  # in a job
_NO_PAIRS, _NO_COUNTS = np.empty((2, 0), np.int64), np.empty((0, 0), np.int64)


def _count(*arguments: Any) -> None:
    *given, counts = arguments
    _launch(*given, _NO_COUNTS, _NO_PAIRS, counts)  # type: ignore[call-arg]


def _launch(
    points: Array,
    queries: Array,
    clouds: Group,
    own: Group,
    radius: float,
    starts: Array,
    pairs: Array,
    counts: Array = _NO_COUNTS,
) -> None:
    size = points.shape[1]
    forest = build_forest(points, clouds.lengths, own.height >= QUERIES_WORTH_A_SORT)
    with np.errstate(over="ignore"):  # allows for rounding, and for squares that underflow
        reach = points.dtype.type(radius * 1.000001 + 1e-18)
    ball = (reach, shell_of(radius, 0, points.dtype)[1])
    arguments = (
        forest,
        queries,
        own.lengths,
        clouds.firsts,
        own.firsts,
        ball,
        starts,
        pairs,
        counts,
    )

    def work(counter: Array) -> None:
        _find(counter, *allocate_sort(size), np.empty((3, size + TILE), np.int32), *arguments)

    spread(work, threads_for(-(-own.total // _QUERIES), 300 * own.total + 10 * pairs.shape[1]))


count_pairs = partial(portable.count_pairs, count=_count)
list_pairs = partial(portable.list_pairs, fill=_launch)


@kernel
def _find(
    counter: Array,
    cells: Array,
    stack: Array,
    lists: Array,
    forest: Forest,
    queries: Strided,
    lengths: Strided,
    firsts: Strided,
    query_firsts: Strided,
    ball: tuple[float, float],
    starts: Strided,
    pairs: Array,
    counts: Array,
) -> None:
    """Fill whichever of `counts` and `pairs` is not empty."""
    near, found, spare = lists[0], lists[1], lists[2]
    reach, outer = ball
    while True:
        b, job = divmod(simd.next_job(counter), -(-queries.shape[1] // _QUERIES))
        if b >= len(queries):
            return
        tiles = Tiles(forest.xyz[b], forest.index[b], forest.bounds[b], cells, stack)
        for query in range(job * _QUERIES, min((job + 1) * _QUERIES, lengths[b])):
            x, y, z = centre = queries[b, query, 0], queries[b, query, 1], queries[b, query, 2]
            hits = count = 0
            if forest.counts[b] and is_finite(queries[b], query):
                low, high = (x - reach, y - reach, z - reach), (x + reach, y + reach, z + reach)
                hits = search(tiles, forest.counts[b], low, high, near)
            for hit in range(hits):
                first, mask = near[hit] * TILE, 0
                for step in range(0, TILE, LANES):
                    squared = squared_distances(tiles.xyz, first + step, centre)
                    mask |= simd.bits(squared <= outer) << step
                count = simd.append_bits(found, count, mask, first)
            if len(counts):
                counts[b, query] = count
                continue
            for i in range(unsigned(count)):
                found[i] = tiles.index[0, np.uint32(found[i])]
            sort_indices(found, count, spare, cells)
            start = unsigned(starts[b, query])
            for i in range(unsigned(count)):
                pairs[0, start + i] = query_firsts[b] + query
                pairs[1, start + i] = firsts[b] + found[i]
