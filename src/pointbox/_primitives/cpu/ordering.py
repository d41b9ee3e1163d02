"""Sorts of integers, in time that grows in step with their number."""

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import helper, kernel, unsigned

DIGITS = 256
"""The room that `sort_indices` needs for its counts."""
_SHORT = 32  # lists up to this long are sorted by insertion
_WIDE_DIGIT = 11  # bits, whose counts fit the nearest cache


@helper
def sort_indices(values: Array, count: int, spare: Array, counts: Array) -> None:
    """Order the first `count` values, none of them negative. `spare` has room for as many."""
    if count <= _SHORT:
        for i in range(1, count):
            value, place = values[i], i
            while place and values[place - 1] > value:
                values[place] = values[place - 1]
                place -= 1
            values[place] = value
        return
    used, shift, run = 0, 0, range(unsigned(count))
    for i in run:
        used |= values[i]
    while used >> shift:  # by bytes, from the lowest
        simd.clear(counts, 0, DIGITS)
        for i in run:
            counts[unsigned(values[i] >> shift & 255)] += 1
        end = 0
        for digit in range(DIGITS):
            counts[digit], end = end, end + counts[digit]
        for i in run:
            digit = unsigned(values[i] >> shift & 255)
            spare[unsigned(counts[digit])] = values[i]
            counts[digit] += 1
        simd.copy(values, 0, spare, 0, count)
        shift += 8


def argsort(keys: Array, bits: int) -> Array:
    """The stable order of keys by their lowest `bits`, as int32. NumPy's is much slower."""
    passes = max(-(-bits // _WIDE_DIGIT), 1)
    digit = -(-bits // passes)
    keys, order = keys.astype(np.int64), np.arange(len(keys), dtype=np.int32)
    new_keys, new_order = np.empty_like(keys), np.empty_like(order)
    counts = np.empty(1 << digit, np.int32)
    for at in range(passes):
        _sort_by_digit(keys, order, at * digit, counts, new_keys, new_order)
        keys, order, new_keys, new_order = new_keys, new_order, keys, order
    return order


@kernel
def _sort_by_digit(
    keys: Array, order: Array, shift: int, counts: Array, new_keys: Array, new_order: Array
) -> None:
    mask, run, end = len(counts) - 1, range(unsigned(len(keys))), 0
    simd.clear(counts, 0, len(counts))
    for i in run:
        counts[unsigned(keys[i] >> shift & mask)] += 1
    for digit in range(len(counts)):
        counts[digit], end = end, end + counts[digit]
    for i in run:
        digit = unsigned(keys[i] >> shift & mask)
        place = unsigned(counts[digit])
        new_keys[place], new_order[place], counts[digit] = keys[i], order[i], counts[digit] + 1
