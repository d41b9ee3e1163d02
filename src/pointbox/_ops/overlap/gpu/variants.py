"""The penalties of GIoU and DIoU in Triton. portable/variants.py has the method.

The IoU's kernels call these, and split the work as they do for it, with every pair as a near one.
"""

import triton
import triton.language as tl

from ..portable.gradient import TIE_FLOAT32, TIE_FLOAT64

_TIE_FLOAT32, _TIE_FLOAT64 = tl.constexpr(TIE_FLOAT32), tl.constexpr(TIE_FLOAT64)


@triton.jit
def tie_of(x):
    """The share of a size, or the angle, within which two things coincide in the type of `x`."""
    return tl.full((), _TIE_FLOAT64 if x.dtype == tl.float64 else _TIE_FLOAT32, x.dtype)


@triton.jit
def share_inside(depth, slack):
    """1 for a face that is inside the other box by `depth`, 0 if outside, and a half if on it."""
    return tl.where(tl.abs(depth) <= slack, 0.5, (depth > 0).to(depth.dtype))


@triton.jit
def both_solid(row_reach, column_reach):
    """Which of 32 boxes (axis 0) and 32 others (axis 1) are both there, finite and not empty."""
    return row_reach[:, None] + column_reach[None, :] >= 0


@triton.jit
def penalty(box, other, iou, MEASURE: tl.constexpr, VARIANT: tl.constexpr):
    """For turned boxes: the penalty, its slope by the IoU, and those by the columns of `box`."""
    if VARIANT == "giou":
        return _giou(box, other, iou, MEASURE)
    else:
        return _diou(box, other, MEASURE)


@triton.jit
def _giou(box, other, iou, MEASURE: tl.constexpr):
    dtype = box.x.dtype
    w, h, p, q = box.half_x, box.half_y, other.half_x, other.half_y
    dx = box.x.to(tl.float64) - other.x.to(tl.float64)
    dy = box.y.to(tl.float64) - other.y.to(tl.float64)
    x, y = (dx * box.cos + dy * box.sin).to(dtype), (dy * box.cos - dx * box.sin).to(dtype)
    u, v = (dx * other.cos + dy * other.sin).to(dtype), (dy * other.cos - dx * other.sin).to(dtype)
    c, s, c_rate, s_rate = _folded(
        (box.cos * other.cos + box.sin * other.sin).to(dtype),
        (box.sin * other.cos - box.cos * other.sin).to(dtype),
    )

    slack = tie_of(w) * ((w + h) + (p + q))
    lead_x, by_x, wide_x = _lead(x, w - (p * c + q * s), h, slack)
    lead_y, by_y, wide_y = _lead(y, h - (p * s + q * c), w, slack)
    lead_u, by_u, wide_u = _lead(u, (w * c + h * s) - p, q, slack)
    lead_v, by_v, wide_v = _lead(v, (w * s + h * c) - q, p, slack)
    hull = 2 * (w * h + p * q) + (h * lead_x + w * lead_y) + (q * lead_u + p * lead_v)
    by_c = (wide_u * w + wide_v * h) - (wide_x * p + wide_y * q)
    by_s = (wide_u * h + wide_v * w) - (wide_x * q + wide_y * p)

    tall, other_tall = 2 * box.half_z, 2 * other.half_z  # 1 from above, where z is 0
    height, by_z, by_dz = _span(box.z - other.z, box.half_z, other.half_z)
    sizes = 4 * (w * h * tall + p * q * other_tall)
    filled = sizes / ((1 + iou) * hull * height)
    across, up, own = filled / hull, filled / height, filled / sizes
    cos, sin = box.cos.to(dtype), box.sin.to(dtype)
    other_cos, other_sin = other.cos.to(dtype), other.sin.to(dtype)
    slopes = (
        across * ((by_x * cos - by_y * sin) + (by_u * other_cos - by_v * other_sin)),
        across * ((by_x * sin + by_y * cos) + (by_u * other_sin + by_v * other_cos)),
        up * by_z,
        across * (h + 0.5 * (lead_y + wide_x + wide_u * c + wide_v * s)) - own * 2 * h * tall,
        across * (w + 0.5 * (lead_x + wide_y + wide_u * s + wide_v * c)) - own * 2 * w * tall,
        0.5 * up * by_dz - own * 4 * w * h if MEASURE == "3d" else tl.zeros_like(w),
        across * ((by_x * y - by_y * x) + (by_c * c_rate + by_s * s_rate)),
    )
    return tl.maximum(1 - filled, 0), filled / (1 + iou), slopes


@triton.jit
def _diou(box, other, MEASURE: tl.constexpr):
    dtype = box.x.dtype
    w, h, p, q = box.half_x, box.half_y, other.half_x, other.half_y
    c, s, c_rate, s_rate = _folded(box.cos.to(dtype), box.sin.to(dtype))
    other_c, other_s = tl.abs(other.cos.to(dtype)), tl.abs(other.sin.to(dtype))
    dx, dy, dz = box.x - other.x, box.y - other.y, box.z - other.z
    span_x, by_x, wide_x = _span(dx, w * c + h * s, p * other_c + q * other_s)
    span_y, by_y, wide_y = _span(dy, w * s + h * c, p * other_s + q * other_c)
    span_z, by_z, wide_z = _span(dz, box.half_z, other.half_z)
    if MEASURE != "3d":
        span_z = tl.zeros_like(dz)
    scale = 1 / (span_x * span_x + span_y * span_y + span_z * span_z)
    value = (dx * dx + dy * dy + dz * dz) * scale
    pull_x, pull_y, pull_z = value * span_x, value * span_y, value * span_z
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
    return value, tl.zeros_like(value), slopes


@triton.jit
def _span(offset, reach, other_reach):
    """The length that two intervals span, and its slopes by `offset` and `reach`."""
    both = reach + other_reach
    lead, by_offset, by_reach = _lead(offset, reach - other_reach, 1.0, tie_of(both) * both)
    return both + lead, by_offset, 1 + by_reach


@triton.jit
def _lead(offset, excess, weight, slack):
    """The larger of two magnitudes, and `weight` times its slopes by each."""
    share = share_inside(tl.abs(offset) - tl.abs(excess), slack)
    by_offset, by_excess = share * _sign(offset, slack), (1 - share) * _sign(excess, slack)
    return tl.maximum(tl.abs(offset), tl.abs(excess)), weight * by_offset, weight * by_excess


@triton.jit
def _folded(cos, sin):
    """The magnitudes of a cosine and a sine, and their slopes by the angle."""
    tie = tie_of(cos)
    return tl.abs(cos), tl.abs(sin), -sin * _sign(cos, tie), cos * _sign(sin, tie)


@triton.jit
def _sign(value, slack):
    return 2 * share_inside(value, slack) - 1
