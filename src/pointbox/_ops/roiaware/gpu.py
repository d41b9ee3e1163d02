"""RoI-aware pooling on a GPU. A program owns every few cells of one box, so it needs no atomics.

It scans the points and queues those in its cells. It then takes the queue a group at a time. Within
a group each point links to the one before it in its cell, and following those links by doubling
reduces every cell at once. A cell's last point adds that to the result.

A program of the gradient owns some points, and takes the boxes in order.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._geometry.gpu.boxes import holds, load_container, localise
from ..._geometry.gpu.points import load_points
from ..._primitives.gpu.reduce import combine
from ..._runtime.gpu.jit import Kernel, ceil_div, packed
from ..._runtime.gpu.lanes import anywhere, divide, valid_rows

_SCAN = 1024  # points tested in one step
_QUEUE = 4096  # points that a program can queue
_GROUP = 64  # queued points reduced in one step
_COLUMNS = 16  # channels reduced in one step
_WARPS = 4
# A few boxes are shared among this many programs, to fill the GPU. Each repeats the scan. Many
# boxes take turns, so that the queues stay small.
_PROGRAMS, _MOST_SHARES, _MOST_PROGRAMS = 512, 8, 2048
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
    shares = min(max(_PROGRAMS // (batch * count), 1), _MOST_SHARES, size // _SCAN + 1)
    jobs = batch * count * shares
    programs = min(jobs, _MOST_PROGRAMS)
    queues = counts.new_empty(programs * 2 * _QUEUE, dtype=torch.int32)
    _pool(
        *(programs, points.contiguous(), features.contiguous(), boxes.contiguous()),
        *(packed(lengths), queues, pooled, winners, counts, jobs, shares, size, count),
        *(features.shape[2], width, box_width, *grid, max_points),
        *(reduce, _SCAN, _QUEUE, _GROUP, _COLUMNS),
        num_warps=_WARPS,
        enable_fp_fusion=False,  # the gradient must find the same cells
    )


@Kernel
def _pool(
    points,
    features,
    boxes,
    lengths,
    queues,
    pooled,
    winners,
    counts,
    jobs: tl.int64,
    shares: tl.int32,
    size: tl.int32,
    count: tl.int32,
    channels: tl.int32,
    width: tl.int64,
    box_width: tl.int64,
    across_x: tl.int32,
    across_y: tl.int32,
    across_z: tl.int32,
    max_points: tl.int32,
    REDUCE: tl.constexpr,
    SCAN: tl.constexpr,
    QUEUE: tl.constexpr,
    GROUP: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    queue, grid = queues + tl.program_id(0) * 2 * QUEUE, (across_x, across_y, across_z)
    cells, job = across_x * across_y * across_z, tl.program_id(0).to(tl.int64)
    while job < jobs:
        roi, share = job // shares, (job % shares).to(tl.int32)
        scene = roi // count
        cloud, rows = points + scene * size * width, features + scene * size * channels
        won = winners + roi * cells * (channels if REDUCE == "max" else 1)
        results = pooled + roi * cells * channels, won, counts + roi * cells
        box = load_container(boxes + roi * box_width, True, 0.0)
        top = share
        while top < cells:
            mine = top + shares * tl.arange(0, SCAN)
            tl.store(results[2] + mine, 0, mine < cells)
            top += shares * SCAN
        length, done = valid_rows(lengths, scene, size), 0
        while done < length:
            queued = 0
            while (done < length) & (queued <= QUEUE - SCAN):
                point = done + tl.arange(0, SCAN)
                x, y, z, real = load_points(cloud + point * width, point < length)
                inside = real & holds(box, x, y, z)
                place = queued + tl.cumsum(inside.to(tl.int32), 0) - 1
                tl.store(queue + place, point, inside)
                queued += tl.sum(inside.to(tl.int32), 0)
                done += SCAN
            tl.debug_barrier()
            queued = _keep_own(queue, queued, cloud, width, box, grid, share, shares, QUEUE, SCAN)
            top = 0
            while top < queued:
                place = top + tl.arange(0, GROUP)
                member = tl.load(queue + place, place < queued, 0)
                cell = tl.load(queue + QUEUE + place, place < queued, -1)
                _take(member, cell, rows, channels, results, max_points, REDUCE, GROUP, COLUMNS)
                top += GROUP
        tl.debug_barrier()
        _finish(results, cells, channels, share, shares, REDUCE, 4 * GROUP, COLUMNS)
        job += tl.num_programs(0)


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
def _keep_own(
    queue, queued, cloud, width, box, grid, share, shares, QUEUE: tl.constexpr, SCAN: tl.constexpr
):
    """Drop the queued points of other programs' cells, and note the cells of the rest."""
    kept, top = 0, 0
    while top < queued:
        place = top + tl.arange(0, SCAN // 2)
        point = tl.load(queue + place, place < queued, 0)
        x, y, z, real = load_points(cloud + point * width, place < queued)
        cell = _cell(box, x, y, z, grid)
        own = real & (cell % shares == share)
        place = kept + tl.cumsum(own.to(tl.int32), 0) - 1
        tl.debug_barrier()
        tl.store(queue + place, point, own)
        tl.store(queue + QUEUE + place, cell, own)
        kept += tl.sum(own.to(tl.int32), 0)
        top += SCAN // 2
    tl.debug_barrier()
    return kept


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
def _finish(
    results,
    cells,
    channels,
    top,
    shares,
    REDUCE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Fill the program's empty cells, and turn its sums into means."""
    pooled, winners, counts = results
    while top < cells:
        cell = top + shares * tl.arange(0, ROWS)[:, None]
        count = tl.load(counts + cell, cell < cells, 1)
        if REDUCE == "mean":
            tl.store(winners + cell, -1, count == 0)
        done = 0
        while done < channels:
            channel = done + tl.arange(0, COLUMNS)[None, :]
            wanted, place = channel < channels, cell.to(tl.int64) * channels + channel
            if REDUCE == "max":
                tl.store(pooled + place, 0, wanted & (count == 0))
                tl.store(winners + place, -1, wanted & (count == 0))
            else:
                total = tl.load(pooled + place, wanted & (count > 1), 0)
                tl.store(pooled + place, divide(total, tl.maximum(count, 1)), wanted & (count != 1))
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
