"""One query's search among the tiles within a reach: a ball's radius, or a guess at the k-th point.

It lists those tiles in any order, and writes a key for each of their points: the squared distance,
or in a ball the index. Counting keys is cheap, so a limit on them is narrowed until little over k
are left to rank. These steps hardly branch, which makes them up to twice as quick as a walk. The
walk takes over where there are too many tiles or equal keys. A guess never changes the result.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...._core.operator import Array
from ...._geometry.cpu.forest import Forest
from ...._geometry.cpu.tiles import TILE, shape_of
from ...._runtime.cpu import simd
from ...._runtime.cpu.jit import inline, signed, unsigned
from ...._runtime.cpu.simd import LANES, load, store
from .walk import LISTED, Walk, box_distances, in_shell, merge, search, squared_distances

_NODES = 64  # within reach, besides those that k takes. Past this the walk is quicker.
_GUESSES = 5
_NARROWINGS = 8
_SLACK = 64  # keys past the k-th, at most, that are left to rank: that compares all pairs
_WIDER, _NARROWER = 4, 0.15  # not each other's inverse, so that no guess comes twice
_SPARE = 2 * LANES  # for the last block's nodes
_WORD = 2 * TILE


class Lists(NamedTuple):
    """One thread's scratch space."""

    blocks: Array
    tiles: Array
    keys: Array  # for each point of those tiles, and NaN outside a ball
    chosen: Array  # places in `keys`


def allocate(k: int, dtype: Any) -> Lists:
    """Room to search for `k` points."""
    nodes = _NODES + k // 4 + _SPARE
    blocks, tiles = np.empty(nodes, np.int32), np.empty(nodes, np.int32)
    return Lists(blocks, tiles, np.empty(nodes * TILE, dtype), np.empty(nodes * TILE, np.int32))


@inline
def search_near(
    walk: Walk, lists: Lists, forest: Forest, b: int, centre: Any, guess: Any, k: int
) -> int:
    """`search` for the nearest points, given a `guess` at the last one's squared distance."""
    real = lists.keys.dtype.type
    reach = real(math.inf)
    for _ in range(_GUESSES if forest.counts[b] >= k else 0):
        if guess == math.inf:
            break
        tiles = _list_tiles(lists, forest, b, centre, guess)
        within = _write_keys(lists, max(tiles, 0), forest, b, centre, None, guess)
        if within >= k:
            if _rank_least(walk, lists, tiles, forest.index[b, 0], None, guess, within, k):
                return k
            reach = guess
            break
        guess = guess * real(_NARROWER if tiles < 0 else _WIDER) if guess else real(math.inf)
    return search(walk, forest, b, centre, None, reach, k)


@inline
def search_shell(
    walk: Walk, lists: Lists, forest: Forest, b: int, centre: Any, shell: Any, k: int
) -> int:
    """`search` for a ball's first points."""
    origins = forest.index[b, 0]
    tiles = _list_tiles(lists, forest, b, centre, shell[1]) if forest.counts[b] else 0
    if tiles >= 0:
        limit = lists.keys.dtype.type(len(origins))
        within = _write_keys(lists, tiles, forest, b, centre, shell, limit)
        if _rank_least(walk, lists, tiles, origins, shell, limit, within, k):
            return min(within, k)
    return search(walk, forest, b, centre, shell, lists.keys.dtype.type(0), k)


@inline
def _list_tiles(lists: Lists, forest: Forest, b: int, centre: Any, reach: float) -> int:
    """List the tiles within reach and count them, or give -1 if there is no room."""
    bounds, (size, root) = forest.bounds[b], shape_of(forest.counts[b])
    lists.blocks[0] = root
    done, blocks, tiles = 0, 1, 0
    while done < blocks:
        first = lists.blocks[unsigned(done)] * LANES
        near = simd.bits(box_distances(bounds, first, centre)[0] <= reach)
        if first + LANES <= size:
            tiles = simd.append_bits(lists.tiles, tiles, near, first)
        else:
            leaves = (1 << max(size - first, 0)) - 1
            if leaves:
                tiles = simd.append_bits(lists.tiles, tiles, near & leaves, first)
            blocks = simd.append_bits(lists.blocks, blocks, near & ~leaves, first - size)
        if max(blocks, tiles) > len(lists.tiles) - _SPARE:
            return -1
        done += 1
    return tiles


@inline
def _write_keys(
    lists: Lists, tiles: int, forest: Forest, b: int, centre: Any, shell: Any, limit: float
) -> int:
    """Write the keys of so many tiles, and count those up to `limit`."""
    xyz, origins, within = forest.xyz[b], forest.index[b, 0], 0
    for at in range(tiles):
        start, mask = lists.tiles[unsigned(at)] * TILE, 0
        for step in range(0, TILE, LANES):
            keys = squared_distances(xyz, start + step, centre)
            if shell is not None:  # large indices round, but never out of order
                index = simd.convert(load(origins, start + step), xyz)
                keys = simd.where(in_shell(keys, keys, shell), index, math.nan)
            store(lists.keys, at * TILE + step, keys)
            mask |= simd.bits(keys <= limit) << step
        within += simd.count_bits(mask)
    for step in range(0, TILE, LANES):  # keys are read a whole word at a time
        store(lists.keys, tiles * TILE + step, math.nan)
    return within


@inline
def _rank_least(
    walk: Walk,
    lists: Lists,
    tiles: int,
    origins: Array,
    shell: Any,
    limit: float,
    within: int,
    k: int,
) -> bool:
    """Put the best `k` of the points `within` a limit in the walk's first row, if there is room."""
    keys, chosen, count = lists.keys, lists.chosen, 0
    limit = _narrow(keys, tiles * TILE, limit, within, k)
    for start in range(0, tiles * TILE, _WORD):
        count = simd.append_bits(chosen, count, _at_most(keys, start, limit), start)
    if count > walk.keys.shape[1] - LANES:
        return False
    for at in range(unsigned(count)):
        place = np.uint32(chosen[at])
        walk.index[LISTED, at] = origins[unsigned(lists.tiles[place // TILE] * TILE + place % TILE)]
        if shell is None:
            walk.keys[LISTED, at] = keys[place]
    merge(walk, signed(0), count, shell)
    return True


@inline
def _narrow(keys: Array, size: int, limit: Any, within: int, k: int) -> Any:
    """A limit that `k` keys are within, and few more.

    Each trial is interpolated, since a surface's points grow in step with the squared distance.
    """
    real, enough = keys.dtype.type, k + min(max(k // 2, 2), _SLACK)
    if within <= enough:
        return limit
    low, high = simd.splat(limit), simd.splat(real(0))
    for start in range(0, size, LANES):
        low, high = simd.minimum(load(keys, start), low), simd.maximum(load(keys, start), high)
    short, too_few, limit = simd.least(low), 0, min(simd.greatest(high), limit)
    for _ in range(_NARROWINGS):
        share = real((k + enough) // 2 - too_few) / real(within - too_few)
        trial, count = short + (limit - short) * share, 0
        for start in range(0, size, _WORD):
            count += simd.count_bits(_at_most(keys, start, trial))
        if count < k:
            short, too_few = trial, count
        elif count <= enough:
            return trial
        else:
            limit, within = trial, count
    return limit


@inline
def _at_most(keys: Array, start: int, limit: float) -> int:
    mask = 0
    for step in range(0, _WORD, LANES):
        mask |= simd.bits(load(keys, start + step) <= limit) << step
    return mask
