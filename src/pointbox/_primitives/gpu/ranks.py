"""A set of integer keys that tells each key's rank in it, with no sort and no race.

The set is a bitmap. Each word of 32 bits lies beside the number of bits before it, so a rank is
two loads and a bit count. A wide range of keys takes several levels: a bit then stands for a word
of the next level, and its rank says which. So memory follows the number of keys.

To fill a set, `mark` every key and then `count`, for each level in turn. A program of `count` takes
a block of words, and the last one to finish sums the blocks.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel, ceil_div
from ..._runtime.gpu.lanes import count_bits

_BLOCK = tl.constexpr(2048)  # words
_TICKETS = tl.constexpr(16)  # one for each level
_ROOT = 2**22  # words that take as long to clear and count as another level's launches


class KeySet(NamedTuple):
    memory: Tensor
    """int64: the words with their counts, each block's count, the tickets, then the spare room."""
    root: int
    """Blocks in the first level."""
    deep: int
    """Blocks in each further level."""
    levels: int


def empty_set(like: Tensor, limit: int, most: int, spare: int = 0) -> KeySet:
    """For at most `most` keys below `limit`, with `spare` zeros for the caller after it."""
    words, levels = ceil_div(limit, 32), 1
    deep = ceil_div(min(most, words), _BLOCK.value)
    while words > _ROOT:
        words, levels = ceil_div(words, 32), levels + 1
    root = ceil_div(words, _BLOCK.value)
    size = (root + (levels - 1) * deep) * (_BLOCK.value + 1) + _TICKETS.value + spare
    return KeySet(like.new_zeros(size, dtype=torch.int64), root, deep, levels)


def count(keys: KeySet, level: int, total: Tensor | None = None) -> None:
    """Finish a level whose keys are marked. `total` gets the number of its bits."""
    memory, root, deep, levels = keys
    first, blocks = (root + (level - 1) * deep, deep) if level else (0, root)
    _count(blocks, memory, total, first, root + (levels - 1) * deep, level)


@triton.jit
def spare_room(memory, root, deep, LEVELS: tl.constexpr):
    return memory + (root + (LEVELS - 1) * deep).to(tl.int64) * (_BLOCK + 1) + _TICKETS


@triton.jit
def mark(memory, root, deep, key, present, LEVEL: tl.constexpr, LEVELS: tl.constexpr):
    """Set the keys' bits in a level. The levels above it are finished."""
    place, present = rank(memory, root, deep, key, present, LEVEL, LEVELS)
    bit = (key >> 5 * (LEVELS - 1 - LEVEL)) & 31
    tl.atomic_or(memory + _start(root, deep, LEVEL) + place, 1 << bit, present, sem="relaxed")


@triton.jit
def rank(memory, root, deep, key, present, DEPTH: tl.constexpr, LEVELS: tl.constexpr):
    """With a `DEPTH` of `LEVELS`: each key's rank, and whether it is in the set."""
    sums = memory + (root + (LEVELS - 1) * deep).to(tl.int64) * _BLOCK
    place = key >> 5 * LEVELS
    for level in tl.static_range(DEPTH):
        place += _start(root, deep, level)
        word = tl.load(memory + place, present, 0)
        bit = (key >> 5 * (LEVELS - 1 - level)) & 31
        present &= (word >> bit) & 1 != 0
        lower = count_bits((word & ((1 << bit) - 1)).to(tl.int32))
        place = tl.load(sums + place // _BLOCK, present, 0) + (word >> 32) + lower
    return place, present


@triton.jit
def _start(root, deep, LEVEL: tl.constexpr):
    return (root * (LEVEL > 0) + (LEVEL - (LEVEL > 0)) * deep).to(tl.int64) * _BLOCK


@Kernel.aligned
def _count(memory, total, first: tl.int32, all_blocks: tl.int32, level: tl.int32):
    words = memory + (first + tl.program_id(0)).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    word = tl.load(words)
    bits = count_bits(word.to(tl.int32))
    tl.store(words, word | (tl.cumsum(bits, 0) - bits).to(tl.int64) << 32, bits > 0)
    sums = memory + all_blocks.to(tl.int64) * _BLOCK
    tl.store(sums + first + tl.program_id(0), tl.sum(bits, 0))
    tl.debug_barrier()
    blocks = tl.num_programs(0)
    if tl.atomic_add(sums + all_blocks + level, 1) == blocks - 1:
        done, before = 0, tl.zeros((), tl.int64)
        while done < blocks:
            block = done + tl.arange(0, _BLOCK)
            each = tl.load(sums + first + block, block < blocks, 0, cache_modifier=".cg")
            running = before + tl.cumsum(each, 0)
            tl.store(sums + first + block, running - each, block < blocks)
            before += tl.sum(each, 0)
            done += _BLOCK
        if total is not None:
            tl.store(total, before)
