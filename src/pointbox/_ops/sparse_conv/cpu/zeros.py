"""Products that skip the zeros among the features, of which a ReLU leaves about half.

A row's nonzero channels are the bits of a mask. One pair of rows is multiplied at a time, so each
weight is loaded for a single product. That pays only for wide layers and enough zeros. The terms
are added in the order of the dense tiles, so both give the same bits.
"""

import numpy as np

from ...._core.operator import Array
from ...._runtime.cpu import simd
from ...._runtime.cpu.jit import inline, kernel, signed, unsigned
from ...._runtime.cpu.simd import LANES, fma, load, store
from ...._runtime.cpu.threads import spread, threads_for

CHANNELS = 64  # to a mask. Their weights for one tile stay in the nearest cache.
# Of a tile. With fewer sums, each product would wait for the last.
_WIDTH, _WIDER = 4 * LANES, 6 * LANES
_AHEAD = 4  # pairs, whose input rows are on their way from memory
_MOST_NONZERO = 0.6
_SAMPLES = 256  # rows
_RUN = 1024


def tile_width(columns: int) -> int:
    return _WIDER if columns % _WIDTH else _WIDTH


def pays(features: Array, matrices: Array) -> bool:
    """Whether to skip. A weight that is not finite must meet the zeros too, and give NaN."""
    _, depth, columns = matrices.shape
    if (
        features.itemsize != 4
        or depth < 2 * LANES
        or depth % LANES
        or columns % tile_width(columns)
    ):
        return False
    sample = features[:: len(features) // _SAMPLES + 1] != 0
    sample = sample[sample.any(1)]  # a row of zeros may be padding, which nothing reads
    few = np.count_nonzero(sample) < _MOST_NONZERO * sample.size
    return bool(few and np.isfinite(matrices).all())


def nonzero_masks(features: Array) -> Array:
    """A mask for each `CHANNELS` of the packed features, and each row."""
    size, depth = features.shape
    masks, flat = np.empty((-(-depth // CHANNELS), size), np.int64), features.ravel()
    spread(
        lambda counter: _write_masks(counter, flat, depth, masks),
        threads_for(-(-size // _RUN), features.size / 4),
    )
    return masks


@kernel
def _write_masks(counter: Array, features: Array, depth: int, masks: Array) -> None:
    parts, size = masks.shape
    while True:
        start = simd.next_job(counter) * _RUN
        if start >= size:
            return
        for row in range(start, min(start + _RUN, size)):
            for part in range(parts):
                first, mask = part * CHANNELS, 0
                for step in range(0, min(CHANNELS, depth - first), LANES):
                    zeros = simd.bits(load(features, row * depth + first + step) == 0)
                    mask |= (zeros ^ (2**LANES - 1)) << step
                masks[part, row] = mask


@inline
def add_nonzero_products(
    sums: Array, pairs: Array, count: int, features: Array, masks: Array, matrix: Array
) -> None:
    """Multiply `count` pairs: an input row, and below it the place in `sums` to add to."""
    for part in range(len(masks)):
        first = part * CHANNELS
        for at in range(unsigned(count)):
            source, target = pairs[0, at], pairs[1, at]
            later = pairs[0, min(signed(at) + _AHEAD, count - 1)]
            if at < CHANNELS:  # the next part's weights, which follow these in memory
                for step in range(0, matrix.shape[1], LANES):
                    simd.prefetch(matrix, (first + CHANNELS + signed(at), step))
            simd.prefetch(masks, (part, later))
            prefetch_channels(features, later * len(matrix), first, len(matrix))
            row = features[unsigned(source * len(matrix) + first) :]
            _add_row(sums, target, row, masks[part, unsigned(source)], matrix[first:])


@inline
def prefetch_channels(features: Array, row: int, first: int, depth: int) -> None:
    """Up to `CHANNELS` of the row that starts there. Shuffled rows are rarely in the cache."""
    for channel in range(first, min(first + CHANNELS, depth), LANES):
        simd.prefetch(features, row + channel)


@inline
def _add_row(sums: Array, target: int, row: Array, mask: int, matrix: Array) -> None:
    a = b = c = d = e = f = simd.splat(sums.dtype.type(0))
    width = matrix.shape[1]
    while mask:
        k = simd.lowest_bit(mask)
        mask &= mask - 1
        value, at = row[unsigned(k)], k * width
        a = fma(load(matrix, (0, at)), value, a)
        b = fma(load(matrix, (0, at + LANES)), value, b)
        c = fma(load(matrix, (0, at + 2 * LANES)), value, c)
        d = fma(load(matrix, (0, at + 3 * LANES)), value, d)
        if width == _WIDER:
            e = fma(load(matrix, (0, at + 4 * LANES)), value, e)
            f = fma(load(matrix, (0, at + 5 * LANES)), value, f)
    for step, total in (0, a), (LANES, b), (2 * LANES, c), (3 * LANES, d):
        store(sums, target + step, load(sums, target + step) + total)
    if width == _WIDER:
        for step, total in (4 * LANES, e), (5 * LANES, f):
            store(sums, target + step, load(sums, target + step) + total)
