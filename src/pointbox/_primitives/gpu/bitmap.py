"""A set of keys below 2^31 as a bitmap, which numbers them in rising order with no sort.

Launch a kernel that calls `mark`, then `count_keys`, then a kernel that calls `rank`.
"""

import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel, ceil_div
from ..._runtime.gpu.lanes import count_bits, poll
from .scan import BLOCK, apart, load_apart, scan_block, sum_before, sum_of_all
from .zeros import zeros


def new_bitmap(keys: int, like: Tensor) -> tuple[Tensor, int]:
    """An empty set for keys below `keys`, and its number of blocks. It takes two bits a key."""
    blocks = ceil_div(keys, 32 * BLOCK.value)
    return zeros((2 * BLOCK.value + 1) * blocks + 2, like), blocks


@triton.jit
def mark(bitmap, key):
    """Add the keys that are not negative."""
    word, bit = bitmap + apart(key >> 5), 1 << (key & 31)
    absent = (poll(word, key >= 0, -1) & bit) == 0
    tl.atomic_or(word, bit, absent, sem="relaxed")


@Kernel
def count_keys(bitmap, count):
    """One program for each block. `count` gets the number of keys."""
    blocks = tl.num_programs(0)
    words = load_apart(bitmap)
    totals = bitmap + 2 * blocks * BLOCK
    if scan_block(count_bits(words), bitmap + blocks * BLOCK, totals):
        tl.store(count, sum_of_all(totals, blocks))


@triton.jit
def rank(bitmap, blocks, key):
    """How many keys of the set are lower than each key, or -1 for a negative one."""
    lower = tl.load(bitmap + apart(key >> 5), key >= 0, 0) & ((1 << (key & 31)) - 1)
    before = sum_before(bitmap + blocks * BLOCK, bitmap + 2 * blocks * BLOCK, key >> 5, key >= 0)
    return tl.where(key >= 0, before + count_bits(lower), -1)
