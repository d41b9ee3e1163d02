"""Depthwise sums on a GPU. A program owns a tile of the result, or one tap's share of the rows."""

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel, aligned, ceil_div, packed, power_of_two
from ..._runtime.gpu.lanes import divide

_TILE = 2048  # values
_PROGRAMS = 2048  # of the weight's gradient


def convolve_channels(
    features: Tensor,
    weight: Tensor | None,
    table: Tensor,
    bias: Tensor | None,
    mirrored: bool,
    average: bool,
    out: Tensor,
    divisors: Tensor,
) -> None:
    _launch(out, features, weight, table, packed(bias), divisors, None, average, False)


def convolve_channels_backward(
    upstream: Tensor,
    weight: Tensor | None,
    reverse: Tensor,
    divisors: Tensor,
    mirrored: bool,
    gradient: Tensor,
) -> None:
    _launch(gradient, upstream, weight, reverse, None, None, packed(divisors), False, mirrored)


def convolve_channels_weight_backward(
    upstream: Tensor, features: Tensor, table: Tensor, weight: Tensor, gradient: Tensor
) -> None:
    (taps, rows), (size, channels) = table.shape, features.shape
    height, width = _tile(channels)
    each = taps * ceil_div(channels, width)
    shares = max(min(_PROGRAMS // each, rows // height), 1)
    wide = torch.promote_types(features.dtype, torch.float32)
    parts = gradient.new_empty((shares, *gradient.shape), dtype=wide)
    arrays = (parts, aligned(upstream), aligned(features), table.contiguous())
    _correlate(shares * each, *arrays, taps, rows, size, shares, channels, height, width)
    gradient.copy_(parts.sum(0))


def convolve_rows_bias_backward(upstream: Tensor, bias: Tensor, gradient: Tensor) -> None:
    wide = torch.promote_types(upstream.dtype, torch.float32)
    gradient.copy_(upstream.detach().sum(0, dtype=wide))


def _tile(channels: int) -> tuple[int, int]:
    width = min(power_of_two(channels), 64)
    return min(_TILE // width, 256), width


def _launch(
    out: Tensor,
    features: Tensor,
    weight: Tensor | None,
    table: Tensor,
    bias: Tensor | None,
    divisors: Tensor | None,
    input_divisors: Tensor | None,
    average: bool,
    mirrored: bool,
) -> None:
    (taps, rows), (size, channels) = table.shape, features.shape
    height, width = _tile(channels)
    programs = ceil_div(rows, height) * max(ceil_div(channels, width), 1)
    arrays = (out, aligned(features), packed(weight), table.contiguous(), bias)
    scalars = (taps, rows, size, int(average), int(mirrored))
    _sum_taps(programs, *arrays, divisors, input_divisors, *scalars, channels, height, width)


@Kernel.aligning(2)
def _sum_taps(
    out,
    features,
    weight,
    table,
    bias,
    divisors,
    input_divisors,
    taps: tl.int32,
    rows: tl.int32,
    size: tl.int32,
    average: tl.int32,
    mirrored: tl.int32,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """It writes the results' `divisors`, or for a gradient reads those of its inputs."""
    across: tl.constexpr = (CHANNELS + COLUMNS - 1) // COLUMNS if CHANNELS else 1
    wide: tl.constexpr = tl.float64 if out.dtype.element_ty == tl.float64 else tl.float32
    row = (tl.program_id(0) // across * ROWS + tl.arange(0, ROWS))[:, None]
    channel = (tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    sums, count = tl.zeros((ROWS, COLUMNS), wide), tl.zeros((ROWS, 1), tl.int32)
    for tap in range(taps):
        line = tl.where(mirrored != 0, taps - 1 - tap, tap).to(tl.int64)
        source = tl.load(table + line * rows + row, row < rows, -1).to(tl.int64)
        found = (source >= 0) & (source < size)
        values = tl.load(features + source * CHANNELS + channel, found & (channel < CHANNELS), 0)
        values = values.to(wide)
        if input_divisors is not None:
            values *= 1 / tl.load(input_divisors + source, found, 1).to(wide)
        if weight is not None:
            values *= tl.load(weight + channel * taps + tap, channel < CHANNELS, 0).to(wide)
        sums, count = sums + values, count + found.to(tl.int32)
    if divisors is not None:
        count = tl.maximum(count * average, 1)
        tl.store(divisors + row, count, row < rows)
        sums = divide(sums, count)
    if bias is not None:
        sums += tl.load(bias + channel, channel < CHANNELS, 0).to(wide)
    tl.store(out + row.to(tl.int64) * CHANNELS + channel, sums, (row < rows) & (channel < CHANNELS))


@Kernel.aligning(3)
def _correlate(
    parts,
    upstream,
    features,
    table,
    taps: tl.int32,
    rows: tl.int32,
    size: tl.int32,
    shares: tl.int32,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    across: tl.constexpr = (CHANNELS + COLUMNS - 1) // COLUMNS
    channel = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    tap, share = tl.program_id(0) // across % taps, tl.program_id(0) // (across * taps)
    sums = tl.zeros((ROWS, COLUMNS), parts.dtype.element_ty)
    for start in range(share * ROWS, rows, shares * ROWS):
        row = (start + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        source = tl.load(table + tap.to(tl.int64) * rows + row, row < rows, -1).to(tl.int64)
        found = (source >= 0) & (source < size) & (channel < CHANNELS)
        above = tl.load(upstream + row * CHANNELS + channel, found, 0).to(sums.dtype)
        sums += above * tl.load(features + source * CHANNELS + channel, found, 0).to(sums.dtype)
    place = (share.to(tl.int64) * CHANNELS + channel) * taps + tap
    tl.store(parts + place, tl.sum(sums, 0), channel < CHANNELS)
