"""Sparse convolution, pooling and batch norm."""

import math
from collections.abc import Sequence

from .._core.operator import Array
from . import _xp as xp
from ._loops import in_blocks, loop
from ._rows import with_spare, within


def convolve_rows(
    features: Array,
    weight: Array,
    table: Array,
    bias: Array | None,
    mirrored: bool,
    mean: Array | None,
    variance: Array | None,
    gain: Array | None,
    shift: Array | None,
    skip: Array | None,
    epsilon: float,
    relu: bool,
) -> Sequence[Array]:
    """Each block of rows gathers all its taps, and takes one matrix product for each group."""
    (columns, *_, depth), rows = weight.shape, with_spare(features)
    groups, width = features.shape[1] // depth, math.prod(weight.shape[1:])
    matrices = xp.astype(xp.reshape(weight, (groups, columns // groups, width)), features.dtype)
    matrices, taps = xp.permute_dims(matrices, (0, 2, 1)), xp.clip(table, -1, features.shape[0]).T

    def convolve(block: Array) -> list[Array]:
        count, values = block.shape[0], rows[taps[block]]
        if groups == 1:
            return [xp.reshape(values, (count, width)) @ matrices[0]]
        values = xp.reshape(values, (count, width // depth, groups, depth))
        values = xp.reshape(xp.permute_dims(values, (2, 0, 1, 3)), (groups, count, width))
        return [xp.reshape(xp.permute_dims(values @ matrices, (1, 0, 2)), (count, columns))]

    (sums,) = in_blocks(table.shape[1], groups * width, convolve)
    sums = sums if bias is None else sums + xp.astype(bias, sums.dtype)
    if mean is not None and variance is not None:
        sums = (sums - mean) / xp.sqrt(variance + epsilon)
    return (_finish(sums, gain, shift, skip, relu),)


def convolve_channels(
    features: Array,
    weight: Array | None,
    table: Array,
    bias: Array | None,
    mirrored: bool,
    average: bool,
) -> Sequence[Array]:
    (taps, count), (size, channels), rows = table.shape, features.shape, with_spare(features)
    if weight is not None:
        weight = xp.astype(xp.reshape(weight, (channels, taps)).T, features.dtype)

    def step(tap: Array, sums: Array) -> list[Array]:
        values = rows[xp.clip(table[tap], -1, size)]
        return [sums + (values if weight is None else values * weight[tap])]

    (sums,) = loop(taps, step, xp.full((count, channels), 0, features.dtype))
    divisors = xp.maximum(xp.sum(xp.astype(within(table, size), xp.int64)) * int(average), 1)
    sums = sums / xp.astype(divisors, sums.dtype)[:, None]
    return sums if bias is None else sums + xp.astype(bias, sums.dtype), divisors


def pool_rows(features: Array, table: Array) -> Sequence[Array]:
    (taps, count), (size, channels) = table.shape, features.shape

    def step(tap: Array, best: Array, winners: Array) -> list[Array]:
        (rows,) = xp.nonzero(within(table[tap], size))
        values, held, holder = features[table[tap][rows]], best[rows], winners[rows]
        better = (holder < 0) | ~((values <= held) | xp.isnan(held))
        best = xp.put(best, rows, xp.where(better, values, held))
        return [best, xp.put(winners, rows, xp.where(better, xp.astype(tap, xp.int32), holder))]

    shape = count, channels
    return loop(taps, step, xp.full(shape, 0, features.dtype), xp.full(shape, -1, xp.int32))


def normalize_rows(
    features: Array,
    gain: Array | None,
    shift: Array | None,
    skip: Array | None,
    cells: Array | None,
    epsilon: float,
    relu: bool,
) -> Sequence[Array]:
    real = xp.full((features.shape[0], 1), 0) >= 0 if cells is None else cells[:, :1] >= 0
    count = xp.sum(xp.astype(real, features.dtype))
    mean = xp.sum(xp.where(real, features, 0)) / xp.maximum(count, 1)
    centred = xp.where(real, features - mean, 0)
    squares = xp.sum(centred * centred)
    inverse = 1 / xp.sqrt(squares / xp.maximum(count, 1) + epsilon)
    statistics = [mean, inverse, squares / xp.maximum(count - 1, 1), xp.zeros_like(mean) + count]
    result = _finish(centred * inverse, gain, shift, skip, relu)
    return xp.where(real, result, 0), xp.stack(statistics).T


def _finish(
    values: Array, gain: Array | None, shift: Array | None, skip: Array | None, relu: bool
) -> Array:
    values = values if gain is None else values * gain
    values = values if shift is None else values + shift
    values = values if skip is None else values + skip
    return xp.where(values < 0, 0, values) if relu else values
