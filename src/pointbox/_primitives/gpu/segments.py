"""Groups elements by a key, in their own order: a stable counting sort, with a lane an element.

Atomics would place a group's elements in any order. So a group of n among N elements is cut into n
buckets by element number. A bucket holds at most min(n, N / n + 1), which is about the root of N,
and usually one or two. Within it, an element's place is the number of lower ones.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel
from .hash import tally
from .scan import BLOCK, apart, load_apart, scan_block, sum_before, sum_of_all
from .zeros import zeros

_LANES = 128
_MOST = 2**22  # elements above which buckets can grow so full that a radix sort is safer
_AT_ONCE = tl.constexpr(8)  # members of a bucket that a lane reads in one step


class Segments(NamedTuple):
    """Group k is ``order[starts[k] : starts[k + 1]]``, where `keys` is k. All are int32."""

    order: Tensor
    keys: Tensor
    starts: Tensor


def segments(indices: Tensor, size: int) -> Segments:
    """Group ``(B, N)`` indices below `size`. Index i of entry b has the key ``b * size + i``."""
    batch, height = indices.shape
    total, groups = batch * height, batch * size
    group_blocks, blocks = groups // BLOCK.value + 1, total // BLOCK.value + 1
    first, second = ((2 * BLOCK.value + 1) * each + 2 for each in (group_blocks, blocks))
    sizes = zeros(first + second, indices)
    buckets = sizes[first:]
    own, order, keys = (sizes.new_empty(total) for _ in range(3))
    starts, programs = sizes.new_empty(groups + 1), total // _LANES + 1
    _measure(programs, sizes, indices.contiguous(), own, total, max(height, 1), size, _LANES)
    _sum(group_blocks, sizes, num_warps=8)
    tickets, members = sizes.new_empty(2 * total), sizes.new_empty(total)
    _spread(
        *(max(total, groups) // _LANES + 1, sizes, buckets, own, tickets, starts),
        *(total, groups, group_blocks, _LANES),
    )
    if total > _MOST:
        keys, order = torch.where(own < 0, groups, own).sort(stable=True)
        return Segments(order.int(), keys, starts)
    _sum(blocks, buckets, num_warps=8)
    _place(programs, buckets, tickets, members, total, blocks, _LANES)
    _order(programs, buckets, tickets, members, own, order, keys, total, blocks, _LANES)
    return Segments(order, keys, starts)


@Kernel
def _measure(
    sizes, indices, own, total: tl.int32, height: tl.int32, size: tl.int32, LANES: tl.constexpr
):
    element = tl.program_id(0) * LANES + tl.arange(0, LANES)
    index = tl.load(indices + element, element < total, -1)
    key = tl.where((index >= 0) & (index < size), element // height * size + index.to(tl.int32), -1)
    tl.store(own + element, key, element < total)
    tally(sizes, apart(key))


@Kernel
def _sum(counts):
    """`counts` is followed by the room for its running sum."""
    room = tl.num_programs(0).to(tl.int64) * BLOCK
    values = load_apart(counts)
    scan_block(values, counts + room, counts + 2 * room)


@triton.jit
def _span(counts, blocks, index, present):
    """After `_sum`: the sum before each count, and that count."""
    room = blocks.to(tl.int64) * BLOCK
    start = sum_before(counts + room, counts + 2 * room, index, present)
    return start, tl.load(counts + apart(index), present, 0)


@Kernel
def _spread(
    sizes,
    buckets,
    own,
    tickets,
    starts,
    total: tl.int32,
    groups: tl.int32,
    blocks: tl.int32,
    LANES: tl.constexpr,
):
    """Give each element a bucket and a turn in it. Lane k also writes where group k starts."""
    element = tl.program_id(0) * LANES + tl.arange(0, LANES)
    key = tl.load(own + element, element < total, -1)
    start, size = _span(sizes, blocks, key, key >= 0)
    share = (element.to(tl.float32) / total.to(tl.float32) * size.to(tl.float32)).to(tl.int32)
    bucket = tl.where(key >= 0, start + tl.minimum(share, size - 1), -1)
    turn = tl.atomic_add(buckets + apart(bucket), 1, key >= 0, sem="relaxed")
    tl.store(tickets + element, bucket, element < total)
    tl.store(tickets + total + element, turn, key >= 0)
    tl.store(
        starts + element, _span(sizes, blocks, element, element <= groups)[0], element <= groups
    )


@Kernel
def _place(buckets, tickets, members, total: tl.int32, blocks: tl.int32, LANES: tl.constexpr):
    element = tl.program_id(0) * LANES + tl.arange(0, LANES)
    bucket = tl.load(tickets + element, element < total, -1)
    turn = tl.load(tickets + total + element, bucket >= 0, 0)
    tl.store(members + _span(buckets, blocks, bucket, bucket >= 0)[0] + turn, element, bucket >= 0)


@Kernel
def _order(
    buckets,
    tickets,
    members,
    own,
    order,
    keys,
    total: tl.int32,
    blocks: tl.int32,
    LANES: tl.constexpr,
):
    """Lanes follow `members`, so that those of one bucket read it together."""
    at = tl.program_id(0) * LANES + tl.arange(0, LANES)
    placed = at < sum_of_all(buckets + 2 * blocks.to(tl.int64) * BLOCK, blocks)
    element = tl.load(members + at, placed, 0)
    bucket = tl.load(tickets + element, placed, -1)
    start, size = _span(buckets, blocks, bucket, bucket >= 0)
    place, done, fullest = start, 0, tl.max(size, 0)
    while done < fullest:
        for step in tl.static_range(_AT_ONCE):
            other = tl.load(members + start + (done + step), done + step < size, total)
            place += (other < element).to(tl.int32)
        done += _AT_ONCE
    tl.store(order + place, element, bucket >= 0)
    tl.store(keys + place, tl.load(own + element, bucket >= 0), bucket >= 0)
