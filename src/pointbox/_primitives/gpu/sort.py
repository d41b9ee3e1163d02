"""A stable sort in one or two launches. PyTorch's spends most of its time launching.

A key's place is the number of keys that come before it. In a short row they are counted one by
one. A long row is ordered in runs that way, and then each run is bisected. A program places a
few keys, in either step.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel, ceil_div
from ..._runtime.gpu.lanes import INF, as_integer, valid_rows

_PAIRS = 2**27  # comparisons that take as long as a second launch
_RUN_BITS = 11  # longer runs take longer to order, and leave fewer to bisect
_MOST = 2**17  # keys in all, above which PyTorch's radix sort is quicker
_KEYS = 16  # for each program that counts


def highest_first(keys: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Each row's int64 indices by falling key, then index. NaN comes last, and padding after it."""
    keys = keys.contiguous()
    batch, size = keys.shape
    runs = ceil_div(size, 1 << _RUN_BITS)
    direct = batch * size * size <= _PAIRS or runs == 1
    if not direct and (keys.itemsize > 4 or batch * size > _MOST):
        return _radix_sort(keys, lengths)
    order = keys.new_empty((batch, size), dtype=torch.int64)
    if direct:
        _count(batch * ceil_div(size, _KEYS), keys, lengths, order, None, size, size, size, _KEYS)
        return order
    slots = runs << _RUN_BITS
    entries = order.new_empty(batch * slots)
    _count(batch * slots // _KEYS, keys, lengths, None, entries, size, slots, 1 << _RUN_BITS, _KEYS)
    _merge(batch * slots // 64, entries, order, size, runs, _RUN_BITS, 64, 8)
    return order


def _radix_sort(keys: Tensor, lengths: Tensor | None) -> Tensor:
    if not keys.is_floating_point():
        return keys.argsort(dim=1, descending=True, stable=True)
    last = keys.isnan()
    if lengths is not None:
        last |= torch.arange(keys.shape[1], device=keys.device) >= lengths[:, None]
    return (0 - keys).masked_fill(last, torch.nan).argsort(dim=1, stable=True)


@triton.jit
def _load_ranks(keys, index, length):
    """Integers that rise as the keys fall, and are highest for NaN and padding."""
    key = tl.load(keys + index, index < length, 0)
    absent = index >= length
    if key.dtype.is_floating():
        size = as_integer(tl.abs(key))
        absent |= size > as_integer(tl.full((), INF, key.dtype))
        key = tl.where(key < 0, -size, size)
    return tl.where(
        absent, tl.full((), 2 ** (key.dtype.primitive_bitwidth - 1) - 1, key.dtype), -key
    )


@Kernel
def _count(
    keys,
    lengths,
    order,
    entries,
    size: tl.int32,
    slots: tl.int32,
    run: tl.int32,
    KEYS: tl.constexpr,
):
    """Order each run of a row's `slots`, as indices or as entries: ranks above indices."""
    blocks = tl.cdiv(slots, KEYS)
    scene, top = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * KEYS
    keys += scene * size
    length = valid_rows(lengths, scene, size)
    index = top + tl.arange(0, KEYS)
    mine = _load_ranks(keys, index, length)
    start = top // run * run
    before = tl.zeros((KEYS, 128), tl.int32)
    done = start
    while done < start + run:
        for part in tl.static_range(4):
            rival = done + 128 * part + tl.arange(0, 128)
            theirs = _load_ranks(keys, rival, length) - (rival < top).to(mine.dtype)  # wins a tie
            before += (theirs[None, :] < mine[:, None]).to(tl.int32)
        done += 512
    ties = (mine[None, :] == mine[:, None]) & (index[None, :] < index[:, None])
    place = scene * slots + start + tl.sum(before, 1) + tl.sum(ties.to(tl.int32), 1)
    if entries is None:
        tl.store(order + place, index, index < size)
    else:
        tl.store(entries + place, (mine.to(tl.int64) << 32) | index)


@Kernel
def _merge(
    entries,
    order,
    size: tl.int32,
    runs: tl.int32,
    RUN_BITS: tl.constexpr,
    BLOCK: tl.constexpr,
    AT_ONCE: tl.constexpr,
):
    """An entry's place is the number of lower ones, found by bisecting every run of its row."""
    scene = (tl.program_id(0) * BLOCK >> RUN_BITS) // runs
    entry = tl.load(entries + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    lower = tl.zeros((BLOCK, AT_ONCE), tl.int32)
    done = 0
    while done < runs:
        run = done + tl.arange(0, AT_ONCE)[None, :]
        start = (scene * runs + tl.minimum(run, runs - 1)) << RUN_BITS
        at = tl.broadcast_to(start, (BLOCK, AT_ONCE))
        for level in tl.static_range(RUN_BITS - 1, -1, -1):
            at += tl.where(tl.load(entries + at + ((1 << level) - 1)) < entry, 1 << level, 0)
        at += (tl.load(entries + at) < entry).to(tl.int32)
        lower += tl.where(run < runs, at - start, 0)
        done += AT_ONCE
    place = tl.sum(lower, 1)
    tl.store(order + scene * size + place, tl.reshape(entry, (BLOCK,)).to(tl.int32), place < size)
