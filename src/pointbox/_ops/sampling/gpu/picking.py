"""How warps make the sequential loop's picks side by side.

docs/internals/algorithms.md has the proof.

Each tile of a cloud belongs to one warp, which repeats three steps at its own pace:

1. Apply the new entries of the cloud's list of picks to its points.
2. Take its furthest point, and look for a point that outranks it within that distance.
3. If there is none, the sequential loop picks it at exactly that distance: append it to the list.

Warps need no barrier or fence, since each word of a `Cloud` is safe to act on however stale it is.
Programs must be single warps, so that all their threads see the same value of such a word.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.points import squared
from ...._geometry.gpu.tiles import Tiles, gap, load_bounds, load_tile, tree_of
from ...._primitives.gpu.batches import blocks_before
from ...._runtime.gpu.lanes import INF, anywhere, as_integer, first, largest, nan_like, only, poll

_WINDOW = tl.constexpr(64)  # tiles checked at once: more save round trips, and cost registers
_COPIES = tl.constexpr(4)  # of the list: more spread the warps that poll its end, and cost memory
_BIN_SHIFT = tl.constexpr(21)  # 4 bins to each doubling: coarser bins mean more surplus picks
_BINS = tl.constexpr(1024)
_REFRESH = tl.constexpr(16)  # picks between updates of the floor
_COUNTERS = tl.constexpr(96)  # room for three, a cache line apart
_NONE = tl.constexpr(2**31 - 1)


class Cloud(NamedTuple):
    """One cloud's sizes, `Tiles` and picks. A radius is a squared distance."""

    tiles: Any
    slots: Any
    nodes: Any
    xyz: Any
    rows: Any
    bounds: Any
    radii: Any
    """For each slot: at least the radius at which it is picked. Negated once it is."""
    picks: Any
    """``(copies, 4, slots)``: the list of x, y, z and radius, each NaN until it is written."""
    windows: Any
    """The bounds of each `_WINDOW` tiles."""
    total: Any
    """The length of the list."""
    floor: Any
    """A bin of `histogram` at or above which enough points have been picked."""
    origin: Any
    """The index of the first pick."""
    histogram: Any
    """The picks, counted by radius."""
    headers: Any
    """For each tile, a `bound` above a count `listed`: each of its points has a radius of at most
    `bound`, or is among the first `listed` picks."""
    cursors: Any
    """For each tile: how many picks it has applied, or -1 once it is finished."""


def allocate(tiles: Tiles, clouds: int) -> tuple[Tensor, Tensor]:
    """The float and the integer part of each cloud's state."""
    return (
        tiles.xyz.new_empty((1 + 4 * _COPIES.value) * tiles.rows.shape[0] + 6 * tiles.total),
        tiles.rows.new_empty(clouds * (_COUNTERS.value + _BINS.value) + 4 * tiles.total),
    )


@triton.jit
def find_cloud(xyz, index, bounds, reals, integers, offsets, scene, size, TILE: tl.constexpr):
    tree = tree_of(xyz, index, bounds, index, offsets, scene, size, TILE)  # needs no `earliest`
    tiles, slots, before = tree.tiles, tree.slots, blocks_before(offsets, scene, size, TILE)
    reals += before * ((1 + 4 * _COPIES) * TILE + 6)
    integers += scene * (_COUNTERS + _BINS) + 4 * before
    headers = integers + _COUNTERS + _BINS
    return Cloud(
        tiles,
        slots,
        tree.nodes,
        tree.xyz,
        tree.rows,
        tree.bounds,
        reals,
        reals + slots,
        reals + (1 + 4 * _COPIES) * slots,
        integers,
        integers + 32,
        integers + 64,
        integers + _COUNTERS,
        headers.to(tl.pointer_type(tl.int64)),
        headers + 2 * tiles,
    )


@triton.jit
def reset_tile(cloud, tile, TILE: tl.constexpr):
    slot = tile * TILE + tl.arange(0, TILE)
    x = tl.load(cloud.xyz + slot)
    tl.store(cloud.radii + slot, tl.where(x == x, INF, 0))
    for row in range(4 * _COPIES):
        tl.store(cloud.picks + row * cloud.slots + slot, nan_like(x))
    tl.store(cloud.headers + tile, _header(tl.full((), INF, tl.float32), 0))
    tl.store(cloud.cursors + tile, 0)
    if tile % _WINDOW == 0:
        member = tl.minimum(tile + tl.arange(0, _WINDOW), cloud.tiles - 1)
        box = load_bounds(cloud.bounds, member, cloud.nodes)
        window, windows = cloud.windows + tile // _WINDOW, tl.cdiv(cloud.tiles, _WINDOW)
        for axis in tl.static_range(3):
            tl.store(window + axis * windows, tl.min(box[axis], 0))
            tl.store(window + (3 + axis) * windows, tl.max(box[3 + axis], 0))


@triton.jit
def list_first_pick(cloud, pick, x, y, z):
    _list(cloud, 0, x, y, z, tl.full((), INF, x.dtype))
    tl.store(cloud.origin, pick)
    tl.store(cloud.total, 1)
    tl.store(cloud.floor, 0)
    tl.store(cloud.histogram + tl.arange(0, _BINS), 0)


@triton.jit
def visit(cloud, tile, cursor, samples, stay, TILE: tl.constexpr):
    """Pick from a tile until it is finished or, unless it may `stay`, has to wait for another.

    Gives its new cursor and its points' radii.
    """
    slot = tile * TILE + tl.arange(0, TILE)
    x, y, z = load_tile(cloud.xyz, slot, cloud.slots)
    row = tl.load(cloud.rows + slot)
    box = load_bounds(cloud.bounds, tile, cloud.nodes)
    radius = poll(cloud.radii + slot)
    header = poll(cloud.headers + tile)
    listed = header.to(tl.int32)
    going = True
    while going:
        floor = poll(cloud.floor)
        lowered, best, cursor = _catch_up(cloud, tile, cursor, box, x, y, z, radius)
        _share(cloud.radii + slot, lowered, lowered != radius)
        _share(cloud.headers + tile, _header(best, listed), _header(best, listed) != header)
        radius, header = lowered, _header(best, listed)
        if (best == 0) | (_bin(best) < floor):
            cursor = -1
            going = False
        else:
            pick = first(row, radius == best, _NONE)
            px, py, pz = only(x, row == pick), only(y, row == pick), only(z, row == pick)
            if _outranked(cloud, tile, cursor, px, py, pz, best, pick, TILE):
                going = stay
            else:
                entry = tl.atomic_add(cloud.total, 1, sem="relaxed")
                lowered = tl.where(row == pick, -best, _lower(radius, x - px, y - py, z - pz, best))
                _list(cloud, entry, px, py, pz, best)
                _share(cloud.radii + slot, lowered, lowered != radius)
                radius, listed = lowered, entry + 1
                tl.atomic_add(cloud.histogram + _bin(best), 1, sem="relaxed")
                if (entry >= samples) & (entry % _REFRESH == 0):
                    _raise_floor(cloud, samples)
    return cursor, radius


@triton.jit
def _catch_up(cloud, tile, cursor, box, x, y, z, radius):
    """Apply the picks from `cursor` on. Gives the radii, the largest, and the new cursor."""
    picks = cloud.picks + tile % _COPIES * 4 * cloud.slots
    best = largest(tl.where(radius > 0, radius, 0))
    more = True
    while more:
        entry, end = cursor + tl.arange(0, 32), cursor + 32
        px = _poll_picks(cloud, picks, 0, entry)
        py = _poll_picks(cloud, picks, 1, entry)
        pz = _poll_picks(cloud, picks, 2, entry)
        reach = _poll_picks(cloud, picks, 3, entry)
        written = (px == px) & (py == py) & (pz == pz) & (reach == reach)
        near = written & (gap(box, px, py, pz) < tl.minimum(reach, best))
        at = first(entry, near, end)
        while at < end:
            qx, qy, qz = only(px, entry == at), only(py, entry == at), only(pz, entry == at)
            radius = _lower(radius, x - qx, y - qy, z - qz, only(reach, entry == at))
            at = first(entry, near & (entry > at), end)
        best = largest(tl.where(radius > 0, radius, 0))
        cursor = first(entry, ~written, end)
        more = cursor == end
    return radius, best, cursor


@triton.jit
def _poll_picks(cloud, picks, ROW: tl.constexpr, entry):
    return poll(picks + ROW * cloud.slots + entry, entry < cloud.slots, float("nan"))


@triton.jit
def _lower(radius, dx, dy, dz, reach):
    """Apply a pick, only within its own radius: points beyond that may precede it."""
    distance = squared(dx, dy, dz)
    return tl.where((distance < reach) & (distance < radius), distance, radius)


@triton.jit
def _outranked(cloud, tile, cursor, px, py, pz, best, pick, TILE: tl.constexpr):
    """Whether another tile has a point within the candidate's radius that may come before it."""
    windows = tl.cdiv(cloud.tiles, _WINDOW)
    outranked, done = False, 0
    while (done < windows) & ~outranked:
        near_windows = _nearness(cloud.windows, done, windows, windows, px, py, pz, best, 32)
        window = tl.min(near_windows, 0)
        while (window < _NONE) & ~outranked:
            start = (done + window % 32) * _WINDOW
            other = start + tl.arange(0, _WINDOW)
            header = poll(cloud.headers + other, other < cloud.tiles, 0)
            near = _nearness(
                cloud.bounds, start, cloud.tiles, cloud.nodes, px, py, pz, best, _WINDOW
            )
            threat = (other != tile) & (
                (header >= _header(best, 0)) | (header.to(tl.int32) > cursor)
            )
            rival = first(near, threat, _NONE)
            while (rival < _NONE) & ~outranked:
                slot = (start + rival % _WINDOW) * TILE + tl.arange(0, TILE)
                radius = tl.abs(poll(cloud.radii + slot))
                x, y, z = load_tile(cloud.xyz, slot, cloud.slots)
                before = (radius > best) | ((radius == best) & (tl.load(cloud.rows + slot) < pick))
                outranked = anywhere(before & (squared(x - px, y - py, z - pz) < best))
                rival = first(near, threat & (near > rival), _NONE)
            window = first(near_windows, near_windows > window, _NONE)
        done += 32
    return outranked


@triton.jit
def _nearness(bounds, start, end, nodes, x, y, z, radius, COUNT: tl.constexpr):
    """Rank some bounds by their distance, with their place in the low bits. _NONE if too far."""
    step = tl.arange(0, COUNT)
    distance = gap(load_bounds(bounds, start + step, nodes), x, y, z)
    rank = (as_integer(distance.to(tl.float32)) & -COUNT) | step
    return tl.where((start + step < end) & (distance < radius), rank, _NONE)


@triton.jit
def _raise_floor(cloud, samples):
    """Count the picks from the highest bin down, until there are enough."""
    top, missing = _BINS.value, samples
    while (missing > 0) & (top > 0):
        level = top - 1 - tl.arange(0, 128)
        counts = poll(cloud.histogram + level)
        enough = tl.max(tl.where(tl.cumsum(counts, 0) >= missing, level, 0), 0)
        tl.atomic_max(cloud.floor, enough, enough > 0, sem="relaxed")
        missing -= tl.sum(counts, 0)
        top -= 128


@triton.jit
def _bin(radius):
    return as_integer(radius.to(tl.float32)) >> _BIN_SHIFT


@triton.jit
def _header(bound, listed):
    return (as_integer(bound.to(tl.float32)).to(tl.int64) << 32) | listed


@triton.jit
def _list(cloud, entry, x, y, z, radius):
    row = tl.arange(0, 32)
    value = tl.where(row % 4 < 2, tl.where(row % 4 == 0, x, y), tl.where(row % 4 == 2, z, radius))
    _share(cloud.picks + row * cloud.slots + entry, value, row < 4 * _COPIES)


@triton.jit
def _share(pointer, value, mask):
    """Store a word that other warps may be reading."""
    if value.dtype.is_floating():
        bits = as_integer(value)
        tl.atomic_xchg(pointer.to(tl.pointer_type(bits.dtype)), bits, mask, sem="relaxed")
    else:
        tl.atomic_xchg(pointer, value, mask, sem="relaxed")
