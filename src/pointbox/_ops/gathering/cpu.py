"""Gathering, interpolation and their gradients on a CPU.

A job writes a run of rows. For the features' gradient it owns some channels of one cloud.
"""

from typing import Any

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.halves import as_bits, narrow, widen
from ..._runtime.cpu.jit import Strided, inline, kernel, unsigned
from ..._runtime.cpu.simd import LANES, load, store
from ..._runtime.cpu.threads import spread, threads_for

# Rows in a job. Channels-first features are read a channel at a time for all of them, so more rows
# make better use of each channel, and fewer keep the rows being written in the cache.
_ROWS = 256
# Channels in a job of a gradient. More read each row less often; fewer give more threads a job.
_CHANNELS = 32


def gather_rows(features: Array, indices: Array, rows: Array) -> None:
    batch, _, width = features.shape
    bits = f"u{features.itemsize}"  # one kernel serves all types of a size
    arguments = (
        features.view(bits),
        indices.reshape(batch, -1),
        rows.view(bits).reshape(batch, -1, width),
    )
    threads = threads_for(indices.size, 4 * indices.size + rows.nbytes / 8)
    spread(lambda counter: _gather(counter, *arguments), threads)


@kernel
def _gather(counter: Array, features: Strided, indices: Strided, rows: Array) -> None:
    batch, count, width = rows.shape
    size, jobs, zero = features.shape[1], -(-count // _ROWS), rows.dtype.type(0)
    while True:
        job = simd.next_job(counter)
        if job >= batch * jobs:
            return
        b, start = job // jobs, job % jobs * _ROWS
        run = range(unsigned(start), unsigned(min(start + _ROWS, count)))
        if features.strides[2] == features.itemsize:
            for row in run:
                if 0 <= indices[b, row] < size:
                    simd.copy(rows, (b, row, 0), features, (b, indices[b, row], 0), width)
                else:
                    simd.clear(rows, (b, row, 0), width)
        else:
            for channel in range(width):
                for row in run:
                    index = unsigned(indices[b, row])
                    inside = index < unsigned(size)
                    rows[b, row, channel] = features[b, index, channel] if inside else zero


def blend_rows(features: Array, indices: Array, weights: Array, blended: Array) -> None:
    arguments = (as_bits(features), indices, as_bits(weights), as_bits(blended))
    spread(
        lambda counter: _blend(counter, _sums(features.shape[2], weights), *arguments),
        threads_for(blended.size, indices.size * (4 + features.shape[2] / 4)),
    )


@kernel
def _blend(
    counter: Array,
    sums: Array,
    features: Strided,
    indices: Strided,
    weights: Strided,
    blended: Array,
) -> None:
    batch, count, width = blended.shape
    jobs = -(-count // _ROWS)
    while True:
        job = simd.next_job(counter)
        if job >= batch * jobs:
            return
        b, start = job // jobs, job % jobs * _ROWS
        run = range(unsigned(start), unsigned(min(start + _ROWS, count)))
        if features.strides[2] == features.itemsize:
            for query in run:
                simd.clear(sums, 0, width)
                for slot in range(indices.shape[2]):
                    index = indices[b, query, slot]
                    if 0 <= index < features.shape[1]:
                        _add_scaled(sums, features[b, index], widen(weights[b, query, slot]))
                for channel in range(width):
                    blended[b, query, channel] = narrow(sums[channel], blended)
        else:
            for channel in range(width):
                column = features[b, :, channel]
                for query in run:
                    total = sums.dtype.type(0)
                    for slot in range(indices.shape[2]):
                        row = unsigned(indices[b, query, slot])
                        if row < unsigned(len(column)):
                            total += widen(weights[b, query, slot]) * widen(column[row])
                    blended[b, query, channel] = narrow(total, blended)


def gather_rows_backward(upstream: Array, indices: Array, features: Array, gradient: Array) -> None:
    batch, _, width = features.shape
    indices = indices.reshape(batch, -1, 1)
    ones = np.broadcast_to(np.float32(1), indices.shape)
    _scatter_add(upstream.reshape(batch, -1, width), indices, ones, gradient)


def blend_rows_backward(
    upstream: Array,
    indices: Array,
    features: Array,
    weights: Array,
    features_gradient: Array,
    weights_gradient: Array,
) -> None:
    _scatter_add(upstream, indices, weights, features_gradient)
    room = (2, -(-features.shape[2] // LANES) * LANES + LANES)
    arguments = (as_bits(upstream), indices, as_bits(features), as_bits(weights_gradient))
    spread(
        lambda counter: _dot(counter, _sums(room, upstream), *arguments),
        threads_for(indices.size, indices.size * (10 + features.shape[2] / 4)),
    )


def _scatter_add(upstream: Array, indices: Array, weights: Array, gradient: Array) -> None:
    batch, size, width = gradient.shape
    room = (size, min(width, _CHANNELS))
    arguments = (as_bits(upstream), indices, as_bits(weights), as_bits(gradient))
    spread(
        lambda counter: _scatter(counter, _sums(room, upstream), *arguments),
        threads_for(batch * -(-width // _CHANNELS), (indices.size * width + gradient.size) / 2),
    )


@kernel
def _scatter(
    counter: Array,
    sums: Array,
    upstream: Strided,
    indices: Strided,
    weights: Strided,
    gradient: Array,
) -> None:
    """A job owns some channels of a cloud, so each sum has one order on any number of threads."""
    batch, size, width = gradient.shape
    jobs = -(-width // _CHANNELS)
    while True:
        job = simd.next_job(counter)
        if job >= batch * jobs:
            return
        b, start = job // jobs, job % jobs * _CHANNELS
        stop = min(start + _CHANNELS, width)
        simd.clear(sums, (0, 0), sums.size)
        for query in range(indices.shape[1]):
            row = upstream[b, query, start:stop]
            for slot in range(indices.shape[2]):
                index = indices[b, query, slot]
                if 0 <= index < size:
                    _add_scaled(sums[index], row, widen(weights[b, query, slot]))
        for index in range(size):
            for channel in range(stop - start):
                gradient[b, index, unsigned(start + channel)] = narrow(
                    sums[index, channel], gradient
                )


@kernel
def _dot(
    counter: Array,
    rows: Array,
    upstream: Strided,
    indices: Strided,
    features: Strided,
    gradient: Array,
) -> None:
    """Each neighbour's features times its query's upstream gradient, widened into two `rows`."""
    batch, count, slots = gradient.shape
    jobs, room = -(-count // _ROWS), rows.shape[1]
    while True:
        job = simd.next_job(counter)
        if job >= batch * jobs:
            return
        b, start = job // jobs, job % jobs * _ROWS
        for query in range(start, min(start + _ROWS, count)):
            simd.clear(rows, (0, 0), room)
            _add_scaled(rows[0], upstream[b, query], np.float32(1))
            for slot in range(slots):
                index, total = indices[b, query, slot], rows.dtype.type(0)
                if 0 <= index < features.shape[1]:
                    simd.clear(rows, (1, 0), room)
                    _add_scaled(rows[1], features[b, index], np.float32(1))
                    lanes = simd.splat(total)
                    for i in range(0, room, LANES):
                        lanes += load(rows, (0, i)) * load(rows, (1, i))
                    store(rows, (1, 0), lanes)
                    for lane in range(LANES):
                        total += rows[1, lane]
                gradient[b, query, slot] = narrow(total, gradient)


def _sums(shape: int | tuple[int, int], like: Array) -> Array:
    """Scratch space in the type that values like these are summed in."""
    return np.empty(shape, np.float64 if like.itemsize == 8 else np.float32)


@inline
def _add_scaled(sums: Array, row: Strided, weight: Any) -> None:
    if row.strides[0] == row.itemsize:
        adjacent = simd.adjacent(row)
        for channel in range(len(row)):
            sums[channel] += weight * widen(adjacent[channel])
    else:
        for channel in range(len(row)):
            sums[channel] += weight * widen(row[channel])
