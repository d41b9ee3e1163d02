"""Box overlap on a CPU: cull each row by bounding circles, and clip the survivors in SIMD.

A job is a block of the table, or a run of aligned pairs. A block's columns are sorted by x, so that
a row skips most words of them by their span alone.
"""

import math

import numpy as np

from ...._core.operator import Array
from ...._geometry.cpu.boxes import (
    FRAME,
    MEASURES,
    X,
    Y,
    gather_frames,
    measure_pairs,
    repeat_frame,
    write_frame,
)
from ...._runtime.cpu import simd
from ...._runtime.cpu.jit import Strided, inline, kernel, unsigned
from ...._runtime.cpu.simd import LANES, load, store
from ...._runtime.cpu.threads import rows_per_job, spread, threads_for
from .gradient import overlap_boxes_backward as overlap_boxes_backward
from .variants import subtract_penalties, write_gradients

# Columns culled into one bit mask. The loop over a mask's bits ends in a mispredicted branch, so
# masks are as wide as an integer.
_WORD = 64
# A job is a block of the result, this wide. Its columns' frames should stay in the cache while its
# rows pass over them; wider blocks leave fewer part-filled vectors.
_COLUMNS = 4096
# Boxes, or aligned pairs, in one job. Small jobs balance the threads; large ones are drawn less.
_CHUNK = 256
# The rows and the columns from which a sort pays.
_SORTED = 512
# Circles grow by more than the rounding of the test between them.
_SLACK = 1 + 1e-5


def overlap_boxes(a: Array, b: Array, measure: str, aligned: bool, result: Array) -> None:
    (batch, rows, _), columns = a.shape, b.shape[1]
    kind = MEASURES[measure]
    if aligned:

        def pairs(counter: Array) -> None:
            frames, lanes = np.zeros((2, LANES, FRAME)), np.arange(LANES, dtype=np.int32)
            _measure_aligned(counter, a, b, kind, frames, lanes, np.empty(LANES, a.dtype), result)

        spread(pairs, threads_for(-(-result.size // _CHUNK), 80 * result.size))
        return

    # Both sets go in one table: the columns, then the rows. A cull may read a word past its end.
    frames = np.empty((batch, columns + rows, FRAME))
    words = (columns + rows) // _WORD + 1
    circles = np.empty((batch, 3, (words + 1) * _WORD), a.dtype)
    spans = np.empty((batch, words, 2), a.dtype)
    order = np.empty((batch, columns if min(rows, columns) >= _SORTED else 0), np.int64)
    for left in range(0, order.shape[1], _COLUMNS):
        order[:, left : left + _COLUMNS] = left + b[:, left : left + _COLUMNS, 0].argsort()
    boxes = batch * (rows + columns)
    spread(
        lambda counter: _describe(counter, a, b, kind, order, frames, circles, spans),
        threads_for(boxes // _CHUNK, 30 * boxes),
    )

    threads = threads_for(batch * rows * -(-columns // _COLUMNS), result.size + 50 * batch * rows)
    height = rows_per_job(batch * rows, result, threads)

    def blocks(counter: Array) -> None:
        near = np.empty(_COLUMNS + LANES, np.int32)
        values = np.empty(LANES, a.dtype)
        _measure_blocks(counter, height, order, frames, circles, spans, kind, near, values, result)

    spread(blocks, threads)


def overlap_variant(
    a: Array, b: Array, measure: str, aligned: bool, variant: str, result: Array
) -> None:
    overlap_boxes(a, b, measure, aligned, result)
    subtract_penalties(a, b, measure, aligned, variant, result)


def overlap_variant_backward(
    upstream: Array, a: Array, b: Array, measure: str, aligned: bool, variant: str, *results: Array
) -> None:
    iou = np.empty(upstream.shape, a.dtype)
    if iou.size:
        overlap_boxes(a, b, measure, aligned, iou)
    write_gradients(upstream, a, b, measure, aligned, variant, iou, *results)


@kernel
def _describe(
    counter: Array,
    a: Strided,
    b: Strided,
    measure: int,
    order: Array,
    frames: Array,
    circles: Array,
    spans: Array,
) -> None:
    batch, size, _ = frames.shape
    columns, chunks = b.shape[1], -(-size // _CHUNK)
    while True:
        job = simd.next_job(counter)
        if job >= batch * chunks:
            return
        scene, start = job // chunks, job % chunks * _CHUNK
        for i in range(start, min(start + _CHUNK, size)):
            frame = frames[scene, i]
            box = b[scene, _column(order[scene], i)] if i < columns else a[scene, i - columns]
            radius = write_frame(box, measure, frame)
            circles[scene, 0, i], circles[scene, 1, i] = frame[X], frame[Y]
            circles[scene, 2, i] = _SLACK * radius
        for word in range(start, min(start + _CHUNK, columns), _WORD):
            span = spans[scene, word // _WORD]
            span[0], span[1] = _span(circles[scene], word, min(word + _WORD, columns))


@inline
def _span(circles: Array, start: int, stop: int) -> tuple[float, float]:
    """The least and the greatest x that some circles reach."""
    low, high = math.inf, -math.inf
    for i in range(start, stop):
        x, radius = circles[0, i], circles[2, i]
        if math.isnan(x):  # its overlap with every box is NaN
            return -math.inf, math.inf
        low, high = min(low, x - radius), max(high, x + radius)
    return low, high


@inline
def _column(order: Array, place: int) -> int:
    """An empty `order` leaves the columns in their own."""
    return order[unsigned(place)] if len(order) else place


@kernel
def _measure_blocks(
    counter: Array,
    height: int,
    order: Array,
    frames: Array,
    circles: Array,
    spans: Array,
    measure: int,
    near: Array,
    values: Array,
    result: Array,
) -> None:
    batch, rows, columns = result.shape
    down, across = -(-rows // height), -(-columns // _COLUMNS)
    while True:
        job = simd.next_job(counter)
        if job >= batch * down * across:
            return
        scene, top, left = (
            job // (down * across),
            job // across % down * height,
            job % across * _COLUMNS,
        )
        width = min(_COLUMNS, columns - left)
        table, places = frames[scene], order[scene]
        bottom = min(top + height, rows)
        if across == 1:  # one long fill is twice as quick as one for each row
            simd.clear(result, (scene, top, 0), (bottom - top) * columns)
        for row in range(top, bottom):
            out = result[scene, row]
            if across > 1:
                simd.clear(out, left, width)
            count = _cull(circles[scene], spans[scene], columns + row, left, left + width, near)
            store(near, count, left)  # fills the last vector
            box = repeat_frame(table, columns + row)
            for start in range(0, count, LANES):
                others = gather_frames(table, near, start, measure)
                store(values, 0, measure_pairs(box, others, measure, values))
                for lane in range(min(LANES, count - start)):
                    out[unsigned(_column(places, near[unsigned(start + lane)]))] = values[lane]


@inline
def _cull(circles: Array, spans: Array, box: int, start: int, stop: int, near: Array) -> int:
    """List the boxes from `start` to `stop` not known to be apart from `box`, and count them."""
    x, y, radius = circles[0, box], circles[1, box], circles[2, box]
    count = 0
    for word in range(start, stop, _WORD):
        span = spans[unsigned(word // _WORD)]
        if span[0] > x + radius or span[1] < x - radius:
            continue
        apart = -1 << (stop - word) if stop - word < _WORD else 0
        for step in range(_WORD // LANES):
            i = word + step * LANES
            dx, dy = load(circles, (0, i)) - x, load(circles, (1, i)) - y
            reach = load(circles, (2, i)) + radius
            apart |= simd.bits(dx * dx + dy * dy > reach * reach) << (step * LANES)
        if ~apart:
            count = simd.append_bits(near, count, ~apart, word)
    return count


@kernel
def _measure_aligned(
    counter: Array,
    a: Strided,
    b: Strided,
    measure: int,
    frames: Array,
    lanes: Array,
    values: Array,
    result: Array,
) -> None:
    batch, size = result.shape
    chunks = -(-size // _CHUNK)
    while True:
        job = simd.next_job(counter)
        if job >= batch * chunks:
            return
        scene, first = job // chunks, job % chunks * _CHUNK
        for start in range(first, min(first + _CHUNK, size), LANES):
            count = min(LANES, size - start)
            for lane in range(count):
                write_frame(a[scene, start + lane], measure, frames[0, lane])
                write_frame(b[scene, start + lane], measure, frames[1, lane])
            left = gather_frames(frames[0], lanes, 0, measure)
            right = gather_frames(frames[1], lanes, 0, measure)
            store(values, 0, measure_pairs(left, right, measure, values))
            simd.copy(result, (scene, start), values, 0, count)
