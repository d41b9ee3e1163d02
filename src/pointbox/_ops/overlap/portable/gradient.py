"""The gradient of box overlap in array code.

The intersection grows at the speed of each edge along its normal, times the length of that edge
inside the other box. An edge that lies on one of the other box's counts half, which is the mean of
the derivatives on either side. Differentiating the forward sum instead is wrong at equal yaws.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...._core.operator import Array
from ...._geometry.portable.overlap import PAIR_COST, measure_pairs
from ...._primitives.portable.arrays import chunks, clamp, namespace

# Edges count as parallel within this angle, and as coincident within this share of the boxes' size.
TIE_FLOAT32, TIE_FLOAT64 = 5e-7, 1e-12


def overlap_boxes_backward(
    upstream: Array,
    a: Array,
    b: Array,
    measure: str,
    aligned: bool,
    a_gradient: Array,
    b_gradient: Array,
) -> None:
    of_pairs = partial(gradients, namespace(a), measure=measure)
    sum_gradients(of_pairs, upstream, a, b, aligned, a_gradient, b_gradient)


def pairs_in(chunk: tuple[slice, ...], a: Array, b: Array) -> tuple[Array, Array]:
    """The boxes of a chunk of aligned pairs or of a table, which broadcast against each other."""
    if len(chunk) == 2:
        return a[chunk], b[chunk]
    scenes, rows, columns = chunk
    return a[scenes, rows, None], b[scenes, None, columns]


def sum_gradients(
    of_pairs: Callable[[Array, Array, Array], list[Array]],
    upstream: Array,
    a: Array,
    b: Array,
    aligned: bool,
    a_gradient: Array,
    b_gradient: Array,
) -> None:
    """Fill both gradients with the sums of ``of_pairs(upstream, a, b)``, a chunk at a time."""
    xp = namespace(a)
    a_gradient[...], b_gradient[...] = 0, 0
    for chunk in chunks(a, upstream.shape, 2 * PAIR_COST):
        of_a, of_b = of_pairs(upstream[chunk], *pairs_in(chunk, a, b))
        if aligned:
            a_gradient[chunk][..., :7], b_gradient[chunk][..., :7] = of_a, of_b
        else:
            scenes, rows, columns = chunk
            a_gradient[scenes, rows, :7] += xp.sum(of_a, axis=2)
            b_gradient[scenes, columns, :7] += xp.sum(of_b, axis=1)


def gradients(xp: Any, upstream: Array, a: Array, b: Array, measure: str) -> list[Array]:
    """Each pair's share of both gradients, ``(..., 7)``. Pairs that do not overlap have none."""
    area = measure_pairs(xp, a, b, "area")
    meet = (measure_pairs(xp, a, b, measure) if measure == "3d" else area) > 0
    return [
        xp.where(meet[..., None], upstream[..., None] * _slopes(xp, *pair, area, measure), 0.0)
        for pair in ((a, b), (b, a))
    ]


def _slopes(xp: Any, box: Array, other: Array, area: Array, measure: str) -> Array:
    """The measure's derivatives by the columns of `box`, where it overlaps `other` in `area`."""
    tie = TIE_FLOAT64 if box.dtype == xp.float64 else TIE_FLOAT32
    w, h, p, q = box[..., 3] * 0.5, box[..., 4] * 0.5, other[..., 3] * 0.5, other[..., 4] * 0.5
    cos, sin = xp.cos(box[..., 6]), xp.sin(box[..., 6])
    frame_cos, frame_sin = xp.cos(other[..., 6]), xp.sin(other[..., 6])

    # The centre and heading of `box` in the frame of `other`, which is [-p, p] x [-q, q] there.
    dx, dy = box[..., 0] - other[..., 0], box[..., 1] - other[..., 1]
    x, y = dx * frame_cos + dy * frame_sin, dy * frame_cos - dx * frame_sin
    c, s = cos * frame_cos + sin * frame_sin, sin * frame_cos - cos * frame_sin
    slack = tie * ((w + h) + (p + q))

    def edge(normal_x: Array, normal_y: Array, distance: Array, half: Array) -> tuple[Array, Array]:
        """The length of an edge that is inside `other`, and the area that it sweeps in turning."""
        x0, x1, x_share = _slab(xp, x + distance * normal_x, -normal_y, p, tie, slack)
        y0, y1, y_share = _slab(xp, y + distance * normal_y, normal_x, q, tie, slack)
        start = clamp(xp, xp.maximum(x0, y0), -half, half)
        end = clamp(xp, xp.minimum(x1, y1), start, half)
        length = (end - start) * x_share * y_share
        return length, length * (start + end) * -0.5

    (front, left, rear, right), swept = zip(
        edge(c, s, w, h), edge(-s, c, h, w), edge(-c, -s, w, h), edge(s, -c, h, w), strict=True
    )
    along, across, zero = front - rear, left - right, xp.zeros_like(area)
    slopes = [along * cos - across * sin, along * sin + across * cos, zero]
    slopes += [(front + rear) * 0.5, (left + right) * 0.5, zero, sum(swept)]
    if measure == "area":
        return xp.stack(slopes, axis=-1)

    shared, size, other_size = area, 4 * w * h, 4 * p * q
    growth = [2 * h, 2 * w, zero]  # of the box's own size, by dx, dy and dz
    if measure == "3d":
        tall, other_tall, rise = box[..., 5], other[..., 5], box[..., 2] - other[..., 2]
        height = xp.minimum((tall + other_tall) * 0.5 - abs(rise), xp.minimum(tall, other_tall))
        room, slack = (other_tall - tall) * 0.5, tie * (tall + other_tall)
        top, bottom = share_inside(xp, room - rise, slack), share_inside(xp, room + rise, slack)
        slopes = [slope * height for slope in slopes]
        slopes[2], slopes[5] = area * (top - bottom), area * (top + bottom) * 0.5
        growth = [2 * h * tall, 2 * w * tall, size]
        shared, size, other_size = area * height, size * tall, other_size * other_tall
    union = size + other_size - shared
    iou = shared / union
    slopes = [slope * (1 + iou) for slope in slopes]
    slopes[3:6] = [slope - iou * own for slope, own in zip(slopes[3:6], growth, strict=True)]
    return xp.stack(slopes, axis=-1) / union[..., None]


def _slab(
    xp: Any, middle: Array, speed: Array, half: Array, tie: float, slack: Array
) -> tuple[Array, Array, Array]:
    """From which t to which ``middle + t * speed`` is within ±`half`, and how much that counts."""
    parallel = abs(speed) < tie
    share = xp.where(parallel, share_inside(xp, half - abs(middle), slack), 1.0)
    middle = xp.where(parallel, 0.0, xp.where(speed < 0, -middle, middle))
    speed = xp.where(parallel, 1e-30, abs(speed))
    return (-half - middle) / speed, (half - middle) / speed, share


def share_inside(xp: Any, depth: Array, slack: Array) -> Array:
    """1 for a face that is inside the other box by `depth`, 0 if outside, and a half if on it."""
    return xp.where(abs(depth) <= slack, 0.5, xp.astype(depth > 0, depth.dtype))
