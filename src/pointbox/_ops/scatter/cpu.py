"""Reducing rows by index on a CPU. After a counting sort, a job writes a run of the result once."""

import numpy as np

from ..._core.operator import Array
from ..._primitives.cpu.segments import MAX, MEAN, REDUCTIONS, fold, segments
from ..._runtime.cpu import simd
from ..._runtime.cpu.halves import as_bits, narrow, widen
from ..._runtime.cpu.jit import Strided, kernel, unsigned
from ..._runtime.cpu.simd import LANES
from ..._runtime.cpu.threads import spread, threads_for

_ROWS = 1024  # of one job
_AHEAD = 8  # features are fetched this many rows early, since they are read out of order


def scatter_rows(
    features: Array,
    indices: Array,
    size: int,
    reduce: str,
    reduced: Array,
    winners: Array,
    counts: Array,
) -> None:
    order, ends = segments(indices, counts)
    arrays = (as_bits(features), order, ends, counts, as_bits(reduced), winners)
    wide = np.int64 if features.dtype == np.int64 else np.float64
    spread(
        lambda counter: _reduce(
            counter, np.empty(reduced.shape[2], wide), REDUCTIONS[reduce], *arrays
        ),
        threads_for(len(counts) * -(-size // _ROWS), 5 * indices.size + features.size / 2),
    )


@kernel
def _reduce(
    counter: Array,
    best: Array,
    reduce: int,
    features: Strided,
    order: Array,
    ends: Array,
    counts: Array,
    reduced: Array,
    winners: Array,
) -> None:
    """For floats `best` is float64, in which a million float32 values sum with little loss."""
    batch, size, channels = reduced.shape
    jobs = -(-size // _ROWS)
    while True:
        job = simd.next_job(counter)
        if job >= batch * jobs:
            return
        b, top = job // jobs, job % jobs * _ROWS
        for row in range(top, min(top + _ROWS, size)):
            count, end = counts[b, row], ends[b, row]
            if count == 0:
                simd.clear(best, 0, channels)
                for channel in range(winners.shape[2]):
                    winners[b, row, channel] = -1
            for place in range(end - count, end):
                later = order[b, min(place + _AHEAD, ends[b, size - 1] - 1)]
                for channel in range(0, channels, LANES):
                    simd.prefetch(features, (b, later, channel))
                point = order[b, place]
                fold(best, winners[b, row], features[b, point], point, reduce, place == end - count)
            if reduce == MEAN and count > 1:
                for channel in range(channels):
                    best[channel] /= count
            for channel in range(channels):
                reduced[b, row, channel] = narrow(best[channel], reduced)


def scatter_rows_backward(
    upstream: Array, indices: Array, winners: Array, counts: Array, reduce: str, gradient: Array
) -> None:
    arrays = (as_bits(np.ascontiguousarray(upstream)), indices, winners, counts, as_bits(gradient))
    spread(
        lambda counter: _share(counter, REDUCTIONS[reduce], *arrays),
        threads_for(indices.size, 5 * indices.size + gradient.size / 2),
    )


@kernel
def _share(
    counter: Array,
    reduce: int,
    upstream: Strided,
    indices: Strided,
    winners: Strided,
    counts: Strided,
    gradient: Array,
) -> None:
    batch, height, channels = gradient.shape
    jobs = -(-height // _ROWS)
    while True:
        job = simd.next_job(counter)
        if job >= batch * jobs:
            return
        b, top = job // jobs, job % jobs * _ROWS
        for point in range(top, min(top + _ROWS, height)):
            row, out = unsigned(indices[b, point]), gradient[b, point]
            if row >= unsigned(upstream.shape[1]):
                simd.clear(out, 0, channels)
                continue
            given = simd.adjacent(upstream[b, row])
            if reduce >= MAX:
                for channel in range(channels):
                    won = winners[b, row, channel] == point
                    out[channel] = given[channel] if won else out.dtype.type(0)
            elif reduce == MEAN:
                for channel in range(channels):
                    out[channel] = narrow(widen(given[channel]) / counts[b, row], out)
            else:
                simd.copy(out, 0, given, 0, channels)
