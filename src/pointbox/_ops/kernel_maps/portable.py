"""Kernel maps in array code: cells become keys, which are sorted and bisected."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import device_of, namespace
from .window import Sizes, Window, mix, stray_cell, windowed

_NONE = 2**63 - 1  # the key of no cell, above all others


def screen_cells(
    cells: Array,
    batch_size: int,
    shape: Sizes,
    origin: Sizes,
    strict: bool,
    copy: Array,
    stray: Array,
) -> None:
    xp = namespace(cells)
    _, _, on_grid = _locate(xp, cells, batch_size, shape, origin or (0,) * len(shape))
    strays = ~on_grid & (cells[:, 0] >= 0)
    copy[...], stray[...] = cells, xp.any(strays)
    if strict and stray[0]:
        row = int(xp.nonzero(strays)[0][0])
        raise ValueError(stray_cell(row, cells[row].tolist(), batch_size, shape, origin))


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
    _reach_cells(cells, mode == "transposed", window, mixed, new_cells, count)


@windowed
def link_cells(new_cells: Array, cells: Array, mode: str, window: Window, table: Array) -> None:
    _link_cells(new_cells, cells, mode, window, table)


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
    _reach_cells(cells, mode == "transposed", window, mixed, new_cells, count)
    _link_cells(new_cells, cells, mode, window, table)


def reverse_table(table: Array, inputs: Array, reverse: Array) -> None:
    xp, (taps, size) = namespace(table), reverse.shape
    spare = xp.full((taps, size + 1), -1, dtype=xp.int32, device=device_of(table))
    rows = xp.astype(xp.where((table >= 0) & (table < size), table, size), xp.int64)
    readers = xp.arange(table.shape[1], dtype=xp.int32, device=device_of(table))
    spare[xp.arange(taps, device=device_of(table))[:, None], rows] = readers
    reverse[...] = spare[:, :size]


def _reach_cells(
    cells: Array, transposed: bool, window: Window, mixed: bool, new_cells: Array, count: Array
) -> None:
    xp, (origin, new_origin) = namespace(cells), window.origins(transposed)
    located = _locate(xp, cells, window.batch_size, window.shape, origin)
    keys = xp.sort(xp.concat([*_reach(xp, located, window, window.new_shape, not transposed)]))
    first = keys != _NONE
    first[1:] &= keys[1:] != keys[:-1]
    count[...] = xp.count_nonzero(first)
    ranks = keys
    if mixed:
        volume, bits = math.prod(window.new_shape), window.mixed_bits()
        ranks = keys // volume << bits | mix(keys % volume, bits)
    order = xp.argsort(xp.where(first, ranks, _NONE))[: new_cells.shape[0]]
    keys, present = keys[order], first[order]
    new_cells[...] = -1
    for column in range(1, new_cells.shape[1]):
        size, low = window.new_shape[-column], new_origin[-column]
        new_cells[: keys.shape[0], -column] = xp.where(present, keys % size + low, -1)
        keys = keys // size
    new_cells[: keys.shape[0], 0] = xp.where(present, keys, -1)


def _link_cells(new_cells: Array, cells: Array, mode: str, window: Window, table: Array) -> None:
    if not cells.shape[0]:
        table[...] = -1
        return
    xp, (origin, new_origin) = namespace(cells), window.origins(mode == "transposed")
    inputs = _Index(xp, _locate(xp, cells, window.batch_size, window.shape, origin), window.shape)
    located = _locate(xp, new_cells, window.batch_size, window.new_shape, new_origin)
    readers = inputs if mode == "submanifold" else _Index(xp, located, window.new_shape)
    rows = xp.arange(new_cells.shape[0], device=device_of(cells))
    repeated = (readers.find(readers.keys) != rows) & located[2] & (mode != "lookup")
    own = window.own_tap() if mode == "submanifold" else -1
    for tap, wanted in enumerate(_reach(xp, located, window, window.shape, mode == "transposed")):
        table[tap] = xp.where(repeated, rows if tap == own else -1, inputs.find(wanted))


_Located = tuple[Array, list[Array], Array]


def _locate(xp: Any, cells: Array, batch_size: int, shape: Sizes, origin: Sizes) -> _Located:
    """The batch indices, the coordinates from the origin, and which cells are on the grid."""
    batch, *place = (xp.astype(cells[:, column], xp.int64) for column in range(cells.shape[1]))
    place = [xp.zeros_like(batch)] * (len(shape) - len(place)) + place
    place = [at - low for at, low in zip(place, origin, strict=True)]
    on_grid = (batch >= 0) & (batch < batch_size)
    for at, size in zip(place, shape, strict=True):
        on_grid &= (at >= 0) & (at < size)
    return batch, place, on_grid


class _Index:
    """Finds the lowest row that has a key."""

    def __init__(self, xp: Any, located: _Located, shape: Sizes) -> None:
        keys, place, on_grid = located
        for at, size in zip(place, shape, strict=True):
            keys = keys * size + at
        self._xp, self.keys = xp, xp.where(on_grid, keys, _NONE)
        self._order = xp.argsort(self.keys, stable=True)
        self._ordered = self.keys[self._order]

    def find(self, wanted: Array) -> Array:
        at = self._xp.searchsorted(self._ordered, wanted) % self._ordered.shape[0]
        found = (self._ordered[at] == wanted) & (wanted != _NONE)
        return self._xp.where(found, self._order[at], -1)


def _reach(
    xp: Any, located: _Located, window: Window, other_shape: Sizes, divide: bool
) -> Iterator[Array]:
    """For each tap, the keys in the other grid that the cells reach through it."""
    batch, place, on_grid = located
    for tap in product(*map(range, window.kernel_size)):
        key, valid = batch, on_grid
        for axis, at in enumerate(place):
            stride = window.stride[axis]
            shift = tap[axis] * window.dilation[axis] - window.padding[axis]
            if divide:
                other, valid = (at - shift) // stride, valid & ((at - shift) % stride == 0)
            else:
                other = at * stride + shift
            valid = valid & (other >= 0) & (other < other_shape[axis])
            key = key * other_shape[axis] + other
        yield xp.where(valid, key, _NONE)
