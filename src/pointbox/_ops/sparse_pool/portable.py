"""Sparse max pooling in array code, a tap at a time."""

from ..._core.operator import Array
from ..._primitives.portable.arrays import namespace
from ..._primitives.portable.rows import RowReader


def pool_rows(features: Array, table: Array, maxima: Array, winners: Array) -> None:
    xp, rows = namespace(maxima), RowReader(features)
    best = xp.zeros_like(maxima, dtype=rows.dtype)
    winners[...] = -1
    for tap in range(table.shape[0]):
        values = rows.read(table[tap])
        better = (winners < 0) | (~(values <= best) & (best == best))
        better &= rows.has(table[tap])[:, None]
        best, winners[...] = xp.where(better, values, best), xp.where(better, tap, winners)
    maxima[...] = best


def pool_rows_backward(upstream: Array, winners: Array, reverse: Array, gradient: Array) -> None:
    xp, above, taps = namespace(gradient), RowReader(upstream), RowReader(winners)
    sums = xp.zeros_like(gradient, dtype=above.dtype)
    for tap in range(reverse.shape[0]):
        sums += xp.where(taps.read(reverse[tap]) == tap, above.read(reverse[tap]), 0)
    gradient[...] = sums
