"""Kernel maps on a CPU.

A cell's key is its place in the grid, in row-major order. A tap moves all cells alike, which keeps
their order. So sorted cells find their neighbours by one merge with the sorted input, for each line
of taps along the last axis. A job is one such line, for a run of cells.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import Strided, inline, kernel, signed, unsigned
from ..._runtime.cpu.threads import spread, threads_for
from .window import Window

_NONE = 2**62  # the key of no cell, above all others
_SHAPE, _NEW_SHAPE, _KERNEL, _STRIDE, _PADDING, _DILATION = range(6)  # the rows of `_axes`
_RUN = 4096
_RECENT = 2**15  # keys that are remembered, to spare the sort their repeats
_AHEAD = 4  # keys that a merge compares at once, with no branch


class _Sorted(NamedTuple):
    """The cells on the grid in the order of their keys, each once."""

    keys: Array
    """Followed by at least `_AHEAD` of `_NONE`."""
    rows: Array
    """As long as `keys`."""
    count: int  # type: ignore[assignment]  # it hides `tuple.count`
    repeats: Array
    """The rows of the other cells on the grid."""


def reach_cells(cells: Array, mode: str, max_cells: int, *rest: Any) -> None:
    *options, new_cells, count = rest
    window, transposed = Window(*options), mode == "transposed"
    keys = np.empty(len(cells) * window.fan_out(transposed), np.int64)
    reached = np.empty((3, max(window.kernel_size)), np.int64)
    scratch = (reached, np.full(_RECENT, -1, np.int64), keys)
    keys = keys[: _list_keys(cells, window.batch_size, _axes(window), transposed, *scratch)]
    keys.sort()
    count[0] = _name_cells(keys, _axes(window), new_cells)


def link_cells(new_cells: Array, cells: Array, mode: str, *rest: Any) -> None:
    *options, table = rest
    window = Window(*options)
    inputs = _sort(cells, window.batch_size, window.shape)
    same = mode == "submanifold"
    readers = inputs if same else _sort(new_cells, window.batch_size, window.new_shape)
    table.fill(-1)
    geometry = (_axes(window), mode == "transposed")
    arguments = (
        new_cells,
        readers.rows[: readers.count],
        inputs.keys,
        inputs.rows,
        *geometry,
        table,
    )
    spread(lambda counter: _link(counter, *arguments), threads_for(table.size, 3 * table.size))
    if same and len(inputs.repeats):
        steps = np.indices(window.kernel_size).reshape(3, -1).T * window.dilation
        table[np.ix_((steps == window.padding).all(1), inputs.repeats)] = inputs.repeats


def reverse_table(table: Array, inputs: Array, reverse: Array) -> None:
    threads = threads_for(len(table), table.size)
    spread(lambda counter: _reverse(counter, table, reverse), threads)


def _axes(window: Window) -> Array:
    """``(6, 3)``: the window's fields after the batch size."""
    return np.array(window[1:], np.int64)


def _sort(cells: Array, batch_size: int, shape: tuple[int, ...]) -> _Sorted:
    keys = np.full(len(cells) + _AHEAD, _NONE, np.int64)
    if _write_keys(cells, batch_size, np.array(shape, np.int64), keys):
        rows = np.arange(len(keys))
        return _Sorted(keys, rows, int(np.searchsorted(keys, _NONE)), rows[:0])
    for kind in ("quicksort", "stable"):  # the second is several times slower, and for repeats
        rows = np.argsort(keys, kind=kind)
        ordered = keys[rows]
        repeated = np.append(False, ordered[1:] == ordered[:-1]) & (ordered != _NONE)
        if not repeated.any():
            break
    keys = ordered[~repeated]
    return _Sorted(keys, rows[~repeated], int(np.searchsorted(keys, _NONE)), rows[repeated])


@inline
def _read(cells: Strided, row: int) -> tuple[int, int, int, int]:
    """A cell's batch index and three coordinates."""
    width = cells.shape[1]
    first = cells[row, 1] if width > 3 else 0
    second = cells[row, width - 2] if width > 2 else 0
    return signed(cells[row, 0]), signed(first), signed(second), signed(cells[row, -1])


@inline
def _on_grid(cell: tuple[int, int, int, int], batch_size: int, shape: Array) -> bool:
    b, x, y, z = cell
    return bool(
        0 <= b < batch_size and 0 <= x < shape[0] and 0 <= y < shape[1] and 0 <= z < shape[2]
    )


@inline
def _reach(at: int, shift: int, stride: int, size: int, divide: bool) -> int:
    """The coordinate in the other grid, of this `size`, that a tap leads to, or -1."""
    if not divide:
        other = at * stride + shift
    elif stride == 2:  # spares a division
        other = (at - shift) >> 1 | -((at - shift) & 1)
    else:
        other = -1 if (at - shift) % stride else (at - shift) // stride
    return other if unsigned(other) < unsigned(size) else -1


@inline
def _shift(axes: Array, axis: int, tap: int) -> int:
    return signed(tap * axes[_DILATION, axis] - axes[_PADDING, axis])


@kernel
def _write_keys(cells: Strided, batch_size: int, shape: Array, keys: Array) -> bool:
    """Also tells whether they are sorted and distinct, with those off the grid last."""
    rising, last = True, -1
    for row in range(len(cells)):
        b, x, y, z = cell = _read(cells, row)
        if _on_grid(cell, batch_size, shape):
            keys[row] = ((b * shape[0] + x) * shape[1] + y) * shape[2] + z
            rising &= keys[row] > last
        last = keys[row]
    return rising


@kernel
def _list_keys(
    cells: Strided,
    batch_size: int,
    axes: Array,
    transposed: bool,
    reached: Array,
    recent: Array,
    keys: Array,
) -> int:
    """List the keys that the cells reach, less many of their repeats. Gives their number."""
    count, shape, new_shape = 0, axes[_SHAPE], axes[_NEW_SHAPE]
    for row in range(len(cells)):
        b, x, y, z = cell = _read(cells, row)
        if not _on_grid(cell, batch_size, shape):
            continue
        xs = _list_axis(x, axes, 0, not transposed, reached)
        ys = _list_axis(y, axes, 1, not transposed, reached)
        zs = _list_axis(z, axes, 2, not transposed, reached)
        for i in range(xs):
            for j in range(ys):
                line = (b * new_shape[0] + reached[0, i]) * new_shape[1] + reached[1, j]
                for k in range(zs):
                    keys[count] = key = line * new_shape[2] + reached[2, k]
                    slot = unsigned((key ^ key >> 15) & (_RECENT - 1))
                    count += recent[slot] != key
                    recent[slot] = key
    return count


@inline
def _list_axis(at: int, axes: Array, axis: int, divide: bool, reached: Array) -> int:
    count = 0
    for tap in range(axes[_KERNEL, axis]):
        reached[axis, count] = other = _reach(
            at, _shift(axes, axis, tap), axes[_STRIDE, axis], axes[_NEW_SHAPE, axis], divide
        )
        count += other >= 0
    return count


@kernel
def _name_cells(keys: Array, axes: Array, cells: Array) -> int:
    """Write the cells of as many distinct keys as fit. Gives the number of distinct keys."""
    count, width = 0, cells.shape[1]
    for at in range(len(keys)):
        if at and keys[at] == keys[at - 1]:
            continue
        if count < len(cells):
            key = keys[at]
            for column in range(width - 1, 0, -1):
                key, cells[count, column] = divmod(key, axes[_NEW_SHAPE, column + 3 - width])
            cells[count, 0] = key
        count += 1
    for row in range(count, len(cells)):
        for column in range(width):
            cells[row, column] = -1
    return count


@kernel
def _link(
    counter: Array,
    cells: Strided,
    readers: Array,
    keys: Array,
    rows: Array,
    axes: Array,
    divide: bool,
    table: Array,
) -> None:
    size_x, size_y, size_z = axes[_SHAPE, 0], axes[_SHAPE, 1], axes[_SHAPE, 2]
    stride_x, stride_y, stride_z = axes[_STRIDE, 0], axes[_STRIDE, 1], axes[_STRIDE, 2]
    taps_y, taps_z = axes[_KERNEL, 1], axes[_KERNEL, 2]
    # Go along a line in the order of its keys, which is backwards in a transposed layer.
    first, step = (taps_z - 1, -1) if divide else (0, 1)
    shift_z, spacing = _shift(axes, 2, first), step * axes[_DILATION, 2]
    lines, runs = axes[_KERNEL, 0] * taps_y, -(-len(readers) // _RUN)
    while True:
        job = simd.next_job(counter)
        if job >= lines * runs:
            return
        line, start, at = job % lines, job // lines * _RUN, -1
        shift_x, shift_y = _shift(axes, 0, line // taps_y), _shift(axes, 1, line % taps_y)
        for place in range(unsigned(start), unsigned(min(start + _RUN, len(readers)))):
            reader = unsigned(readers[place])
            b, x, y, z = _read(cells, reader)
            x = _reach(x, shift_x, stride_x, size_x, divide)
            y = _reach(y, shift_y, stride_y, size_y, divide)
            if x | y < 0:
                continue
            base = ((b * size_x + x) * size_y + y) * size_z
            lowest = (z - shift_z) // stride_z if divide else z * stride_z + shift_z
            lowest = base + min(max(lowest, 0), size_z)
            found = at = _advance(keys, _bisect(keys, lowest) if at < 0 else at, lowest)
            for tap in range(taps_z):
                other = _reach(z, shift_z + tap * spacing, stride_z, size_z, divide)
                while keys[unsigned(found)] < base + other:
                    found += 1
                hit = signed((other >= 0) & (keys[unsigned(found)] == base + other))
                row = rows[unsigned(found)] | (hit - 1)  # -1 for a miss, with no branch
                table[unsigned(line * taps_z + first + tap * step), reader] = row
                found += hit


@inline
def _advance(keys: Array, at: int, key: int) -> int:
    """The first place from `at` on whose key is at least `key`."""
    while True:
        lower = 0
        for step in range(_AHEAD):
            lower += keys[unsigned(at + step)] < key
        at += lower
        if lower < _AHEAD:
            return at


@inline
def _bisect(keys: Array, key: int) -> int:
    low, high = 0, len(keys) - _AHEAD
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low


@kernel
def _reverse(counter: Array, table: Strided, reverse: Array) -> None:
    taps, size = reverse.shape
    while True:
        tap = simd.next_job(counter)
        if tap >= taps:
            return
        for row in range(size):
            reverse[tap, row] = -1
        for reader in range(table.shape[1]):
            if 0 <= table[tap, reader] < size:
                reverse[tap, table[tap, reader]] = reader
