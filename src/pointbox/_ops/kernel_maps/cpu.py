"""Kernel maps on a CPU.

A cell's key is its place in the grid, in row-major order. A tap moves all cells alike, which keeps
their order. So sorted cells find their neighbours by one merge with the sorted input for each tap.
A job is a run of cells. A merge compares each input with a vector of them, which takes no branch.
A large stride leaves an input few taps, and then each input looks up the cells that read it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.operator import Array
from ..._primitives.cpu.ordering import argsort
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import Strided, inline, kernel, signed, unsigned
from ..._runtime.cpu.simd import LANES, load
from ..._runtime.cpu.threads import spread, threads_for
from . import portable
from .window import MAX_AXES, Sizes, Window, mix, windowed

_SHAPE, _NEW_SHAPE, _KERNEL, _STRIDE, _PADDING, _DILATION = range(6)  # the rows of `_axes`
_RUN = 512
# The steps of a merge that take as long as looking up a key, and as trying a tap on one axis.
_LOOK_UP, _REACH = 200, 4
_RECENT = 2**15  # keys that are remembered, to spare the sort their repeats


class _Sorted(NamedTuple):
    """The cells on the grid in the order of their keys, each once."""

    keys: Array
    """Followed by at least one of the highest number, which is the key of no cell."""
    rows: Array
    """As long as `keys`."""
    count: int  # type: ignore[assignment]  # it hides `tuple.count`
    repeats: Array
    """The rows of the other cells on the grid."""
    firsts: Array
    """For each of those, the row that it repeats."""


def screen_cells(
    cells: Array,
    batch_size: int,
    shape: Sizes,
    origin: Sizes,
    strict: bool,
    copy: Array,
    stray: Array,
) -> None:
    sizes = np.array((1,) * (MAX_AXES - len(shape)) + shape, np.int64)
    copy[...], stray[0] = cells, _has_stray(_from_origin(cells, origin), batch_size, sizes)
    if strict and stray[0]:
        portable.screen_cells(cells, batch_size, shape, origin, strict, copy, stray)  # names it


@windowed
def reach_cells(
    cells: Array,
    mode: str,
    max_cells: int,
    window: Window,
    mixed: bool,
    new_cells: Array,
    count: Array,
) -> None:
    count[0] = _reach_cells(cells, mode == "transposed", window.in_four_axes(), mixed, new_cells)


@windowed
def link_cells(new_cells: Array, cells: Array, mode: str, window: Window, table: Array) -> None:
    _link_cells(new_cells, cells, mode, window.in_four_axes(), table)


@windowed
def reach_and_link(
    cells: Array,
    mode: str,
    max_cells: int,
    window: Window,
    mixed: bool,
    new_cells: Array,
    count: Array,
    table: Array,
) -> None:
    window = window.in_four_axes()
    count[0] = _reach_cells(cells, mode == "transposed", window, mixed, new_cells)
    _link_cells(new_cells, cells, mode, window, table)


def reverse_table(table: Array, inputs: Array, reverse: Array) -> None:
    threads = threads_for(len(table), table.size)
    spread(lambda counter: _reverse(counter, table, reverse), threads)


def _reach_cells(
    cells: Array, transposed: bool, window: Window, mixed: bool, new_cells: Array
) -> int:
    """Write as many new cells as fit. Gives the number of all."""
    kind, axes, (origin, new_origin) = _key_type(window), _axes(window), window.origins(transposed)
    cells = _from_origin(cells, origin)
    keys = np.empty(len(cells) * window.fan_out(transposed), kind)
    reached, recent = _reached(window), np.full(_RECENT, -1, kind)
    keys = keys[: _list_keys(cells, window.batch_size, axes, transposed, reached, recent, keys)]
    keys.sort()
    keys = keys[np.diff(keys, prepend=kind(-1)) > 0]
    if mixed:
        batch, place = np.divmod(keys.astype(np.int64), math.prod(window.new_shape))
        bits = window.mixed_bits()
        keys = keys[
            argsort(batch << bits | mix(place, bits), bits + (window.batch_size - 1).bit_length())
        ]
    _name_cells(keys, axes, np.array(new_origin, np.int64), new_cells)
    return len(keys)


def _link_cells(new_cells: Array, cells: Array, mode: str, window: Window, table: Array) -> None:
    kind, axes, transposed = _key_type(window), _axes(window), mode == "transposed"
    cells, new_cells = map(_from_origin, (cells, new_cells), window.origins(transposed))
    inputs = _sort(cells, window.batch_size, window.shape, kind)
    same = mode == "submanifold"
    readers = inputs if same else _sort(new_cells, window.batch_size, window.new_shape, kind)
    threads = threads_for(-(-readers.count // _RUN), 2 * table.size)
    looking_up = _LOOK_UP * window.fan_out(False) + _REACH * sum(window.kernel_size)
    if mode == "regular" and len(table) > looking_up * threads:
        table.fill(-1)
        sources = inputs.rows[: inputs.count]
        _link_inputs(cells, sources, readers.keys, readers.rows, axes, _reached(window), table)
        return
    if readers.count < len(new_cells):
        table.fill(-1)
    rows = readers.rows[: readers.count]

    def work(counter: Array) -> None:
        columns, found = np.empty((1 + MAX_AXES, _RUN), np.int32), np.empty(_RUN, kind)
        parts = np.empty((MAX_AXES, max(window.kernel_size), _RUN), kind)
        scratch, sorted_inputs = (columns, parts, found), (inputs.keys, inputs.rows)
        _link(counter, *scratch, new_cells, rows, *sorted_inputs, axes, transposed, table)

    spread(work, threads)
    if same and window.own_tap() >= 0:
        table[window.own_tap(), inputs.repeats] = inputs.repeats
    if mode == "lookup":
        table[:, readers.repeats] = table[:, readers.firsts]


def _from_origin(cells: Array, origin: Sizes) -> Array:
    """A difference that wraps around is still off the grid."""
    if not any(origin):
        return cells
    return cells - np.array((0, *origin[len(origin) + 1 - cells.shape[1] :]), np.int32)


def _axes(window: Window) -> Array:
    """``(6, 4)``: the window's fields from the shape to the dilation."""
    return np.array(window[1:7], np.int64)


def _reached(window: Window) -> Array:
    """Room for the coordinates that one cell reaches along each axis."""
    return np.empty((MAX_AXES, max(window.kernel_size)), np.int64)


def _key_type(window: Window) -> Any:
    """Keys of 32 bits sort and merge in little over half the time."""
    volume = window.batch_size * max(math.prod(window.shape), math.prod(window.new_shape))
    return np.int32 if volume < 2**31 else np.int64


def _sort(cells: Array, batch_size: int, shape: tuple[int, ...], kind: Any) -> _Sorted:
    none = kind(np.iinfo(kind).max)
    keys = np.full(len(cells) + 1, none)
    if _write_keys(cells, batch_size, np.array(shape, np.int64), keys):
        rows = np.arange(len(keys), dtype=kind)
        return _Sorted(keys, rows, int(np.searchsorted(keys, none)), rows[:0], rows[:0])
    rows = argsort(keys, (batch_size * math.prod(shape)).bit_length()).astype(kind, copy=False)
    ordered = keys[rows]
    repeated = np.append(False, ordered[1:] == ordered[:-1]) & (ordered != none)
    if not repeated.any():
        return _Sorted(ordered, rows, int(np.searchsorted(ordered, none)), rows[:0], rows[:0])
    keys, distinct = ordered[~repeated], rows[~repeated]
    firsts = distinct[np.searchsorted(keys, ordered[repeated])]
    return _Sorted(keys, distinct, int(np.searchsorted(keys, none)), rows[repeated], firsts)


_Cell = tuple[int, int, int, int, int]


@inline
def _read(cells: Strided, row: int) -> _Cell:
    """A cell's batch index and four coordinates."""
    width = cells.shape[1]
    w = cells[row, 1] if width > 4 else 0
    x = cells[row, width - 3] if width > 3 else 0
    y = cells[row, width - 2] if width > 2 else 0
    return signed(cells[row, 0]), signed(w), signed(x), signed(y), signed(cells[row, -1])


@inline
def _on_grid(cell: _Cell, batch_size: int, shape: Array) -> bool:
    b, w, x, y, z = cell
    below = b < batch_size and w < shape[0] and x < shape[1] and y < shape[2] and z < shape[3]
    return bool(below and (b | w | x | y | z) >= 0)


@kernel
def _has_stray(cells: Strided, batch_size: int, shape: Array) -> bool:
    found = False
    for row in range(len(cells)):
        found |= cells[row, 0] >= 0 and not _on_grid(_read(cells, row), batch_size, shape)
    return found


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
        b, w, x, y, z = cell = _read(cells, row)
        if _on_grid(cell, batch_size, shape):
            keys[row] = (((b * shape[0] + w) * shape[1] + x) * shape[2] + y) * shape[3] + z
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
        cell = _read(cells, row)
        if not _on_grid(cell, batch_size, shape):
            continue
        ws, xs, ys, zs = _list_axes(cell, axes, not transposed, reached)
        for h in range(ws):
            for i in range(xs):
                plane = (cell[0] * new_shape[0] + reached[0, h]) * new_shape[1] + reached[1, i]
                for j in range(ys):
                    line = plane * new_shape[2] + reached[2, j]
                    for k in range(zs):
                        keys[count] = key = line * new_shape[3] + reached[3, k]
                        slot = unsigned((key ^ key >> 15) & (_RECENT - 1))
                        count += recent[slot] != key
                        recent[slot] = key
    return count


@inline
def _list_axes(cell: _Cell, axes: Array, divide: bool, reached: Array) -> tuple[int, int, int, int]:
    """List the coordinates that a cell reaches along each axis. Gives their numbers."""
    return (
        _list_axis(cell[1], axes, 0, divide, reached),
        _list_axis(cell[2], axes, 1, divide, reached),
        _list_axis(cell[3], axes, 2, divide, reached),
        _list_axis(cell[4], axes, 3, divide, reached),
    )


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
def _name_cells(keys: Array, axes: Array, origin: Array, cells: Array) -> None:
    """Write the cells of as many keys as fit, and -1 after them."""
    width = cells.shape[1]
    for row in range(min(len(keys), len(cells))):
        key = keys[row]
        for column in range(width - 1, 0, -1):
            axis = column + MAX_AXES - width
            key, at = divmod(key, axes[_NEW_SHAPE, axis])
            cells[row, column] = at + origin[axis]
        cells[row, 0] = key
    for row in range(len(keys), len(cells)):
        for column in range(width):
            cells[row, column] = -1


@kernel
def _link(
    counter: Array,
    columns: Array,
    parts: Array,
    found: Array,
    cells: Strided,
    readers: Array,
    keys: Array,
    rows: Array,
    axes: Array,
    divide: bool,
    table: Array,
) -> None:
    taps_x, taps_y, taps_z = axes[_KERNEL, 1], axes[_KERNEL, 2], axes[_KERNEL, 3]
    while True:
        start = simd.next_job(counter) * _RUN
        if start >= len(readers):
            return
        run = readers[start : start + _RUN]
        for at in range(len(run)):
            cell = _read(cells, unsigned(run[at]))
            for column in range(1 + MAX_AXES):
                columns[column, at] = cell[column]
        _write_parts(columns, len(run), axes, divide, parts)
        for tap in range(len(table)):
            h, i = divmod(tap // (taps_y * taps_z), taps_x)
            j, k = tap // taps_z % taps_y, tap % taps_z
            _merge(parts[0, h], parts[1, i], parts[2, j], parts[3, k], len(run), keys, rows, found)
            line = table[tap]
            for at in range(len(run)):
                line[unsigned(run[at])] = found[at]


@inline
def _write_parts(columns: Array, count: int, axes: Array, divide: bool, parts: Array) -> None:
    """By axis, tap and cell: what the coordinate that is reached adds to a key, or less than 0."""
    shape = axes[_SHAPE]
    for axis in range(MAX_AXES):
        stride, size = axes[_STRIDE, axis], shape[axis]
        pitch = (shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1)[axis]
        batch_pitch = 0 if axis else size * pitch
        for tap in range(axes[_KERNEL, axis]):
            part, shift = parts[axis, tap], _shift(axes, axis, tap)
            for at in range(count):
                other = _reach(columns[axis + 1, at], shift, stride, size, divide)
                part[at] = (columns[0, at] * batch_pitch + other * pitch) | other >> 63
            for at in range(count, _RUN):
                part[at] = -1


@inline
def _merge(
    ws: Array, xs: Array, ys: Array, zs: Array, count: int, keys: Array, rows: Array, found: Array
) -> None:
    """Find the row of each key that four parts add up to, or -1."""
    at = unsigned(0)
    for first in range(0, count, LANES):
        w, x, y, z = load(ws, first), load(xs, first), load(ys, first), load(zs, first)
        wanted = simd.where((w | x | y | z) < 0, -1, w + x + y + z)
        last, hits = simd.greatest(wanted), simd.splat(keys.dtype.type(-1))
        if not at and last >= 0:
            at = unsigned(_bisect(keys, simd.least(simd.where(wanted < 0, last, wanted))))
        while keys[at] <= last:
            hits = simd.where(wanted == keys[at], rows[at], hits)
            at += unsigned(1)
        simd.store(found, first, hits)


@kernel
def _link_inputs(
    cells: Strided,
    sources: Array,
    keys: Array,
    rows: Array,
    axes: Array,
    reached: Array,
    table: Array,
) -> None:
    """Enter each of the `sources` under the new cells, of these `keys` and `rows`, that read it."""
    new_shape, kernel_size = axes[_NEW_SHAPE], axes[_KERNEL]
    for source in sources:
        cell = _read(cells, source)
        counts = _list_axes(cell, axes, True, reached)
        for steps in np.ndindex(counts):
            key, tap = cell[0], 0
            for axis in range(MAX_AXES):
                other = reached[axis, steps[axis]]
                offset = cell[axis + 1] - other * axes[_STRIDE, axis] + axes[_PADDING, axis]
                key = key * new_shape[axis] + other
                tap = tap * kernel_size[axis] + offset // axes[_DILATION, axis]
            place = _bisect(keys, key)
            if keys[place] == key:
                table[tap, rows[place]] = source


@inline
def _bisect(keys: Array, key: int) -> int:
    low, high = 0, len(keys) - 1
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
