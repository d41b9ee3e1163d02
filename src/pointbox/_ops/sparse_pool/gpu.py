"""Sparse max pooling on a GPU. A program owns a tile of the result, and goes through the taps."""

import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel, ceil_div

_ROWS, _COLUMNS = tl.constexpr(32), tl.constexpr(32)


def pool_rows(features: Tensor, table: Tensor, maxima: Tensor, winners: Tensor) -> None:
    arrays = (maxima, winners, features.contiguous(), table.contiguous())
    _pool(_programs(maxima), *arrays, *table.shape, *features.shape)


def pool_rows_backward(
    upstream: Tensor, winners: Tensor, reverse: Tensor, gradient: Tensor
) -> None:
    arrays = (gradient, winners.contiguous(), upstream.contiguous(), reverse.contiguous())
    _unpool(_programs(gradient), *arrays, *reverse.shape, *upstream.shape)


def _programs(result: Tensor) -> int:
    return ceil_div(result.shape[0], _ROWS.value) * ceil_div(result.shape[1], _COLUMNS.value)


@triton.jit
def _tile(channels):
    across = tl.cdiv(channels, _COLUMNS)
    row = (tl.program_id(0) // across).to(tl.int64) * _ROWS + tl.arange(0, _ROWS)
    return row[:, None], tl.program_id(0) % across * _COLUMNS + tl.arange(0, _COLUMNS)[None, :]


@triton.jit
def _sources(table, tap, row, channel, rows, size, channels):
    """Where a tap's values are, and which of them exist."""
    source = tl.load(table + tap.to(tl.int64) * rows + row, row < rows, -1).to(tl.int64)
    return source * channels + channel, (source >= 0) & (source < size) & (channel < channels)


@Kernel
def _pool(
    maxima,
    winners,
    features,
    table,
    taps: tl.int32,
    rows: tl.int32,
    size: tl.int32,
    channels: tl.int32,
):
    row, channel = _tile(channels)
    wide: tl.constexpr = tl.float64 if maxima.dtype.element_ty == tl.float64 else tl.float32
    best, winner = tl.zeros((_ROWS, _COLUMNS), wide), tl.full((_ROWS, _COLUMNS), -1, tl.int32)
    tap = tl.zeros((), tl.int32)
    while tap < taps:
        at, found = _sources(table, tap, row, channel, rows, size, channels)
        value = tl.load(features + at, found, 0).to(wide)
        better = found & ((winner < 0) | (value > best) | ((value != value) & (best == best)))
        best, winner = tl.where(better, value, best), tl.where(better, tap, winner)
        tap += 1
    present = (row < rows) & (channel < channels)
    tl.store(maxima + row * channels + channel, best, present)
    tl.store(winners + row * channels + channel, winner, present)


@Kernel
def _unpool(
    gradient,
    winners,
    upstream,
    reverse,
    taps: tl.int32,
    rows: tl.int32,
    size: tl.int32,
    channels: tl.int32,
):
    row, channel = _tile(channels)
    wide: tl.constexpr = tl.float64 if gradient.dtype.element_ty == tl.float64 else tl.float32
    sums, tap = tl.zeros((_ROWS, _COLUMNS), wide), tl.zeros((), tl.int32)
    while tap < taps:
        at, found = _sources(reverse, tap, row, channel, rows, size, channels)
        sums += tl.load(upstream + at, tl.load(winners + at, found, -1) == tap, 0).to(wide)
        tap += 1
    tl.store(gradient + row * channels + channel, sums, (row < rows) & (channel < channels))
