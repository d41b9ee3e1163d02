"""Depthwise sums in array code, a tap at a time."""

from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import at_least, device_of, namespace
from ..._primitives.portable.rows import RowReader, widened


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
    xp, rows = namespace(out), RowReader(features)
    divisors[...] = at_least(xp, xp.count_nonzero(rows.has(table), axis=0), 1) if average else 1
    sums = _sum_taps(xp, rows, weight, table, out) / xp.astype(divisors, rows.dtype)[:, None]
    out[...] = sums if bias is None else sums + bias


def convolve_channels_backward(
    upstream: Array,
    weight: Array | None,
    reverse: Array,
    divisors: Array,
    mirrored: bool,
    gradient: Array,
) -> None:
    xp, upstream = namespace(gradient), widened(upstream)
    rows = RowReader(upstream / xp.astype(divisors, upstream.dtype)[:, None])
    table = xp.flip(reverse, axis=0) if mirrored else reverse
    gradient[...] = _sum_taps(xp, rows, weight, table, gradient)


def convolve_channels_weight_backward(
    upstream: Array, features: Array, table: Array, weight: Array, gradient: Array
) -> None:
    xp, rows = namespace(gradient), RowReader(features)
    taps = []
    for tap in range(table.shape[0]):
        above = xp.where(rows.has(table[tap])[:, None], widened(upstream), 0)
        taps.append(xp.sum(above * rows.read(table[tap]), axis=0))
    gradient[...] = xp.reshape(xp.stack(taps, axis=1), gradient.shape)


def convolve_rows_bias_backward(upstream: Array, bias: Array, gradient: Array) -> None:
    gradient[...] = namespace(gradient).sum(widened(upstream), axis=0)


def _sum_taps(xp: Any, rows: RowReader, weight: Array | None, table: Array, like: Array) -> Array:
    sums = xp.zeros(like.shape, dtype=rows.dtype, device=device_of(like))
    factors = None if weight is None else xp.reshape(weight, (like.shape[1], table.shape[0]))
    for tap in range(table.shape[0]):
        sums += rows.read(table[tap]) * (1 if factors is None else factors[:, tap])
    return sums
