"""The weight's gradient.

A program owns a block of one tap's matrix, and a share of that tap's pairs of rows. The programs of
one share run side by side, and find its rows in the cache. The shares are then added in order.
"""

from functools import cache

import torch
import triton.language as tl
from torch import Tensor

from ...._runtime.gpu.jit import Kernel, aligned, ceil_div
from ...._runtime.gpu.launcher import Launcher
from ...._runtime.gpu.memory import new_tensor
from . import tiles
from .convolution import Kind
from .products import below, multiply_add

_BLOCK = tl.constexpr(256)  # weights whose shares a program adds
_MOST_PROGRAMS = 3072
_LEAST_SHARE, _USUAL_SHARE = 256, 3000  # rows. Shorter shares are only to fill the GPU.


class Correlation:
    """The launches for one kind of layer, and one type and layout of gradient."""

    def __init__(self, kind: Kind, dtype: torch.dtype, taps_first: bool) -> None:
        sizes = taps, groups, depth, columns = kind.taps, kind.groups, kind.inputs, kind.outputs
        tile = tiles.for_weight_gradient(kind.dtype.itemsize, depth, columns, kind.device)
        blocks = ceil_div(columns, tile.columns) * ceil_div(depth, tile.depth + tile.extra)
        self._each, self._count = taps * groups * blocks, taps * groups * depth * columns
        self._to_fill = 2 * tiles.card(kind.device).processors // self._each
        self._wide, self._device = torch.promote_types(kind.dtype, torch.float32), kind.device
        strides = (taps * depth, depth, 1)
        if taps_first:
            strides = (1, depth * groups * columns, groups * columns)
        self._correlate = Launcher(
            _correlate,
            *(*sizes, strides, kind.precision, tile.rows, tile.columns, tile.depth, tile.extra),
            num_warps=tile.warps,
            num_stages=tiles.stages(tile, kind.mapped),
        )
        self._add_shares, self._blocks = Launcher(_add_shares), ceil_div(self._count, _BLOCK.value)
        self._can_add = False

    def run(
        self, gradient: Tensor, upstream: Tensor, features: Tensor, pairs: Tensor | None
    ) -> None:
        """`pairs` are those of `tables.list_pairs`, or None if each row reads only itself."""
        rows, size = upstream.shape[0], features.shape[0]
        shares = min(_MOST_PROGRAMS // self._each, rows // _USUAL_SHARE)
        shares = max(shares, min(self._to_fill, rows // _LEAST_SHARE), 1)
        count = shares * self._count if shares > 1 else 0
        parts = new_tensor((count,), (1,), self._wide, self._device)
        arrays = (gradient, parts, aligned(upstream), aligned(features), pairs)
        self._correlate.launch(shares * self._each, *arrays, rows, size, shares)
        # With one share, the first call launches no program. It compiles for a larger scan.
        if shares > 1 or not self._can_add:
            self._add_shares.launch(
                self._blocks * (shares > 1), gradient, parts, self._count, shares
            )
            self._can_add = True


correlation_of = cache(Correlation)


@Kernel.aligning(4)
def _correlate(
    gradient,
    parts,
    upstream,
    features,
    pairs,
    rows: tl.int32,
    size: tl.int32,
    shares: tl.int32,
    TAPS: tl.constexpr,
    GROUPS: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    STRIDES: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    EXTRA: tl.constexpr,
):
    """`CIN` and `COUT` are a group's. `EXTRA` more channels may follow a block's `DEPTH`.

    `STRIDES` are the gradient's, by output channel, tap and input channel.
    """
    across: tl.constexpr = (COUT + COLUMNS - 1) // COLUMNS
    chunks: tl.constexpr = (CIN + DEPTH + EXTRA - 1) // (DEPTH + EXTRA)
    job = tl.program_id(0)
    job, column = job // across, job % across * COLUMNS + tl.arange(0, COLUMNS)
    job, first = job // chunks, job % chunks * (DEPTH + EXTRA)
    group, tap, share = job % GROUPS, job // GROUPS % TAPS, job // (GROUPS * TAPS)
    channel = first + tl.arange(0, DEPTH)
    wanted, inside = below(column, COUT, COLUMNS), below(channel, CIN, DEPTH + EXTRA)
    sums = tl.zeros((COLUMNS, DEPTH), parts.dtype.element_ty)
    if EXTRA:
        extra = first + DEPTH + tl.arange(0, EXTRA)
        extra_inside = below(extra, CIN, DEPTH + EXTRA)
        extra_sums = tl.zeros((COLUMNS, EXTRA), parts.dtype.element_ty)
    count = rows
    if pairs is not None:
        pairs += tap.to(tl.int64) * (2 * rows.to(tl.int64) + 1) + 1
        count = tl.load(pairs - 1)
    length = tl.cdiv(count, shares * ROWS) * ROWS
    for start in range(share * length, tl.minimum(share * length + length, count), ROWS):
        pair = start + tl.arange(0, ROWS)
        source, row = pair, pair
        if pairs is not None:
            source = tl.load(pairs + pair, pair < count, -1)
            row = tl.load(pairs + rows + pair, pair < count, 0)
        found = source.to(tl.uint32) < size.to(tl.uint32)
        at = (row.to(tl.int64) * GROUPS + group)[None, :] * COUT + column[:, None]
        above = tl.load(upstream + at, found[None, :] & wanted[:, None], 0)
        inputs = features + (source.to(tl.int64) * GROUPS + group)[:, None] * CIN
        values = tl.load(inputs + channel[None, :], found[:, None] & inside[None, :], 0)
        sums = multiply_add(above, values, sums, PRECISION)
        if EXTRA:
            more = tl.load(inputs + extra[None, :], found[:, None] & extra_inside[None, :], 0)
            extra_sums = multiply_add(above, more, extra_sums, PRECISION)

    blocks = ((sums, channel, inside),)
    if EXTRA:
        blocks += ((extra_sums, extra, extra_inside),)  # type: ignore[assignment]
    for block in tl.static_range(2 if EXTRA else 1):
        totals, own, exists = blocks[block]
        places = (group * COUT + column)[:, None] * STRIDES[0] + own[None, :] * STRIDES[2]
        places += tap * STRIDES[1]
        written = wanted[:, None] & exists[None, :]
        if shares > 1:
            before = share.to(tl.int64) * (GROUPS * COUT * TAPS * CIN)
            tl.store(parts + before + places, totals, written)
        else:
            tl.store(gradient + places, totals, written)


@Kernel
def _add_shares(gradient, parts, count: tl.int32, shares: tl.int32):
    at = tl.program_id(0) * _BLOCK + tl.arange(0, _BLOCK)
    sums = tl.zeros((8, _BLOCK), parts.dtype.element_ty)
    for first in range(0, shares, 8):
        share = first + tl.arange(0, 8)[:, None]
        sums += tl.load(parts + share.to(tl.int64) * count + at, (share < shares) & (at < count), 0)
    tl.store(gradient + at, tl.sum(sums, 0), at < count)
