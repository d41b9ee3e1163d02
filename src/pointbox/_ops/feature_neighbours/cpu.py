"""Neighbours in feature space on a CPU, by brute force: tiles do not help there.

Rows are packed in blocks of `LANES`, a column at a time. A job is a run of queries, which visit a
block four at a time while it is in the cache. Each keeps its best rows in order, or for a ball its
first ones.
"""

import math
from functools import partial

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import Strided, inline, kernel, length_of, optional, signed, unsigned
from ..._runtime.cpu.simd import LANES, Vector, load, store
from ..._runtime.cpu.threads import spread, threads_for
from ..neighbours.cpu import shell_of
from ..neighbours.portable import search_flat

_QUERIES = 32  # in a job: a multiple of 4


def search_features(
    features: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    k: int,
    norm: int,
    indices: Array,
    distances: Array,
) -> None:
    (batch, size, width), real = features.shape, features.dtype
    clouds = (pack(features, lengths), optional(lengths), queries, optional(query_lengths))
    arguments = (*clouds, norm, indices, distances)

    def work(counter: Array) -> None:
        own, reach = np.empty((_QUERIES, width), real), np.empty(_QUERIES + LANES, real)
        _search(counter, own, reach, np.empty(_QUERIES, np.int64), *arguments)

    spread(work, threads_for(batch * -(-queries.shape[1] // _QUERIES), queries.size * size / 10))


def search_feature_ball(
    features: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    radius: float,
    k: int,
    indices: Array,
    count: Array,
) -> None:
    (_, size, width), real = features.shape, features.dtype
    _, reach = shell_of(radius, 0, real)
    arguments = (pack(features, lengths), queries, optional(query_lengths), reach, indices, count)
    spread(
        lambda counter: _list(counter, np.empty((4, width), real), *arguments),
        threads_for(count.size, queries.size * size / 10),
    )


search_flat_features = partial(search_flat, search_features)
search_flat_feature_ball = partial(search_flat, search_feature_ball)


def pack(features: Array, lengths: Array | None) -> Array:
    """``(B, blocks, C, LANES)``. Padding, and a row that is not finite, have NaN."""
    batch, size, width = features.shape
    blocks = np.empty((batch, -(-size // LANES), width, LANES), features.dtype)
    spread(
        lambda counter: _pack(counter, features, optional(lengths), blocks),
        threads_for(batch, features.size),
    )
    return blocks


@kernel
def _pack(counter: Array, features: Strided, lengths: Strided, blocks: Array) -> None:
    while True:
        b = simd.next_job(counter)
        if b >= len(features):
            return
        length = length_of(lengths, b, features.shape[1])
        for row in range(blocks.shape[1] * LANES):
            _copy_row(features[b], row, length, blocks[b, row // LANES, :, row % LANES])


@inline
def _copy_row(rows: Strided, row: int, length: int, target: Array) -> None:
    """Padding, and a row that is not finite, become NaN."""
    finite = row < length
    for column in range(len(target)):
        value = rows[row, column] if row < length else math.nan
        target[column] = value
        finite &= value - value == 0
    if not finite:
        target[0] = math.nan


@kernel
def _search(
    counter: Array,
    own: Array,
    reach: Array,
    found: Array,
    blocks: Array,
    lengths: Strided,
    queries: Strided,
    query_lengths: Strided,
    norm: int,
    indices: Array,
    distances: Array,
) -> None:
    batch, count, k = indices.shape
    while True:
        b, job = divmod(simd.next_job(counter), -(-count // _QUERIES))
        if b >= batch:
            return
        top = job * _QUERIES
        rows, keys, held = indices[b, top:], distances[b, top:], min(_QUERIES, count - top)
        for query in range(_QUERIES):
            _copy_row(queries[b], top + query, length_of(query_lengths, b, count), own[query])
            reach[query], found[query] = math.inf, 0
        for block in range(-(-length_of(lengths, b, blocks.shape[1] * LANES) // LANES)):
            for query in range(0, held, 4):
                if norm == 2:
                    squares = _squares(blocks[b, block], own, query)
                else:
                    squares = _absolutes(blocks[b, block], own, query)
                for i in range(4):
                    mask = simd.bits(squares[i] <= reach[query + i])
                    if mask:
                        store(reach, _QUERIES, squares[i])
                        _offer(rows, keys, reach, found, query + i, block * LANES, mask)
        for query in range(held):
            for slot in range(k):
                kept = slot < found[query]
                gap = math.sqrt(keys[query, slot]) if norm == 2 else keys[query, slot]
                keys[query, slot] = gap if kept else math.inf
                rows[query, slot] = rows[query, slot] if kept else -1


@inline
def _squares(block: Array, own: Array, query: int) -> tuple[Vector, Vector, Vector, Vector]:
    """The squared distances of a block from four queries."""
    a = b = c = d = simd.splat(own.dtype.type(0))
    first, second, third, fourth = own[query], own[query + 1], own[query + 2], own[query + 3]
    for column in range(unsigned(len(block))):
        values = load(block, (column, 0))
        da, db = values - first[column], values - second[column]
        dc, dd = values - third[column], values - fourth[column]
        a, b, c, d = a + da * da, b + db * db, c + dc * dc, d + dd * dd
    return a, b, c, d


@inline
def _absolutes(block: Array, own: Array, query: int) -> tuple[Vector, Vector, Vector, Vector]:
    """As `_squares`, for sums of absolute differences."""
    a = b = c = d = simd.splat(own.dtype.type(0))
    first, second, third, fourth = own[query], own[query + 1], own[query + 2], own[query + 3]
    for column in range(unsigned(len(block))):
        values = load(block, (column, 0))
        a, b = a + abs(values - first[column]), b + abs(values - second[column])
        c, d = c + abs(values - third[column]), d + abs(values - fourth[column])
    return a, b, c, d


@inline
def _offer(
    rows: Array, keys: Array, reach: Array, found: Array, query: int, first: int, mask: int
) -> None:
    """Insert a block's rows, whose squares follow the reaches. Earlier rows win a tie."""
    k, order, best = rows.shape[1], rows[query], keys[query]
    while mask:
        lane = simd.lowest_bit(mask)
        mask &= mask - 1
        key, slot = reach[_QUERIES + lane], min(found[query], k - 1)
        if found[query] == k and key >= reach[query]:
            continue
        while slot and best[unsigned(slot - 1)] > key:
            to, source = unsigned(slot), unsigned(slot - 1)
            best[to], order[to] = best[source], order[source]
            slot -= 1
        best[slot], order[slot] = key, first + lane
        found[query] = min(found[query] + 1, k)
        if found[query] == k:
            reach[query] = best[k - 1]


@kernel
def _list(
    counter: Array,
    own: Array,
    blocks: Array,
    queries: Strided,
    query_lengths: Strided,
    reach: float,
    indices: Array,
    counts: Array,
) -> None:
    """A job is four queries, which stop when all their lists are full."""
    batch, count, k = indices.shape
    while True:
        b, job = divmod(simd.next_job(counter), -(-count // 4))
        if b >= batch:
            return
        top = 4 * job
        rows, found, held = indices[b, top:], counts[b, top:], min(4, count - top)
        for query in range(4):
            _copy_row(queries[b], top + query, length_of(query_lengths, b, count), own[query])
        simd.clear(found, 0, held)
        room = held * k
        for block in range(blocks.shape[1]):
            squares = _squares(blocks[b, block], own, signed(0))
            for query in range(4):
                mask = simd.bits(squares[query] <= reach)
                if mask:  # never for a query past the last, which is NaN
                    room += found[query]
                    found[query] = append_hits(rows[query], found[query], block * LANES, mask)
                    room -= found[query]
            if room == 0:
                break
        for query in range(held):
            finish_list(rows[query], found[query])


@inline
def append_hits(rows: Array, found: int, first: int, mask: int) -> int:
    """List ``first + i`` for each set bit i, while there is room. Gives the list's new length."""
    while mask and found < len(rows):
        rows[found] = first + simd.lowest_bit(mask)
        mask &= mask - 1
        found += 1
    return found


@inline
def finish_list(rows: Array, found: int) -> None:
    """Spare slots repeat the first index, or are -1 without one."""
    leader = rows[0] if found else -1
    for slot in range(found, len(rows)):
        rows[slot] = leader
