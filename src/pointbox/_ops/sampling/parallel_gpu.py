"""Exact furthest point sampling by the whole GPU at once. docs/algorithms.md has the proof.

Each tile of a cloud belongs to one warp, which repeats three steps at its own pace:

1. Apply the new entries of the cloud's list of picks to its points.
2. Take its furthest point, and look for a point that outranks it within that distance.
3. If there is none, the sequential loop picks it at exactly that distance: append it to the list.

Sorting by distance then gives the sequential order. Warps need no barrier or fence, since each
shared word is safe to act on however stale it is:

- ``radius[point]`` is at least the squared distance at which the point is picked. It is negated
  once the point is.
- ``picks[:, entry]`` is x, y, z and radius, each NaN until written.
- ``headers[tile]`` packs `bound` and `listed`: each of the tile's points has a radius of at most
  `bound`, or is among the first `listed` picks.
- ``floor`` is a bin of radii at or above which enough points have been picked.

Programs must be single warps, so that all their threads see the same value of a shared word.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._core.triton_jit import Kernel, ceil_div, power_of_two, processors
from ..._geometry.lanes_gpu import (
    INF,
    anywhere,
    as_integer,
    clamp,
    first,
    largest,
    nan_like,
    only,
    root,
    valid_rows,
)
from ..._geometry.points_gpu import load_points, squared
from ..._geometry.tiles_gpu import gap, load_bounds, load_tile, make_tiles

NOT_FINITE = tl.constexpr(-1)
"""The key of a non-finite point. Keys order the points; a finite one's is its radius's bits."""
SPENT = tl.constexpr(-2)
"""The key of a row that cannot be picked."""

# A tile makes its picks one after another, so small tiles finish sooner, but every warp reads
# every tile's bounds. Tiles grow from 32 to 256 points to keep their number down to this.
_TILES = 2048
_WARPS_PER_PROCESSOR = 16  # all are resident at once on any GPU, given the next limit
_REGISTERS = 128
_WINDOW = tl.constexpr(128)  # picks or tiles read at once: fewer round trips, more registers
_BIN_SHIFT = tl.constexpr(21)  # 4 bins to each doubling: coarser bins mean more surplus picks
_BINS = tl.constexpr(1024)
_REFRESH = tl.constexpr(16)  # picks between updates of the floor
_COUNTERS = tl.constexpr(96)  # three of them, a cache line apart


def sample_in_parallel(
    points: Tensor,
    lengths: Tensor | None,
    starts: Tensor | None,
    start: int,
    indices: Tensor,
    distances: Tensor,
) -> None:
    """Fill `indices` and `distances` from contiguous arguments."""
    batch, size, width = points.shape
    samples = indices.shape[1]
    tile = min(max(power_of_two(batch * size // _TILES), 32), 256)
    count, groups, xyz, index, bounds, _ = make_tiles(points, lengths, tile)
    reals = points.new_empty((batch, 5, count * tile))
    headers = index.new_empty((batch, count), dtype=torch.int64)
    integers = index.new_empty((batch, _COUNTERS.value + _BINS.value + count))
    keys = index.new_empty((batch, size), dtype=torch.int32 if xyz.itemsize == 4 else torch.int64)
    state = (reals, headers, integers)

    _begin(
        *(batch * count, points, lengths, starts, xyz, *state, size, count, start, width, tile),
        num_warps=1,
    )
    resident = processors(points) * _WARPS_PER_PROCESSOR or 1
    _pick(
        *(min(batch * count, resident), xyz, index, bounds, lengths, *state, keys),
        *(batch, size, count, count + groups, samples, tile),
        num_warps=1,
        enable_fp_fusion=False,
        launch_cooperative_grid=True,  # all warps run at once, or the launch fails
        **({} if torch.version.hip else {"maxnreg": _REGISTERS}),
    )
    keys, order = keys.sort(dim=1, descending=True, stable=True)
    _finish(batch * ceil_div(samples, 256), keys, order, indices, distances, size, samples, 256)


@triton.jit
def first_pick(points, starts, scene, start, length, width):
    """The start, or the first finite point if that is not finite, or `length` if none is."""
    if starts is not None:
        start = clamp(tl.load(starts + scene), 0, length).to(tl.int32)
    pick = tl.maximum(tl.minimum(start, length - 1), 0)
    pick = tl.where(load_points(points + pick * width, length > 0)[3], pick, length)
    done = 0
    while (pick == length) & (done < length):
        point = done + tl.arange(0, 128)
        pick = first(point, load_points(points + point * width, point < length)[3], length)
        done += 128
    return pick


@triton.jit
def _carve(reals, integers, scene, count, slots):
    """A cloud's radius, picks, number of picks, floor, first pick, histogram and cursors."""
    radius = reals + 5 * scene * slots
    total = integers + scene * (_COUNTERS + _BINS + count)
    histogram = total + _COUNTERS
    return radius, radius + slots, total, total + 32, total + 64, histogram, histogram + _BINS


@Kernel
def _begin(
    points,
    lengths,
    starts,
    xyz,
    reals,
    headers,
    integers,
    size: tl.int32,
    count: tl.int32,
    start: tl.int32,
    width: tl.int64,
    TILE: tl.constexpr,
):
    """Set a tile's state. A cloud's first tile also lists its first pick."""
    scene, tile = (tl.program_id(0) // count).to(tl.int64), tl.program_id(0) % count
    slots = count.to(tl.int64) * TILE
    radius, picks, total, floor, origin, histogram, cursors = _carve(
        reals, integers, scene, count, slots
    )
    slot = tile * TILE + tl.arange(0, TILE)
    x = tl.load(xyz + 3 * scene * slots + slot)
    tl.store(radius + slot, tl.where(x == x, INF, 0))
    for field in tl.static_range(4):
        tl.store(picks + field * slots + slot, nan_like(x))
    tl.store(headers + tl.program_id(0), _header(tl.full((), INF, tl.float32), 0))
    tl.store(cursors + tile, 0)
    if tile == 0:
        tl.debug_barrier()
        points += scene * size * width
        length = valid_rows(lengths, scene, size)
        pick = first_pick(points, starts, scene, start, length, width)
        px, py, pz, real = load_points(points + pick * width, pick < length)
        _write_pick(picks, slots, 0, px, py, pz, tl.full((), INF, x.dtype))
        tl.store(origin, tl.where(real, pick, -1))
        tl.store(total, 1)
        tl.store(floor, 0)
        tl.store(histogram + tl.arange(0, _BINS), 0)


@Kernel
def _pick(
    xyz,
    index,
    bounds,
    lengths,
    reals,
    headers,
    integers,
    keys,
    batch: tl.int32,
    size: tl.int32,
    count: tl.int32,
    nodes: tl.int32,
    samples: tl.int32,
    TILE: tl.constexpr,
):
    """Go round this warp's tiles until each is finished."""
    slots = count.to(tl.int64) * TILE
    unfinished = tl.cdiv(batch * count - tl.program_id(0), tl.num_programs(0))
    job = tl.program_id(0)
    while unfinished > 0:
        scene, tile = (job // count).to(tl.int64), job % count
        state = _carve(reals, integers, scene, count, slots)
        cursor = tl.load(state[6] + tile)
        if cursor >= 0:
            boxes = bounds + 6 * scene * nodes
            tiles = (xyz + 3 * scene * slots, index + scene * slots, boxes, nodes)
            cursor, radius = _visit(
                *(tiles, state, headers + scene * count),
                *(tile, count, cursor, samples, unfinished == 1, TILE),
            )
            tl.store(state[6] + tile, cursor)
            if cursor < 0:
                slot = tile * TILE + tl.arange(0, TILE)
                row, x = tl.load(tiles[1] + slot), tl.load(tiles[0] + slot)
                key = as_integer(tl.abs(radius))
                top = as_integer(tl.full((), INF, radius.dtype)) + 1
                key = tl.where(row == tl.load(state[4]), top, tl.where(x == x, key, NOT_FINITE))
                key = tl.where(row < valid_rows(lengths, scene, size), key, SPENT)
                tl.store(keys + scene * size + row, key, row < size)
                unfinished -= 1
            tl.debug_barrier()
        job += tl.num_programs(0)
        job = tl.where(job < batch * count, job, tl.program_id(0))


@triton.jit
def _visit(tiles, state, headers, tile, count, cursor, samples, stay, TILE: tl.constexpr):
    """Pick from a tile until it is finished or, unless it may `stay`, has to wait for another.

    Gives how many picks it has applied, or -1 if it is finished, and its points' radii.
    """
    radii, picks, total, floor, _, histogram, _ = state
    slots = count.to(tl.int64) * TILE
    slot = tile * TILE + tl.arange(0, TILE)
    x, y, z = load_tile(tiles[0], slot, slots)
    row = tl.load(tiles[1] + slot)
    box = load_bounds(tiles[2], tile, tiles[3])
    radius = tl.load(radii + slot, volatile=True)
    header = tl.load(headers + tile, volatile=True)
    listed = header.to(tl.int32)
    going = True
    while going:
        least = tl.load(floor, volatile=True)
        lowered, best, cursor = _catch_up(x, y, z, radius, box, picks, slots, cursor)
        _share(radii + slot, lowered, lowered != radius)
        radius = lowered
        _share(headers + tile, _header(best, listed), _header(best, listed) != header)
        header = _header(best, listed)
        if (best == 0) | (_bin(best) < least):
            cursor = -1
            going = False
        else:
            pick = first(row, radius == best, 2**31 - 1)
            chosen = row == pick
            px, py, pz = only(x, chosen), only(y, chosen), only(z, chosen)
            if _outranked(tiles, radii, headers, tile, count, cursor, px, py, pz, best, pick, TILE):
                going = stay
            else:
                entry = tl.atomic_add(total, 1, sem="relaxed")
                lowered = tl.where(chosen, -best, _lower(radius, x, y, z, px, py, pz, best))
                _write_pick(picks, slots, entry, px, py, pz, best)
                _share(radii + slot, lowered, lowered != radius)
                radius, listed = lowered, entry + 1
                tl.atomic_add(histogram + _bin(best), 1, sem="relaxed")
                if (entry >= samples) & (entry % _REFRESH == 0):
                    _raise_floor(floor, histogram, samples)
    return cursor, radius


@triton.jit
def _catch_up(x, y, z, radius, box, picks, slots, cursor):
    """Apply the picks from `cursor` on. Gives the radii, the largest, and the new cursor."""
    best = largest(tl.maximum(radius, 0))
    more = True
    while more:
        entry, end = cursor + tl.arange(0, _WINDOW), cursor + _WINDOW
        px, py, pz, reach = [
            tl.load(picks + field * slots + entry, entry < slots, float("nan"), volatile=True)
            for field in (0, 1, 2, 3)
        ]
        written = (px == px) & (py == py) & (pz == pz) & (reach == reach)
        near = written & (gap(box, px, py, pz) < tl.minimum(reach, best))
        at = first(entry, near, end)
        while at < end:
            chosen = entry == at
            qx, qy, qz = only(px, chosen), only(py, chosen), only(pz, chosen)
            radius = _lower(radius, x, y, z, qx, qy, qz, only(reach, chosen))
            at = first(entry, near & (entry > at), end)
        best = largest(tl.where(radius > 0, radius, 0))
        cursor = first(entry, ~written, end)
        more = cursor == end
    return radius, best, cursor


@triton.jit
def _lower(radius, x, y, z, px, py, pz, reach):
    """Apply a pick, only within its own radius: points beyond that may precede it."""
    distance = squared(x - px, y - py, z - pz)
    return tl.where((distance < reach) & (distance < radius), distance, radius)


@triton.jit
def _outranked(
    tiles, radii, headers, tile, count, cursor, px, py, pz, best, pick, TILE: tl.constexpr
):
    """Whether another tile has a point within the candidate's radius that may come before it."""
    slots = count.to(tl.int64) * TILE
    bound = _header(best, 0)
    outranked = False
    done = 0
    while (done < count) & ~outranked:
        # Start with this tile's neighbours along the curve: they are the likeliest.
        step = done + tl.arange(0, _WINDOW)
        other = tile + step - tl.minimum(count, _WINDOW) // 2
        other += tl.where(other < 0, count, 0) - tl.where(other >= count, count, 0)
        distance = gap(load_bounds(tiles[2], other, tiles[3]), px, py, pz)
        rival = (step < count) & (other != tile) & (distance < best)
        if anywhere(rival):
            header = tl.load(headers + other, rival, 0, volatile=True)
            rival &= (header >= bound) | (header.to(tl.int32) > cursor)
            # Nearest first. The step in the low bits makes each rank distinct.
            rank = (as_integer(distance.to(tl.float32)) & -_WINDOW) | (step - done)
            at = first(rank, rival, 2**31 - 1)
            while (at < 2**31 - 1) & ~outranked:
                slot = tl.sum(tl.where(rank == at, other, 0), 0) * TILE + tl.arange(0, TILE)
                radius = tl.abs(tl.load(radii + slot, volatile=True))
                x, y, z = load_tile(tiles[0], slot, slots)
                before = (radius > best) | ((radius == best) & (tl.load(tiles[1] + slot) < pick))
                outranked = anywhere(before & (squared(x - px, y - py, z - pz) < best))
                at = first(rank, rival & (rank > at), 2**31 - 1)
        done += _WINDOW
    return outranked


@triton.jit
def _raise_floor(floor, histogram, samples):
    """Count the picks from the highest bin down, until there are enough."""
    top = _BINS
    missing = samples
    while (missing > 0) & (top > 0):
        level = top - 1 - tl.arange(0, _WINDOW)
        counts = tl.load(histogram + level, volatile=True)
        enough = tl.max(tl.where(tl.cumsum(counts, 0) >= missing, level, 0), 0)
        tl.atomic_max(floor, enough, enough > 0, sem="relaxed")
        missing -= tl.sum(counts, 0)
        top -= _WINDOW


@triton.jit
def _bin(radius):
    return as_integer(radius.to(tl.float32)) >> _BIN_SHIFT


@triton.jit
def _header(bound, listed):
    return (as_integer(bound.to(tl.float32)).to(tl.int64) << 32) | listed


@triton.jit
def _write_pick(picks, slots, entry, x, y, z, radius):
    _share(picks + entry, x, None)
    _share(picks + slots + entry, y, None)
    _share(picks + 2 * slots + entry, z, None)
    _share(picks + 3 * slots + entry, radius, None)


@triton.jit
def _share(pointer, value, mask):
    """Store a word that other warps may be reading."""
    if value.dtype.is_floating():
        bits = as_integer(value)
        tl.atomic_xchg(pointer.to(tl.pointer_type(bits.dtype)), bits, mask, sem="relaxed")
    else:
        tl.atomic_xchg(pointer, value, mask, sem="relaxed")


@Kernel
def _finish(
    keys, order, indices, distances, size: tl.int32, samples: tl.int32, BLOCK: tl.constexpr
):
    """Turn the first sorted keys into indices and distances."""
    blocks = tl.cdiv(samples, BLOCK)
    scene = (tl.program_id(0) // blocks).to(tl.int64)
    slot = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    wanted = slot < samples
    key = tl.load(keys + scene * size + slot, wanted)
    row = tl.load(order + scene * size + slot, wanted)
    dtype = distances.dtype.element_ty
    radius = clamp(key, 0, as_integer(tl.full((), INF, dtype))).to(dtype, bitcast=True)
    tl.store(indices + scene * samples + slot, tl.where(key == SPENT, -1, row), wanted)
    tl.store(distances + scene * samples + slot, root(radius), wanted)
