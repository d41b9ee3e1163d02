"""Voxelisation on a GPU: a lane for each point, in three steps, and two more for hard voxels.

1. `_insert` puts points in a hash table, where each cell's slot keeps its lowest point.
2. `_count` sums the points that are the first of their cell, which numbers the voxels.
3. `_assign` writes cells and counts, and lines up each hard voxel's lowest points.
4. `_line_up_late` offers the later points of huge voxels, which would all queue at once in step 3.
5. `_copy` writes the lines' points.

The atomic steps are maxima and integer sums, so no result depends on which thread came first. They
compare tickets: a point's ticket is the number of points less its index, and 0 is none.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.grid import cloud_of, load_cells
from ...._primitives.gpu.hash import claim, mix, tally
from ...._primitives.gpu.scan import BLOCK, apart, scan_block, sum_before
from ...._primitives.gpu.zeros import zeros
from ...._runtime.gpu.jit import Kernel, ceil_div, packed, power_of_two
from ...._runtime.gpu.lanes import anywhere, poll
from .. import portable
from . import sorted_cells

_POINTS = 32  # of one program: a warp, which loops until the last of them is done
_HUGE, _LATE_POINTS = 2**14, 128  # points in a huge voxel, and in a program of step 4
_ELEMENTS = 1024  # that one program copies
_DEEPEST = 128  # a line takes a step for each place, so past this `max_points` a sort is quicker
_CROWD = tl.constexpr(256)  # points in a voxel from which reading first saves more than it costs


def find_voxels(points: Tensor, *arguments: Any) -> None:
    *options, max_voxels, padded, sort, cells, counts, voxel, count = arguments
    batch, grid = _inputs(points, *options)
    uncapped = not padded and max_voxels >= points.shape[1]
    if sort and uncapped and sorted_cells.find_voxels(batch, grid, cells, counts, voxel, count):
        return
    _number(batch, grid, max_voxels, padded, 0, cells, counts, voxel, count)
    if sort:
        portable.sort_voxels(cells, counts, voxel, count, max_voxels if padded else None)


def fill_voxels(points: Tensor, *arguments: Any) -> None:
    *options, max_voxels, padded, depth, voxels, cells, counts, count = arguments
    if depth > _DEEPEST:
        return portable.fill_voxels(points.detach(), *arguments, find=find_voxels)
    batch, grid = _inputs(points, *options)
    scratch, lines = _number(batch, grid, max_voxels, padded, depth, cells, counts, None, count)
    if elements := voxels.numel():
        if batch.total > _HUGE:
            programs = ceil_div(batch.total, _LATE_POINTS)
            _line_up_late(programs, scratch, lines, batch.total, depth, _LATE_POINTS, num_warps=1)
        _copy(
            *(ceil_div(elements, _ELEMENTS), batch.points, scratch, None if padded else count),
            *(voxels, lines, elements, batch.total, depth, batch.width, _ELEMENTS),
        )


def _inputs(points: Tensor, *options: Any) -> tuple[sorted_cells.Batch, tuple[Any, ...]]:
    """The batch, and the grid as nine numbers: lows, sizes and last cells."""
    lengths, offsets, _, low, size, shape = options
    clouds, height, width = points.shape
    total = clouds * height
    if offsets is not None:
        clouds, offsets = offsets.shape[0] - 1, offsets.clamp(0, height).cummax(0).values
    x, y, z = shape or (0, 0, 0)
    arrays = points.contiguous(), packed(lengths), offsets
    grid = (*low, *size, x - 1, y - 1, z - 1)
    return sorted_cells.Batch(*arrays, total, clouds, height, width), grid


def _number(
    batch: sorted_cells.Batch,
    grid: tuple[Any, ...],
    max_voxels: int,
    padded: bool,
    depth: int,
    cells: Tensor,
    counts: Tensor,
    voxel: Tensor | None,
    count: Tensor,
) -> tuple[Tensor, int]:
    """The first three steps. Gives the scratch memory, and where the lines begin in it."""
    points, lengths, offsets, total, clouds, height, width = batch
    rows, columns = cells.shape
    blocks, slots = total // BLOCK.value + 1, power_of_two(2 * total)
    lines = (6 * BLOCK.value + 1) * blocks + 3 + 2 * clouds + 1 + slots
    scratch = zeros(lines + rows * depth, points)
    sizes = total, clouds, height
    _insert(
        *(total // _POINTS + 1, scratch, points, lengths, offsets),
        *(*sizes, width, slots - 1, *grid, _POINTS),
        num_warps=1,
    )
    _count(blocks, scratch, offsets, count, *sizes, max_voxels, int(padded), num_warps=8)
    _assign(
        *(max(total, rows) // _POINTS + 1, scratch, offsets, count, cells, counts, voxel),
        *(*sizes, lines, max_voxels, int(padded), columns, depth, _HUGE, _POINTS),
        num_warps=1,
    )
    return scratch, lines


@triton.jit
def _parts(scratch, total, clouds):
    """The arrays in the scratch memory, which `_number` measures. The lines follow them.

    For each point: its slot and later its cell's first point; the scan's sum; its cell's count, if
    it is that first point; and its cell. Then the scan's totals, and whether a finite point had no
    cell. For each cloud: the voxels met before it, and its first row. Then the table.
    """
    blocks = (total // BLOCK + 1).to(tl.int64)
    room = blocks * BLOCK
    totals = scratch + 6 * room
    lost = totals + blocks + 2
    each_point = scratch, scratch + room, scratch + 2 * room, scratch + 3 * room
    return each_point, totals, lost, lost + 1, lost + 2 + clouds, lost + 2 + clouds + clouds


@Kernel
def _insert(
    scratch,
    points,
    lengths,
    offsets,
    total: tl.int32,
    clouds: tl.int32,
    height: tl.int32,
    width: tl.int64,
    last_slot: tl.int32,
    low_x: tl.float64,
    low_y: tl.float64,
    low_z: tl.float64,
    size_x: tl.float64,
    size_y: tl.float64,
    size_z: tl.float64,
    last_x: tl.int32,
    last_y: tl.int32,
    last_z: tl.int32,
    POINTS: tl.constexpr,
):
    """A slot holds no key. Its cell is computed again from its point, so a grid has any size."""
    each_point, _, lost, _, _, table = _parts(scratch, total, clouds)
    owners, spare, _, found = each_point
    grid = (low_x, size_x, last_x), (low_y, size_y, last_y), (low_z, size_z, last_z)
    index = tl.program_id(0) * POINTS + tl.arange(0, POINTS)
    cloud, start, end, present = cloud_of(index, lengths, offsets, clouds, height)
    x, y, z, inside, finite = load_cells(points + index.to(tl.int64) * width, present, grid)
    if last_x < 0:
        tl.store(lost, 1, anywhere(finite & ~inside))
    cell = found + 3 * index.to(tl.int64)
    tl.store(cell, x, inside)
    tl.store(cell + 1, y, inside)
    tl.store(cell + 2, z, inside)

    slot, ticket, seeking = mix(cloud, x, y, z) & last_slot, total - index, inside
    while anywhere(seeking):
        held = claim(table + slot, ticket, seeking, spare + index)
        other = total - held
        seeking &= held != 0
        rival = seeking & (other >= start) & (other < end)
        theirs = load_cells(points + other.to(tl.int64) * width, rival, grid)
        same = rival & (theirs[0] == x) & (theirs[1] == y) & (theirs[2] == z)
        tl.atomic_max(table + slot, ticket, same & (held < ticket), sem="relaxed")
        seeking &= ~same
        slot = tl.where(seeking, (slot + 1) & last_slot, slot)
    tl.store(owners + index, tl.where(inside, slot, -1))


@Kernel
def _count(
    scratch,
    offsets,
    count,
    total: tl.int32,
    clouds: tl.int32,
    height: tl.int32,
    max_voxels: tl.int32,
    padded: tl.int32,
):
    """The program that completes the sum also gives each cloud its rows."""
    each_point, totals, lost, earlier, first_rows, table = _parts(scratch, total, clouds)
    owners, within, sizes, _ = each_point
    lane = tl.arange(0, BLOCK)
    index = tl.program_id(0) * BLOCK + lane
    slot = tl.load(owners + index, index < total, -1)
    first = total - tl.load(table + slot, slot >= 0, total + 1)
    tl.store(owners + index, first)
    tally(sizes, apart(first))
    if scan_block((first == index).to(tl.int32), within, totals):
        done, rows = 0, 0
        while done < clouds:
            cloud = done + lane
            real = cloud < clouds
            if offsets is None:
                start, end = cloud * height, (cloud + 1) * height
            else:
                start, end = tl.load(offsets + cloud, real), tl.load(offsets + cloud + 1, real)
            before = sum_before(within, totals, start, real)
            kept = tl.minimum(sum_before(within, totals, end, real) - before, max_voxels)
            first_row = tl.where(padded != 0, cloud * max_voxels, rows + tl.cumsum(kept, 0) - kept)
            tl.store(earlier + cloud, before, real)
            tl.store(first_rows + cloud, first_row, real)
            if padded != 0:
                tl.store(count + cloud, kept, real)
            rows += tl.sum(kept, 0)
            done += BLOCK
        tl.store(count, tl.where(tl.load(lost) != 0, -1, rows), padded == 0)


@Kernel
def _assign(
    scratch,
    offsets,
    count,
    cells,
    counts,
    voxel,
    total: tl.int32,
    clouds: tl.int32,
    height: tl.int32,
    lines: tl.int64,
    max_voxels: tl.int32,
    padded: tl.int32,
    columns: tl.int32,
    depth: tl.int32,
    huge: tl.int32,
    POINTS: tl.constexpr,
):
    """Without `voxel` the voxels are hard. Lane i also fills row i, if that is a spare one."""
    each_point, totals, _, earlier, first_rows, _ = _parts(scratch, total, clouds)
    owners, within, sizes, found = each_point
    index = tl.program_id(0) * POINTS + tl.arange(0, POINTS)
    cloud, _, end, _ = cloud_of(index, None, offsets, clouds, height)
    first = tl.load(owners + index, index < total, -1)
    inside = first >= 0
    number = sum_before(within, totals, first, inside) - tl.load(earlier + cloud, inside, 0)
    row = (tl.load(first_rows + cloud, inside, 0) + number).to(tl.int64)
    size = tl.load(sizes + apart(first), inside, 0)
    inside &= number < max_voxels

    opens = inside & (first == index)
    tl.store(counts + row, tl.minimum(size, depth) if voxel is None else size, opens)
    if columns == 4:
        tl.store(cells + row * 4, cloud, opens)
    for axis in tl.static_range(3):
        value = tl.load(found + 3 * index.to(tl.int64) + axis, opens)
        tl.store(cells + (row + 1) * columns + (axis - 3), value, opens)
    if padded != 0:
        run = index // max_voxels
        spare = index % max_voxels >= tl.load(count + run, run < clouds, max_voxels)
        tl.store(counts + index, 0, spare)
        for column in tl.static_range(4):
            cell = cells + index.to(tl.int64) * columns + tl.minimum(column, columns - 1)
            tl.store(cell, -1, spare)

    if voxel is None:
        line = scratch + lines + row * depth
        tl.store(line, total - index, opens)
        before = size * (index - first).to(tl.float32) / (end - first)  # if they are spread evenly
        late = inside & (size > huge) & (before > 3 * depth)
        tl.store(owners + index, tl.where(late, row, -1), index < total)
        _line_up(line, depth, tl.where(inside & ~opens & ~late, total - index, 0), size > _CROWD)
    else:
        tl.store(voxel + index, tl.where(inside, row, -1), index < total)


@Kernel
def _line_up_late(scratch, lines: tl.int64, total: tl.int32, depth: tl.int32, POINTS: tl.constexpr):
    """The points that `_assign` put off. Nearly all find their line full of earlier ones."""
    index = tl.program_id(0) * POINTS + tl.arange(0, POINTS)
    row = tl.load(scratch + index, index < total, -1)
    line = scratch + lines + row.to(tl.int64) * depth
    last = tl.load(line + depth - 1, row >= 0, total)
    _line_up(line, depth, tl.where(total - index > last, total - index, 0), row >= 0)


@triton.jit
def _line_up(line, depth, ticket, crowded):
    """Leave the highest tickets in falling order, from the line's second place on.

    Each place keeps the highest ticket that it is shown, and the lane carries the other one on.
    """
    place = 1
    while (place < depth) & anywhere(ticket > 0):
        looks = crowded & (ticket > 0)
        seen, last = poll(line + place, looks, 0), poll(line + depth - 1, looks, 0)
        ticket = tl.where(ticket > last, ticket, 0)
        held = tl.atomic_max(line + place, ticket, ticket > seen, sem="relaxed")
        ticket = tl.where(ticket > seen, tl.minimum(held, ticket), ticket)
        place += 1


@Kernel
def _copy(
    points,
    scratch,
    count,
    voxels,
    lines: tl.int64,
    elements: tl.int64,
    total: tl.int32,
    depth: tl.int32,
    width: tl.int32,
    ELEMENTS: tl.constexpr,
):
    """With `count`, only that many rows are written."""
    if count is not None:
        elements = tl.load(count) * depth * width
    start, lane = tl.program_id(0).to(tl.int64) * ELEMENTS, tl.arange(0, ELEMENTS)
    if start < elements:
        wanted, step = lane < elements - start, (start % width).to(tl.int32) + lane
        ticket = tl.load(scratch + lines + start // width + step // width, wanted, 0)
        source = points + (total - ticket).to(tl.int64) * width + step % width
        tl.store(voxels + start + lane, tl.load(source, ticket > 0, 0.0), wanted)
