"""Grouping on a CPU. A job writes the groups of a run of centres."""

from functools import partial

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.halves import as_bits, widen
from ..._runtime.cpu.jit import Strided, kernel, unsigned
from ..._runtime.cpu.threads import rows_per_job, spread, threads_for
from ..gathering.cpu import gather_rows_backward
from . import portable

group_rows_backward = partial(portable.group_rows_backward, scatter=gather_rows_backward)


def group_rows(
    points: Array, centres: Array, indices: Array, features: Array | None, scale: float, out: Array
) -> None:
    if features is None:
        features = points[..., :0]
    elif features.strides[2] != features.itemsize and indices[0].size > points.shape[1]:
        features = np.ascontiguousarray(features)  # its rows are read more than once
    threads = threads_for(indices.size, 4 * indices.size + out.nbytes / 8)
    run = min(rows_per_job(len(out) * out.shape[1], out, threads), out.shape[1])
    arguments = (run, points, centres, indices, as_bits(features), scale, out)
    spread(lambda counter: _group(counter, *arguments), threads)


@kernel
def _group(
    counter: Array,
    run: int,
    points: Strided,
    centres: Strided,
    indices: Strided,
    features: Strided,
    scale: float,
    out: Array,
) -> None:
    batch, count, k, width = out.shape
    factor = out.dtype.type(scale)
    while True:
        b, job = divmod(simd.next_job(counter), -(-count // run))
        if b >= batch:
            return
        for query in range(unsigned(job * run), unsigned(min((job + 1) * run, count))):
            for slot in range(unsigned(k)):
                index, row = unsigned(indices[b, query, slot]), out[b, query, slot]
                if index >= unsigned(points.shape[1]):
                    simd.clear(row, 0, width)
                    continue
                for axis in range(3):
                    row[axis] = (points[b, index, axis] - centres[b, query, axis]) * factor
                source, rest = features[b, index], row[3:]
                if source.strides[0] == source.itemsize:
                    adjacent = simd.adjacent(source)
                    for channel in range(len(rest)):
                        rest[channel] = widen(adjacent[channel])
                else:
                    for channel in range(len(rest)):
                        rest[channel] = widen(source[channel])


def group_stacked(
    features: Array, sizes: Array, indices: Array, index_sizes: Array, out: Array, rows: Array
) -> None:
    portable.find_stacked_rows(len(features), sizes, indices, index_sizes, rows)
    if out.size:
        bits, threads = f"u{out.itemsize}", threads_for(len(out), out.size)
        arguments = (
            rows_per_job(len(out), out, threads),
            features.view(bits),
            rows,
            out.view(bits),
        )
        spread(lambda counter: _group_columns(counter, *arguments), threads)


@kernel
def _group_columns(counter: Array, run: int, features: Strided, rows: Array, out: Array) -> None:
    count, width, k = out.shape
    while True:
        start = simd.next_job(counter) * run
        if start >= count:
            return
        simd.clear(out, (start, 0, 0), min(run, count - start) * width * k)
        for query in range(unsigned(start), unsigned(min(start + run, count))):
            for slot in range(unsigned(k)):
                row = rows[query, slot]
                for channel in range(unsigned(width if row >= 0 else 0)):
                    out[query, channel, slot] = features[unsigned(row), channel]
