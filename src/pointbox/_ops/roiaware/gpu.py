"""RoI-aware pooling on a GPU, with no atomics.

1. `_search` has a program for each box and chunk of points. It lists those inside, and their cells.
   It also clears a part of the box's results.
2. `_pool` has a warp for each share of a box's cells. It queues its own points from those lists,
   and takes them a group at a time. Within a group each point links to the one before it in its
   cell, and following those links by doubling reduces every cell at once. A cell's last point adds
   that to the result.

A program of the gradient owns some points, and takes the boxes in order.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.boxes import holds, load_container, localise
from ..._geometry.gpu.points import load_points
from ..._primitives.gpu.reduce import combine
from ..._runtime.gpu.jit import Kernel, ceil_div, packed, power_of_two
from ..._runtime.gpu.lanes import anywhere, divide, valid_rows

_CHUNK = 2048  # points of one program of `_search`
_SHARES = 8  # of one box, at most: a power of two
_SCAN = 256  # listed points that a warp sifts in one step. Its queue holds twice as many.
_GROUP = 32  # queued points reduced in one step
_COLUMNS = 16  # channels reduced in one step
# Boxes take turns, so that the lists and queues stay small: at most so many, and pairs with points.
_BOXES, _PAIRS = 1024, 2**24
_POINTS = 32  # of one program of the gradient


def pool_cells(
    points: Tensor,
    features: Tensor,
    boxes: Tensor,
    lengths: Tensor | None,
    grid: tuple[int, ...],
    reduce: str,
    max_points: int,
    pooled: Tensor,
    winners: Tensor,
    counts: Tensor,
) -> None:
    (batch, size, width), (_, count, box_width) = points.shape, boxes.shape
    points, features, boxes = points.contiguous(), features.contiguous(), boxes.contiguous()
    lengths, chunks = packed(lengths), ceil_div(size, _CHUNK) or 1
    cells = grid[0] * grid[1] * grid[2]
    shares = min(_SHARES, power_of_two(cells))
    step = min(batch * count, _BOXES, _PAIRS // (chunks * _CHUNK) or 1)
    lists = counts.new_empty(step * chunks * (2 * _CHUNK + 1), dtype=torch.int32)
    queues = lists.new_empty(step * shares * 4 * _SCAN)
    for first in range(0, batch * count, step):
        turn, sizes = min(step, batch * count - first), (first, size, count, chunks)
        _search(
            *(turn * chunks, lists, points, boxes, lengths, pooled, winners, counts),
            *(*sizes, features.shape[2], winners.shape[5], width, box_width, *grid, _CHUNK),
            num_warps=8,
            enable_fp_fusion=False,  # the gradient must find the same cells
        )
        _pool(
            *(turn * shares, lists, queues, features, pooled, winners, counts, *sizes),
            *(features.shape[2], cells, shares, max_points),
            *(reduce, _CHUNK, _SCAN, _GROUP, _COLUMNS),
            num_warps=1,
        )


@Kernel
def _search(
    lists,
    points,
    boxes,
    lengths,
    pooled,
    winners,
    counts,
    first: tl.int64,
    size: tl.int32,
    count: tl.int32,
    chunks: tl.int32,
    channels: tl.int64,
    winner_channels: tl.int64,
    width: tl.int64,
    box_width: tl.int64,
    across_x: tl.int32,
    across_y: tl.int32,
    across_z: tl.int32,
    CHUNK: tl.constexpr,
):
    """A list is its length, room for a chunk's points, and room for their cells."""
    roi = first + tl.program_id(0) // chunks
    scene, point = roi // count, tl.program_id(0) % chunks * CHUNK + tl.arange(0, CHUNK)
    present = point < valid_rows(lengths, scene, size)
    x, y, z, real = load_points(points + (scene * size + point) * width, present)
    box = load_container(boxes + roi * box_width, True, 0.0)
    inside = real & holds(box, x, y, z)
    lists += tl.program_id(0).to(tl.int64) * (2 * CHUNK + 1)
    hits = tl.sum(inside.to(tl.int32), 0)
    tl.store(lists, hits)
    if hits > 0:
        place = lists + tl.cumsum(inside.to(tl.int32), 0)
        tl.store(place, point, inside)
        tl.store(place + CHUNK, _cell(box, x, y, z, (across_x, across_y, across_z)), inside)
    cells, start = across_x * across_y * across_z, tl.program_id(0) % chunks * CHUNK
    _fill(pooled, 0, roi, cells * channels, start, chunks, CHUNK)
    _fill(winners, -1, roi, cells * winner_channels, start, chunks, CHUNK)
    _fill(counts, 0, roi, cells, start, chunks, CHUNK)


@triton.jit
def _fill(results, value, roi, size, start, chunks, CHUNK: tl.constexpr):
    """Fill one in `chunks` of the chunks of a box's `size` elements."""
    start, lane = start.to(tl.int64), tl.arange(0, CHUNK)
    while start < size:
        tl.store(results + (roi * size + start) + lane, value, lane < size - start)
        start += chunks * CHUNK


@Kernel
def _pool(
    lists,
    queues,
    features,
    pooled,
    winners,
    counts,
    first: tl.int64,
    size: tl.int32,
    count: tl.int32,
    chunks: tl.int32,
    channels: tl.int32,
    cells: tl.int32,
    shares: tl.int32,
    max_points: tl.int32,
    REDUCE: tl.constexpr,
    CHUNK: tl.constexpr,
    SCAN: tl.constexpr,
    GROUP: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    box, share = (tl.program_id(0) // shares).to(tl.int64), tl.program_id(0) % shares
    roi, queue = first + box, queues + tl.program_id(0) * 4 * SCAN
    lists += box * chunks * (2 * CHUNK + 1)
    features += roi // count * size * channels
    winners += roi * cells * (channels if REDUCE == "max" else 1)
    results = pooled + roi * cells * channels, winners, counts + roi * cells
    chunk, done = 0, 0
    while chunk < chunks:
        queued = 0
        while (chunk < chunks) & (queued <= SCAN):
            listed = lists + tl.cast(chunk, tl.int64) * (2 * CHUNK + 1)
            hits, place = tl.load(listed), done + tl.arange(0, SCAN)
            point, cell = tl.load(listed + 1 + place), tl.load(listed + 1 + CHUNK + place)
            own = (place < hits) & ((cell & (shares - 1)) == share)
            end = queue + queued + tl.cumsum(own.to(tl.int32), 0) - 1
            tl.store(end, point, own)
            tl.store(end + 2 * SCAN, cell, own)
            queued += tl.sum(own.to(tl.int32), 0)
            chunk += (done + SCAN >= hits).to(tl.int32)
            done = tl.where(done + SCAN >= hits, 0, done + SCAN)
        tl.debug_barrier()
        top = 0
        while top < queued:
            slot = top + tl.arange(0, GROUP)
            member = tl.load(queue + slot, slot < queued, 0)
            home = tl.load(queue + 2 * SCAN + slot, slot < queued, -1)
            _take(member, home, features, channels, results, max_points, REDUCE, GROUP, COLUMNS)
            top += GROUP
    if REDUCE == "mean":
        _average(results, cells, channels, share, shares, GROUP, COLUMNS)


@triton.jit
def _cell(box, x, y, z, grid):
    """The cell of a point in a box, counted along z first."""
    local = localise(box, x, y, z)
    cell = tl.zeros(x.shape, tl.int32)
    for axis in tl.static_range(3):
        half, last = box[3 + axis], grid[axis] - 1
        steps = divide(local[axis] + half, divide(half + half, grid[axis]))
        cell = cell * grid[axis] + tl.where(steps < last, tl.maximum(steps, 0).to(tl.int32), last)
    return cell


@triton.jit
def _take(
    point,
    cell,
    features,
    channels,
    results,
    max_points,
    REDUCE: tl.constexpr,
    GROUP: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Take a group of points, in order, into their cells. A cell of -1 marks no point."""
    pooled, winners, counts = results
    lane = tl.arange(0, GROUP)
    same = cell[:, None] == cell[None, :]
    earlier = same & (lane[None, :] < lane[:, None])
    before = tl.load(counts + cell, cell >= 0, 0)
    rank = before + tl.sum(earlier.to(tl.int32), 1)
    taken = (cell >= 0) & (rank < max_points)
    last = taken & (rank + 1 == tl.minimum(before + tl.sum(same.to(tl.int32), 1), max_points))
    previous = tl.where(taken, tl.max(tl.where(earlier, lane[None, :], -1), 1), -1)
    longest = tl.max(tl.where(taken, rank - before, 0), 0)
    done = 0
    while done < channels:
        channel = done + tl.arange(0, COLUMNS)[None, :]
        wanted, place = channel < channels, cell.to(tl.int64)[:, None] * channels + channel
        source = features + point.to(tl.int64)[:, None] * channels + channel
        best = tl.load(source, taken[:, None] & wanted, 0)
        winner = tl.broadcast_to(point[:, None], (GROUP, COLUMNS))
        known = (last & (before > 0))[:, None] & wanted
        old = tl.load(pooled + place, known, 0)
        old_winner = tl.load(winners + place, known, 0) if REDUCE == "max" else winner
        link, reach = tl.broadcast_to(previous[:, None], (GROUP, COLUMNS)), 1
        while reach <= longest:
            at = tl.maximum(link, 0)
            both = combine(tl.gather(best, at, 0), tl.gather(winner, at, 0), best, winner, REDUCE)
            best, winner = tl.where(link >= 0, both[0], best), tl.where(link >= 0, both[1], winner)
            link = tl.where(link >= 0, tl.gather(link, at, 0), -1)
            reach *= 2
        merged = combine(old, old_winner, best, winner, REDUCE)
        tl.store(pooled + place, tl.where(known, merged[0], best), last[:, None] & wanted)
        if REDUCE == "max":
            tl.store(winners + place, tl.where(known, merged[1], winner), last[:, None] & wanted)
        done += COLUMNS
    tl.debug_barrier()
    tl.store(counts + cell, rank + 1, last)
    if REDUCE == "mean":
        tl.store(winners + cell, point, last)
    tl.debug_barrier()


@triton.jit
def _average(results, cells, channels, top, shares, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Turn the sums of a share of the cells into means."""
    pooled, _, counts = results
    while top < cells:
        cell = top + shares * tl.arange(0, ROWS)[:, None]
        count = tl.load(counts + cell, cell < cells, 0)
        done = 0
        while done < channels:
            channel = done + tl.arange(0, COLUMNS)[None, :]
            place = pooled + cell.to(tl.int64) * channels + channel
            wanted = (channel < channels) & (count > 1)
            tl.store(place, divide(tl.load(place, wanted, 0), tl.maximum(count, 1)), wanted)
            done += COLUMNS
        top += shares * ROWS


def pool_cells_backward(
    upstream: Tensor,
    points: Tensor,
    boxes: Tensor,
    winners: Tensor,
    counts: Tensor,
    reduce: str,
    gradient: Tensor,
) -> None:
    (batch, size, width), (_, count, box_width) = points.shape, boxes.shape
    channels = gradient.shape[2]
    _share(
        batch * ceil_div(size, _POINTS) * ceil_div(channels, _COLUMNS),
        gradient,
        *(array.contiguous() for array in (upstream, points, boxes, winners, counts)),
        *(size, count, channels, width, box_width, *counts.shape[2:], reduce, _POINTS, _COLUMNS),
        num_warps=1,
        enable_fp_fusion=False,
    )


@Kernel
def _share(
    gradient,
    upstream,
    points,
    boxes,
    winners,
    counts,
    size: tl.int32,
    count: tl.int32,
    channels: tl.int32,
    width: tl.int64,
    box_width: tl.int64,
    across_x: tl.int32,
    across_y: tl.int32,
    across_z: tl.int32,
    REDUCE: tl.constexpr,
    POINTS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    across, down = tl.cdiv(channels, COLUMNS), tl.cdiv(size, POINTS)
    channel = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    point = tl.program_id(0) // across % down * POINTS + tl.arange(0, POINTS)
    scene = (tl.program_id(0) // across // down).to(tl.int64)
    x, y, z, real = load_points(points + (scene * size + point) * width, point < size)
    total = tl.zeros((POINTS, COLUMNS), gradient.dtype.element_ty)
    roi = scene * count
    while roi < (scene + 1) * count:
        box = load_container(boxes + roi * box_width, True, 0.0)
        inside = real & holds(box, x, y, z)
        if anywhere(inside):
            cell = _cell(box, x, y, z, (across_x, across_y, across_z))
            cell = roi * (across_x * across_y * across_z) + cell
            place = cell[:, None] * channels + channel
            if REDUCE == "max":
                reached = inside[:, None] & (channel < channels)
                reached &= tl.load(winners + place, reached, -1) == point[:, None]
                total += tl.load(upstream + place, reached, 0)
            else:
                taken = tl.load(winners + cell, inside, -1) >= point
                given = tl.load(upstream + place, taken[:, None] & (channel < channels), 0)
                total += divide(given, tl.load(counts + cell, taken, 1)[:, None])
        roi += 1
    place = (scene * size + point)[:, None] * channels + channel
    tl.store(gradient + place, total, (point < size)[:, None] & (channel < channels))
