"""Summing rows by index, which is the gradient of every gather."""

import numpy as np

from ..._core.operator import Array
from .arrays import chunks, device_of, namespace

# Rows with no place are added to spare rows and dropped, since filtering them would wait for the
# device. There are many, so that atomic additions do not queue for one address.
_SPARE_ROWS = 256


def scatter_add(values: Array, indices: Array, sums: Array) -> None:
    """Fill ``sums[b, n]`` with the sum of the rows ``values[b, ...]`` whose index is n.

    Halves are summed in float32. A row whose index is out of range is ignored, whatever it holds.

    Args:
        values: ``(B, ..., C)``.
        indices: ``(B, ...)`` int64.
        sums: ``(B, N, C)``, which may be strided and uninitialised.
    """
    if 0 in sums.shape:
        return
    xp, device = namespace(sums), device_of(sums)
    batch, size, width = sums.shape
    dtype = xp.float64 if xp.float64 in (values.dtype, sums.dtype) else xp.float32
    end = batch * size
    totals = xp.zeros((end + _SPARE_ROWS, width), dtype=dtype, device=device)
    firsts = xp.reshape(xp.arange(0, end, size, device=device), (-1,) + (1,) * (indices.ndim - 1))
    for chunk in chunks(sums, indices.shape, width):
        index = indices[chunk]
        placed = xp.reshape((index >= 0) & (index < size), (-1,))
        spare = end + xp.arange(placed.shape[0], device=device) % _SPARE_ROWS
        rows = xp.where(placed, xp.reshape(index + firsts[chunk[0]], (-1,)), spare)
        _add_rows(
            totals, rows, xp.astype(xp.reshape(values[chunk], (-1, width)), dtype, copy=False)
        )
    sums[...] = xp.reshape(totals[:end], sums.shape)


def _add_rows(totals: Array, rows: Array, values: Array) -> None:
    """``totals[rows] += values`` with repeated rows, which the Array API cannot say."""
    if isinstance(totals, np.ndarray):
        width = totals.shape[1]
        cells = rows[:, None] * width + np.arange(width)  # `at` is fast in one dimension only
        np.add.at(totals.ravel(), cells.ravel(), values.ravel())
    else:
        totals.index_add_(0, rows, values)  # honours torch.use_deterministic_algorithms
