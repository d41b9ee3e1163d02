"""The kernel of the convolution, and of its features' gradient.

A program owns a block of output rows and channels. For each tap that any of its rows uses, it
gathers their input rows and multiplies. Where such blocks are too few to fill the GPU, several
programs each sum a share of a block's steps, and a second kernel adds the shares in order.
"""

import triton
import triton.language as tl

from ...._runtime.gpu.jit import Kernel
from ...._runtime.gpu.lanes import count_bits, drop_lowest, lowest_bit, root

BLOCK = tl.constexpr(1024)  # weights that a program splits
SUMMED = tl.constexpr(32)  # the side of a square whose shares a program adds, or that it copies


@Kernel.aligning(6)
def convolve(
    out,
    parts,
    skip,
    features,
    weight,
    rests,
    table,
    bias,
    mean,
    variance,
    gain,
    shift,
    rows: tl.int32,
    size: tl.int32,
    mirrored: tl.int32,
    ordered: tl.int32,
    shares: tl.int32,
    skips: tl.int32,
    epsilon: tl.float32,
    RELU: tl.constexpr,
    TAPS: tl.constexpr,
    GROUPS: tl.constexpr,
    CIN: tl.constexpr,
    COUT: tl.constexpr,
    STRIDES: tl.constexpr,
    TURNED: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    EXTRA: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """`CIN` and `COUT` are a group's. `EXTRA` more channels may follow a block's `COLUMNS`.

    `STRIDES` are the weight's, by group, tap, input channel and output channel. With no `table`,
    there is one tap, under which each row reads itself.
    """
    across: tl.constexpr = (COUT + COLUMNS + EXTRA - 1) // (COLUMNS + EXTRA)
    chunks: tl.constexpr = (CIN + DEPTH - 1) // DEPTH
    wide: tl.constexpr = tl.float64 if out.dtype.element_ty == tl.float64 else tl.float32
    job = tl.program_id(0)
    if parts is not None:
        job, share = job // shares, job % shares
    row, group = job // (across * GROUPS) * ROWS + tl.arange(0, ROWS), job // across % GROUPS
    column = job % across * (COLUMNS + EXTRA) + tl.arange(0, COLUMNS)
    present = row < rows
    if table is not None:
        entries = table + (mirrored * (TAPS - 1)).to(tl.int64) * rows + row
    pitch = (1 - 2 * mirrored).to(tl.int64) * rows
    sums = tl.zeros((COLUMNS, ROWS) if TURNED else (ROWS, COLUMNS), wide)
    if EXTRA:
        extra = job % across * (COLUMNS + EXTRA) + COLUMNS + tl.arange(0, EXTRA)
        extra_sums = tl.zeros((ROWS, EXTRA), wide)
    for first in range(0, TAPS, 32):
        used = tl.full((), 1, tl.int32)
        if table is not None:
            taps = first + tl.arange(0, 32)[:, None]
            sources = tl.load(entries[None, :] + taps * pitch, (taps < TAPS) & present[None, :], -1)
            used = tl.sum(tl.max((sources >= 0).to(tl.int32), 1) << tl.arange(0, 32), 0)
        start, stop = 0, count_bits(used) * chunks
        if parts is not None:
            start, stop = stop * share // shares, stop * (share + 1) // shares
            used = drop_lowest(used, start // chunks)
        for step in range(start, stop):
            tap, channel = first + lowest_bit(used), step % chunks * DEPTH + tl.arange(0, DEPTH)
            used = tl.where(step % chunks == chunks - 1, used & (used - 1), used)
            source = row
            if table is not None:
                source = tl.load(entries + tap * pitch, present, -1)
            found, inside = source.to(tl.uint32) < size.to(tl.uint32), below(channel, CIN, DEPTH)
            at = (source.to(tl.int64) * GROUPS + group)[:, None] * CIN + channel[None, :]
            values = tl.load(features + at, found[:, None] & inside[None, :], 0)
            lines = (group * STRIDES[0] + tap * STRIDES[1] + channel * STRIDES[2])[:, None]
            at = lines + column[None, :] * STRIDES[3]
            wanted = inside[:, None] & below(column, COUT, COLUMNS + EXTRA)[None, :]
            sums = _add_product(sums, values, weight, rests, at, wanted, TURNED, PRECISION)
            if EXTRA:
                at = lines + extra[None, :] * STRIDES[3]
                wanted = inside[:, None] & below(extra, COUT, COLUMNS + EXTRA)[None, :]
                extra_sums = _add_product(
                    extra_sums, values, weight, rests, at, wanted, False, PRECISION
                )

    if table is not None:  # noqa: SIM102
        if ordered:  # the table's last line has the result's row for each of its columns
            row = tl.load(table + TAPS * rows.to(tl.int64) + row, present, 0)
    blocks = ((sums.T if TURNED else sums, column),)
    if EXTRA:
        blocks += ((extra_sums, extra),)  # type: ignore[assignment]
    for block in tl.static_range(2 if EXTRA else 1):
        totals, own = blocks[block]
        wanted_columns, columns = below(own, COUT, COLUMNS + EXTRA), group * COUT + own
        places = row.to(tl.int64)[:, None] * (GROUPS * COUT) + columns[None, :]
        written = present[:, None] & wanted_columns[None, :]
        if parts is not None and shares > 1:
            before = share.to(tl.int64) * rows * (GROUPS * COUT)
            tl.store(parts.to(tl.pointer_type(wide)) + before + places, totals, written)
        else:
            totals = _affine(
                totals, bias, mean, variance, gain, shift, epsilon, columns, wanted_columns
            )
            _store(out, totals, skip, skips, places, written, mean is not None, RELU)


@Kernel.aligning(3)
def finish_shares(
    out,
    parts,
    skip,
    bias,
    mean,
    variance,
    gain,
    shift,
    rows: tl.int32,
    shares: tl.int32,
    skips: tl.int32,
    epsilon: tl.float32,
    RELU: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    across: tl.constexpr = (CHANNELS + SUMMED - 1) // SUMMED
    row = tl.program_id(0) // across * SUMMED + tl.arange(0, SUMMED)
    column = tl.program_id(0) % across * SUMMED + tl.arange(0, SUMMED)
    wanted = column < CHANNELS
    places, written = row[:, None] * CHANNELS + column[None, :], (row < rows)[:, None] & wanted
    sums, parts = tl.zeros((SUMMED, SUMMED), tl.float32), parts.to(tl.pointer_type(tl.float32))
    for share in range(shares):
        sums += tl.load(parts + share * rows * CHANNELS + places, written, 0)
    sums = _affine(sums, bias, mean, variance, gain, shift, epsilon, column, wanted)
    _store(out, sums, skip, skips, places, written, mean is not None, RELU)


@Kernel
def split_weight(rests, weight, count: tl.int32):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(weight + at, at < count)
    tl.store(rests + at, values - _as_tf32(values), at < count)


@Kernel
def copy_and_split_weight(copy, rests, transposed, height: tl.int32, width: tl.int32):
    across = tl.cdiv(width, SUMMED)
    row = (tl.program_id(0) // across * SUMMED + tl.arange(0, SUMMED))[:, None]
    column = (tl.program_id(0) % across * SUMMED + tl.arange(0, SUMMED))[None, :]
    present = (row < height) & (column < width)
    values = tl.load(transposed + column * height + row, present)
    tl.store(copy + row * width + column, values, present)
    tl.store(rests + row * width + column, values - _as_tf32(values), present)


@triton.jit
def below(index, SIZE: tl.constexpr, STEP: tl.constexpr):
    """Which of a block's indices are below the size: plainly all, if blocks divide it."""
    return (index < SIZE) | (SIZE % STEP == 0)


@triton.jit
def multiply_add(a, b, sums, PRECISION: tl.constexpr):
    if a.dtype == tl.float64:  # which not every Triton and GPU can multiply as matrices
        return sums + tl.sum(a[:, :, None] * b[None, :, :], 1)
    else:
        return tl.dot(a, b, sums, input_precision=PRECISION)


@triton.jit
def _add_product(
    sums, values, weight, rests, at, wanted, TURNED: tl.constexpr, PRECISION: tl.constexpr
):
    matrix = tl.load(weight + at, wanted, 0)
    if TURNED:
        return tl.dot(matrix.T, values.T, sums)
    elif rests is None:
        return multiply_add(values, matrix, sums, PRECISION)
    else:  # matrix units round their sums down, so these start from zero
        kept = _as_tf32(values)
        small = tl.dot(values - kept, matrix, input_precision="tf32")
        small = tl.dot(kept, tl.load(rests + at, wanted, 0), small, input_precision="tf32")
        return sums + tl.dot(kept, matrix, small, input_precision="tf32")


@triton.jit
def _as_tf32(x):
    """What a TF32 product keeps of a float32."""
    return (x.to(tl.int32, bitcast=True) & -8192).to(tl.float32, bitcast=True)


@triton.jit
def _affine(sums, bias, mean, variance, gain, shift, epsilon, column, wanted):
    """The bias, and an evaluated batch norm."""
    if bias is not None:
        sums += tl.load(bias + column, wanted, 0).to(sums.dtype)[None, :]
    if mean is not None:
        scale = 1 / root(tl.load(variance + column, wanted, 1).to(sums.dtype) + epsilon)
        if gain is not None:
            scale *= tl.load(gain + column, wanted, 0).to(sums.dtype)
        sums = (sums - tl.load(mean + column, wanted, 0).to(sums.dtype)[None, :]) * scale[None, :]
    if shift is not None:
        sums += tl.load(shift + column, wanted, 0).to(sums.dtype)[None, :]
    return sums


@triton.jit
def _store(out, sums, skip, skips, places, written, NORMALIZED: tl.constexpr, RELU: tl.constexpr):
    if NORMALIZED:  # noqa: SIM102
        if skips:  # no constant, so that both layers of a block compile one kernel
            sums += tl.load(skip + places, written, 0).to(sums.dtype)
    if RELU:
        sums = tl.where(sums < 0, 0, sums)
    tl.store(out + places, sums, written)
