"""The gradient of box overlap on a CPU. portable/gradient.py has the method.

A job owns a run of one set's boxes, and sums over the boxes of the other set that are near each.
"""

from typing import Any, TypeAlias

import numpy as np

from ...._core.operator import Array
from ...._geometry.cpu.boxes import (
    AREA,
    COS,
    FRAME,
    HALF_X,
    HALF_Y,
    HALF_Z,
    MEASURES,
    SIN,
    VOLUME,
    X,
    Y,
    Z,
    gather_frames,
    measure_pairs,
    write_frame,
)
from ...._runtime.cpu import simd
from ...._runtime.cpu.jit import Strided, helper, inline, kernel, signed
from ...._runtime.cpu.simd import (
    LANES,
    Vector,
    convert,
    load,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from ...._runtime.cpu.threads import spread, threads_for
from ..portable.gradient import TIE_FLOAT32, TIE_FLOAT64

# Boxes in one job. Small jobs balance the threads; large ones leave fewer vectors half full.
_CHUNK = 64

_Set: TypeAlias = tuple[Array, Array]


def overlap_boxes_backward(
    upstream: Array,
    a: Array,
    b: Array,
    measure: str,
    aligned: bool,
    a_gradient: Array,
    b_gradient: Array,
) -> None:
    kind, tie = MEASURES[measure], TIE_FLOAT64 if a.dtype == np.float64 else TIE_FLOAT32
    frames_a, frames_b = frames_of(a, kind), frames_of(b, kind)

    def side(weights: Array, mine: _Set, theirs: _Set, gradient: Array) -> None:
        def work(counter: Array) -> None:
            pairs, slopes = np.zeros((2, LANES), np.int32), np.empty((8, LANES), a.dtype)
            _sum(counter, weights, *mine, *theirs, kind, aligned, tie, pairs, slopes, gradient)

        gradient.fill(0)
        batch, rows, _ = gradient.shape
        spread(work, threads_for(batch * -(-rows // _CHUNK), weights.size + 50 * batch * rows))

    side(upstream[..., None] if aligned else upstream, frames_a, frames_b, a_gradient)
    side(
        upstream[..., None] if aligned else upstream.swapaxes(1, 2), frames_b, frames_a, b_gradient
    )


def frames_of(boxes: Array, measure: int) -> _Set:
    """Each box's frame, and its circle as x, y and radius, with room to read a vector too far."""
    batch, size, _ = boxes.shape
    frames, circles = np.empty((batch, size, FRAME)), np.zeros((batch, 3, size + LANES))
    _describe(boxes, measure, frames, circles)
    return frames, circles


@kernel
def _describe(boxes: Strided, measure: int, frames: Array, circles: Array) -> None:
    for scene in range(frames.shape[0]):
        for i in range(frames.shape[1]):
            frame = frames[scene, i]
            circles[scene, 2, i] = write_frame(boxes[scene, i], measure, frame)
            circles[scene, 0, i], circles[scene, 1, i] = frame[X], frame[Y]


@kernel
def _sum(
    counter: Array,
    weights: Strided,
    frames: Array,
    circles: Array,
    other_frames: Array,
    other_circles: Array,
    measure: int,
    aligned: bool,
    tie: float,
    pairs: Array,
    slopes: Array,
    gradient: Array,
) -> None:
    """Queue each box's near pairs, and add them to its gradient in order, a vector at a time."""
    batch, rows, columns = weights.shape
    chunks = -(-rows // _CHUNK)
    while True:
        job = simd.next_job(counter)
        if job >= batch * chunks:
            break
        scene, top = job // chunks, job % chunks * _CHUNK
        mine, theirs, out = frames[scene], other_frames[scene], gradient[scene]
        count = signed(0)
        for row in range(top, min(top + _CHUNK, rows)):
            x, y, radius = circles[scene, 0, row], circles[scene, 1, row], circles[scene, 2, row]
            for start in range(0, columns, LANES):
                near = 1
                if not aligned:
                    dx = load(other_circles, (scene, 0, start)) - x
                    dy = load(other_circles, (scene, 1, start)) - y
                    reach = load(other_circles, (scene, 2, start)) + radius
                    near = simd.bits(dx * dx + dy * dy < reach * reach)
                    near &= (1 << min(columns - start, LANES)) - 1
                while near:
                    column = start + simd.lowest_bit(near)
                    near &= near - 1
                    pairs[0, count], pairs[1, count] = row, row if aligned else column
                    slopes[7, count] = weights[scene, row, column]
                    count += 1
                    if count == LANES:
                        _add_pairs(mine, theirs, pairs, count, measure, tie, slopes, out)
                        count = 0
        if count:
            _add_pairs(mine, theirs, pairs, count, measure, tie, slopes, out)


@helper
def _add_pairs(
    frames: Array,
    other_frames: Array,
    pairs: Array,
    count: int,
    measure: int,
    tie: float,
    slopes: Array,
    gradient: Array,
) -> None:
    """Add the first `count` pairs to `gradient`. The last row of `slopes` has their weights."""
    box = gather_frames(frames, pairs[0], 0, measure)
    other = gather_frames(other_frames, pairs[1], 0, measure)
    like = slopes[0]
    w, h = convert(box[HALF_X], like), convert(box[HALF_Y], like)
    p, q = convert(other[HALF_X], like), convert(other[HALF_Y], like)

    # The centre and heading of `box` in the frame of `other`, which is [-p, p] x [-q, q] there.
    dx, dy = box[X] - other[X], box[Y] - other[Y]
    x = convert(dx * other[COS] + dy * other[SIN], like)
    y = convert(dy * other[COS] - dx * other[SIN], like)
    c = convert(box[COS] * other[COS] + box[SIN] * other[SIN], like)
    s = convert(box[SIN] * other[COS] - box[COS] * other[SIN], like)
    frame = (x, y, p, q, tie, tie * ((w + h) + (p + q)))
    front, front_swept = _edge(c, s, w, h, frame)
    left, left_swept = _edge(-s, c, h, w, frame)
    rear, rear_swept = _edge(-c, -s, w, h, frame)
    right, right_swept = _edge(s, -c, h, w, frame)

    area = measure_pairs(box, other, AREA, like)
    height = tall = other_tall = convert(splat(1.0), like)
    by_z = by_dz = convert(splat(0.0), like)
    if measure == VOLUME:
        tall, other_tall = 2 * convert(box[HALF_Z], like), 2 * convert(other[HALF_Z], like)
        rise = convert(box[Z] - other[Z], like)
        height = minimum(0.5 * (tall + other_tall) - abs(rise), minimum(tall, other_tall))
        room, slack = 0.5 * (other_tall - tall), tie * (tall + other_tall)
        top, bottom = share_inside(room - rise, slack), share_inside(room + rise, slack)
        by_z, by_dz = area * (top - bottom), area * (top + bottom) * 0.5
    by_dx, by_dy = (front + rear) * 0.5 * height, (left + right) * 0.5 * height
    shared, scale = area * height, load(slopes, (7, 0))
    if measure != AREA:
        union = 4 * w * h * tall + 4 * p * q * other_tall - shared
        iou = shared / union
        scale, own = scale * (1 + iou) / union, iou / (1 + iou)
        by_dx, by_dy = by_dx - own * (2 * h * tall), by_dy - own * (2 * w * tall)
        if measure == VOLUME:
            by_dz = by_dz - own * (4 * w * h)

    along, across = (front - rear) * height, (left - right) * height
    cos, sin = convert(box[COS], like), convert(box[SIN], like)
    by_yaw = ((front_swept + left_swept) + (rear_swept + right_swept)) * height
    by_x, by_y = along * cos - across * sin, along * sin + across * cos
    for column, slope in enumerate((by_x, by_y, by_z, by_dx, by_dy, by_dz, by_yaw)):
        store(slopes, (column, 0), where(shared > 0, scale * slope, 0))
    for lane in range(count):
        for column in range(7):
            gradient[pairs[0, lane], column] += slopes[column, lane]


@inline
def _edge(
    normal_x: Vector, normal_y: Vector, distance: Vector, half: Vector, frame: Any
) -> tuple[Vector, Vector]:
    """The length of an edge that is inside the other box, and the area it sweeps in turning."""
    x, y, p, q, tie, slack = frame
    x0, x1, x_share = _slab(x + distance * normal_x, -normal_y, p, tie, slack)
    y0, y1, y_share = _slab(y + distance * normal_y, normal_x, q, tie, slack)
    start = minimum(maximum(maximum(x0, y0), -half), half)
    end = minimum(maximum(minimum(x1, y1), start), half)
    length = (end - start) * x_share * y_share
    return length, length * (start + end) * -0.5


@inline
def _slab(
    middle: Vector, speed: Vector, half: Vector, tie: float, slack: Vector
) -> tuple[Vector, Vector, Vector]:
    """From which t to which ``middle + t * speed`` is within ±`half`, and how much that counts."""
    parallel = abs(speed) < tie
    share = where(parallel, share_inside(half - abs(middle), slack), 1)
    middle = where(parallel, 0, where(speed < 0, -middle, middle))
    pace = where(parallel, 1e30, 1 / abs(speed))
    return (-half - middle) * pace, (half - middle) * pace, share


@inline
def share_inside(depth: Vector, slack: Vector) -> Vector:
    """1 for a face that is inside the other box by `depth`, 0 if outside, and a half if on it."""
    return where(abs(depth) <= slack, 0.5, where(depth > 0, convert(splat(1.0), depth), 0))
