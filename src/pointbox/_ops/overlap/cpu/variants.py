"""GIoU and DIoU, and their gradients, on a CPU. portable/variants.py has the method.

The IoU's own kernels do their part first, since they skip the pairs that are apart. Then a lane
owns a box, and passes over the other set. A job is a vector of boxes, or in a table of values a
band of rows. Penalties are computed in float64.
"""

from typing import Any

import numpy as np

from ...._core.operator import Array
from ...._geometry.cpu.boxes import (
    COS,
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
    repeat_frame,
)
from ...._runtime.cpu import simd
from ...._runtime.cpu.jit import Strided, inline, kernel
from ...._runtime.cpu.simd import LANES, Vector, convert, load, maximum, splat, store, where
from ...._runtime.cpu.threads import spread, threads_for
from ..portable.gradient import TIE_FLOAT32, TIE_FLOAT64
from .gradient import frames_of, overlap_boxes_backward, share_inside

_BAND = 32  # rows of a table that share the gathering of its columns


def subtract_penalties(
    a: Array, b: Array, measure: str, aligned: bool, variant: str, iou: Array
) -> None:
    """Turn the IoUs of `a` and `b` into the variant's values."""
    kind, table = MEASURES[measure], iou[:, None] if aligned else iou
    frames = frames_of(a, kind)[0], frames_of(b, kind)[0]

    def work(counter: Array) -> None:
        lanes, values = np.empty(LANES, np.int32), np.zeros(LANES, a.dtype)
        _subtract(counter, *frames, kind, aligned, variant == "giou", lanes, values, table)

    spread(work, threads_for(len(table) * -(-table.shape[1] // _BAND), 3 * table.size))


def write_gradients(
    upstream: Array,
    a: Array,
    b: Array,
    measure: str,
    aligned: bool,
    variant: str,
    iou: Array,
    a_gradient: Array,
    b_gradient: Array,
) -> None:
    """The variant's gradients, given the IoUs."""
    kind, tie = MEASURES[measure], TIE_FLOAT64 if a.dtype == np.float64 else TIE_FLOAT32
    frames_a, frames_b = frames_of(a, kind)[0], frames_of(b, kind)[0]
    options = kind, aligned, variant == "giou", tie
    weights = np.empty_like(iou)  # what reaches the IoUs

    def side(tables: list[Array], mine: Array, theirs: Array, weights: Array) -> Array:
        sums = np.empty((*mine.shape[:2], 7))

        def work(counter: Array) -> None:
            scratch = np.empty(LANES, np.int32), np.zeros((10, LANES))
            _sum(counter, tables[0], tables[1], mine, theirs, *options, *scratch, weights, sums)

        spread(work, threads_for(len(mine) * -(-mine.shape[1] // LANES), 8 * iou.size))
        return sums

    *tables, table = (t[..., None] if aligned else t for t in (upstream, iou, weights))
    of_a = side(tables, frames_a, frames_b, table)
    turned = [t if aligned else t.swapaxes(1, 2) for t in tables]
    of_b = side(turned, frames_b, frames_a, np.empty((0, 0, 0), a.dtype))
    overlap_boxes_backward(weights, a, b, measure, aligned, a_gradient, b_gradient)
    a_gradient[..., :7] -= of_a
    b_gradient[..., :7] -= of_b


@kernel
def _subtract(
    counter: Array,
    frames_a: Array,
    frames_b: Array,
    measure: int,
    aligned: bool,
    giou: bool,
    lanes: Array,
    values: Array,
    table: Array,
) -> None:
    """Aligned pairs come as a table of one row."""
    batch, rows, columns = table.shape
    bands = -(-rows // _BAND)
    while True:
        job = simd.next_job(counter)
        if job >= batch * bands:
            return
        scene, top = job // bands, job % bands * _BAND
        for left in range(0, columns, LANES):
            count = _list_lanes(lanes, left, columns)
            box = gather_frames(frames_b[scene], lanes, 0, measure)
            for row in range(top, min(top + _BAND, rows)):
                other = _others(frames_a[scene], row, lanes, aligned, measure)
                out, at = (table[scene, row], left) if count == LANES else (values, 0)
                if count < LANES:
                    simd.copy(values, 0, table, (scene, row, left), count)
                iou = convert(load(out, at), box[X])
                penalty = _penalty(box, other, iou, measure, giou, 0.0)[0]
                store(out, at, convert(iou - where(_solid(box, other), penalty, 1), out))
                if count < LANES:
                    simd.copy(table, (scene, row, left), values, 0, count)


@kernel
def _sum(
    counter: Array,
    upstream: Strided,
    ious: Strided,
    frames: Array,
    other_frames: Array,
    measure: int,
    aligned: bool,
    giou: bool,
    tie: float,
    lanes: Array,
    scratch: Array,
    weights: Array,
    sums: Array,
) -> None:
    """Sum the penalties' slopes for each box, and fill `weights` unless it is empty.

    `scratch` has a row for each sum, and for a column of `upstream`, `ious` and `weights`.
    """
    batch, rows, columns = upstream.shape
    vectors = -(-rows // LANES)
    while True:
        job = simd.next_job(counter)
        if job >= batch * vectors:
            return
        scene, top = job // vectors, job % vectors * LANES
        count = _list_lanes(lanes, top, rows)
        box = gather_frames(frames[scene], lanes, 0, measure)
        simd.clear(scratch, (0, 0), 7 * LANES)
        for column in range(columns):
            other = _others(other_frames[scene], column, lanes, aligned, measure)
            for lane in range(count):
                scratch[7, lane] = upstream[scene, top + lane, column]
                scratch[8, lane] = ious[scene, top + lane, column]
            weight, solid = load(scratch, (7, 0)), _solid(box, other)
            _, by_iou, slopes = _penalty(box, other, load(scratch, (8, 0)), measure, giou, tie)
            for at, slope in enumerate(slopes):
                store(scratch, (at, 0), load(scratch, (at, 0)) + where(solid, weight * slope, 0))
            store(scratch, (9, 0), where(solid, weight * (1 - by_iou), 0))
            for lane in range(count if len(weights) else 0):
                weights[scene, top + lane, column] = scratch[9, lane]
        for lane in range(count):
            for at in range(7):
                sums[scene, top + lane, at] = scratch[at, lane]


@inline
def _list_lanes(lanes: Array, first: int, size: int) -> int:
    """List a vector of boxes from `first` on, filled up with the last one. Gives how many count."""
    for lane in range(LANES):
        lanes[lane] = min(first + lane, size - 1)
    return min(LANES, size - first)


@inline
def _others(frames: Array, row: int, lanes: Array, aligned: bool, measure: int) -> Any:
    return gather_frames(frames, lanes, 0, measure) if aligned else repeat_frame(frames, row)


@inline
def _solid(box: Any, other: Any) -> Vector:
    return (box[HALF_X] > 0) & (other[HALF_X] > 0)


@inline
def _penalty(box: Any, other: Any, iou: Vector, measure: int, giou: bool, tie: float) -> Any:
    """The penalty, its slope by the IoU, and its slopes by the columns of `box`."""
    return _giou(box, other, iou, measure, tie) if giou else _diou(box, other, measure, tie)


@inline
def _giou(box: Any, other: Any, iou: Vector, measure: int, tie: float) -> Any:
    w, h, p, q = box[HALF_X], box[HALF_Y], other[HALF_X], other[HALF_Y]
    cos, sin, other_cos, other_sin = box[COS], box[SIN], other[COS], other[SIN]
    dx, dy = box[X] - other[X], box[Y] - other[Y]
    x, y = dx * cos + dy * sin, dy * cos - dx * sin
    u, v = dx * other_cos + dy * other_sin, dy * other_cos - dx * other_sin
    c, s, c_rate, s_rate = _folded(
        cos * other_cos + sin * other_sin, sin * other_cos - cos * other_sin, tie
    )

    slack = tie * ((w + h) + (p + q))
    lead_x, by_x, wide_x = _lead(x, w - (p * c + q * s), h, slack)
    lead_y, by_y, wide_y = _lead(y, h - (p * s + q * c), w, slack)
    lead_u, by_u, wide_u = _lead(u, (w * c + h * s) - p, q, slack)
    lead_v, by_v, wide_v = _lead(v, (w * s + h * c) - q, p, slack)
    hull = 2 * (w * h + p * q) + (h * lead_x + w * lead_y) + (q * lead_u + p * lead_v)
    by_c = (wide_u * w + wide_v * h) - (wide_x * p + wide_y * q)
    by_s = (wide_u * h + wide_v * w) - (wide_x * q + wide_y * p)

    tall = other_tall = height = splat(1.0)
    by_z = by_dz = splat(0.0)
    if measure == VOLUME:
        tall, other_tall = 2 * box[HALF_Z], 2 * other[HALF_Z]
        height, by_z, by_dz = _span(box[Z] - other[Z], box[HALF_Z], other[HALF_Z], tie)
    sizes = 4 * (w * h * tall + p * q * other_tall)
    filled = sizes / ((1 + iou) * hull * height)
    across, own = filled / hull, filled / sizes
    if measure == VOLUME:
        by_z, by_dz = by_z * (filled / height), 0.5 * by_dz * (filled / height) - own * 4 * w * h
    slopes = (
        across * ((by_x * cos - by_y * sin) + (by_u * other_cos - by_v * other_sin)),
        across * ((by_x * sin + by_y * cos) + (by_u * other_sin + by_v * other_cos)),
        by_z,
        across * (h + 0.5 * (lead_y + wide_x + wide_u * c + wide_v * s)) - own * 2 * h * tall,
        across * (w + 0.5 * (lead_x + wide_y + wide_u * s + wide_v * c)) - own * 2 * w * tall,
        by_dz,
        across * ((by_x * y - by_y * x) + (by_c * c_rate + by_s * s_rate)),
    )
    return maximum(1 - filled, 0), filled / (1 + iou), slopes


@inline
def _diou(box: Any, other: Any, measure: int, tie: float) -> Any:
    w, h, p, q = box[HALF_X], box[HALF_Y], other[HALF_X], other[HALF_Y]
    c, s, c_rate, s_rate = _folded(box[COS], box[SIN], tie)
    other_c, other_s = abs(other[COS]), abs(other[SIN])
    dx, dy = box[X] - other[X], box[Y] - other[Y]
    span_x, by_x, wide_x = _span(dx, w * c + h * s, p * other_c + q * other_s, tie)
    span_y, by_y, wide_y = _span(dy, w * s + h * c, p * other_s + q * other_c, tie)
    dz = span_z = by_z = wide_z = splat(0.0)
    if measure == VOLUME:
        dz = box[Z] - other[Z]
        span_z, by_z, wide_z = _span(dz, box[HALF_Z], other[HALF_Z], tie)
    scale = 1 / (span_x * span_x + span_y * span_y + span_z * span_z)
    penalty = (dx * dx + dy * dy + dz * dz) * scale
    pull_x, pull_y, pull_z = penalty * span_x, penalty * span_y, penalty * span_z
    wide_x, wide_y = pull_x * wide_x, pull_y * wide_y
    slopes = (
        2 * scale * (dx - pull_x * by_x),
        2 * scale * (dy - pull_y * by_y),
        2 * scale * (dz - pull_z * by_z),
        -scale * (wide_x * c + wide_y * s),
        -scale * (wide_x * s + wide_y * c),
        -scale * pull_z * wide_z,
        -2 * scale * (wide_x * (w * c_rate + h * s_rate) + wide_y * (w * s_rate + h * c_rate)),
    )
    return penalty, splat(0.0), slopes


@inline
def _span(offset: Vector, reach: Vector, other_reach: Vector, tie: float) -> Any:
    """The length that two intervals span, and its slopes by `offset` and `reach`."""
    both = reach + other_reach
    lead, by_offset, by_reach = _lead(offset, reach - other_reach, splat(1.0), tie * both)
    return both + lead, by_offset, 1 + by_reach


@inline
def _lead(offset: Vector, excess: Vector, weight: Vector, slack: Vector) -> Any:
    """The larger of two magnitudes, and `weight` times its slopes by each."""
    share = share_inside(abs(offset) - abs(excess), slack)
    by_offset, by_excess = share * _sign(offset, slack), (1 - share) * _sign(excess, slack)
    return maximum(abs(offset), abs(excess)), weight * by_offset, weight * by_excess


@inline
def _folded(cos: Vector, sin: Vector, tie: float) -> Any:
    """The magnitudes of a cosine and a sine, and their slopes by the angle."""
    return abs(cos), abs(sin), -sin * _sign(cos, splat(tie)), cos * _sign(sin, splat(tie))


@inline
def _sign(value: Vector, slack: Vector) -> Vector:
    return 2 * share_inside(value, slack) - 1
