"""Copies cells and measures them in one launch, where PyTorch would take three."""

import triton.language as tl
from torch import Tensor

from ...._runtime.gpu.jit import Kernel

_PROGRAMS, _ROWS = tl.constexpr(16), tl.constexpr(1024)
_FAR = tl.constexpr(2**31 - 1)


def copy_and_measure(cells: Tensor) -> tuple[Tensor, list[int], list[int]]:
    """A copy of some int32 cells, and each column's lowest and highest value. It waits."""
    rows, width = cells.shape
    copy, found = cells.new_empty(rows, width), cells.new_empty(2, width, _PROGRAMS.value)
    _copy_and_measure(_PROGRAMS.value, copy, found, cells.contiguous(), rows, width, num_warps=16)
    lows, highs = found.tolist()
    return copy, [*map(min, lows)], [*map(max, highs)]


@Kernel
def _copy_and_measure(copy, found, cells, rows: tl.int32, WIDTH: tl.constexpr):
    columns: tl.constexpr = 8 if WIDTH > 4 else 4
    column = tl.arange(0, columns)
    low, high = (
        tl.full((_ROWS, columns), _FAR, tl.int32),
        tl.full((_ROWS, columns), -_FAR, tl.int32),
    )
    for first in range(tl.program_id(0) * _ROWS, rows, _PROGRAMS * _ROWS):
        row = (first + tl.arange(0, _ROWS))[:, None]
        at, present = row.to(tl.int64) * WIDTH + column, (row < rows) & (column < WIDTH)
        values = tl.load(cells + at, present)
        tl.store(copy + at, values, present)
        low = tl.where(present, tl.minimum(low, values), low)
        high = tl.where(present, tl.maximum(high, values), high)
    found += column * _PROGRAMS + tl.program_id(0)
    tl.store(found, tl.min(low, 0), column < WIDTH)
    tl.store(found + WIDTH * _PROGRAMS, tl.max(high, 0), column < WIDTH)
