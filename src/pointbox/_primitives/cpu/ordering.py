"""Sorts a list of indices within a kernel, in time that grows in step with its length."""

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import helper, unsigned

DIGITS = 256
"""The room that `sort_indices` needs for its counts."""
_SHORT = 32  # lists up to this long are sorted by insertion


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
