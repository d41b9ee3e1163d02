"""Kernel maps on a GPU, in one launch an operator.

A cell's key is its place in the grid, in row-major order, and keys go into a set that ranks them.
A new cell's rank is its row. An input cell's rank says where its row is noted. A launch goes
through several passes, in which a job is a block of cells or of the set's words. In the pass that
writes the table, it is one plane of taps for a block of cells.

A grid is ``(batch_size, x, y, z)``. ``STEPS`` has the kernel's size, stride, padding and dilation
along x, then along y and z.
"""

import math
from functools import lru_cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._primitives.gpu.ranks import blocks_in, count, lay_out, mark, rank
from ..._runtime.gpu.jit import Kernel, ceil_div
from ..._runtime.gpu.phases import COUNTERS, draw, finish, wait
from .window import Window

_CELLS = tl.constexpr(256)  # in a job
_FILL = tl.constexpr(4096)  # integers in a job that only writes them
_TOP = tl.constexpr(2**31)  # a row is noted as this less the row, so that zero means none


def reach_cells(cells: Tensor, mode: str, max_cells: int, *rest: Any) -> None:
    *options, new_cells, total = rest
    window, transposed, (rows, width) = Window(*options), mode == "transposed", cells.shape
    if not rows:
        new_cells.fill_(-1)
        total.zero_()
        return
    volume = window.batch_size * math.prod(window.new_shape)
    keys, jobs = lay_out(volume, rows * window.fan_out(transposed)), ceil_div(rows, _CELLS.value)
    _reach(
        (keys.levels + 1) * jobs + keys.blocks() + ceil_div(new_cells.numel(), _FILL.value),
        *(cells.contiguous(), cells.new_zeros(COUNTERS.value + keys.size, dtype=torch.int64)),
        *(new_cells, total, rows, new_cells.shape[0], keys.root, keys.deep),
        *(window.batch_size, *window.shape, *window.new_shape),
        *(width, _steps(*window[3:]), not transposed, keys.levels, volume >= 2**31),
        num_warps=8,
    )


def link_cells(new_cells: Tensor, cells: Tensor, mode: str, *rest: Any) -> None:
    *options, table = rest
    window, (rows, width), new_rows = Window(*options), cells.shape, new_cells.shape[0]
    if not rows:
        table.fill_(-1)
        return
    volume = window.batch_size * math.prod(window.shape)
    keys, planes = lay_out(volume, rows), window.kernel_size[0] * ceil_div(new_rows, _CELLS.value)
    _link(
        (keys.levels + 1) * ceil_div(rows, _CELLS.value) + keys.blocks() + planes,
        *(
            cells.contiguous(),
            cells.new_zeros(COUNTERS.value + rows + keys.size, dtype=torch.int64),
        ),
        *(new_cells.contiguous(), table, rows, new_rows, keys.root, keys.deep),
        *(window.batch_size, *window.shape, *window.new_shape),
        *(width, _steps(*window[3:]), mode, keys.levels, volume >= 2**31),
        num_warps=8,
    )


def reverse_table(table: Tensor, inputs: Tensor, reverse: Tensor) -> None:
    reverse.fill_(-1)
    taps, rows = table.shape
    if rows:
        programs = taps * ceil_div(rows, _FILL.value)
        _reverse(programs, reverse, table.contiguous(), rows, reverse.shape[1])


@lru_cache(256)
def _steps(*fields: tuple[int, ...]) -> tuple[int, ...]:
    return sum(zip(*fields, strict=True), ())


@Kernel
def _reach(
    cells,
    memory,
    new_cells,
    total,
    rows: tl.int32,
    room: tl.int32,
    root: tl.int32,
    deep: tl.int32,
    batch_size: tl.int32,
    size_x: tl.int32,
    size_y: tl.int32,
    size_z: tl.int32,
    new_x: tl.int32,
    new_y: tl.int32,
    new_z: tl.int32,
    WIDTH: tl.constexpr,
    STEPS: tl.constexpr,
    DIVIDE: tl.constexpr,
    LEVELS: tl.constexpr,
    WIDE: tl.constexpr,
):
    """Fill the set with the cells that are reached. Then write each at its rank, and -1 after."""
    grid, new_grid = (batch_size, size_x, size_y, size_z), (batch_size, new_x, new_y, new_z)
    keys, jobs = (memory + COUNTERS, root, deep), tl.cdiv(rows, _CELLS)
    job = draw(memory)
    level, start = _level_of(job, jobs, keys, LEVELS)
    if job < start + jobs:
        cell, valid = _load_cells(cells, job - start, rows, grid, WIDTH)
        wait(memory, start)
        if level < LEVELS:
            _visit(keys, cell, valid, new_grid, None, 0, level, WIDTH, STEPS, DIVIDE, LEVELS, WIDE)
            finish(memory, start + jobs)
        else:
            _visit(
                keys, cell, valid, new_grid, new_cells, room, 0, WIDTH, STEPS, DIVIDE, LEVELS, WIDE
            )
    elif level < LEVELS:
        _count_block(memory, keys, job, start + jobs, total, level, LEVELS)
    else:
        wait(memory, start)
        at = (job - start - jobs).to(tl.int64) * _FILL + tl.arange(0, _FILL)
        spare = (at >= tl.load(total) * WIDTH) & (at < room.to(tl.int64) * WIDTH)
        tl.store(new_cells + at, -1, spare)


@triton.jit
def _visit(
    keys,
    cell,
    valid,
    grid,
    named,
    room,
    level,
    WIDTH: tl.constexpr,
    STEPS: tl.constexpr,
    DIVIDE: tl.constexpr,
    LEVELS: tl.constexpr,
    WIDE: tl.constexpr,
):
    """Mark the cells that these reach, or else write them to `named`."""
    for i in range(_choices(STEPS, 0, DIVIDE)):
        x, in_x = _choose(cell[1], i, grid[1], STEPS, 0, DIVIDE)
        for j in range(_choices(STEPS, 1, DIVIDE)):
            y, in_y = _choose(cell[2], j, grid[2], STEPS, 1, DIVIDE)
            for k in range(_choices(STEPS, 2, DIVIDE)):
                z, in_z = _choose(cell[3], k, grid[3], STEPS, 2, DIVIDE)
                key, hit = _key((cell[0], x, y, z), grid, WIDE), valid & in_x & in_y & in_z
                if named is None:
                    mark(keys, key, hit, level, LEVELS)
                else:
                    place, hit = rank(keys, key, hit, LEVELS, LEVELS)
                    row, hit = named + place.to(tl.int64) * WIDTH, hit & (place < room)
                    tl.store(row, cell[0], hit)
                    tl.store(row + 1, x, hit & (WIDTH > 3))
                    tl.store(row + WIDTH - 2, y, hit & (WIDTH > 2))
                    tl.store(row + WIDTH - 1, z, hit)


@Kernel
def _link(
    cells,
    memory,
    new_cells,
    table,
    rows: tl.int32,
    new_rows: tl.int32,
    root: tl.int32,
    deep: tl.int32,
    batch_size: tl.int32,
    size_x: tl.int32,
    size_y: tl.int32,
    size_z: tl.int32,
    new_x: tl.int32,
    new_y: tl.int32,
    new_z: tl.int32,
    WIDTH: tl.constexpr,
    STEPS: tl.constexpr,
    MODE: tl.constexpr,
    LEVELS: tl.constexpr,
    WIDE: tl.constexpr,
):
    """Fill the set with the input's cells, note the lowest row of each, and look up every tap."""
    grid, new_grid = (batch_size, size_x, size_y, size_z), (batch_size, new_x, new_y, new_z)
    noted, keys = memory + COUNTERS, (memory + COUNTERS + rows, root, deep)
    job, jobs = draw(memory), tl.cdiv(rows, _CELLS)
    level, start = _level_of(job, jobs, keys, LEVELS)
    if job < start + jobs:
        cell, valid = _load_cells(cells, job - start, rows, grid, WIDTH)
        wait(memory, start)
        if level < LEVELS:
            mark(keys, _key(cell, grid, WIDE), valid, level, LEVELS)
        else:
            place, _ = rank(keys, _key(cell, grid, WIDE), valid, LEVELS, LEVELS)
            tl.atomic_max(noted + place, -_rows(job - start) + _TOP, valid, sem="relaxed")
        finish(memory, start + jobs)
    elif level < LEVELS:
        _count_block(memory, keys, job, start + jobs, None, level, LEVELS)
    else:
        block, plane = (job - start - jobs) // STEPS[0], (job - start - jobs) % STEPS[0]
        cell, valid = _load_cells(new_cells, block, new_rows, new_grid, WIDTH)
        wait(memory, start + jobs)
        _link_plane(
            keys,
            noted,
            cell,
            valid,
            grid,
            table,
            _rows(block),
            new_rows,
            plane,
            STEPS,
            MODE,
            LEVELS,
            WIDE,
        )


@triton.jit
def _link_plane(
    keys,
    noted,
    cell,
    valid,
    grid,
    table,
    row,
    rows,
    i,
    STEPS: tl.constexpr,
    MODE: tl.constexpr,
    LEVELS: tl.constexpr,
    WIDE: tl.constexpr,
):
    own = _key(cell, grid, WIDE)
    if MODE == "submanifold":
        repeated = _find(keys, noted, own, valid, LEVELS) != row
    x, in_x = _through(cell[1], i, grid[1], STEPS, 0, MODE == "transposed")
    for j in range(STEPS[4]):
        y, in_y = _through(cell[2], j, grid[2], STEPS, 1, MODE == "transposed")
        for k in range(STEPS[8]):
            z, in_z = _through(cell[3], k, grid[3], STEPS, 2, MODE == "transposed")
            key, hit = _key((cell[0], x, y, z), grid, WIDE), valid & in_x & in_y & in_z
            found = _find(keys, noted, key, hit, LEVELS)
            if MODE == "submanifold":
                found = tl.where(
                    repeated, tl.where(hit & (key == own), row.to(tl.int32), -1), found
                )
            tap = (i * STEPS[4] + j) * STEPS[8] + k
            tl.store(table + tap.to(tl.int64) * rows + row, found, row < rows)


@triton.jit
def _find(keys, noted, key, present, LEVELS: tl.constexpr):
    """The lowest row that has each key, or -1."""
    place, present = rank(keys, key, present, LEVELS, LEVELS)
    return tl.where(present, (-tl.load(noted + place, present, 0) + _TOP).to(tl.int32), -1)


@triton.jit
def _level_of(job, jobs, keys, LEVELS: tl.constexpr):
    """The level that a job works on, and that level's first job. `LEVELS` is the finished set.

    Each level has so many `jobs` on the cells, and then one for each of its blocks.
    """
    first, further = jobs + keys[1], jobs + keys[2]
    level = tl.where(job < first, 0, tl.minimum((job - first) // further + 1, LEVELS))
    return level, tl.where(job < first, 0, first + (level - 1) * further)


@triton.jit
def _count_block(counters, keys, job, start, total, level, LEVELS: tl.constexpr):
    wait(counters, start)
    count(keys, job - start, total, level, LEVELS)
    finish(counters, start + blocks_in(keys, level))


@triton.jit
def _rows(block):
    return block.to(tl.int64) * _CELLS + tl.arange(0, _CELLS)


@triton.jit
def _load_cells(cells, block, rows, grid, WIDTH: tl.constexpr):
    """A block's cells in three axes, and which of them are on the grid."""
    cell, present = cells + _rows(block) * WIDTH, _rows(block) < rows
    b, x = tl.load(cell, present, -1), tl.load(cell + 1, present & (WIDTH > 3), 0)
    y = tl.load(cell + WIDTH - 2, present & (WIDTH > 2), 0)
    z = tl.load(cell + WIDTH - 1, present, 0)
    inside = (b < grid[0]) & (x < grid[1]) & (y < grid[2]) & (z < grid[3])
    return (b, x, y, z), inside & ((b | x | y | z) >= 0)


@triton.jit
def _key(cell, grid, WIDE: tl.constexpr):
    batch = cell[0].to(tl.int64 if WIDE else tl.int32)
    return ((batch * grid[1] + cell[1]) * grid[2] + cell[2]) * grid[3] + cell[3]


@triton.jit
def _through(at, tap, size, STEPS: tl.constexpr, AXIS: tl.constexpr, DIVIDE: tl.constexpr):
    """The coordinate in the other grid that a tap leads to, and whether there is one."""
    stride: tl.constexpr = STEPS[4 * AXIS + 1]
    shift = tap * STEPS[4 * AXIS + 3] - STEPS[4 * AXIS + 2]
    if DIVIDE:
        other = (at - shift) // stride
        return other, (at >= shift) & (other * stride == at - shift) & (other < size)
    else:
        other = at * stride + shift
        return other, (other >= 0) & (other < size)


@triton.jit
def _choices(STEPS: tl.constexpr, AXIS: tl.constexpr, DIVIDE: tl.constexpr):
    """How many taps of an axis may lead somewhere: without dilation, one in each stride."""
    period: tl.constexpr = STEPS[4 * AXIS + 1] if DIVIDE and STEPS[4 * AXIS + 3] == 1 else 1
    return (STEPS[4 * AXIS] + period - 1) // period


@triton.jit
def _choose(at, choice, size, STEPS: tl.constexpr, AXIS: tl.constexpr, DIVIDE: tl.constexpr):
    """`_through` for one of the `_choices`."""
    period: tl.constexpr = STEPS[4 * AXIS + 1] if DIVIDE and STEPS[4 * AXIS + 3] == 1 else 1
    tap = (at + STEPS[4 * AXIS + 2]) % period + choice * period
    other, found = _through(at, tap, size, STEPS, AXIS, DIVIDE)
    return other, found & (tap < STEPS[4 * AXIS])


@Kernel
def _reverse(reverse, table, rows: tl.int32, size: tl.int32):
    blocks = tl.cdiv(rows, _FILL)
    tap = (tl.program_id(0) // blocks).to(tl.int64)
    reader = tl.program_id(0) % blocks * _FILL + tl.arange(0, _FILL)
    row = tl.load(table + tap * rows + reader, reader < rows, -1)
    tl.store(reverse + tap * size + row, reader, (row >= 0) & (row < size))
