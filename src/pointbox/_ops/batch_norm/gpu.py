"""A batch norm on a GPU, in three launches each way.

The first sums a share of the rows in each program, the second merges the shares in order, and the
third writes the result. The number of channels is no constant, so few kernels are compiled.
"""

from functools import cache
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel, aligned, ceil_div, packed
from ..._runtime.gpu.lanes import root
from ..._runtime.gpu.launcher import Launcher
from ..._runtime.gpu.memory import new_tensor
from . import spec

_MEAN, _INVERSE_DEVIATION, _VARIANCE, _COUNT = map(
    tl.constexpr, (spec.MEAN, spec.INVERSE_DEVIATION, spec.VARIANCE, spec.COUNT)
)
_TILE = 2048  # values
_SHARES = tl.constexpr(512)  # at most
_MERGED = tl.constexpr(4)  # channels whose shares a program merges


class Normalization:
    """The launches for so many channels. Its tensors must have the same types on every call."""

    def __init__(self, channels: int, device: int) -> None:
        self._channels, self._device = channels, device
        vector = 1 if channels % 8 else 8
        width = 64 if channels % 64 == 0 else 16 if channels <= 16 else 32
        self._rows, self._across = _TILE // width, ceil_div(channels, width)
        self._most_shares = max(2 * _SHARES.value // max(self._across, 2), 1)
        self._units, self._merges = channels // vector, ceil_div(channels, _MERGED.value)
        self._moments, self._apply, self._sum_back, self._apply_back = (
            Launcher(kernel, vector, self._rows, width)
            for kernel in (_moments, _apply, _sum_back, _apply_back)
        )
        self._merge_moments, self._merge_sums = Launcher(_merge_moments), Launcher(_merge_sums)

    def forward(
        self,
        features: Tensor,
        gain: Tensor | None,
        shift: Tensor | None,
        skip: Tensor | None,
        cells: Tensor | None,
        epsilon: float,
        relu: bool,
        out: Tensor,
        statistics: Tensor,
        running: tuple[Tensor | None, ...] = (None, None, None),
        momentum: float = 0.0,
    ) -> None:
        """`running` may be a norm's running mean, variance and count of batches, to update."""
        rows, pitch = features.shape[0], 0 if cells is None else cells.shape[1]
        blocks, channels, units = -(-rows // self._rows), self._channels, self._units
        shares = min(blocks, self._most_shares) or 1
        parts = new_tensor((shares * 3 * channels,), (1,), statistics.dtype, self._device)
        programs = shares * self._across
        self._moments.launch(programs, features, parts, cells, pitch, shares, rows, units)
        arrays = (statistics, parts, *running)
        self._merge_moments.launch(self._merges, *arrays, shares, channels, epsilon, momentum)
        added, skips = (features, 0) if skip is None else (aligned(skip), 1)
        arrays = (out, features, added, statistics, gain, shift, cells)
        self._apply.launch(blocks * self._across, *arrays, pitch, skips, int(relu), rows, units)

    def backward(
        self,
        upstream: Tensor,
        features: Tensor,
        gain: Tensor | None,
        shift: Tensor | None,
        skip: Tensor | None,
        cells: Tensor | None,
        statistics: Tensor,
        relu: bool,
        of_features: Tensor,
        of_gain: Tensor | None,
        of_shift: Tensor | None,
        of_skip: Tensor | None,
    ) -> None:
        rows, pitch = features.shape[0], 0 if cells is None else cells.shape[1]
        blocks, channels, units = -(-rows // self._rows), self._channels, self._units
        shares = min(blocks, self._most_shares) or 1
        added, skips = (features, 0) if skip is None else (aligned(skip), 1)
        sums = new_tensor((shares * 2 * channels,), (1,), statistics.dtype, self._device)
        arrays = (sums, aligned(upstream), features, added, statistics, gain, shift, cells)
        given = (*arrays, pitch, skips, int(relu))
        self._sum_back.launch(shares * self._across, *given, shares, rows, units)
        self._merge_sums.launch(self._merges, sums, of_shift, of_gain, shares, channels)
        of_added = of_skip if skips else of_features
        self._apply_back.launch(blocks * self._across, of_features, of_added, *given, rows, units)


def _normalization_of(features: Tensor, *others: Tensor | None) -> Normalization:
    types = [None if each is None else each.dtype for each in (features, *others)]
    return _kept(features.shape[1], features.get_device(), *types)


@cache
def _kept(channels: int, device: int, *types: Any) -> Normalization:
    return Normalization(channels, device)


def normalize_rows(
    features: Tensor,
    gain: Tensor | None,
    shift: Tensor | None,
    skip: Tensor | None,
    cells: Tensor | None,
    epsilon: float,
    relu: bool,
    out: Tensor,
    statistics: Tensor,
) -> None:
    inputs = (aligned(features), packed(gain), packed(shift), skip, packed(cells))
    _normalization_of(features, gain, shift, cells).forward(*inputs, epsilon, relu, out, statistics)


def normalize_rows_backward(
    upstream: Tensor,
    features: Tensor,
    gain: Tensor | None,
    shift: Tensor | None,
    skip: Tensor | None,
    cells: Tensor | None,
    statistics: Tensor,
    relu: bool,
    of_features: Tensor,
    of_gain: Tensor,
    of_shift: Tensor,
    of_skip: Tensor,
) -> None:
    inputs = (upstream, aligned(features), packed(gain), packed(shift), skip, packed(cells))
    results = (of_features, of_gain, of_shift, of_skip)
    normalization = _normalization_of(features, gain, shift, cells)
    normalization.backward(*inputs, statistics.contiguous(), relu, *results)


@triton.jit
def _columns(units, VECTOR: tl.constexpr, COLUMNS: tl.constexpr):
    """This program's block or share of the rows, its channels, and the number of all."""
    channels = units * VECTOR
    across = tl.cdiv(channels, COLUMNS)
    channel = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    return tl.program_id(0) // across, channel[None, :], channels


@triton.jit
def _tile(block, channel, channels, cells, pitch, rows, ROWS: tl.constexpr):
    """Where a tile's values are, which of them exist, and which of those are no padding."""
    row = (block * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    exists = (row < rows) & (channel < channels)
    real = exists
    if cells is not None:
        real &= tl.load(cells + row * pitch, row < rows, -1) >= 0
    return row * channels + channel, exists, real


@triton.jit
def _terms(statistics, gain, shift, channel, channels):
    """The mean, the inverse deviation, the gain and the shift."""
    wanted = channel < channels
    mean = tl.load(statistics + _MEAN * channels + channel, wanted, 0)
    inverse = tl.load(statistics + _INVERSE_DEVIATION * channels + channel, wanted, 0)
    factor, offset = tl.full(mean.shape, 1, mean.dtype), tl.zeros_like(mean)
    if gain is not None:
        factor = tl.load(gain + channel, wanted, 0).to(mean.dtype)
    if shift is not None:
        offset = tl.load(shift + channel, wanted, 0).to(mean.dtype)
    return mean, inverse, factor, offset


@triton.jit
def _if(flag, mask):
    return mask & (tl.full(mask.shape, flag, tl.int32) != 0)


@triton.jit
def _forward(features, skip, skips, terms, at, real):
    """The standardised values, and the result before the ReLU."""
    standard = (tl.load(features + at, real, 0).to(terms[0].dtype) - terms[0]) * terms[1]
    added = tl.load(skip + at, _if(skips, real), 0).to(standard.dtype)
    return standard, standard * terms[2] + terms[3] + added


@triton.jit
def _backward(upstream, features, skip, skips, relu, terms, at, real):
    """The standardised values, and the gradient before the ReLU."""
    standard, result = _forward(features, skip, skips, terms, at, real)
    above = tl.load(upstream + at, real, 0).to(result.dtype)
    return standard, tl.where(_if(relu, result <= 0), 0, above)


@Kernel.aligning(1)
def _moments(
    features,
    parts,
    cells,
    pitch: tl.int32,
    shares: tl.int32,
    rows: tl.int32,
    units: tl.int32,
    VECTOR: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """A share's count, mean and squared deviations. Each lane runs Welford's recurrence."""
    share, channel, channels = _columns(units, VECTOR, COLUMNS)
    wide: tl.constexpr = parts.dtype.element_ty
    count = tl.zeros((ROWS, 1), wide)
    mean, squares = tl.zeros((ROWS, COLUMNS), wide), tl.zeros((ROWS, COLUMNS), wide)
    for block in range(share, tl.cdiv(rows, ROWS), shares):
        at, _, real = _tile(block, channel, channels, cells, pitch, rows, ROWS)
        _, _, counted = _tile(block, 0, 1, cells, pitch, rows, ROWS)
        count += counted.to(wide)
        value = tl.load(features + at, real, 0).to(wide)
        difference = tl.where(real, value - mean, 0)
        mean += difference * (1 / tl.maximum(count, 1))
        squares += difference * (value - mean)
    count, mean, squares = _merge(count, mean, squares)
    parts += share * 3 * channels + channel
    tl.store(parts, count, channel < channels)
    tl.store(parts + channels, mean, channel < channels)
    tl.store(parts + 2 * channels, squares, channel < channels)


@triton.jit
def _merge(count, mean, squares):
    """The count, mean and squared deviations of all the rows' samples together."""
    total = tl.sum(count, 0, keep_dims=True)
    centre = tl.sum(count * mean, 0, keep_dims=True) / tl.maximum(total, 1)
    squares += count * (mean - centre) * (mean - centre)
    return total, centre, tl.sum(squares, 0, keep_dims=True)


@Kernel
def _merge_moments(
    statistics,
    parts,
    running_mean,
    running_variance,
    batches,
    shares: tl.int32,
    channels: tl.int32,
    epsilon: tl.float64,
    momentum: tl.float64,
):
    share = tl.arange(0, _SHARES)[:, None]
    channel = (tl.program_id(0) * _MERGED + tl.arange(0, _MERGED))[None, :]
    wanted, parts = channel < channels, parts + share * 3 * channels + channel
    present = (share < shares) & wanted
    count, mean, squares = _merge(
        tl.load(parts, present, 0),
        tl.load(parts + channels, present, 0),
        tl.load(parts + 2 * channels, present, 0),
    )
    inverse = 1 / root((squares / tl.maximum(count, 1) + epsilon).to(mean.dtype))
    statistics += channel
    tl.store(statistics + _MEAN * channels, mean, wanted)
    tl.store(statistics + _INVERSE_DEVIATION * channels, inverse, wanted)
    variance = squares / tl.maximum(count - 1, 1)
    tl.store(statistics + _VARIANCE * channels, variance, wanted)
    tl.store(statistics + _COUNT * channels, count, wanted)
    if batches is not None:
        _move_towards(running_mean + channel, mean, momentum, wanted & (count > 1))
        _move_towards(running_variance + channel, variance, momentum, wanted & (count > 1))
        if tl.program_id(0) == 0:
            tl.atomic_add(batches, 1)  # by one thread, where a load would be by each


@triton.jit
def _move_towards(averages, values, momentum, wanted):
    old = tl.load(averages, wanted, 0).to(values.dtype)
    tl.debug_barrier()  # several warps read each average, and one writes it
    tl.store(averages, old + momentum * (values - old), wanted)


@Kernel.aligning(3)
def _apply(
    out,
    features,
    skip,
    statistics,
    gain,
    shift,
    cells,
    pitch: tl.int32,
    skips: tl.int32,
    relu: tl.int32,
    rows: tl.int32,
    units: tl.int32,
    VECTOR: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    block, channel, channels = _columns(units, VECTOR, COLUMNS)
    at, exists, real = _tile(block, channel, channels, cells, pitch, rows, ROWS)
    terms = _terms(statistics, gain, shift, channel, channels)
    _, result = _forward(features, skip, skips, terms, at, real)
    tl.store(out + at, tl.where(~real | _if(relu, result < 0), 0, result), exists)


@Kernel.aligning(4)
def _sum_back(
    parts,
    upstream,
    features,
    skip,
    statistics,
    gain,
    shift,
    cells,
    pitch: tl.int32,
    skips: tl.int32,
    relu: tl.int32,
    shares: tl.int32,
    rows: tl.int32,
    units: tl.int32,
    VECTOR: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """A share's sum of the gradient, and of its products with the standardised values."""
    share, channel, channels = _columns(units, VECTOR, COLUMNS)
    terms = _terms(statistics, gain, shift, channel, channels)
    totals = tl.zeros((ROWS, COLUMNS), parts.dtype.element_ty)
    products = tl.zeros((ROWS, COLUMNS), parts.dtype.element_ty)
    for block in range(share, tl.cdiv(rows, ROWS), shares):
        at, _, real = _tile(block, channel, channels, cells, pitch, rows, ROWS)
        standard, above = _backward(upstream, features, skip, skips, relu, terms, at, real)
        totals, products = totals + above, products + above * standard
    parts += share * 2 * channels + channel
    tl.store(parts, tl.sum(totals, 0, keep_dims=True), channel < channels)
    tl.store(parts + channels, tl.sum(products, 0, keep_dims=True), channel < channels)


@Kernel
def _merge_sums(sums, of_shift, of_gain, shares: tl.int32, channels: tl.int32):
    """The totals replace the first share's sums."""
    share, channel = (
        tl.arange(0, _SHARES)[:, None],
        tl.program_id(0) * _MERGED + tl.arange(0, _MERGED),
    )
    wanted, parts = channel < channels, sums + share * 2 * channels + channel
    total = tl.sum(tl.load(parts, (share < shares) & wanted, 0), 0)
    product = tl.sum(tl.load(parts + channels, (share < shares) & wanted, 0), 0)
    tl.debug_barrier()
    tl.store(sums + channel, total, wanted)
    tl.store(sums + channels + channel, product, wanted)
    if of_shift is not None:
        tl.store(of_shift + channel, total, wanted)
    if of_gain is not None:
        tl.store(of_gain + channel, product, wanted)


@Kernel.aligning(6)
def _apply_back(
    of_features,
    of_skip,
    sums,
    upstream,
    features,
    skip,
    statistics,
    gain,
    shift,
    cells,
    pitch: tl.int32,
    skips: tl.int32,
    relu: tl.int32,
    rows: tl.int32,
    units: tl.int32,
    VECTOR: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    block, channel, channels = _columns(units, VECTOR, COLUMNS)
    at, exists, real = _tile(block, channel, channels, cells, pitch, rows, ROWS)
    terms, wanted = _terms(statistics, gain, shift, channel, channels), channel < channels
    each = 1 / tl.maximum(tl.load(statistics + _COUNT * channels), 1)
    total = tl.load(sums + channel, wanted, 0) * each
    product = tl.load(sums + channels + channel, wanted, 0) * each
    standard, above = _backward(upstream, features, skip, skips, relu, terms, at, real)
    centred = (above - total - standard * product) * (terms[1] * terms[2])
    tl.store(of_features + at, tl.where(real, centred, 0), exists)
    tl.store(of_skip + at, above, _if(skips, exists))
