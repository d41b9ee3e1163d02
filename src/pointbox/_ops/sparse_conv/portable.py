"""Sparse convolution in array code: for each tap, gather rows and multiply."""

from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import at_least, device_of, namespace
from ..._primitives.portable.rows import RowReader, widened
from .spec import groups_of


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
    out: Array,
) -> None:
    xp, groups = namespace(out), groups_of(features, weight)
    sums = _convolve(xp, features, _by_group(xp, weight, table, groups), table)
    sums = sums if bias is None else sums + xp.astype(bias, sums.dtype)
    if mean is not None:
        sums = (sums - mean) / xp.sqrt(widened(variance) + epsilon)
        sums = sums * (1 if gain is None else gain) + (0 if shift is None else shift)
    sums = sums if skip is None else sums + skip
    out[...] = at_least(xp, sums, 0) if relu else sums


def convolve_rows_backward(
    upstream: Array,
    weight: Array,
    reverse: Array,
    mirrored: bool,
    groups: int,
    gradient: Array,
) -> None:
    xp = namespace(gradient)
    matrices = xp.matrix_transpose(_by_group(xp, weight, reverse, groups))
    matrices = xp.flip(matrices, axis=0) if mirrored else matrices
    gradient[...] = _convolve(xp, upstream, matrices, reverse)


def convolve_rows_weight_backward(
    upstream: Array,
    features: Array,
    table: Array,
    weight: Array,
    gradient: Array,
) -> None:
    xp, rows, upstream = namespace(gradient), RowReader(features), widened(upstream)
    groups, taps = groups_of(features, weight), []
    for tap in range(table.shape[0]):
        present = rows.has(table[tap])[:, None]  # so that a NaN reaches only the taps of its row
        above = _split(xp, xp.where(present, upstream, 0), groups)
        taps.append(xp.matrix_transpose(above) @ _split(xp, rows.read(table[tap]), groups))
    gradient[...] = xp.reshape(xp.stack(taps, axis=2), gradient.shape)


def _by_group(xp: Any, weight: Array, table: Array, groups: int) -> Array:
    """``(K, groups, Cin, Cout)``, with the channels of one group."""
    shape = (groups, weight.shape[0] // groups, table.shape[0], weight.shape[-1])
    return xp.permute_dims(xp.reshape(weight, shape), (2, 0, 3, 1))


def _split(xp: Any, rows: Array, groups: int) -> Array:
    """``(groups, N, C / groups)``."""
    shape = (rows.shape[0], groups, rows.shape[1] // groups)
    return xp.permute_dims(xp.reshape(rows, shape), (1, 0, 2))


def _convolve(xp: Any, features: Array, matrices: Array, table: Array) -> Array:
    (taps, groups, _, columns), count, rows = matrices.shape, table.shape[1], RowReader(features)
    matrices = xp.astype(matrices, rows.dtype)
    sums = xp.zeros((groups, count, columns), dtype=rows.dtype, device=device_of(features))
    for tap in range(taps):
        sums += _split(xp, rows.read(table[tap]), groups) @ matrices[tap]
    return xp.reshape(xp.permute_dims(sums, (1, 0, 2)), (count, groups * columns))
