"""Groups elements by a key, in their own order, and reduces rows."""

from typing import Any

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.halves import widen
from ..._runtime.cpu.jit import Strided, inline, kernel, unsigned

SUM, MEAN, MAX, MIN = range(4)
REDUCTIONS = {"sum": SUM, "mean": MEAN, "max": MAX, "min": MIN}


def segments(indices: Array, counts: Array) -> tuple[Array, Array]:
    """Group ``(B, N)`` indices by a counting sort, and fill their ``(B, size)`` int32 `counts`.

    Gives `order` and `ends`: group k of entry b is the `counts` elements of ``order[b]`` before
    ``ends[b, k]``. An index out of range is in no group.
    """
    order, ends = np.empty(indices.shape, np.int32), np.empty_like(counts)
    _sort(indices, counts, order, ends)
    return order, ends


@kernel
def _sort(indices: Strided, counts: Array, order: Array, ends: Array) -> None:
    batch, size = counts.shape
    simd.clear(counts, (0, 0), counts.size)
    for b in range(batch):
        for i in range(indices.shape[1]):
            if 0 <= indices[b, i] < size:
                counts[b, unsigned(indices[b, i])] += 1
        start = 0
        for key in range(size):
            ends[b, key] = start
            start += counts[b, key]
        for i in range(indices.shape[1]):
            if 0 <= indices[b, i] < size:
                index = unsigned(indices[b, i])
                order[b, unsigned(ends[b, index])] = i
                ends[b, index] += 1


@inline
def fold(best: Array, winners: Array, row: Array, number: int, reduce: int, first: bool) -> None:
    """Take a later row into a reduction. For an extreme, `winners` tracks the rows' numbers."""
    if row.strides[0] == row.itemsize:
        _fold(best, winners, simd.adjacent(row), np.int32(number), reduce, first)
    else:
        _fold(best, winners, row, np.int32(number), reduce, first)


@inline
def _fold(best: Array, winners: Array, row: Array, number: Any, reduce: int, first: bool) -> None:
    if first:
        for channel in range(len(row)):
            best[channel] = widen(row[channel])
        if reduce >= MAX:
            for channel in range(len(row)):
                winners[channel] = number
    elif reduce < MAX:
        for channel in range(len(row)):
            best[channel] += widen(row[channel])
    else:
        for channel in range(len(row)):
            old, new = best[channel], widen(row[channel])
            holds = (old != old) | (old >= new if reduce == MAX else old <= new)
            best[channel] = old if holds else new
            winners[channel] = winners[channel] if holds else number
