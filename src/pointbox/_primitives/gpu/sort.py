"""A stable sort in one or two launches. PyTorch's spends most of its time launching.

A key's place is the number of keys that come before it. In a short row they are counted one by
one. A long row is ordered in runs that way, and then each run is bisected. A program places a
few keys, in either step.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel
from ..._runtime.gpu.lanes import INF, as_integer
from .batches import block_of, count_blocks, count_clouds, extent_of

_PAIRS = 2**27  # comparisons that take as long as a second launch
_RUN_BITS = 11  # longer runs take longer to order, and leave fewer to bisect
_SHORT = 2**14  # rows up to this long are quicker with runs of half that length
# PyTorch's radix sort is quicker above so many keys in all, or pairs within their rows.
_MOST_KEYS, _MOST_PAIRS = 3 * 2**17, 2**34
_KEYS = 16  # for each program that counts


def highest_first(
    keys: Tensor, lengths: Tensor | None = None, offsets: Tensor | None = None
) -> Tensor:
    """Each row's int64 indices by falling key, then index. NaN comes last, and padding after it.

    With `offsets`, one row of integers is a flat batch. Indices then count within each cloud.
    """
    keys = keys.contiguous()
    batch, size = keys.shape
    pairs = batch * size * size
    direct = pairs <= _PAIRS or size <= 1 << _RUN_BITS
    if not direct and (keys.itemsize > 4 or batch * size > _MOST_KEYS or pairs > _MOST_PAIRS):
        return _radix_sort(keys, lengths) if offsets is None else _radix_sort_flat(keys[0], offsets)
    order, clouds = keys.new_empty((batch, size), dtype=torch.int64), count_clouds(keys, offsets)
    programs = count_blocks(offsets, clouds, size, _KEYS)
    if direct:
        _count(programs, keys, lengths, offsets, order, None, clouds, size, size, _KEYS)
        return order
    entries = order.new_empty(batch * size)
    bits = _RUN_BITS - (batch * size <= _SHORT * clouds)
    _count(programs, keys, lengths, offsets, None, entries, clouds, size, 1 << bits, _KEYS)
    programs = count_blocks(offsets, clouds, size, 64)
    _merge(programs, entries, lengths, offsets, order, clouds, size, bits, 64, 8)
    return order


def _radix_sort_flat(keys: Tensor, offsets: Tensor) -> Tensor:
    rows = torch.arange(len(keys), device=keys.device)
    cloud = torch.searchsorted(offsets, rows, right=True, out_int32=True)
    order = keys.argsort(descending=True, stable=True)
    return order[cloud[order].argsort(stable=True)] - offsets[cloud - 1]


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
    offsets,
    order,
    entries,
    clouds: tl.int32,
    size: tl.int32,
    run: tl.int32,
    KEYS: tl.constexpr,
):
    """Order each run of a row, as indices or as entries: ranks above indices."""
    scene, block = block_of(offsets, clouds, size, tl.program_id(0), KEYS)
    first, size, length, _ = extent_of(lengths, offsets, scene, size)
    keys += first
    top = block * KEYS
    index = top + tl.arange(0, KEYS)
    mine = _load_ranks(keys, index, length)
    start = top // tl.maximum(run, 1) * run
    place = index
    if top < length:  # padding is in its place
        before = tl.zeros((KEYS, 128), tl.int32)
        done = start
        while done < tl.minimum(start + run, length):
            for part in tl.static_range(4):
                rival = done + 128 * part + tl.arange(0, 128)  # an earlier one wins a tie
                theirs = _load_ranks(keys, rival, length) - (rival < top).to(mine.dtype)
                before += (theirs[None, :] < mine[:, None]).to(tl.int32)
            done += 512
        ties = (mine[None, :] == mine[:, None]) & (index[None, :] < index[:, None])
        place = start + tl.sum(before, 1) + tl.sum(ties.to(tl.int32), 1)
    if entries is None:
        tl.store(order + first + place, index, index < size)
    else:
        tl.store(entries + first + place, (mine.to(tl.int64) << 32) | index, index < size)


@Kernel
def _merge(
    entries,
    lengths,
    offsets,
    order,
    clouds: tl.int32,
    size: tl.int32,
    RUN_BITS: tl.constexpr,
    BLOCK: tl.constexpr,
    AT_ONCE: tl.constexpr,
):
    """An entry's place is the number of lower ones, found by bisecting every run of its row."""
    scene, block = block_of(offsets, clouds, size, tl.program_id(0), BLOCK)
    first, size, length, _ = extent_of(lengths, offsets, scene, size)
    entries += first
    index = block * BLOCK + tl.arange(0, BLOCK)
    entry = tl.load(entries + index, index < size, 0)[:, None]
    lower = tl.zeros((BLOCK, AT_ONCE), tl.int32)
    done = 0
    while (done < length) & (block * BLOCK < length):
        start = done + (tl.arange(0, AT_ONCE)[None, :] << RUN_BITS)
        at = tl.broadcast_to(start, (BLOCK, AT_ONCE))
        for level in tl.static_range(RUN_BITS - 1, -1, -1):
            at += tl.where(_is_lower(entries, at + ((1 << level) - 1), size, entry), 1 << level, 0)
        at += _is_lower(entries, at, size, entry).to(tl.int32)
        lower += tl.minimum(at, size) - tl.minimum(start, size)
        done += AT_ONCE << RUN_BITS
    place = first + tl.where(index < length, tl.sum(lower, 1), index)
    tl.store(order + place, tl.reshape(entry, (BLOCK,)).to(tl.int32), index < size)


@triton.jit
def _is_lower(entries, at, size, entry):
    """The last run goes on with copies of its highest entry."""
    return tl.load(entries + tl.minimum(at, size - 1)) < entry
