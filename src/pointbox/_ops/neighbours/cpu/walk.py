"""One query's walk down a tree of tiles, for the k points with the least ``(key, index)``.

For nearest neighbours the key is the squared distance. In a ball all keys are 0, so the index
decides. A node's pair is the squared gap to its box and the lowest index under it. Rounding is
monotonic, so no point under the node has a lesser pair, and a node that cannot beat the k-th best
point is skipped.

Points that may be among the best are only listed. When the list grows long it is ranked by
comparing all pairs, which unlike a heap has no branches to mispredict, and merged with the best.
A large ball's list grows in step with k, and is sorted by its digits.

A `shell` is the least and greatest squared distance of a ball's points, or None for nearest
neighbours. Numba compiles the two cases apart.
"""

from typing import Any, NamedTuple

import numpy as np

from ...._core.operator import Array
from ...._geometry.cpu.forest import Forest
from ...._geometry.cpu.tiles import TILE, shape_of
from ...._primitives.cpu.ordering import DIGITS, sort_indices
from ...._runtime.cpu import simd
from ...._runtime.cpu.jit import helper, inline, unsigned
from ...._runtime.cpu.simd import LANES, Vector, load, maximum, minimum, store, where

_NOBODY = 2**31 - 1  # above every index
_LEVELS = 10  # enough for the tree of the largest cloud
# Listed points that start a merge. Fewer skip more nodes and are quicker to rank; more merge less.
_ENOUGH = 48
BEST, LISTED, RANKED = range(3)


class Walk(NamedTuple):
    """One thread's scratch space."""

    keys: Array  # (3, room): the best points in order, those listed since, and those in order
    index: Array  # (3, room): likewise
    ranks: Array  # (2, room): each listed point's rank, and how many points have taken each rank
    squares: Array  # (TILE,): for the tile or block at hand
    gaps: Array  # the stack of nodes to visit, with the most promising on top
    nodes: Array


def allocate(k: int, dtype: Any) -> Walk:
    """Room to search for `k` points."""
    room = (3, k + max(_ENOUGH, k // 2) + TILE + LANES)
    return Walk(
        np.zeros(room, dtype),
        np.empty(room, np.int32),
        np.empty((2, max(room[1], DIGITS)), np.int32),
        np.empty(TILE, dtype),
        np.empty(_LEVELS * LANES, dtype),
        np.empty(_LEVELS * LANES, np.int64),
    )


@inline
def search(
    walk: Walk, forest: Forest, b: int, centre: Any, shell: Any, reach: float, k: int
) -> int:
    """Put up to `k` points with keys of at most `reach` in the walk's first row, and count them."""
    keys, index, _, squares, gaps, nodes = walk
    xyz, bounds, lowest = forest.xyz[b], forest.bounds[b], forest.lowest[b]
    origins = forest.index[b, 0]
    size, root = shape_of(forest.counts[b])
    found, listed, last = 0, 0, _NOBODY
    node, top = size + root, 0
    enough = _ENOUGH if shell is None else max(_ENOUGH, k // 2)
    while size:
        if node >= size:
            first, bottom = (node - size) * LANES, top
            near, far = box_distances(bounds, first, centre)
            if shell is None:
                store(squares, 0, near)
                mask = simd.bits(near <= reach)
            else:
                mask = simd.bits(in_shell(near, far, shell) & (load(lowest, first) < last))
            while mask:
                lane, place = simd.lowest_bit(mask), top
                mask &= mask - 1
                gap, low = squares[lane] if shell is None else reach, lowest[first + lane]
                while place > bottom and _precedes(
                    gaps[place - 1], lowest[nodes[place - 1]], gap, low
                ):
                    gaps[place], nodes[place] = gaps[place - 1], nodes[place - 1]
                    place -= 1
                gaps[place], nodes[place] = gap, first + lane
                top += 1
        else:
            mask = 0
            for step in range(0, TILE, LANES):
                squared = squared_distances(xyz, node * TILE + step, centre)
                if shell is None:
                    store(squares, step, squared)
                    mask |= simd.bits(squared <= reach) << step
                else:
                    early = load(origins, node * TILE + step) < last
                    mask |= simd.bits(in_shell(squared, squared, shell) & early) << step
            while mask:
                lane = simd.lowest_bit(mask)
                mask &= mask - 1
                if shell is None:
                    keys[LISTED, unsigned(listed)] = squares[lane]
                index[LISTED, unsigned(listed)] = origins[unsigned(node * TILE + lane)]
                listed += 1

        top -= 1
        if listed >= enough:
            found, listed = min(merge(walk, found, listed, shell), k), 0
            if found == k:
                reach, last = keys[BEST, k - 1], index[BEST, k - 1]
        while top >= 0 and not _precedes(gaps[top], lowest[nodes[top]], reach, last):
            top -= 1
        if top < 0:
            break
        node = nodes[top]
    return min(merge(walk, found, listed, shell), k)


@helper
def merge(walk: Walk, found: int, listed: int, shell: Any) -> int:
    """Sort the listed points in among the best, and give their joint number."""
    keys, index, ranks = walk.keys, walk.index, walk.ranks
    target = RANKED if found else BEST
    if shell is not None and listed > _ENOUGH + TILE:
        simd.copy(index, (target, 0), index, (LISTED, 0), listed)
        sort_indices(index[target], listed, index[LISTED], ranks[0])
    else:
        if shell is None:
            _rank(keys[LISTED], listed, ranks)
        else:
            _rank(index[LISTED], listed, ranks)
        _place(walk, listed, target)

    old, new = found, listed if found else 0
    while new:  # from the back, so that nothing is overwritten before it has moved
        i, j, place = unsigned(max(old - 1, 0)), unsigned(new - 1), unsigned(old + new - 1)
        if shell is None:
            moves = _precedes(keys[RANKED, j], index[RANKED, j], keys[BEST, i], index[BEST, i])
        else:
            moves = index[RANKED, j] < index[BEST, i]
        moves &= old > 0
        row, source = (BEST, i) if moves else (RANKED, j)
        keys[BEST, place], index[BEST, place] = keys[row, source], index[row, source]
        old, new = old - moves, new - 1 + moves
    return found + listed


@inline
def _place(walk: Walk, listed: int, target: int) -> None:
    """Copy the listed points to a row, in the order of their ranks."""
    keys, index, ranks = walk.keys, walk.index, walk.ranks
    for point in range(unsigned(listed)):
        start, origin = np.uint32(ranks[0, point]), index[LISTED, point]
        slot = np.uint32(start + ranks[1, start])
        ranks[1, start] += 1
        keys[target, slot] = keys[LISTED, point]
        while slot > start and index[target, slot - 1] > origin:  # equal keys share a rank
            index[target, slot] = index[target, slot - 1]
            slot = np.uint32(slot - 1)
        index[target, slot] = origin


@inline
def _rank(values: Array, count: int, ranks: Array) -> None:
    for first in range(0, count, LANES):
        these, rank = load(values, first), simd.splat(np.int32(0))
        for other in range(unsigned(count)):
            rank = where(values[other] < these, rank + 1, rank)
        store(ranks, (0, first), rank)
        store(ranks, (1, first), 0)


@inline
def _precedes(key: Any, index: Any, other_key: Any, other_index: Any) -> Any:
    return (key < other_key) | ((key == other_key) & (index < other_index))


@inline
def squared_distances(xyz: Array, start: int, centre: Any) -> Vector:
    """From `centre` to the points from column `start` on."""
    dx, dy = load(xyz, (0, start)) - centre[0], load(xyz, (1, start)) - centre[1]
    dz = load(xyz, (2, start)) - centre[2]
    return (dx * dx + dy * dy) + dz * dz


@inline
def in_shell(near: Vector, far: Vector, shell: Any) -> Vector:
    """Whether each range of squared distances meets the shell or starts at 0."""
    inside = near <= shell[1]
    if shell[0] > 0:
        inside &= (far >= shell[0]) | (near == 0)
    return inside


@inline
def box_distances(bounds: Array, first: int, centre: Any) -> tuple[Vector, Vector]:
    """The squared distances to the nearest and furthest points of boxes. NaN for spare nodes."""
    near = far = simd.splat(bounds.dtype.type(0))
    for axis in range(3):
        below = load(bounds, (axis, first)) - centre[axis]
        above = centre[axis] - load(bounds, (3 + axis, first))
        gap, span = maximum(0, maximum(below, above)), minimum(below, above)
        near, far = near + gap * gap, far + span * span
    return near, far
