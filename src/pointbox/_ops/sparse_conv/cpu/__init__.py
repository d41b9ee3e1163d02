"""Sparse convolution on a CPU. Only the pairs of rows that a tap links are multiplied.

A job of the convolution is a block of output rows, whose sums stay in the cache while it goes
through the taps. A job of the weight's gradient is one tap. So no two jobs write the same sum, and
the number of threads does not change a result.
"""

import numpy as np

from ...._core.operator import Array
from ...._primitives.cpu.products import ROWS, add_products, tile_width
from ...._runtime.cpu import simd
from ...._runtime.cpu.halves import as_bits, narrow, narrow_into, packed, widened
from ...._runtime.cpu.jit import Strided, inline, kernel, scratch, unsigned
from ...._runtime.cpu.simd import LANES, load
from ...._runtime.cpu.threads import spread, threads_for
from ..spec import groups_of
from . import zeros
from .zeros import CHANNELS, add_nonzero_products, prefetch_channels

_BLOCK = 384  # more rows fill a tap's last tile better; fewer stay in the cache
_AHEAD = 4 * ROWS  # pairs, whose input rows are on their way from memory
_WORD = 64
_PAIRS = 128  # for each pass of the weight's gradient over its tiles
_INT64 = np.dtype(np.int64)
_NO_MASKS = np.empty((0, 0), _INT64)


def convolve_rows(
    features: Array,
    weight: Array,
    table: Array,
    bias: Array | None,
    mirrored: bool,
    mean: Array | None,
    variance: Array | None,
    gain: Array | None,
    shift: Array | None,
    skip: Array | None,
    epsilon: float,
    relu: bool,
    out: Array,
) -> None:
    scale, offset = np.ones(len(weight)), np.zeros(len(weight)) + _or(bias, 0)
    if mean is not None:
        scale = _or(gain, 1) / np.sqrt(widened(variance) + epsilon)
        offset = (offset - widened(mean)) * scale + _or(shift, 0)
    groups = groups_of(features, weight)
    for group, matrices in enumerate(_by_group(weight, table, groups)):
        own, ends = _columns(out, group, groups), _columns(np.stack([scale, offset]), group, groups)
        added = None if skip is None else _columns(skip, group, groups)
        rows = _columns(features, group, groups)
        _launch(rows, matrices.transpose(1, 2, 0), table, ends, added, relu, own)


def convolve_rows_backward(
    upstream: Array,
    weight: Array,
    reverse: Array,
    mirrored: bool,
    groups: int,
    gradient: Array,
) -> None:
    for group, matrices in enumerate(_by_group(weight, reverse, groups)):
        matrices = matrices.transpose(1, 0, 2)[:: -1 if mirrored else 1]
        rows, own = _columns(upstream, group, groups), _columns(gradient, group, groups)
        _launch(rows, matrices, reverse, np.array([[1], [0]]), None, False, own)


def convolve_rows_weight_backward(
    upstream: Array,
    features: Array,
    table: Array,
    weight: Array,
    gradient: Array,
) -> None:
    groups = groups_of(features, weight)
    for group, own in enumerate(np.split(gradient, groups)):
        above, rows = _columns(upstream, group, groups), _columns(features, group, groups)
        _correlate_group(above, rows, table, own)


def _correlate_group(upstream: Array, features: Array, table: Array, gradient: Array) -> None:
    (size, depth), columns, features = features.shape, upstream.shape[1], widened(features)
    width = tile_width(columns, features.itemsize)
    upstream = _padded(widened(upstream), width)
    sums = np.zeros((len(table), -(-depth // ROWS) * ROWS, upstream.shape[1]), features.dtype)
    arguments = (
        packed(features).ravel(),
        packed(upstream).ravel(),
        table,
        size,
        depth,
        width,
        sums,
    )
    spread(
        lambda counter: _correlate(counter, np.empty((4, _PAIRS + 1), np.int64), *arguments),
        threads_for(len(table), table.size * (1 + depth * columns / 64)),
    )
    narrow_into(gradient, sums[:, :depth, :columns].transpose(2, 0, 1))


def _or(values: Array | None, default: float) -> Array:
    return default if values is None else widened(values)


def _by_group(weight: Array, table: Array, groups: int) -> Array:
    """``(groups, Cout, K, Cin)``, with the channels of one group."""
    return widened(weight).reshape(groups, len(weight) // groups, len(table), weight.shape[-1])


def _columns(rows: Array, group: int, groups: int) -> Array:
    width = rows.shape[1] // groups
    return rows[:, group * width : (group + 1) * width]


def _padded(values: Array, width: int) -> Array:
    """With zeros after the last axis, up to a multiple of `width`."""
    spare = -values.shape[-1] % width
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, spare)]) if spare else values


def _launch(
    features: Array,
    matrices: Array,
    table: Array,
    affine: Array,
    skip: Array | None,
    relu: bool,
    out: Array,
) -> None:
    """Fill `out` from one ``(Cin, Cout)`` matrix a tap. `affine` is the sums' scale and offset."""
    result = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
    (taps, depth, columns), features = matrices.shape, packed(features)
    real = features.dtype
    if zeros.pays(features, matrices):
        width, masks = zeros.tile_width(columns), zeros.nonzero_masks(features)
    else:
        width, masks = tile_width(columns, real.itemsize), _NO_MASKS
    tiles = -(-columns // width)
    panels, ends = scratch(((taps, tiles, depth, width), real), ((2, columns), real))
    panels[...] = _padded(matrices, width).reshape(taps, depth, tiles, width).swapaxes(1, 2)
    ends[...] = affine
    steps = np.outer([1, width], np.arange(depth))
    arguments = (
        features.ravel(),
        len(features),
        masks,
        panels,
        steps,
        packed(table),
        ends,
        np.empty((0, 0), real) if skip is None else packed(skip),
        relu,
        as_bits(result),
    )

    def work(counter: Array) -> None:
        sums, lists = scratch((((_BLOCK + 1) * tiles * width,), real), ((2, _BLOCK + ROWS), _INT64))
        _convolve(counter, sums, lists, *arguments)

    spread(work, threads_for(-(-len(out) // _BLOCK), table.size * (1 + depth * columns / 64)))
    if result is not out:
        out[...] = result


@inline
def _list_pairs(
    tap: Strided, start: int, stop: int, size: int, depth: int, pitch: int, lists: Array
) -> tuple[int, int]:
    """List where up to `_PAIRS` lie, in the features and in rows of this `pitch` from `start`.

    Gives their number, and the output row to go on from.
    """
    count, row = 0, start
    while row < stop and count < _PAIRS:
        source = np.int64(tap[unsigned(row)])
        lists[0, unsigned(count)], lists[1, unsigned(count)] = source * depth, (row - start) * pitch
        count += unsigned(source) < unsigned(size)
        row += 1
    return count, row


@inline
def _list_block(
    tap: Array, start: int, stop: int, size: int, depth: int, pitch: int, lists: Array
) -> int:
    """`_list_pairs` for all of some rows, most of them a vector at a time."""
    count, row, found = 0, start, lists[1]
    while row + _WORD <= stop:
        mask = 0
        for step in range(0, _WORD, LANES):
            sources = load(tap, row + step)
            mask |= simd.bits((sources >= 0) & (sources < size)) << step
        count = simd.append_bits(found, count, mask, row - start)
        row += _WORD
    while row < stop:
        found[count] = row - start
        count += unsigned(np.int64(tap[row])) < unsigned(size)
        row += 1
    for at in range(unsigned(count)):
        lists[0, at], found[at] = tap[unsigned(start + found[at])] * depth, found[at] * pitch
    return count


@inline
def _add_tiles(
    sums: Array, lists: Array, count: int, features: Array, steps: Array, matrix: Array
) -> None:
    """It splits the channels as `add_nonzero_products` does, so that both round alike."""
    depth, width = matrix.shape
    for first in range(0, depth, CHANNELS):
        channels, lines = steps[0, first : first + CHANNELS], steps[1, first:]
        for at in range(0, count, ROWS):
            for later in range(at + _AHEAD if at else ROWS, min(at + _AHEAD + ROWS, count)):
                prefetch_channels(features, lists[0, unsigned(later)], first, depth)
            sources, targets = lists[0, at:], lists[1, at:]
            add_products(sums, targets, features, sources, channels, matrix, lines, width)


@kernel
def _convolve(
    counter: Array,
    sums: Array,
    lists: Array,
    features: Array,
    size: int,
    masks: Array,
    panels: Array,
    steps: Array,
    table: Array,
    ends: Array,
    skip: Array,
    relu: bool,
    out: Array,
) -> None:
    (taps, tiles, depth, width), (rows, columns) = panels.shape, out.shape
    pitch, dense = tiles * width, len(masks) == 0
    while True:
        start = simd.next_job(counter) * _BLOCK
        if start >= rows:
            return
        stop = min(start + _BLOCK, rows)
        simd.clear(sums, 0, len(sums))
        for tap in range(taps):
            count = _list_block(table[tap], start, stop, size, depth if dense else 1, pitch, lists)
            for spare in range(count, count + ROWS):  # these fill the last tile, into a spare row
                lists[0, spare], lists[1, spare] = lists[0, 0], _BLOCK * pitch
            for tile in range(tiles):
                part, matrix = sums[tile * width :], panels[tap, tile]
                if dense:
                    _add_tiles(part, lists, count, features, steps, matrix)
                else:
                    add_nonzero_products(part, lists, count, features, masks, matrix)
        for row in range(start, stop):
            line, result = sums[(row - start) * pitch :], out[row]
            for column in range(unsigned(columns)):
                value = line[column] * ends[0, column] + ends[1, column]
                if len(skip):
                    value += skip[unsigned(row), column]
                result[column] = narrow(ends.dtype.type(0) if relu and value < 0 else value, out)


@kernel
def _correlate(
    counter: Array,
    lists: Array,
    features: Array,
    upstream: Array,
    table: Strided,
    size: int,
    depth: int,
    width: int,
    sums: Array,
) -> None:
    (taps, rows), pitch = table.shape, sums.shape[2]
    while True:
        tap = simd.next_job(counter)
        if tap >= taps:
            return
        stop = 0
        while stop < rows:
            start = stop
            count, stop = _list_pairs(table[tap], start, rows, size, depth, pitch, lists)
            sources, starts = lists[0, :count], lists[1]
            for column in range(0, pitch, width):
                lines = upstream[start * pitch + column :]
                for channel in range(0, depth, ROWS):
                    for at in range(ROWS):
                        lists[2, at] = (channel + at) * pitch + column
                        lists[3, at] = min(channel + at, depth - 1)
                    add_products(
                        sums[tap], lists[2], features, lists[3], sources, lines, starts, width
                    )
