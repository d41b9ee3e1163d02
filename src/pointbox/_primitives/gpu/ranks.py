"""A set of integer keys that tells each key's rank in it, with no sort and no race.

The set is a bitmap. Each word of 32 bits lies beside the number of bits before it, so a rank is
two loads and a bit count. A wide range of keys takes several levels: a bit then stands for a word
of the next level, and its rank says which. So memory follows the number of keys.

To fill a set, `mark` every key and then `count` every block of words, for each level in turn.
Kernels hold a set as ``(memory, root, deep)``: int64 zeros, and the blocks in the first level and
in each further one. The memory has the words, each block's count, and a counter for each level.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from ..._runtime.gpu.jit import ceil_div
from ..._runtime.gpu.lanes import count_bits

_BLOCK_BITS = tl.constexpr(11)
_BLOCK = tl.constexpr(1 << _BLOCK_BITS.value)  # words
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
    words, levels = ceil_div(limit, 32), 1
    deep = ceil_div(min(most, words), _BLOCK.value)
    while words > _ROOT:
        words, levels = ceil_div(words, 32), levels + 1
    root = ceil_div(words, _BLOCK.value)
    return Layout((root + (levels - 1) * deep) * (_BLOCK.value + 1) + levels, root, deep, levels)


@triton.jit
def mark(keys, key, present, level, LEVELS: tl.constexpr):
    """Set some keys' bits in a level. The levels above it are counted."""
    place, present = rank(keys, key, present, level, LEVELS)
    bit = ((key >> 5 * (LEVELS - 1 - level)) & 31).to(tl.int64)
    words = keys[0] + _first_block(keys, level) * _BLOCK
    tl.atomic_or(words + place, 1 << bit, present, sem="relaxed")


@triton.jit
def count(keys, block, total, level, LEVELS: tl.constexpr):
    """Count a block's bits. The last to finish sums the level's blocks, into `total` if given."""
    first, blocks = _first_block(keys, level), blocks_in(keys, level)
    words = keys[0] + (first + block) * _BLOCK + tl.arange(0, _BLOCK)
    word = tl.load(words)
    bits = count_bits(word.to(tl.int32))
    tl.store(words, word | (tl.cumsum(bits, 0) - bits).to(tl.int64) << 32, bits > 0)
    sums = keys[0] + _first_block(keys, LEVELS) * _BLOCK
    tl.store(sums + first + block, tl.sum(bits, 0))
    tl.debug_barrier()
    if tl.atomic_add(sums + _first_block(keys, LEVELS) + level, 1) == blocks - 1:
        before = tl.zeros((), tl.int64)
        for done in range(0, blocks, 512):
            at = done + tl.arange(0, 512)
            each = tl.load(sums + first + at, at < blocks, 0, cache_modifier=".cg")
            tl.store(sums + first + at, before + tl.cumsum(each, 0) - each, at < blocks)
            before += tl.sum(each, 0)
        if total is not None:
            tl.store(total, before)


@triton.jit
def rank(keys, key, present, depth, LEVELS: tl.constexpr):
    """With a `depth` of `LEVELS`: each key's rank, and whether it is in the set."""
    sums = keys[0] + _first_block(keys, LEVELS) * _BLOCK
    place = key >> 5 * LEVELS
    for level in range(depth):
        first = _first_block(keys, level)
        word = tl.load(keys[0] + first * _BLOCK + place, present, 0)
        before = tl.load(sums + first + (place >> _BLOCK_BITS), present, 0).to(key.dtype)
        bits, bit = word.to(tl.int32), (key >> 5 * (LEVELS - 1 - level)).to(tl.int32) & 31
        present &= (bits >> bit) & 1 != 0
        place = before + (word >> 32).to(tl.int32) + count_bits(bits & ~(-1 << bit))
    return place, present


@triton.jit
def blocks_in(keys, level):
    return tl.where(level > 0, keys[2], keys[1])


@triton.jit
def _first_block(keys, level):
    return tl.where(level > 0, keys[1] + keys[2] * (level - 1), 0).to(tl.int64)
