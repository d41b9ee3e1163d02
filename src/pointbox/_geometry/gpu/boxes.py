"""Boxes in Triton: points inside them, and their overlap.

docs/internals/algorithms.md has the method.
"""

import triton
import triton.language as tl

from ..._runtime.gpu.lanes import clamp, finite, lowest_bit, nan_like


@triton.jit
def load_box(row, present, MEASURE: tl.constexpr):
    """Read boxes as ``(x, y, z, half_x, half_y, half_z, yaw), reach, broken``.

    `reach` is the bounding circle's radius. It is NaN, so that nothing is near, for a box that is
    absent, empty or `broken`: not finite. z counts only if MEASURE is "3d", and yaw not if it is
    "normal".
    """
    x = tl.load(row, present, 0)
    y = tl.load(row + 1, present, 0)
    half_x = tl.load(row + 3, present, 0) * 0.5
    half_y = tl.load(row + 4, present, 0) * 0.5
    z = tl.zeros_like(x)
    half_z = z + 0.5
    yaw = z
    if MEASURE != "normal":
        yaw = tl.load(row + 6, present, 0)
    if MEASURE == "3d":
        z = tl.load(row + 2, present, 0)
        half_z = tl.load(row + 5, present, 0) * 0.5
    whole = finite(x) & finite(y) & finite(z) & finite(yaw)
    whole &= finite(half_x) & finite(half_y) & finite(half_z)
    solid = whole & (half_x > 0) & (half_y > 0) & (half_z > 0)
    reach = tl.where(solid, tl.sqrt(half_x * half_x + half_y * half_y), nan_like(x))
    return (x, y, z, half_x, half_y, half_z, tl.where(solid, yaw, 0)), reach, ~whole


@triton.jit
def turn(box):
    """The box with the cosine and sine of its yaw, in float64, in place of the yaw."""
    x, y, z, half_x, half_y, half_z, yaw = box
    yaw = yaw.to(tl.float64)
    return x, y, z, half_x, half_y, half_z, tl.cos(yaw), tl.sin(yaw)


@triton.jit
def load_container(row, present, margin):
    box, reach, _ = load_box(row, present, "3d")
    return as_container(box, reach, margin)


@triton.jit
def as_container(box, reach, margin):
    """Boxes for `holds`, grown by `margin`. One that can hold nothing has a NaN x."""
    x, y, z, half_x, half_y, half_z, cos, sin = turn(box)
    x = tl.where(reach == reach, x, reach)
    grow = tl.full((), margin, x.dtype)
    return x, y, z, half_x + grow, half_y + grow, half_z + grow, cos.to(x.dtype), sin.to(x.dtype)


@triton.jit
def localise(box, x, y, z):
    """Points in a box's own frame."""
    dx, dy = x - box[0], y - box[1]
    return dx * box[6] + dy * box[7], dy * box[6] - dx * box[7], z - box[2]


@triton.jit
def holds(box, x, y, z):
    x, y, z = localise(box, x, y, z)
    return (tl.abs(x) < box[3]) & (tl.abs(y) < box[4]) & (tl.abs(z) <= box[5])


@triton.jit
def circles_meet(rows, row_reach, columns, column_reach):
    """Which of 32 boxes (axis 0) have circles that meet those of 32 others (axis 1)."""
    dx = rows[0][:, None] - columns[0][None, :]
    dy = rows[1][:, None] - columns[1][None, :]
    reach = row_reach[:, None] + column_reach[None, :]
    return dx * dx + dy * dy <= reach * reach


@triton.jit
def words(table):
    """For each column of a 32 x 32 table, the set of its true rows."""
    return tl.sum(tl.where(table, 1 << tl.arange(0, 32)[:, None], 0), 0)


@triton.jit
def take_lowest(boxes, sets):
    """For each lane, the box in the lowest lane of its set, and that lane."""
    lane = lowest_bit(sets)
    return [tl.gather(field, lane, 0) for field in boxes], lane


@triton.jit
def measure(a, b, MEASURE: tl.constexpr):
    """The "area" of intersection of solid, turned boxes, or their "bev", "3d" or "normal" IoU."""
    size_a, size_b = 4 * a[3] * a[4], 4 * b[3] * b[4]
    if MEASURE == "normal":
        shared = _span(a[0] - b[0], a[3], b[3]) * _span(a[1] - b[1], a[4], b[4])
    else:
        shared = clamp(_intersection(a, b, size_b < size_a), 0, tl.minimum(size_a, size_b))
    if MEASURE == "3d":
        shared *= _span(a[2] - b[2], a[5], b[5])
        size_a *= 2 * a[5]
        size_b *= 2 * b[5]
    if MEASURE != "area":
        union = tl.maximum(size_a, size_b) + tl.maximum(tl.minimum(size_a, size_b) - shared, 0)
        ratio = shared / union if union.dtype == tl.float64 else tl.div_rn(shared, union)
        shared = tl.where(shared > 0, ratio, 0)
    return shared


@triton.jit
def _span(offset, half_a, half_b):
    """The length that two intervals share."""
    return clamp(half_a + half_b - tl.abs(offset), 0, 2 * tl.minimum(half_a, half_b))


@triton.jit
def _intersection(a, b, swap):
    """The area of the larger box within the smaller, which is `b` if `swap`."""
    # Only the change of frame needs float64: a long thin box magnifies its rounding errors.
    dtype = a[0].dtype
    dx, dy = b[0].to(tl.float64) - a[0].to(tl.float64), b[1].to(tl.float64) - a[1].to(tl.float64)
    frame_cos, frame_sin = tl.where(swap, b[6], a[6]), tl.where(swap, b[7], a[7])
    x = (dx * frame_cos + dy * frame_sin).to(dtype)
    y = (dy * frame_cos - dx * frame_sin).to(dtype)
    cos = (a[6] * b[6] + a[7] * b[7]).to(dtype)
    sin = (a[6] * b[7] - a[7] * b[6]).to(dtype)
    width, height = tl.where(swap, b[3], a[3]), tl.where(swap, b[4], a[4])
    half_x, half_y = tl.where(swap, a[3], b[3]), tl.where(swap, a[4], b[4])

    # Mirror the scene so that the other box heads up and to the right.
    y = tl.where((cos * sin < 0) != swap, -y, y)
    cos, sin = tl.maximum(tl.abs(cos), 1e-30), tl.maximum(tl.abs(sin), 1e-30)
    ux, uy, vx, vy = half_x * cos, half_x * sin, half_y * sin, half_y * cos

    # Boxes that an edge's normal separates, or that touch to within rounding, give exactly 0.
    snug = 1 - tl.full((), 7e-16 if dtype == tl.float64 else 4e-7, dtype)
    meet = (tl.abs(x) < (width + ux + vx) * snug) & (tl.abs(y) < (height + uy + vy) * snug)
    meet &= tl.abs(x * cos + y * sin) < (half_x + width * cos + height * sin) * snug
    meet &= tl.abs(y * cos - x * sin) < (half_y + width * sin + height * cos) * snug

    left, top, bottom, right = x - (ux + vx), x + (ux - vx), x - (ux - vx), x + (ux + vx)
    left_y, top_y, bottom_y = y - (uy - vy), y + (uy + vy), y - (uy + vy)
    tan, cot = sin / cos, cos / sin
    area = _under(left, left_y, top, tan, cot, width, height)
    area -= _under(top, -top_y, right, cot, tan, width, height)
    area += _under(left, -left_y, bottom, cot, tan, width, height)
    area -= _under(bottom, bottom_y, right, tan, cot, width, height)
    return tl.where(meet, area, 0)


@triton.jit
def _under(x, y, end, slope, run, width, height):
    """The signed area under an edge that rises from (x, y) until x is `end`, within the frame."""
    x0, x3 = clamp(x, -width, width), clamp(end, -width, width)
    x1, x2 = clamp(x - (height + y) * run, x0, x3), clamp(x + (height - y) * run, x0, x3)
    middle = clamp(y + ((x1 + x2) * 0.5 - x) * slope, -height, height)
    return height * ((x3 - x2) - (x1 - x0)) + middle * (x2 - x1)
