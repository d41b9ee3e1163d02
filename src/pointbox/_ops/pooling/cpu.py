"""RoI point pooling on a CPU: each box scans the points and writes its rows once."""

import math

import numpy as np

from ..._core.operator import Array
from ..._geometry.cpu.boxes import VOLUME, holds, is_solid, region_of, to_local
from ..._runtime.cpu import simd
from ..._runtime.cpu.halves import as_bits, narrow, widen
from ..._runtime.cpu.jit import Strided, inline, kernel, length_of, optional, unsigned
from ..._runtime.cpu.simd import LANES
from ..._runtime.cpu.threads import rows_per_job, spread, threads_for

# Points tested into one bit mask: as many as an integer has bits, for the fewest branches.
_WORD = 64
# Points transposed in one job. Small jobs balance the threads; large ones are drawn less often.
_CHUNK = 256 * _WORD
# Features are fetched this many rows early, since writing the result pushes them out of the cache.
# Fewer arrive too late; more leave more of a box's first rows waiting.
_AHEAD = 4
# The gradient's threads own points in stripes of 2^4. Wider stripes share fewer cache lines;
# narrower ones split a box's points more evenly.
_STRIPE_BITS = 4


def pool_points(
    points: Array,
    features: Array,
    boxes: Array,
    lengths: Array | None,
    num_samples: int,
    margin: float,
    canonical: bool,
    pooled: Array,
    empty: Array,
    indices: Array,
) -> None:
    batch, size, _ = points.shape
    xyz = np.empty((batch, 3, -(-size // _WORD) * _WORD), points.dtype)
    spread(
        lambda counter: _transpose(counter, points, optional(lengths), xyz),
        threads_for(batch * -(-size // _CHUNK), 2 * batch * size),
    )
    arguments = (xyz, as_bits(features), boxes, margin, canonical, as_bits(pooled), empty, indices)
    threads = threads_for(empty.size, empty.size * size / 4 + pooled.nbytes / 8)
    run = rows_per_job(empty.size, pooled, threads)
    spread(lambda counter: _pool(counter, run, *arguments), threads)


@kernel
def _transpose(counter: Array, points: Strided, lengths: Strided, xyz: Array) -> None:
    """Lay x, y and z out in rows, with NaN for padding."""
    batch, _, size = xyz.shape
    chunks = -(-size // _CHUNK)
    while True:
        job = simd.next_job(counter)
        if job >= batch * chunks:
            return
        b, start = job // chunks, job % chunks * _CHUNK
        length = length_of(lengths, b, points.shape[1])
        for i in range(start, min(start + _CHUNK, size)):
            for axis in range(3):
                xyz[b, axis, i] = points[b, i, axis] if i < length else math.nan


@kernel
def _pool(
    counter: Array,
    run: int,
    xyz: Array,
    features: Strided,
    boxes: Strided,
    margin: float,
    canonical: bool,
    pooled: Array,
    empty: Array,
    indices: Array,
) -> None:
    batch, box_count, samples, width = pooled.shape
    at = -1
    while True:
        at = at + 1 if (at + 1) % run else run * simd.next_job(counter)
        if at >= batch * box_count:
            return
        b, box = at // box_count, at % box_count
        cloud, rows, chosen = xyz[b], pooled[b, box], indices[b, box]
        region = region_of(boxes[b, box], margin)
        count = _choose(region, cloud, chosen) if is_solid(boxes[b, box], VOLUME) else 0
        empty[b, box] = count == 0
        if count == 0:
            simd.clear(rows, (0, 0), samples * width)
            for row in range(samples):
                chosen[row] = -1
            continue

        for row in range(count):
            point = chosen[row]
            position = (cloud[0, point], cloud[1, point], cloud[2, point])
            if canonical:
                position = to_local(region, position[0], position[1], position[2])
            for axis in range(3):
                rows[row, axis] = narrow(position[axis], rows)
            if features.strides[2] == features.itemsize:
                later = chosen[min(row + _AHEAD, count - 1)]
                for column in range(0, width - 3, LANES):
                    simd.prefetch(features, (b, later, column))
                simd.copy(rows, (row, 3), features, (b, point, 0), width - 3)
            else:
                for column in range(width - 3):
                    rows[row, 3 + column] = features[b, point, column]
        for row in range(count, samples, count):
            repeats = min(count, samples - row)
            simd.copy(rows, (row, 0), rows, (0, 0), repeats * width)
            simd.copy(chosen, row, chosen, 0, repeats)


@inline
def _choose(region: Array, cloud: Array, chosen: Array) -> int:
    """List the first points in a region, and count them."""
    count = 0
    for word in range(0, cloud.shape[1], _WORD):
        mask = 0
        for step in range(_WORD // LANES):
            mask |= holds(region, cloud, word + step * LANES) << (step * LANES)
        while mask:
            chosen[count] = word + simd.lowest_bit(mask)
            mask &= mask - 1
            count += 1
            if count == len(chosen):
                return count
    return count


def pool_points_backward(
    upstream: Array,
    indices: Array,
    points: Array,
    features: Array,
    boxes: Array,
    canonical: bool,
    point_gradient: Array,
    feature_gradient: Array,
) -> None:
    batch = len(points)
    # Half types are summed in float32.
    sums = np.empty(features.shape, np.float32) if features.itemsize == 2 else feature_gradient
    results = (point_gradient, sums, as_bits(feature_gradient))
    threads = threads_for(upstream.size, upstream.size / 2 + features.size / 2)
    parts = 1 << (-(-threads // batch) - 1).bit_length()
    arguments = (as_bits(upstream), indices, boxes, canonical, parts, *results)
    spread(lambda counter: _sum_gradients(counter, *arguments), threads)


@kernel
def _sum_gradients(
    counter: Array,
    upstream: Strided,
    indices: Strided,
    boxes: Strided,
    canonical: bool,
    parts: int,
    point_gradient: Array,
    sums: Array,
    feature_gradient: Array,
) -> None:
    """A job owns one of `parts` parts of a cloud, so each sum has one order on any threads."""
    batch, size, channels = sums.shape
    stripe = 1 << _STRIPE_BITS
    while True:
        job = simd.next_job(counter)
        if job >= batch * parts:
            return
        b, part = job // parts, job % parts
        for start in range(part * stripe, size, parts * stripe):
            count = min(stripe, size - start)
            simd.clear(point_gradient, (b, start, 0), count * point_gradient.shape[2])
            simd.clear(sums, (b, start, 0), count * channels)

        for box in range(indices.shape[1]):
            cos, sin = region_of(boxes[b, box], 0.0)[6:]
            for sample in range(indices.shape[2]):
                point = indices[b, box, sample]
                if not 0 <= point < size or (point >> _STRIPE_BITS) & (parts - 1) != part:
                    continue
                row = upstream[b, box, sample]
                x, y = widen(row[0]), widen(row[1])
                point_gradient[b, point, 0] += x * cos - y * sin if canonical else x
                point_gradient[b, point, 1] += x * sin + y * cos if canonical else y
                point_gradient[b, point, 2] += widen(row[2])
                if row.strides[0] == row.itemsize:
                    _add_features(sums[b, point], simd.adjacent(row))
                else:
                    _add_features(sums[b, point], row)

        if feature_gradient.itemsize == 2:
            for start in range(part * stripe, size, parts * stripe):
                for point in range(start, min(start + stripe, size)):
                    out = feature_gradient[b, point]
                    for channel in range(channels):
                        out[channel] = narrow(sums[b, point, channel], out)


@inline
def _add_features(sums: Array, row: Array) -> None:
    for channel in range(len(sums)):
        sums[channel] += widen(row[unsigned(3 + channel)])
