"""A set of integer keys that tells each key's rank in it, with no sort and no race.

The set is a bitmap. Each word of 32 bits lies beside the number of bits before it, so a rank is
one load and a bit count. A wide range of keys takes several levels: a bit then stands for a word
of the next level, and its rank says which. So memory follows the number of keys.

To fill a set, `mark` every key and then `count` every block of words, for each level in turn.
Kernels hold a set as ``(memory, root, deep)``: int64 zeros, and the blocks in the first level and
in each further one. The memory has the words, and then each block's count.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from ..._runtime.gpu.jit import ceil_div
from ..._runtime.gpu.lanes import count_bits, poll

_BLOCK = tl.constexpr(2048)  # words
_GROUP = tl.constexpr(512)  # blocks
_MOST = tl.constexpr(2**30)  # ranks from here on, which no row can have, may be too low
_ROOT = 2**21  # words that take as long to clear and count as another level does


class Layout(NamedTuple):
    size: int
    """The int64 zeros that the set needs."""
    root: int
    deep: int
    levels: int

    def blocks(self) -> int:
        return self.root + (self.levels - 1) * self.deep


def lay_out(limit: int, most: int) -> Layout:
    """A set for at most `most` keys below `limit`."""
    words, levels, block = ceil_div(limit, 32), 1, _BLOCK.value
    deep = ceil_div(min(most, words), block)
    while words > _ROOT:
        words, levels = ceil_div(words, 32), levels + 1
    root = ceil_div(words, block)
    return Layout((root + (levels - 1) * deep) * (block + 1), root, deep, levels)


@triton.jit
def mark(keys, key, present, level, LEVELS: tl.constexpr):
    """Set some keys' bits in a level. The levels above it are counted."""
    place, present = rank(keys, key, present, level, LEVELS)
    bit = ((key >> 5 * (LEVELS - 1 - level)) & 31).to(tl.int64)
    words = keys[0] + _first_block(keys, level) * _BLOCK
    tl.atomic_or(words + place, 1 << bit, present, sem="relaxed")


@triton.jit
def count(keys, block, total, level, LEVELS: tl.constexpr):
    """Count a block's bits, and into `total` the last level's. The blocks before it are running.

    Each block publishes its count, and waits for those before it in its group. The last of a group
    publishes the count of all so far instead, on which the next group builds.
    """
    first = _first_block(keys, level)
    words = keys[0] + (first + block) * _BLOCK + tl.arange(0, _BLOCK)
    word = tl.load(words)
    bits = count_bits(word.to(tl.int32))
    own, closes = tl.sum(bits, 0).to(tl.int64), block % _GROUP == _GROUP - 1
    counts = keys[0] + _first_block(keys, LEVELS) * _BLOCK + first  # plus 1, so that 0 is none yet
    tl.atomic_xchg(counts + block, own + 1, ~closes, sem="relaxed")
    earlier = block - block % _GROUP - 1 + tl.arange(0, _GROUP)
    seen = tl.zeros((_GROUP,), tl.int64)
    while tl.min(seen, 0) == 0:
        seen = poll(counts + earlier, (earlier >= 0) & (earlier < block), 1)
    before = tl.sum(seen - 1, 0)
    tl.atomic_xchg(counts + block, before + own + 1, closes, sem="relaxed")
    ranks = tl.minimum(before, _MOST) + (tl.cumsum(bits, 0) - bits)
    tl.store(words, word | ranks << 32, bits > 0)
    if total is not None:
        tl.store(total, before + own, (level == LEVELS - 1) & (block == blocks_in(keys, level) - 1))


@triton.jit
def rank(keys, key, present, depth, LEVELS: tl.constexpr):
    """With a `depth` of `LEVELS`: each key's rank, and whether it is in the set."""
    place = key >> 5 * LEVELS
    for level in range(depth):
        word = tl.load(keys[0] + _first_block(keys, level) * _BLOCK + place, present, 0)
        bits, bit = word.to(tl.int32), (key >> 5 * (LEVELS - 1 - level)).to(tl.int32) & 31
        present &= (bits >> bit) & 1 != 0
        place = ((word >> 32).to(tl.int32) + count_bits(bits & ~(-1 << bit))).to(key.dtype)
    return place, present


@triton.jit
def blocks_in(keys, level):
    return tl.where(level > 0, keys[2], keys[1])


@triton.jit
def _first_block(keys, level):
    return tl.where(level > 0, keys[1] + keys[2] * (level - 1), 0).to(tl.int64)
