"""One query's nearest neighbours, from a guess at how far they reach.

It lists the tiles within that reach, in any order, and keeps their points' squared distances.
Counting those is cheap, so the reach is narrowed until little over k are left to rank. These steps
hardly branch, which makes them twice as quick as a walk. A poor guess is mended a few times, and
then the walk takes over. The guess never changes the result.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.operator import Array
from ..._geometry.cpu.forest import Forest
from ..._geometry.cpu.tiles import TILE, shape_of
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import inline, signed, unsigned
from ..._runtime.cpu.simd import LANES, load, store
from .walk_cpu import LISTED, Walk, box_distances, merge, search, squared_distances

_NODES = 128  # within reach, besides those that k takes. With more, the guess was far too wide.
_GUESSES = 5
_NARROWINGS = 8
_WIDER, _NARROWER = 4, 0.15  # not each other's inverse, so that no guess comes twice
_SPARE = 2 * LANES  # for the last block's nodes
_WORD = 2 * TILE


class Lists(NamedTuple):
    """One thread's scratch space."""

    blocks: Array
    tiles: Array
    squares: Array  # for each point of those tiles
    chosen: Array  # places in `squares`


def allocate(k: int, dtype: Any) -> Lists:
    """Room to search for `k` points."""
    nodes = _NODES + k // 4 + _SPARE
    blocks, tiles = np.empty(nodes, np.int32), np.empty(nodes, np.int32)
    return Lists(blocks, tiles, np.empty(nodes * TILE, dtype), np.empty(nodes * TILE, np.int32))


@inline
def search_near(
    walk: Walk, lists: Lists, forest: Forest, b: int, centre: Any, reach: Any, k: int
) -> int:
    """Put the `k` nearest points in the walk's first row, and count them. `reach` is squared."""
    real = lists.squares.dtype.type
    for _ in range(_GUESSES if forest.counts[b] >= k else 0):
        if reach == math.inf:
            break
        tiles = _list_tiles(lists, forest, b, centre, reach)
        within = _measure(lists, max(tiles, 0), forest.xyz[b], centre, reach)
        if within >= k:
            reach, within = _narrow(lists.squares, tiles * TILE, reach, within, k)
            if within > walk.keys.shape[1] - LANES:  # too many are equally far
                break
            _list_points(walk, lists, tiles * TILE, forest.index[b, 0], reach)
            merge(walk, signed(0), within, None)
            return k
        reach = reach * real(_NARROWER if tiles < 0 else _WIDER) if reach else real(math.inf)
    return search(walk, forest, b, centre, None, k)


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
def _measure(lists: Lists, tiles: int, xyz: Array, centre: Any, reach: float) -> int:
    """Write `squares` for so many tiles and NaN for one more, and count those within reach."""
    within = 0
    for at in range(tiles):
        start, mask = lists.tiles[unsigned(at)] * TILE, 0
        for step in range(0, TILE, LANES):
            squared = squared_distances(xyz, start + step, centre)
            store(lists.squares, at * TILE + step, squared)
            mask |= simd.bits(squared <= reach) << step
        within += simd.count_bits(mask)
    for step in range(0, TILE, LANES):
        store(lists.squares, tiles * TILE + step, math.nan)
    return within


@inline
def _narrow(squares: Array, size: int, reach: Any, within: int, k: int) -> tuple[Any, int]:
    """A reach that holds `k` points and few more, and their number.

    On a surface that number grows in step with the squared reach, so each trial is interpolated.
    """
    real, enough = squares.dtype.type, k + max(k // 2, 2)
    short, too_few = real(0), 0
    for _ in range(_NARROWINGS):
        if within <= enough:
            break
        share = real((k + enough) // 2 - too_few) / real(within - too_few)
        trial, count = short + (reach - short) * share, 0
        for start in range(0, size, _WORD):
            count += simd.count_bits(_at_most(squares, start, trial))
        if count < k:
            short, too_few = trial, count
        else:
            reach, within = trial, count
    return reach, within


@inline
def _list_points(walk: Walk, lists: Lists, size: int, origins: Array, reach: float) -> None:
    squares, chosen, count = lists.squares, lists.chosen, 0
    for start in range(0, size, _WORD):
        count = simd.append_bits(chosen, count, _at_most(squares, start, reach), start)
    for at in range(unsigned(count)):
        place = np.uint32(chosen[at])
        point = lists.tiles[place // TILE] * TILE + place % TILE
        walk.keys[LISTED, at], walk.index[LISTED, at] = squares[place], origins[unsigned(point)]


@inline
def _at_most(squares: Array, start: int, reach: float) -> int:
    mask = 0
    for step in range(0, _WORD, LANES):
        mask |= simd.bits(load(squares, start + step) <= reach) << step
    return mask
