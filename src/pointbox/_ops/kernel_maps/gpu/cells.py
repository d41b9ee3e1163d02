"""Triton helpers that load cells, make their keys and move them through a kernel's taps.

A cell is a tuple of its batch index and four coordinates, counted from its grid's origin. A grid is
the batch size and four sizes. ``STEPS`` has the kernel's size, stride, padding and dilation along
the first axis, then along each of the others. ``WIDTH`` is the number of columns in memory.
"""

import triton
import triton.language as tl

from ..window import MIXERS

_FIRST_MIXER, _SECOND_MIXER = map(tl.constexpr, MIXERS)


@triton.jit
def origin_of(coarse, STEPS: tl.constexpr, FINE: tl.constexpr):
    """The origin of the fine grid, or else that of the coarse one."""
    if FINE:
        return (
            coarse[0] * STEPS[1],
            coarse[1] * STEPS[5],
            coarse[2] * STEPS[9],
            coarse[3] * STEPS[13],
        )
    else:
        return coarse


@triton.jit
def load_cells(cells, row, rows, grid, origin, WIDTH: tl.constexpr):
    """Some rows' cells, and which of them are on the grid."""
    cell, present = cells + row.to(tl.int64) * WIDTH, row < rows
    b = tl.load(cell, present, -1)
    w = _load_axis(cell, present, origin[0], WIDTH - 4)
    x = _load_axis(cell, present, origin[1], WIDTH - 3)
    y = _load_axis(cell, present, origin[2], WIDTH - 2)
    z = _load_axis(cell, present, origin[3], WIDTH - 1)
    inside = (b < grid[0]) & (w < grid[1]) & (x < grid[2]) & (y < grid[3]) & (z < grid[4])
    return (b, w, x, y, z), inside & ((b | w | x | y | z) >= 0)


@triton.jit
def _load_axis(cell, present, origin, COLUMN: tl.constexpr):
    if COLUMN > 0:
        return tl.load(cell + COLUMN, present, 0) - origin
    else:
        return tl.zeros(present.shape, tl.int32)


@triton.jit
def store_cells(cells, row, cell, origin, present, WIDTH: tl.constexpr):
    """A cell of three axes takes one store."""
    column = tl.arange(0, 4 if WIDTH <= 4 else 8)[None, None, :]
    value = (cell[4] + origin[3])[:, :, None]
    for axis in tl.static_range(3):
        at = (cell[axis + 1] + origin[axis])[:, :, None]
        value = tl.where(column == WIDTH - 4 + axis, at, value)
    value = tl.where(column == 0, cell[0][:, :, None], value)
    cells += row[:, :, None] * WIDTH + column
    tl.store(cells, value, present[:, :, None] & (column < WIDTH))


@triton.jit
def key_of(cell, grid, WIDE: tl.constexpr):
    """A cell's place in the batch of grids."""
    batch = cell[0].to(tl.int64 if WIDE else tl.int32)
    return _extend(batch, cell, grid)


@triton.jit
def mixed_key_of(cell, grid, bits, WIDE: tl.constexpr):
    """The batch index, above `window.mix` of the cell's place in its own grid."""
    batch = cell[0].to(tl.int64 if WIDE else tl.int32)
    mask = (tl.full((), 1, batch.dtype) << bits) - 1
    key = _extend(batch * 0, cell, grid) * _FIRST_MIXER & mask
    return batch << bits | (key ^ key >> (bits + 1) // 2) * _SECOND_MIXER & mask


@triton.jit
def _extend(key, cell, grid):
    key = (key * grid[1] + cell[1]) * grid[2] + cell[2]
    return (key * grid[3] + cell[3]) * grid[4] + cell[4]


@triton.jit
def choices(STEPS: tl.constexpr, DIVIDE: tl.constexpr):
    """How many taps may lead somewhere from one cell. `DIVIDE` goes from fine to coarse."""
    first = _along(STEPS, 0, DIVIDE) * _along(STEPS, 1, DIVIDE)
    return first * _along(STEPS, 2, DIVIDE) * _along(STEPS, 3, DIVIDE)


@triton.jit
def _along(STEPS: tl.constexpr, AXIS: tl.constexpr, DIVIDE: tl.constexpr):
    """The `choices` along an axis: without dilation, one tap in each stride."""
    period: tl.constexpr = STEPS[4 * AXIS + 1] if DIVIDE and STEPS[4 * AXIS + 3] == 1 else 1
    return (STEPS[4 * AXIS] + period - 1) // period


@triton.jit
def choose(cell, choice, grid, STEPS: tl.constexpr, DIVIDE: tl.constexpr):
    """The cell in the other grid that a choice leads to, its tap, and whether there is one."""
    xs, ys, zs = _along(STEPS, 1, DIVIDE), _along(STEPS, 2, DIVIDE), _along(STEPS, 3, DIVIDE)
    w, h, in_w = _through(cell[1], choice // (xs * ys * zs), grid[1], STEPS, 0, DIVIDE)
    x, i, in_x = _through(cell[2], choice // (ys * zs) % xs, grid[2], STEPS, 1, DIVIDE)
    y, j, in_y = _through(cell[3], choice // zs % ys, grid[3], STEPS, 2, DIVIDE)
    z, k, in_z = _through(cell[4], choice % zs, grid[4], STEPS, 3, DIVIDE)
    tap = ((h * STEPS[4] + i) * STEPS[8] + j) * STEPS[12] + k
    return (cell[0], w, x, y, z), tap, in_w & in_x & in_y & in_z


@triton.jit
def _through(at, choice, size, STEPS: tl.constexpr, AXIS: tl.constexpr, DIVIDE: tl.constexpr):
    """`choose` along one axis."""
    stride: tl.constexpr = STEPS[4 * AXIS + 1]
    tap = choice
    if DIVIDE and STEPS[4 * AXIS + 3] == 1:
        tap = (at + STEPS[4 * AXIS + 2]) % stride + choice * stride
    shift = tap * STEPS[4 * AXIS + 3] - STEPS[4 * AXIS + 2]
    if DIVIDE:
        other = (at - shift) // stride
        found = (at >= shift) & (other * stride == at - shift)
    else:
        other = at * stride + shift
        found = other >= 0
    return other, tap, found & (other < size) & (tap < STEPS[4 * AXIS])
