"""The kernel of the weight's gradient.

A program owns a block of one tap's matrix, and a share of that tap's pairs of rows. The programs of
one share run side by side, and find its rows in the cache. The shares are then added in order.
"""

import triton.language as tl

from ...._runtime.gpu.jit import Kernel
from .products import below, multiply_add

BLOCK = tl.constexpr(256)  # weights whose shares a program adds


@Kernel.aligning(4)
def correlate(
    gradient,
    parts,
    upstream,
    features,
    table,
    rows: tl.int32,
    size: tl.int32,
    shares: tl.int32,
    TAPS: tl.constexpr,
    GROUPS: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    LISTED: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    EXTRA: tl.constexpr,
):
    """If `LISTED`, the table is that of `tables.list_pairs`. `EXTRA` channels follow `DEPTH`."""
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
    if LISTED:
        table += tap.to(tl.int64) * (2 * rows.to(tl.int64) + 1) + 1
        count = tl.load(table - 1)
    else:
        table += tap.to(tl.int64) * rows
    length = tl.cdiv(count, shares * ROWS) * ROWS
    for start in range(share * length, tl.minimum(share * length + length, count), ROWS):
        pair = start + tl.arange(0, ROWS)
        source = tl.load(table + pair, pair < count, -1)
        row = tl.load(table + rows + pair, pair < count, 0) if LISTED else pair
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
        blocks += ((extra_sums, extra, extra_inside),)
    for block in tl.static_range(2 if EXTRA else 1):
        totals, own, exists = blocks[block]
        places = ((group * COUT + column)[:, None] * TAPS + tap) * CIN + own[None, :]
        written = wanted[:, None] & exists[None, :]
        if shares > 1:
            before = share.to(tl.int64) * (GROUPS * COUT * TAPS * CIN)
            tl.store(parts + before + places, totals, written)
        else:
            tl.store(gradient + places, totals, written)


@Kernel
def add_shares(gradient, parts, count: tl.int32, shares: tl.int32):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    sums = tl.zeros((8, BLOCK), parts.dtype.element_ty)
    for first in range(0, shares, 8):
        share = first + tl.arange(0, 8)[:, None]
        sums += tl.load(parts + share.to(tl.int64) * count + at, (share < shares) & (at < count), 0)
    tl.store(gradient + at, tl.sum(sums, 0), at < count)
