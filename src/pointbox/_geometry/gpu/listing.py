"""A warp lists the first k points of a region in index order, for any k.

Where the region's points come often, it is quickest to walk the cloud. Otherwise it takes them from
the tiles that meet the region, in rounds: each keeps in registers the lowest indices that are left.
It walks first, for about as long as the rounds would take, so it is never far behind the best.

A region comes with two functions: ``HOLDS(region, x, y, z)``, and ``MEETS(region, bounds)``, which
is true for at least the bounds of every point that it holds.
"""

import triton
import triton.language as tl

from ..._runtime.gpu.lanes import count_bits, first, lowest_bit, word
from .points import load_points
from .tiles import load_bounds, load_tile

_ROUND = tl.constexpr(256)  # indices
_NONE = tl.constexpr(2**31 - 1)
_VACANT = tl.constexpr(2**31 - 1024)  # vacant slots have distinct keys from here on


@triton.jit
def walk(region, points, length, width, indices, k, HOLDS: tl.constexpr):
    """List the first `k` among the first `length` points, and count them."""
    found, done = 0, 0
    while (done < length) & (found < k):
        point = done + tl.arange(0, 128)
        x, y, z, _ = load_points(points + point * width, point < length)
        inside = (point < length) & HOLDS(region, x, y, z)
        hits = tl.sum(inside.to(tl.int32), 0)
        if hits > 0:
            slot = found + tl.cumsum(inside.to(tl.int32), 0) - 1
            tl.store(indices + slot, point, inside & (slot < k))
            found += hits
        done += 128
    return tl.minimum(found, k)


@triton.jit
def list_first(
    region, points, length, width, tree, indices, k, HOLDS: tl.constexpr, MEETS: tl.constexpr
):
    """As `walk`, with the help of the cloud's `Tree`."""
    tiles = _count_tiles(region, tree, MEETS)
    rounds = tl.cdiv(tl.minimum(8 * tiles, k), _ROUND)
    done = tl.minimum(64 * tiles.to(tl.int64) * rounds, length).to(tl.int32)
    found = walk(region, points, done, width, indices, k, HOLDS)
    while (done < length) & (found < k):
        keys = _lowest_indices(region, tree, done, HOLDS, MEETS)
        key, last = tl.min(keys, 0), tl.max(keys, 0)
        done = tl.where(last < _VACANT, last + 1, length)
        while (key < _VACANT) & (found < k):
            tl.store(indices + found, key)
            found += 1
            key = first(keys, keys > key, _NONE)
    return found


@triton.jit
def finish_list(indices, counts, found, k):
    """Store this program's count. Spare slots repeat the first index, or are -1 without one."""
    tl.store(counts + tl.program_id(0), found)
    if found < k:
        tl.debug_barrier()
        leader, step = tl.load(indices, found > 0, -1), tl.arange(0, 128)
        while found < k:
            tl.store(indices + found + step, leader, found + step < k)
            found += 128


@triton.jit
def shift(indices, count, base):
    """Add `base` to a list."""
    done = 0
    while done < count:
        slot = done + tl.arange(0, 128)
        tl.store(indices + slot, tl.load(indices + slot, slot < count) + base, slot < count)
        done += 128


@triton.jit
def list_all(region, tree, indices, HOLDS: tl.constexpr, MEETS: tl.constexpr):
    """Count the region's points. Unless `indices` is None, also list them, in the tiles' order."""
    found, base = 0, 0
    while tree.tiles + base < tree.nodes:
        groups = word(_met(region, tree, tree.tiles + base, tree.nodes, _NONE, MEETS))
        while groups != 0:
            start = 32 * (base + lowest_bit(groups))
            tiles = word(_met(region, tree, start, tree.tiles, _NONE, MEETS))
            while tiles != 0:
                slot = 32 * (start + lowest_bit(tiles)) + tl.arange(0, 32)
                x, y, z = load_tile(tree.xyz, slot, tree.slots)
                inside = HOLDS(region, x, y, z)
                if indices is not None:
                    place = found + count_bits(word(inside) & ((1 << tl.arange(0, 32)) - 1))
                    tl.store(indices + place, tl.load(tree.rows + slot), inside)
                found += tl.sum(inside.to(tl.int32), 0)
                tiles &= tiles - 1
            groups &= groups - 1
        base += 32
    return found


@triton.jit
def _met(region, tree, start, end, below, MEETS: tl.constexpr):
    """Which of 32 tiles or groups meet the region, and have an index below `below`."""
    node = start + tl.arange(0, 32)
    early = tl.load(tree.earliest + node, node < end, _NONE) < below
    return early & MEETS(region, load_bounds(tree.bounds, node, tree.nodes))


@triton.jit
def _count_tiles(region, tree, MEETS: tl.constexpr):
    count, base = 0, 0
    while tree.tiles + base < tree.nodes:
        groups = word(_met(region, tree, tree.tiles + base, tree.nodes, _NONE, MEETS))
        while groups != 0:
            start = 32 * (base + lowest_bit(groups))
            count += tl.sum(_met(region, tree, start, tree.tiles, _NONE, MEETS).to(tl.int32), 0)
            groups &= groups - 1
        base += 32
    return count


@triton.jit
def _lowest_indices(region, tree, floor, HOLDS: tl.constexpr, MEETS: tl.constexpr):
    """The region's lowest indices from `floor` on, in any order."""
    keys = _VACANT + tl.arange(0, _ROUND)
    worst, base = tl.max(keys, 0), 0
    while tree.tiles + base < tree.nodes:
        groups = word(_met(region, tree, tree.tiles + base, tree.nodes, worst, MEETS))
        while groups != 0:
            start = 32 * (base + lowest_bit(groups))
            tiles = word(_met(region, tree, start, tree.tiles, worst, MEETS))
            while tiles != 0:
                slot = 32 * (start + lowest_bit(tiles)) + tl.arange(0, 32)
                x, y, z = load_tile(tree.xyz, slot, tree.slots)
                row = tl.load(tree.rows + slot)
                offers = tl.where((row >= floor) & HOLDS(region, x, y, z), row, _NONE)
                key = tl.min(offers, 0)
                while key < worst:
                    keys = tl.where(keys == worst, key, keys)
                    worst = tl.max(keys, 0)
                    key = first(offers, offers > key, _NONE)
                tiles &= tiles - 1
            groups &= groups - 1
        base += 32
    return keys
