"""Lets one kernel serve padded and flat batches.

A padded batch has `size` rows for each cloud, and no `offsets`. A flat one has `size` rows in all.
Where its clouds are cut into blocks of STEP rows, cloud b's first block is number
``offsets[b] // STEP + b``. That wastes at most one block a cloud, and needs no running sum.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel, ceil_div, packed
from ..._runtime.gpu.lanes import clamp, valid_rows

_BLOCK = tl.constexpr(128)


class Extent(NamedTuple):
    """One cloud's first row in the whole batch, its number of rows, and how many of them count."""

    first: Any
    size: Any
    length: Any
    base: Any
    """What turns an index within the cloud into a result: its first row if the batch is flat."""


def count_clouds(rows: Tensor, offsets: Tensor | None) -> int:
    """The clouds of a padded batch, or of a flat one."""
    return rows.shape[0] if offsets is None else offsets.shape[0] - 1


def count_blocks(offsets: Tensor | None, clouds: int, size: int, step: int) -> int:
    """The blocks of a whole batch."""
    return clouds * ceil_div(size, step) if offsets is None else size // step + clouds


def rising(
    offsets: Tensor, size: int, others: Tensor | None, other_size: int, sums: bool = False
) -> tuple[Tensor, Any]:
    """A caller's offsets, and any `others` of that shape, made to rise within their sizes.

    The kernels here trust only these, which have at least one cloud. With `sums`, the caller's
    arrays hold the size of each cloud instead.
    """
    given = offsets.shape[0]
    count = max(given + sums, 2)
    edges = offsets.new_empty(count, dtype=torch.int64)
    other_edges = None if others is None else offsets.new_empty(count, dtype=torch.int64)
    arrays = (edges, other_edges, offsets.contiguous(), packed(others))
    _rise(1, *arrays, given, count, size, other_size, sums, num_warps=1)
    return edges, other_edges


@Kernel
def _rise(
    edges,
    other_edges,
    offsets,
    others,
    given: tl.int32,
    count: tl.int32,
    size: tl.int64,
    other_size: tl.int64,
    SUMS: tl.constexpr,
):
    _accumulate(edges, offsets, given, count, size, SUMS)
    if others is not None:
        _accumulate(other_edges, others, given, count, other_size, SUMS)


@triton.jit
def _accumulate(edges, values, given, count, size, SUMS: tl.constexpr):
    done, before = 0, tl.full((), 0, tl.int64)
    while done < count:
        at = done + tl.arange(0, _BLOCK)
        source = at - 1 if SUMS else at
        value = tl.load(values + source, (source >= 0) & (source < given), 0)
        value = clamp(value.to(tl.int64), 0, size)
        if SUMS:
            value = tl.minimum(before + tl.cumsum(value, 0), size)
        else:
            value = tl.maximum(before, tl.associative_scan(value, 0, _higher))
        tl.store(edges + at, value, at < count)
        before = tl.max(value, 0)
        done += _BLOCK


@triton.jit
def _higher(a, b):
    return tl.maximum(a, b)


@triton.jit
def extent_of(lengths, offsets, scene, size):
    """`scene` is int64."""
    if offsets is None:
        return Extent(
            scene * size, size, valid_rows(lengths, scene, size), tl.full((), 0, tl.int32)
        )
    else:
        first = tl.load(offsets + scene)
        rows = (tl.load(offsets + scene + 1) - first).to(tl.int32)
        return Extent(first, rows, rows, first.to(tl.int32))


@triton.jit
def blocks_before(offsets, scene, size, STEP: tl.constexpr):
    if offsets is None:
        return scene * tl.cdiv(size, STEP)
    else:
        return tl.load(offsets + scene) // STEP + scene


@triton.jit
def block_of(offsets, clouds, size, block, STEP: tl.constexpr):
    """A block's cloud, and its number there. A wasted block lies past its cloud's end."""
    if offsets is None:
        blocks = tl.cdiv(size, STEP)
        return (block // blocks).to(tl.int64), block % blocks
    else:
        scene, left = tl.full((), 0, tl.int64), clouds
        while left > 1:
            half = left // 2
            scene += tl.where(blocks_before(offsets, scene + half, size, STEP) <= block, half, 0)
            left -= half
        within = (block - blocks_before(offsets, scene, size, STEP)).to(tl.int32)
        return scene, tl.where(within < 0, tl.cdiv(size, STEP), within)
