"""GIoU and DIoU, and their gradients, in array code. Each is the IoU less a penalty.

Along any axis two boxes together span their two reaches plus a lead: the distance between their
centres, or the difference of their reaches if that is more. The area of their convex hull is the
mean of their areas plus, for each of their four axes, that lead times the half side across it.
So no polygon is built. Where two terms tie, each takes half of the gradient.
"""

from typing import Any

from ...._core.operator import Array
from ...._geometry.portable.overlap import PAIR_COST, measure_pairs, size_of, turn_between
from ...._primitives.portable.arrays import chunks, namespace
from .gradient import TIE_FLOAT32, TIE_FLOAT64, gradients, pairs_in, share_inside, sum_gradients


def overlap_variant(
    a: Array, b: Array, measure: str, aligned: bool, variant: str, result: Array
) -> None:
    xp = namespace(a)
    for chunk in chunks(a, result.shape, 2 * PAIR_COST):
        result[chunk] = measure_variant(xp, *pairs_in(chunk, a, b), measure, variant)


def measure_variant(xp: Any, a: Array, b: Array, measure: str, variant: str) -> Array:
    """The ``"giou"`` or ``"diou"`` of boxes that broadcast against each other."""
    iou = measure_pairs(xp, a, b, measure)
    value = iou - _PENALTIES[variant](xp, a, b, iou, measure)[0]
    return xp.where(_solid(xp, a, b, measure), value, iou - 1)


def overlap_variant_backward(
    upstream: Array,
    a: Array,
    b: Array,
    measure: str,
    aligned: bool,
    variant: str,
    a_gradient: Array,
    b_gradient: Array,
) -> None:
    xp = namespace(a)

    def of_pairs(weight: Array, a: Array, b: Array) -> list[Array]:
        iou, solid = measure_pairs(xp, a, b, measure), _solid(xp, a, b, measure)[..., None]
        _, by_iou, by_a = _PENALTIES[variant](xp, a, b, iou, measure)
        by_b = _PENALTIES[variant](xp, b, a, iou, measure)[2]
        through_iou = gradients(xp, weight * (1 - by_iou), a, b, measure)
        return [
            xp.where(solid, part - weight[..., None] * xp.stack(slopes, axis=-1), 0.0)
            for part, slopes in zip(through_iou, (by_a, by_b), strict=True)
        ]

    sum_gradients(of_pairs, upstream, a, b, aligned, a_gradient, b_gradient)


def _solid(xp: Any, a: Array, b: Array, measure: str) -> Array:
    return (size_of(xp, a, measure) > 0) & (size_of(xp, b, measure) > 0)


def _giou(xp: Any, box: Array, other: Array, iou: Array, measure: str) -> tuple[Array, ...]:
    """The share of the hull that both leave empty, and its slopes by `iou` and `box`'s columns."""
    w, h, p, q = box[..., 3] * 0.5, box[..., 4] * 0.5, other[..., 3] * 0.5, other[..., 4] * 0.5
    cos, sin = xp.cos(box[..., 6]), xp.sin(box[..., 6])
    other_cos, other_sin = xp.cos(other[..., 6]), xp.sin(other[..., 6])
    dx, dy = box[..., 0] - other[..., 0], box[..., 1] - other[..., 1]
    x, y = dx * cos + dy * sin, dy * cos - dx * sin
    u, v = dx * other_cos + dy * other_sin, dy * other_cos - dx * other_sin
    c, s, c_rate, s_rate = _folded(xp, *turn_between(xp, other[..., 6], box[..., 6]))

    extent = (w + h) + (p + q)
    lead_x, by_x, wide_x = _lead(xp, x, w - (p * c + q * s), h, extent)
    lead_y, by_y, wide_y = _lead(xp, y, h - (p * s + q * c), w, extent)
    lead_u, by_u, wide_u = _lead(xp, u, (w * c + h * s) - p, q, extent)
    lead_v, by_v, wide_v = _lead(xp, v, (w * s + h * c) - q, p, extent)
    hull = 2 * (w * h + p * q) + (h * lead_x + w * lead_y) + (q * lead_u + p * lead_v)
    by_c = (wide_u * w + wide_v * h) - (wide_x * p + wide_y * q)
    by_s = (wide_u * h + wide_v * w) - (wide_x * q + wide_y * p)

    tall = other_tall = height = 1.0
    by_z = by_dz = xp.zeros_like(iou)
    if measure == "3d":
        tall, other_tall = box[..., 5], other[..., 5]
        rise = box[..., 2] - other[..., 2]
        height, by_z, by_reach = _span(xp, rise, tall * 0.5, other_tall * 0.5)
    sizes = 4 * (w * h * tall + p * q * other_tall)
    if measure == "3d":
        by_z, by_dz = by_z / height, by_reach * 0.5 / height - 4 * w * h / sizes
    filled = sizes / ((1 + iou) * hull * height)
    rates = [  # of the logarithm of the hull over the sizes
        ((by_x * cos - by_y * sin) + (by_u * other_cos - by_v * other_sin)) / hull,
        ((by_x * sin + by_y * cos) + (by_u * other_sin + by_v * other_cos)) / hull,
        by_z,
        (h + 0.5 * (lead_y + wide_x + wide_u * c + wide_v * s)) / hull - 2 * h * tall / sizes,
        (w + 0.5 * (lead_x + wide_y + wide_u * s + wide_v * c)) / hull - 2 * w * tall / sizes,
        by_dz,
        ((by_x * y - by_y * x) + (by_c * c_rate + by_s * s_rate)) / hull,
    ]
    return xp.where(filled < 1, 1 - filled, 0.0), filled / (1 + iou), [filled * r for r in rates]


def _diou(xp: Any, box: Array, other: Array, iou: Array, measure: str) -> tuple[Array, ...]:
    """As `_giou`, for the squared distance of the centres over the squared diagonal around both."""
    w, h, p, q = box[..., 3] * 0.5, box[..., 4] * 0.5, other[..., 3] * 0.5, other[..., 4] * 0.5
    c, s, c_rate, s_rate = _folded(xp, xp.cos(box[..., 6]), xp.sin(box[..., 6]))
    other_c, other_s = abs(xp.cos(other[..., 6])), abs(xp.sin(other[..., 6]))
    dx, dy = box[..., 0] - other[..., 0], box[..., 1] - other[..., 1]
    span_x, by_x, wide_x = _span(xp, dx, w * c + h * s, p * other_c + q * other_s)
    span_y, by_y, wide_y = _span(xp, dy, w * s + h * c, p * other_s + q * other_c)
    dz = span_z = by_z = wide_z = xp.zeros_like(iou)
    if measure == "3d":
        dz = box[..., 2] - other[..., 2]
        span_z, by_z, wide_z = _span(xp, dz, box[..., 5] * 0.5, other[..., 5] * 0.5)
    diagonal = span_x * span_x + span_y * span_y + span_z * span_z
    penalty = (dx * dx + dy * dy + dz * dz) / diagonal
    pull_x, pull_y, pull_z = penalty * span_x, penalty * span_y, penalty * span_z
    wide_x, wide_y = pull_x * wide_x, pull_y * wide_y
    slopes = [
        2 * (dx - pull_x * by_x),
        2 * (dy - pull_y * by_y),
        2 * (dz - pull_z * by_z),
        -(wide_x * c + wide_y * s),
        -(wide_x * s + wide_y * c),
        -pull_z * wide_z,
        -2 * (wide_x * (w * c_rate + h * s_rate) + wide_y * (w * s_rate + h * c_rate)),
    ]
    return penalty, 0.0, [slope / diagonal for slope in slopes]


_PENALTIES = {"giou": _giou, "diou": _diou}


def _span(xp: Any, offset: Array, reach: Array, other_reach: Array) -> tuple[Array, Array, Array]:
    """The length that two intervals span, and its slopes by `offset` and `reach`."""
    lead, by_offset, by_reach = _lead(xp, offset, reach - other_reach, 1.0, reach + other_reach)
    return reach + other_reach + lead, by_offset, 1 + by_reach


def _lead(
    xp: Any, offset: Array, excess: Array, weight: Array, extent: Array
) -> tuple[Array, Array, Array]:
    """The larger of two magnitudes, and `weight` times its slopes by each."""
    slack = _tie(xp, offset) * extent
    share = share_inside(xp, abs(offset) - abs(excess), slack)
    by_offset, by_excess = share * _sign(xp, offset, slack), (1 - share) * _sign(xp, excess, slack)
    return xp.maximum(abs(offset), abs(excess)), weight * by_offset, weight * by_excess


def _folded(xp: Any, cos: Array, sin: Array) -> tuple[Array, Array, Array, Array]:
    """The magnitudes of a cosine and a sine, and their slopes by the angle."""
    tie = _tie(xp, cos)
    return abs(cos), abs(sin), -sin * _sign(xp, cos, tie), cos * _sign(xp, sin, tie)


def _sign(xp: Any, value: Array, slack: Array) -> Array:
    return 2 * share_inside(xp, value, slack) - 1


def _tie(xp: Any, like: Array) -> float:
    return TIE_FLOAT64 if like.dtype == xp.float64 else TIE_FLOAT32
