"""One step of a "sum", "mean", "max" or "min" that also tracks which row gave the extreme."""

import triton
import triton.language as tl


@triton.jit
def combine(value, row, other, other_row, REDUCE: tl.constexpr):
    """The sum, or the more extreme value and its row. NaN wins, and on a tie the lower row does."""
    if REDUCE == "sum" or REDUCE == "mean":
        return value + other, row
    else:
        beats = other > value if REDUCE == "max" else other < value
        lost, other_lost = value != value, other != other
        tie = (other == value) | (lost & other_lost)
        takes = tl.where(tie, other_row < row, beats | other_lost)
        return tl.where(takes, other, value), tl.where(takes, other_row, row)
