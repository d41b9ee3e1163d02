"""A running sum over a whole launch, in which no program waits for another.

Each program sums its own block. Whichever finishes last sums the blocks' totals. A later launch, or
that last program, then reads any element's sum with two loads.
"""

import triton
import triton.language as tl

BLOCK = tl.constexpr(1024)
"""The elements of one program."""


@triton.jit
def apart(index):
    """Where to keep a counter within its block, so that neighbours are on different cache lines.

    Atomics on one line queue, and the fullest cells of a scan are neighbours.
    """
    return (index & -BLOCK) | ((index & 31) << 5) | ((index >> 5) & 31)


@triton.jit
def load_apart(counters):
    """This program's block of counters that were kept `apart`, in their own order."""
    stored = tl.load(counters + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    return tl.reshape(tl.trans(tl.reshape(stored, (32, 32))), (BLOCK,))


@triton.jit
def scan_block(values, within, totals):
    """Add this program's int32 values to the sum. Gives whether the sum is now complete.

    `within` has room for every program's block. `totals` has two more elements than there are
    programs, and its first is 0.
    """
    block, blocks, lane = tl.program_id(0), tl.num_programs(0), tl.arange(0, BLOCK)
    tl.store(within + block * BLOCK + lane, tl.cumsum(values, 0) - values)
    tl.store(totals + 1 + block, tl.sum(values, 0))
    tl.debug_barrier()
    last = tl.atomic_add(totals, 1, sem="acq_rel") == blocks - 1
    if last:
        done, before = 0, 0
        while done <= blocks:
            place = totals + 1 + done + lane
            sums = tl.load(place, done + lane < blocks, 0)
            tl.store(place, before + tl.cumsum(sums, 0) - sums, done + lane <= blocks)
            before += tl.sum(sums, 0)
            done += BLOCK
        tl.debug_barrier()
    return last


@triton.jit
def sum_before(within, totals, index, present):
    """The sum of the values before each index."""
    own = tl.load(within + index, present, 0)
    return own + tl.load(totals + 1 + index // BLOCK, present, 0)


@triton.jit
def sum_of_all(totals, blocks):
    return tl.load(totals + 1 + blocks)
