"""Sparse max pooling on a CPU. A job is a block of the result's rows."""

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.halves import narrow_into, packed
from ..._runtime.cpu.jit import Strided, kernel, unsigned
from ..._runtime.cpu.threads import spread, threads_for

_BLOCK = 256


def pool_rows(features: Array, table: Array, maxima: Array, winners: Array) -> None:
    features = packed(features)
    best = maxima if maxima.dtype == features.dtype else np.empty(maxima.shape, features.dtype)
    spread(lambda counter: _pool(counter, features, table, best, winners), _threads(table, best))
    narrow_into(maxima, best)


def pool_rows_backward(upstream: Array, winners: Array, reverse: Array, gradient: Array) -> None:
    arrays = packed(upstream), packed(winners)
    sums = np.zeros(gradient.shape, arrays[0].dtype)
    spread(lambda counter: _unpool(counter, *arrays, reverse, sums), _threads(reverse, sums))
    narrow_into(gradient, sums)


def _threads(table: Array, result: Array) -> int:
    return threads_for(-(-len(result) // _BLOCK), table.size * (1 + result.shape[1] / 16))


@kernel
def _pool(counter: Array, features: Array, table: Strided, maxima: Array, winners: Array) -> None:
    (taps, rows), channels = table.shape, unsigned(features.shape[1])
    while True:
        start = simd.next_job(counter) * _BLOCK
        if start >= rows:
            return
        for row in range(start, min(start + _BLOCK, rows)):
            best, winner = maxima[row], winners[row]
            for channel in range(channels):
                best[channel], winner[channel] = 0, -1
            for tap in range(taps):
                if 0 <= table[tap, row] < len(features):
                    values = features[table[tap, row]]
                    for channel in range(channels):
                        value, old = values[channel], best[channel]
                        better = (winner[channel] < 0) | ((not value <= old) & (old == old))
                        best[channel] = value if better else old
                        winner[channel] = tap if better else winner[channel]


@kernel
def _unpool(counter: Array, upstream: Array, winners: Array, reverse: Strided, sums: Array) -> None:
    (taps, rows), zero = reverse.shape, sums.dtype.type(0)
    while True:
        start = simd.next_job(counter) * _BLOCK
        if start >= rows:
            return
        for row in range(start, min(start + _BLOCK, rows)):
            for tap in range(taps):
                if 0 <= reverse[tap, row] < len(upstream):
                    above, winner = upstream[reverse[tap, row]], winners[reverse[tap, row]]
                    for channel in range(unsigned(sums.shape[1])):
                        sums[row, channel] += above[channel] if winner[channel] == tap else zero
