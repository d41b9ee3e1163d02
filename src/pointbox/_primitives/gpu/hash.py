"""The steps of a hash table of int32, in which 0 marks a free slot, and of counting by index."""

import triton
import triton.language as tl

from ..._runtime.gpu.lanes import anywhere, poll


@triton.jit
def mix(cloud, x, y, z):
    """32 well-spread bits from four integers."""
    bits = (cloud * 0x3C6EF373 + x * 0x2C1B3C6D + y * 0x297A2D39 + z * 0x61C88647).to(tl.uint32)
    bits = (bits ^ (bits >> 15)) * 0x45D9F3B5
    return (bits ^ (bits >> 16)).to(tl.int32)


@triton.jit
def claim(slots, values, active, spare):
    """Write values into those slots that are free. Gives what each slot held before.

    A compare-and-swap has no mask, so idle lanes aim theirs at `spare`, which stays unchanged.
    Reading first keeps a crowd of equal keys from queueing for one address.
    """
    held = poll(slots, active, 0)
    free = active & (held == 0)
    if anywhere(free):
        targets, values = tl.where(free, slots, spare), tl.where(free, values, 0)
        before = tl.atomic_cas(targets, tl.zeros_like(values), values, sem="relaxed")
        held = tl.where(free, before, held)
    return held


@triton.jit
def tally(counts, index):
    """Add 1 at each index that is not negative. A crowd at the highest is added in one step."""
    highest = tl.max(index, 0)
    tl.atomic_add(counts + index, 1, (index >= 0) & (index != highest), sem="relaxed")
    crowd = tl.sum((index == highest).to(counts.dtype.element_ty), 0)
    tl.atomic_add(counts + highest, crowd, highest >= 0, sem="relaxed")
