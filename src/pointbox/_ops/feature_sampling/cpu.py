"""Sampling by features or from a matrix on a CPU: the sequential loop, one job a cloud.

The point with the highest key is picked next. A key is the point's distance from the picks so far,
-1 for a non-finite row, and NaN for padding and for points that have been picked.
"""

import math

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import Strided, helper, inline, kernel, length_of, optional
from ..._runtime.cpu.simd import LANES, load, maximum, minimum, store
from ..._runtime.cpu.threads import spread, threads_for

# Columns summed before asking whether any of a vector's rows can still get nearer. Fewer give up
# sooner on far rows; more ask less often in vain.
_COLUMNS = 8


def sample_features(
    features: Array,
    lengths: Array | None,
    starts: Array | None,
    start: int,
    num_samples: int,
    indices: Array,
) -> None:
    batch, size, width = features.shape
    vectors = -(-size // LANES)
    arguments = (features, optional(lengths), optional(starts), start, indices)

    def work(counter: Array) -> None:
        columns = np.zeros((-(-width // _COLUMNS), vectors, _COLUMNS, LANES), features.dtype)
        _sample_features(counter, columns, np.empty(vectors * LANES, features.dtype), *arguments)

    spread(work, threads_for(batch, features.size * (1 + num_samples / 20)))


@kernel
def _sample_features(
    counter: Array,
    columns: Array,
    keys: Array,
    features: Strided,
    lengths: Strided,
    starts: Strided,
    start: int,
    indices: Array,
) -> None:
    while True:
        b = simd.next_job(counter)
        if b >= len(features):
            return
        length = length_of(lengths, b, features.shape[1])
        for row in range(len(keys)):
            keys[row] = math.inf if row < length else math.nan
            for column in range(features.shape[2] if row < length else 0):
                value = features[b, row, column]
                columns[column // _COLUMNS, row // LANES, column % _COLUMNS, row % LANES] = value
                if not math.isfinite(value):
                    keys[row] = -1
        pick = max(min(starts[b] if len(starts) else start, length - 1), 0)
        if keys[pick] != math.inf:
            pick = _furthest(keys)
        for step in range(indices.shape[1]):
            indices[b, step] = pick
            if pick >= 0:
                keys[pick] = math.nan
                _lower_keys(keys, columns, pick)
                pick = _furthest(keys)


@inline
def _lower_keys(keys: Array, columns: Array, pick: int) -> None:
    """A sum of squares only grows, so rows are left once it has reached all of their keys."""
    home, lane = pick // LANES, pick % LANES
    for vector in range(columns.shape[1]):
        key = load(keys, vector * LANES)
        total = simd.splat(keys.dtype.type(0))
        for group in range(len(columns)):
            for column in range(_COLUMNS):
                gap = load(columns, (group, vector, column, 0)) - columns[group, home, column, lane]
                total += gap * gap
            if not simd.bits(total < key):
                break
        store(keys, vector * LANES, minimum(total, key))


def sample_matrix(
    distances: Array, starts: Array | None, start: int, num_samples: int, indices: Array
) -> None:
    batch, size, _ = distances.shape

    def work(counter: Array) -> None:
        keys, row = np.zeros((2, -(-size // LANES) * LANES), distances.dtype)
        _sample_matrix(counter, keys, row, distances, optional(starts), start, indices)

    spread(work, threads_for(batch, indices.size * size / 2))


@kernel
def _sample_matrix(
    counter: Array,
    keys: Array,
    row: Array,
    distances: Strided,
    starts: Strided,
    start: int,
    indices: Array,
) -> None:
    batch, size, _ = distances.shape
    while True:
        b = simd.next_job(counter)
        if b >= batch:
            return
        for i in range(len(keys)):
            keys[i] = math.inf if i < size else math.nan
        pick = max(min(starts[b] if len(starts) else start, size - 1), 0)
        for step in range(indices.shape[1]):
            indices[b, step], keys[pick] = pick, math.nan
            if distances.strides[2] == distances.itemsize:
                simd.copy(row, 0, distances, (b, pick, 0), size)
            else:
                for i in range(size):
                    row[i] = distances[b, pick, i]
            for i in range(0, len(keys), LANES):
                store(keys, i, minimum(load(row, i), load(keys, i)))
            pick = _furthest(keys)


@helper
def _furthest(keys: Array) -> int:
    """The first of the highest keys, or -1 if all are NaN."""
    highest = simd.splat(keys.dtype.type(-math.inf))
    for i in range(0, len(keys), LANES):
        highest = maximum(load(keys, i), highest)
    top = simd.greatest(highest)
    for i in range(0, len(keys), LANES):
        mask = simd.bits(load(keys, i) == top)
        if mask:
            return i + simd.lowest_bit(mask)  # type: ignore[no-any-return]
    return -1
