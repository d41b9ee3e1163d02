"""RoI point pooling on a CPU: each box scans the points and writes its rows once.

Many boxes in a large cloud first find their points through its tiles, in a step of their own.
"""

import math

import numpy as np

from ..._core.operator import Array
from ..._geometry.cpu.boxes import VOLUME, bounds_of, holds, is_solid, region_of, to_local
from ..._geometry.cpu.forest import Forest, build_forest
from ..._geometry.cpu.tiles import TILE, Tiles, allocate_sort, search
from ..._primitives.cpu.ordering import sort_indices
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
# Sorting a cloud into tiles costs as much as this many boxes' scans, and pays from this many pairs.
_MANY_BOXES, _MANY_PAIRS = 128, 2**24
# Taking a point from a tile and sorting it costs as much as scanning this many.
_PATIENCE = 16
_BOXES = 16  # in a job of the search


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
    counts, scans = np.empty((0, 0), np.int64), empty.size * size
    if boxes.shape[1] >= _MANY_BOXES and boxes.shape[1] * size >= _MANY_PAIRS:
        counts, scans = (
            _find_in_tiles(build_forest(points, lengths, True), xyz, boxes, margin, indices),
            0,
        )
    results = (as_bits(pooled), empty, indices)
    arguments = (xyz, as_bits(features), boxes, margin, canonical, counts, *results)
    threads = threads_for(empty.size, scans / 4 + pooled.nbytes / 8)
    run = rows_per_job(empty.size, pooled, threads)
    spread(lambda counter: _pool(counter, run, *arguments), threads)


def _find_in_tiles(
    forest: Forest, xyz: Array, boxes: Array, margin: float, indices: Array
) -> Array:
    """List each box's first points in `indices`, and count them."""
    counts, size = np.empty(indices.shape[:2], np.int64), xyz.shape[2]

    def work(counter: Array) -> None:
        lists = np.empty((3, size // _PATIENCE + TILE), np.int32)
        _find(counter, *allocate_sort(size), lists, forest, xyz, boxes, margin, indices, counts)

    spread(work, threads_for(counts.size // _BOXES, 1000 * counts.size))
    return counts


@kernel
def _find(
    counter: Array,
    cells: Array,
    stack: Array,
    lists: Array,
    forest: Forest,
    xyz: Array,
    boxes: Strided,
    margin: float,
    indices: Array,
    counts: Array,
) -> None:
    """A box scans for as long as its tiles would take, which may be enough, and then opens them."""
    near, found, spare = lists[0], lists[1], lists[2]
    batch, box_count, samples = indices.shape
    while True:
        b, job = divmod(simd.next_job(counter), -(-box_count // _BOXES))
        if b >= batch:
            return
        tiles = Tiles(forest.xyz[b], forest.index[b], forest.bounds[b], cells, stack)
        for box in range(job * _BOXES, min((job + 1) * _BOXES, box_count)):
            counts[b, box] = 0
            if not (forest.counts[b] and is_solid(boxes[b, box], VOLUME)):
                continue
            region, chosen = region_of(boxes[b, box], margin), indices[b, box]
            low, high = bounds_of(region)
            hits = search(tiles, forest.counts[b], low, high, near)
            stop = min(hits * TILE * _PATIENCE, xyz.shape[2])
            count = _choose(region, xyz[b], stop, chosen)
            if count < samples and stop < xyz.shape[2]:
                count = 0
                for hit in range(hits):
                    for start in range(near[hit] * TILE, (near[hit] + 1) * TILE, LANES):
                        mask = holds(region, tiles.xyz, start)
                        while mask:
                            found[count] = tiles.index[0, start + simd.lowest_bit(mask)]
                            mask &= mask - 1
                            count += 1
                sort_indices(found, count, spare, cells)
                for row in range(min(count, samples)):
                    chosen[row] = found[row]
            counts[b, box] = min(count, samples)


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
    counts: Array,
    pooled: Array,
    empty: Array,
    indices: Array,
) -> None:
    """`counts` is empty, unless the boxes' points are already in `indices`."""
    batch, box_count, samples, width = pooled.shape
    at = -1
    while True:
        at = at + 1 if (at + 1) % run else run * simd.next_job(counter)
        if at >= batch * box_count:
            return
        b, box = at // box_count, at % box_count
        cloud, rows, chosen = xyz[b], pooled[b, box], indices[b, box]
        region = region_of(boxes[b, box], margin)
        count = counts[b, box] if len(counts) else 0
        if not len(counts) and is_solid(boxes[b, box], VOLUME):
            count = _choose(region, cloud, cloud.shape[1], chosen)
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
def _choose(region: Array, cloud: Array, stop: int, chosen: Array) -> int:
    """List a region's first points before `stop`, and count them."""
    count = 0
    for word in range(0, stop, _WORD):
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
