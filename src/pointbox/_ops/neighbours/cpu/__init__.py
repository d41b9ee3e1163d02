"""Neighbour search on a CPU. A job is a run of queries that lie near each other."""

import math
from functools import partial
from typing import Any

import numpy as np

from ...._core.operator import Array
from ...._geometry.cpu.forest import Forest, build_forest
from ...._geometry.cpu.tiles import TILE, is_finite
from ...._runtime.cpu import simd
from ...._runtime.cpu.jit import Strided, inline, kernel, length_of, optional, unsigned
from ...._runtime.cpu.simd import LANES
from ...._runtime.cpu.threads import spread, threads_for
from ..portable import search_flat
from . import reach as reach_cpu
from . import walk as walk_cpu
from .reach import Lists, search_near, search_shell
from .walk import Walk, in_shell, squared_distances

_QUERIES = 64  # in a job
# A ball query scans in index order while that pays: for this many points, and as many more for
# each neighbour found. That is about what one neighbour costs in the tree.
_PATIENCE = 128
_RANKED = 128  # neighbours past which one more costs the same in the tree, however many there are
# It only scans, and builds no tree, for up to this many points or this many queries.
_FEW_POINTS, _FEW_QUERIES = 2048, 128
# Sorting a cloud costs about as much as this many passes over it, so fewer queries go without.
QUERIES_WORTH_A_SORT = 48


def _build_forests(
    points: Array, queries: Array, lengths: Array | None, query_lengths: Array | None
) -> tuple[Forest, Forest]:
    """Tiles of the points, and of the queries, so that each query is near the one before."""
    sort = queries.shape[1] >= QUERIES_WORTH_A_SORT and points.shape[1] > 2 * TILE
    return build_forest(points, lengths, sort), build_forest(queries, query_lengths, sort)


def _allocate(k: int, dtype: Any) -> tuple[Walk, Lists]:
    return walk_cpu.allocate(k, dtype), reach_cpu.allocate(k, dtype)


def shell_of(radius: float, min_radius: float, dtype: Any) -> tuple[Any, Any]:
    """The least and the greatest squared distance in a ball."""
    with np.errstate(all="ignore"):
        inner, outer = np.array([min_radius, radius]).astype(dtype) ** 2
        return inner, np.nextafter(outer, outer.dtype.type(0))


def search_ball(
    points: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    radius: float,
    min_radius: float,
    k: int,
    indices: Array,
    count: Array,
) -> None:
    shell = shell_of(radius, min_radius, points.dtype)
    batch, size, _ = points.shape
    xyz = np.empty((batch, 3, -(-size // TILE) * TILE), points.dtype)
    spread(
        lambda counter: _transpose(counter, points, optional(lengths), xyz),
        threads_for(batch, 2 * batch * size),
    )
    ranked = min(k, _RANKED)  # ranking them in the tree costs as much as scanning their square
    only_scan = size <= max(_FEW_POINTS, ranked**2) or count.shape[1] <= _FEW_QUERIES
    tiled = points[:, :0] if only_scan else points
    forests = _build_forests(tiled, queries, lengths, query_lengths)
    patience = size if only_scan else _PATIENCE + ranked
    arguments = (*forests, queries, optional(query_lengths), xyz, patience, shell, indices, count)
    spread(
        lambda counter: _ball(counter, *_allocate(min(k, size), points.dtype), *arguments),
        threads_for(count.size, count.size * (5 * k + (size / 8 if only_scan else 300))),
    )


@kernel
def _transpose(counter: Array, points: Strided, lengths: Strided, xyz: Array) -> None:
    while True:
        b = simd.next_job(counter)
        if b >= len(points):
            return
        length = length_of(lengths, b, points.shape[1])
        for i in range(xyz.shape[2]):
            for axis in range(3):
                xyz[b, axis, i] = points[b, i, axis] if i < length else math.nan


@kernel
def _ball(
    counter: Array,
    walk: Walk,
    lists: Lists,
    forest: Forest,
    ordered: Forest,
    queries: Strided,
    query_lengths: Strided,
    xyz: Array,
    patience: int,
    shell: tuple[float, float],
    indices: Array,
    counts: Array,
) -> None:
    batch, count, k = indices.shape
    while True:
        b, start, stop = _next_queries(counter, count)
        if b >= batch:
            return
        for query in range(start, stop):
            if query >= length_of(query_lengths, b, count) or not is_finite(queries[b], query):
                counts[b, query] = 0
                for slot in range(k):
                    indices[b, query, slot] = -1
        for position in range(start, min(stop, ordered.counts[b])):
            query, centre = _query_at(ordered, b, position)
            row = indices[b, query]
            found = _scan(xyz[b], centre, shell, patience, row)
            if found < 0:
                found = search_shell(walk, lists, forest, b, centre, shell, k)
                for slot in range(found):
                    row[slot] = walk.index[0, slot]
            counts[b, query] = found
            first = row[0] if found else -1
            for slot in range(unsigned(found), unsigned(k)):
                row[slot] = first


@inline
def _scan(xyz: Array, centre: Any, shell: Any, patience: int, found: Array) -> int:
    """List the first points in a shell and count them, or give -1 if they come too rarely."""
    count = 0
    for start in range(0, xyz.shape[1], TILE):
        if start >= patience * (count + 1):
            return -1
        mask = 0
        for step in range(0, TILE, LANES):
            squared = squared_distances(xyz, start + step, centre)
            mask |= simd.bits(in_shell(squared, squared, shell)) << step
        while mask:
            found[count] = start + simd.lowest_bit(mask)
            mask &= mask - 1
            count += 1
            if count == len(found):
                return count
    return count


def search_nearest(
    points: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    k: int,
    indices: Array,
    distances: Array,
) -> None:
    forests = _build_forests(points, queries, lengths, query_lengths)
    arguments = (*forests, queries, optional(query_lengths), indices, distances)
    spread(
        lambda counter: _nearest(counter, *_allocate(k, points.dtype), *arguments),
        threads_for(indices.size // k, indices.size // k * (150 + 15 * k)),
    )


search_flat_ball = partial(search_flat, search_ball)
search_flat_nearest = partial(search_flat, search_nearest)


@kernel
def _nearest(
    counter: Array,
    walk: Walk,
    lists: Lists,
    forest: Forest,
    ordered: Forest,
    queries: Strided,
    query_lengths: Strided,
    indices: Array,
    distances: Array,
) -> None:
    """Each search's reach is guessed from the last two."""
    batch, count, k = indices.shape
    real = distances.dtype.type
    margin = real(1 + 1 / k)  # the fewer the neighbours, the more their distances vary
    last = before = real(math.inf)
    while True:
        b, start, stop = _next_queries(counter, count)
        if b >= batch:
            return
        for query in range(start, stop):
            if query >= length_of(query_lengths, b, count) or not is_finite(queries[b], query):
                for slot in range(k):
                    indices[b, query, slot], distances[b, query, slot] = -1, math.inf
        for position in range(start, min(stop, ordered.counts[b])):
            query, centre = _query_at(ordered, b, position)
            found = search_near(walk, lists, forest, b, centre, (last + before) * margin, k)
            row, gaps = indices[b, query], distances[b, query]
            for slot in range(unsigned(found)):
                row[slot], gaps[slot] = walk.index[0, slot], math.sqrt(walk.keys[0, slot])
            for slot in range(found, k):
                row[slot], gaps[slot] = -1, math.inf
            if found == k:
                last, before = walk.keys[0, k - 1], last


@inline
def _next_queries(counter: Array, count: int) -> tuple[int, int, int]:
    """A cloud, which is past the batch when no job is left, and a run of its `count` queries."""
    b, run = divmod(simd.next_job(counter), -(-count // _QUERIES))
    return b, run * _QUERIES, min((run + 1) * _QUERIES, count)


@inline
def _query_at(ordered: Forest, b: int, position: int) -> tuple[int, Any]:
    xyz = ordered.xyz
    centre = xyz[b, 0, position], xyz[b, 1, position], xyz[b, 2, position]
    return ordered.index[b, 0, position], centre
