"""Boxes in Triton: points inside them, and their overlap.

docs/internals/algorithms.md has the method.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ..._runtime.gpu.lanes import clamp, finite, lowest_bit, nan_like


class Box(NamedTuple):
    """Centres, half sizes and headings."""

    x: Any
    y: Any
    z: Any
    half_x: Any
    half_y: Any
    half_z: Any
    yaw: Any


class TurnedBox(NamedTuple):
    """A `Box` with the cosine and sine of its yaw."""

    x: Any
    y: Any
    z: Any
    half_x: Any
    half_y: Any
    half_z: Any
    cos: Any
    sin: Any


@triton.jit
def load_box(row, present, MEASURE: tl.constexpr):
    """Read boxes as ``box, reach, broken``.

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
    return Box(x, y, z, half_x, half_y, half_z, tl.where(solid, yaw, 0)), reach, ~whole


@triton.jit
def turn(box):
    """A `TurnedBox`, whose cosine and sine are in float64."""
    x, y, z, half_x, half_y, half_z, yaw = box
    yaw = yaw.to(tl.float64)
    return TurnedBox(x, y, z, half_x, half_y, half_z, tl.cos(yaw), tl.sin(yaw))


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
    return TurnedBox(
        x, y, z, half_x + grow, half_y + grow, half_z + grow, cos.to(x.dtype), sin.to(x.dtype)
    )


@triton.jit
def localise(box, x, y, z):
    """Points in a box's own frame."""
    dx, dy = x - box.x, y - box.y
    return dx * box.cos + dy * box.sin, dy * box.cos - dx * box.sin, z - box.z


@triton.jit
def holds(box, x, y, z):
    x, y, z = localise(box, x, y, z)
    return (tl.abs(x) < box.half_x) & (tl.abs(y) < box.half_y) & (tl.abs(z) <= box.half_z)


@triton.jit
def meets(box, bounds):
    """Whether a container may hold points within these lowest and highest x, y and z."""
    cos, sin = tl.abs(box.cos) + 1e-5, tl.abs(box.sin) + 1e-5  # more than the rounding of `holds`
    dx, dy = box.half_x * cos + box.half_y * sin, box.half_x * sin + box.half_y * cos
    near = (bounds[0] - box.x <= dx) & (box.x - bounds[3] <= dx)
    near &= (bounds[1] - box.y <= dy) & (box.y - bounds[4] <= dy)
    return near & (bounds[2] - box.z <= box.half_z) & (box.z - bounds[5] <= box.half_z)


@triton.jit
def circles_meet(rows, row_reach, columns, column_reach):
    """Which of 32 boxes (axis 0) have circles that meet those of 32 others (axis 1)."""
    dx = rows.x[:, None] - columns.x[None, :]
    dy = rows.y[:, None] - columns.y[None, :]
    reach = row_reach[:, None] + column_reach[None, :]
    return dx * dx + dy * dy <= reach * reach


@triton.jit
def words(table):
    """For each column of a 32 x 32 table, the set of its true rows."""
    return tl.sum(tl.where(table, 1 << tl.arange(0, 32)[:, None], 0), 0)


@triton.jit
def take_lowest(boxes, sets):
    """For each lane, the turned box in the lowest lane of its set, and that lane."""
    lane = lowest_bit(sets)
    return take(boxes, lane), lane


@triton.jit
def take(boxes, lane):
    """For each lane, the turned box in another."""
    return TurnedBox(
        tl.gather(boxes.x, lane, 0),
        tl.gather(boxes.y, lane, 0),
        tl.gather(boxes.z, lane, 0),
        tl.gather(boxes.half_x, lane, 0),
        tl.gather(boxes.half_y, lane, 0),
        tl.gather(boxes.half_z, lane, 0),
        tl.gather(boxes.cos, lane, 0),
        tl.gather(boxes.sin, lane, 0),
    )


@triton.jit
def measure(a, b, MEASURE: tl.constexpr):
    """The "area" of intersection of solid, turned boxes, or their "bev", "3d" or "normal" IoU."""
    size_a, size_b = 4 * a.half_x * a.half_y, 4 * b.half_x * b.half_y
    if MEASURE == "normal":
        shared = _span(a.x - b.x, a.half_x, b.half_x) * _span(a.y - b.y, a.half_y, b.half_y)
    else:
        shared = clamp(_intersection(a, b, size_b < size_a), 0, tl.minimum(size_a, size_b))
    if MEASURE == "3d":
        shared *= _span(a.z - b.z, a.half_z, b.half_z)
        size_a *= 2 * a.half_z
        size_b *= 2 * b.half_z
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
    dtype = a.x.dtype
    dx, dy = b.x.to(tl.float64) - a.x.to(tl.float64), b.y.to(tl.float64) - a.y.to(tl.float64)
    frame_cos, frame_sin = tl.where(swap, b.cos, a.cos), tl.where(swap, b.sin, a.sin)
    x = (dx * frame_cos + dy * frame_sin).to(dtype)
    y = (dy * frame_cos - dx * frame_sin).to(dtype)
    cos = (a.cos * b.cos + a.sin * b.sin).to(dtype)
    sin = (a.cos * b.sin - a.sin * b.cos).to(dtype)
    width, height = tl.where(swap, b.half_x, a.half_x), tl.where(swap, b.half_y, a.half_y)
    half_x, half_y = tl.where(swap, a.half_x, b.half_x), tl.where(swap, a.half_y, b.half_y)

    # Mirror the scene so that the other box heads up and to the right.
    y = tl.where((cos * sin < 0) != swap, -y, y)
    cos, sin = tl.maximum(tl.abs(cos), 1e-30), tl.maximum(tl.abs(sin), 1e-30)
    ux, uy, vx, vy = half_x * cos, half_x * sin, half_y * sin, half_y * cos

    # Boxes that an edge's normal separates, or that touch to within rounding, give exactly 0.
    shrink = 1 - tl.full((), 7e-16 if dtype == tl.float64 else 4e-7, dtype)
    meet = (tl.abs(x) < (width + ux + vx) * shrink) & (tl.abs(y) < (height + uy + vy) * shrink)
    meet &= tl.abs(x * cos + y * sin) < (half_x + width * cos + height * sin) * shrink
    meet &= tl.abs(y * cos - x * sin) < (half_y + width * sin + height * cos) * shrink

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
