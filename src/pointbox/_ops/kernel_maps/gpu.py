"""Kernel maps on a GPU.

A cell's key is its place in the grid, in row-major order, and keys go into a set that ranks them.
A new cell's rank is its row. An input cell's rank says where its row is noted. One kernel does
every pass over the cells: a program takes a block of them and one plane of taps, and acts on each
key that they reach.
"""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..._primitives.gpu import ranks
from ..._primitives.gpu.ranks import mark, rank, spare_room
from ..._runtime.gpu.jit import Kernel, ceil_div
from .window import Sizes, Window

_BLOCK = tl.constexpr(128)
_REVERSE_BLOCK = tl.constexpr(1024)
_ITSELF: Sizes = (1, 1, 0, 1) * 3  # the steps of a window that leads each cell to its own key


def reach_cells(cells: Tensor, mode: str, max_cells: int, *rest: Any) -> None:
    *options, new_cells, count = rest
    window, transposed = Window(*options), mode == "transposed"
    new_cells.fill_(-1)
    if not cells.shape[0]:
        count.zero_()
        return
    most = cells.shape[0] * window.fan_out(transposed)
    keys = ranks.empty_set(cells, window.batch_size * math.prod(window.new_shape), most)
    grids = (window.batch_size, *window.shape, *window.new_shape)
    route = (cells.contiguous(), keys, grids, _steps(window), not transposed)
    for level in range(keys.levels):
        _visit_all(*route, "mark", level)
        ranks.count(keys, level, count)
    _visit_all(*route, "name", out=new_cells)


def link_cells(new_cells: Tensor, cells: Tensor, mode: str, *rest: Any) -> None:
    *options, table = rest
    window, size = Window(*options), cells.shape[0]
    if not size:
        table.fill_(-1)
        return
    keys = ranks.empty_set(cells, window.batch_size * math.prod(window.shape), size, size)
    grids = (window.batch_size, *window.shape, *window.shape)
    route = (cells.contiguous(), keys, grids, _ITSELF, False)
    for level in range(keys.levels):
        _visit_all(*route, "mark", level)
        ranks.count(keys, level)
    _visit_all(*route, "note")
    grids = (window.batch_size, *window.new_shape, *window.shape)
    route = (new_cells.contiguous(), keys, grids, _steps(window), mode == "transposed")
    _visit_all(*route, "link own" if mode == "submanifold" else "link", out=table)


def reverse_table(table: Tensor, inputs: Tensor, reverse: Tensor) -> None:
    reverse.fill_(-1)
    taps, rows = table.shape
    if rows:
        programs = taps * ceil_div(rows, _REVERSE_BLOCK.value)
        _reverse(programs, reverse, table.contiguous(), rows, reverse.shape[1])


def _steps(window: Window) -> Sizes:
    """The size, stride, padding and dilation of the kernel's first axis, then of the others."""
    return sum(zip(*window[3:], strict=True), ())


def _visit_all(
    cells: Tensor,
    keys: ranks.KeySet,
    grids: Sizes,
    steps: Sizes,
    divide: bool,
    action: str,
    level: int = 0,
    out: Tensor | None = None,
) -> None:
    rows, width = cells.shape
    _visit(
        *(ceil_div(rows, _BLOCK.value) * steps[0], cells, keys.memory, out),
        *(rows, 0 if out is None else out.shape[0], keys.root, keys.deep, *grids),
        *(width, *steps, divide, action, level, keys.levels),
    )


@Kernel
def _visit(
    cells,
    memory,
    out,
    rows: tl.int32,
    room: tl.int32,
    root: tl.int32,
    deep: tl.int32,
    batch_size: tl.int32,
    size_x: tl.int32,
    size_y: tl.int32,
    size_z: tl.int32,
    other_x: tl.int32,
    other_y: tl.int32,
    other_z: tl.int32,
    WIDTH: tl.constexpr,
    KX: tl.constexpr,
    SX: tl.constexpr,
    PX: tl.constexpr,
    DX: tl.constexpr,
    KY: tl.constexpr,
    SY: tl.constexpr,
    PY: tl.constexpr,
    DY: tl.constexpr,
    KZ: tl.constexpr,
    SZ: tl.constexpr,
    PZ: tl.constexpr,
    DZ: tl.constexpr,
    DIVIDE: tl.constexpr,
    ACTION: tl.constexpr,
    LEVEL: tl.constexpr,
    LEVELS: tl.constexpr,
):
    """K, S, P and D are an axis's kernel size, stride, padding and dilation.

    The actions "mark" a key in the set, "name" its cell in `out`, "note" the lowest row that has
    it, and "link" to that row in the table `out`. In "link own" the cells are those of the set.
    """
    row = (tl.program_id(0) // KX).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    tap_x, present = tl.program_id(0) % KX, row < rows
    cell = cells + row * WIDTH
    b = tl.load(cell, present, -1)
    x = tl.load(cell + 1, present & (WIDTH > 3), 0)
    y = tl.load(cell + WIDTH - 2, present & (WIDTH > 2), 0)
    z = tl.load(cell + WIDTH - 1, present, 0)
    valid = (b >= 0) & (b < batch_size) & (x >= 0) & (x < size_x)
    valid &= (y >= 0) & (y < size_y) & (z >= 0) & (z < size_z)
    noted = spare_room(memory, root, deep, LEVELS)  # 2^31 less the row, so that 0 is none
    if ACTION == "link own":
        own = ((b.to(tl.int64) * size_x + x) * size_y + y) * size_z + z
        own_place, _ = rank(memory, root, deep, own, valid, LEVELS, LEVELS)
        repeated = 2**31 - tl.load(noted + own_place, valid, 0) != row

    new_x, in_x = _reach(x, tap_x * DX - PX, other_x, SX, DIVIDE)
    for tap_y in range(KY):
        new_y, in_y = _reach(y, tap_y * DY - PY, other_y, SY, DIVIDE)
        line = ((b.to(tl.int64) * other_x + new_x) * other_y + new_y) * other_z
        for tap_z in tl.range(KZ, loop_unroll_factor=3):
            new_z, in_z = _reach(z, tap_z * DZ - PZ, other_z, SZ, DIVIDE)
            key, hit = line + new_z, valid & in_x & in_y & in_z
            if ACTION == "mark":
                mark(memory, root, deep, key, hit, LEVEL, LEVELS)
            else:
                place, hit = rank(memory, root, deep, key, hit, LEVELS, LEVELS)
                if ACTION == "name":
                    hit &= place < room
                    tl.store(out + place * WIDTH, b, hit)
                    tl.store(out + place * WIDTH + 1, new_x, hit & (WIDTH > 3))
                    tl.store(out + place * WIDTH + WIDTH - 2, new_y, hit & (WIDTH > 2))
                    tl.store(out + place * WIDTH + WIDTH - 1, new_z, hit)
                elif ACTION == "note":
                    tl.atomic_max(noted + place, 2**31 - row, hit, sem="relaxed")
                else:
                    found = tl.where(hit, 2**31 - tl.load(noted + place, hit, 0), -1)
                    if ACTION == "link own":
                        found = tl.where(repeated, tl.where(hit & (key == own), row, -1), found)
                    tap = (tap_x * KY + tap_y) * KZ + tap_z
                    tl.store(out + tap.to(tl.int64) * rows + row, found, present)


@triton.jit
def _reach(at, shift, size, STRIDE: tl.constexpr, DIVIDE: tl.constexpr):
    """The coordinate in the other grid that a tap leads to, and whether there is one."""
    if DIVIDE:
        other = (at - shift) // STRIDE
        return other, (at >= shift) & (other * STRIDE == at - shift) & (other < size)
    else:
        other = at * STRIDE + shift
        return other, (other >= 0) & (other < size)


@Kernel
def _reverse(reverse, table, rows: tl.int32, size: tl.int32):
    blocks = tl.cdiv(rows, _REVERSE_BLOCK)
    tap = (tl.program_id(0) // blocks).to(tl.int64)
    reader = tl.program_id(0) % blocks * _REVERSE_BLOCK + tl.arange(0, _REVERSE_BLOCK)
    row = tl.load(table + tap * rows + reader, reader < rows, -1)
    tl.store(reverse + tap * size + row, reader, (row >= 0) & (row < size))
