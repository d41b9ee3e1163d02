"""The overlap of rotated boxes, with no polygons.

In the frame of the smaller box, that box is an upright rectangle. The intersection is the area
between the other box's upper and lower edges, once x and y are clamped to the rectangle. That is
continuous in the boxes, so identical and nearly parallel pairs need no special case.
"""

from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import all_finite, at_least, clamp

PAIR_COST = 8
"""What to tell `chunks` that a pair costs, since many temporaries are alive at once."""

_LEAST_TURN = 1e-30  # keeps the slope of every edge finite and above zero


def measure_pairs(xp: Any, a: Array, b: Array, measure: str) -> Array:
    """The ``"area"``, ``"bev"`` IoU or ``"3d"`` IoU of boxes that broadcast against each other."""
    size_a, size_b = size_of(xp, a, measure), size_of(xp, b, measure)
    shared = _shared_area(xp, a, b)
    if measure == "3d":
        height = (a[..., 5] + b[..., 5]) * 0.5 - abs(a[..., 2] - b[..., 2])
        shared = shared * at_least(xp, xp.minimum(height, xp.minimum(a[..., 5], b[..., 5])), 0.0)
    # The smaller size is 0 for an empty box and NaN for a non-finite one, and `minimum` keeps both.
    smaller = xp.minimum(size_a, size_b)
    shared = xp.minimum(xp.where(shared > 0, shared, 0.0), smaller)
    if measure == "area":
        return shared
    union = xp.maximum(size_a, size_b) + (smaller - shared)
    return shared / xp.where(union > 0, union, 1.0)


def size_of(xp: Any, boxes: Array, measure: str) -> Array:
    """Area or volume: 0 for an empty box, and NaN for a non-finite one."""
    sides = at_least(xp, boxes[..., 3:6], 0.0)
    size = sides[..., 0] * sides[..., 1]
    finite = all_finite(xp, boxes[..., :2]) & all_finite(xp, boxes[..., 3:5])
    if measure == "3d":
        size, finite = size * sides[..., 2], all_finite(xp, boxes[..., :6])
    return xp.where(finite & xp.isfinite(boxes[..., 6]), abs(size), xp.nan)


def _shared_area(xp: Any, a: Array, b: Array) -> Array:
    """The intersection seen from above, for finite boxes that are not empty."""
    swap = a[..., 3] * a[..., 4] > b[..., 3] * b[..., 4]

    def smaller_first(of_a: Array, of_b: Array) -> tuple[Array, Array]:
        return xp.where(swap, of_b, of_a), xp.where(swap, of_a, of_b)

    # The smaller box is [-w, w] x [-h, h]. The larger has half sides p and q and its centre at
    # (x, y), or opposite that after a swap, which gives the same area.
    w, p = smaller_first(a[..., 3] * 0.5, b[..., 3] * 0.5)
    h, q = smaller_first(a[..., 4] * 0.5, b[..., 4] * 0.5)
    frame_cos = xp.where(swap, xp.cos(b[..., 6]), xp.cos(a[..., 6]))
    frame_sin = xp.where(swap, xp.sin(b[..., 6]), xp.sin(a[..., 6]))
    dx, dy = b[..., 0] - a[..., 0], b[..., 1] - a[..., 1]
    x, y = dx * frame_cos + dy * frame_sin, dy * frame_cos - dx * frame_sin

    # Mirror the plane so that the larger box is turned by 0 to 90 degrees.
    cos, sin = turn_between(xp, *smaller_first(a[..., 6], b[..., 6]))
    y = xp.where((cos < 0) != (sin < 0), -y, y)
    cos, sin = at_least(xp, abs(cos), _LEAST_TURN), at_least(xp, abs(sin), _LEAST_TURN)

    # Its leftmost, highest, lowest and rightmost corners then always come in the same order.
    pc, ps, qc, qs = p * cos, p * sin, q * cos, q * sin
    corners = (x - (pc + qs), x + (pc - qs), x - (pc - qs), x + (pc + qs))
    left, top, bottom, right = (clamp(xp, corner, -w, w) for corner in corners)
    rise, fall = sin / cos, cos / sin
    area = (  # negating y makes a falling edge rise
        _area_under(xp, left, top, x - qs, y + qc, rise, h)
        - _area_under(xp, bottom, right, x + qs, y - qc, rise, h)
    ) + (
        _area_under(xp, left, bottom, x - pc, ps - y, fall, h)
        - _area_under(xp, top, right, x + pc, -ps - y, fall, h)
    )

    # That sum leaves rounding errors where the answer is exactly 0, so look for an edge normal
    # that separates the boxes. Shrinking one by the errors of x and y catches those that touch.
    error = 1.5 * float(xp.finfo(a.dtype).eps)
    w = w - error * (abs(dx * frame_cos) + abs(dy * frame_sin) + 2 * abs(x))
    h = h - error * (abs(dy * frame_cos) + abs(dx * frame_sin) + 2 * abs(y))
    meet = (
        (abs(x) < w + (pc + qs))
        & (abs(y) < h + (ps + qc))
        & (abs(x * cos + y * sin) < p + (w * cos + h * sin))
        & (abs(y * cos - x * sin) < q + (w * sin + h * cos))
    )
    return xp.where(meet, area, 0.0)


def turn_between(xp: Any, start: Array, end: Array) -> tuple[Array, Array]:
    """The cosine and sine of ``end - start``, with the digits that subtracting would round off.

    Thin boxes whose yaws differ by about pi, or by many turns, need them. This is Knuth's two-sum.
    """
    angle = end - start
    taken = end - angle
    rest = (end - (angle + taken)) + (taken - start)
    cos, sin, rest_cos, rest_sin = xp.cos(angle), xp.sin(angle), xp.cos(rest), xp.sin(rest)
    return cos * rest_cos - sin * rest_sin, sin * rest_cos + cos * rest_sin


def _area_under(
    xp: Any, start: Array, end: Array, x: Array, y: Array, slope: Array, h: Array
) -> Array:
    """The integral from `start` to `end` of the rising line through (x, y), clamped to [-h, h]."""
    floor = -h
    enters = clamp(xp, x + (floor - y) / slope, start, end)
    leaves = clamp(xp, x + (h - y) / slope, start, end)
    middle = clamp(xp, y + ((enters + leaves) * 0.5 - x) * slope, floor, h)
    return h * ((end - leaves) - (enters - start)) + (leaves - enters) * middle
