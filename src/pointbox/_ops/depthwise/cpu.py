"""Depthwise sums on a CPU. A job is a block of the result's rows, or one tap of the weight's."""

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.halves import narrow_into, packed, widened
from ..._runtime.cpu.jit import Strided, kernel, unsigned
from ..._runtime.cpu.threads import spread, threads_for

_BLOCK = 256


def convolve_channels(
    features: Array,
    weight: Array | None,
    table: Array,
    bias: Array | None,
    mirrored: bool,
    average: bool,
    out: Array,
    divisors: Array,
) -> None:
    sums = _sum_taps(packed(features), weight, table, divisors)
    np.maximum(divisors * average, 1, out=divisors)
    if average:
        sums /= divisors[:, None].astype(sums.dtype)
    if bias is not None:
        sums += widened(bias)
    narrow_into(out, sums)


def convolve_channels_backward(
    upstream: Array,
    weight: Array | None,
    reverse: Array,
    divisors: Array,
    mirrored: bool,
    gradient: Array,
) -> None:
    rows = widened(upstream)
    rows = packed(rows / divisors[:, None].astype(rows.dtype))
    table, counts = reverse[::-1] if mirrored else reverse, np.empty(len(gradient), np.int32)
    narrow_into(gradient, _sum_taps(rows, weight, table, counts))


def convolve_channels_weight_backward(
    upstream: Array, features: Array, table: Array, weight: Array, gradient: Array
) -> None:
    above, rows = packed(upstream), packed(features)
    sums = np.zeros((len(table), rows.shape[1]), np.float64)
    threads = threads_for(len(table), table.size * (1 + rows.shape[1] / 16))
    spread(lambda counter: _correlate(counter, above, rows, table, sums), threads)
    narrow_into(gradient, sums.T)


def convolve_rows_bias_backward(upstream: Array, bias: Array, gradient: Array) -> None:
    narrow_into(gradient, widened(upstream).sum(0, np.float64))


def _sum_taps(rows: Array, weight: Array | None, table: Array, counts: Array) -> Array:
    """Also fills `counts` with how many rows each sum has."""
    (taps, count), channels = table.shape, rows.shape[1]
    factors, sums = np.ones((taps, channels), rows.dtype), np.zeros((count, channels), rows.dtype)
    if weight is not None:
        factors[...] = widened(weight).reshape(channels, taps).T
    threads = threads_for(-(-count // _BLOCK), table.size * (1 + channels / 16))
    spread(lambda counter: _add_rows(counter, rows, factors, table, sums, counts), threads)
    return sums


@kernel
def _add_rows(
    counter: Array, rows: Array, factors: Array, table: Strided, sums: Array, counts: Array
) -> None:
    taps, count = table.shape
    while True:
        start = simd.next_job(counter) * _BLOCK
        if start >= count:
            return
        for row in range(start, min(start + _BLOCK, count)):
            counts[row], line = 0, sums[row]
            for tap in range(taps):
                if 0 <= table[tap, row] < len(rows):
                    values, weights = rows[table[tap, row]], factors[tap]
                    counts[row] += 1
                    for channel in range(unsigned(len(line))):
                        line[channel] += values[channel] * weights[channel]


@kernel
def _correlate(counter: Array, upstream: Array, rows: Array, table: Strided, sums: Array) -> None:
    while True:
        tap = simd.next_job(counter)
        if tap >= len(table):
            return
        line = sums[tap]
        for row in range(table.shape[1]):
            if 0 <= table[tap, row] < len(rows):
                above, values = upstream[row], rows[table[tap, row]]
                for channel in range(unsigned(len(line))):
                    line[channel] += above[channel] * values[channel]
