"""Box geometry on a CPU, a vector at a time: the overlap of pairs, and the points in a box."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.operator import Array
from ..._runtime.cpu import simd
from ..._runtime.cpu.jit import Strided, helper, inline
from ..._runtime.cpu.simd import (
    Vector,
    convert,
    fma,
    gather_two,
    load,
    maximum,
    minimum,
    splat,
    where,
)

AREA, BEV, VOLUME, UPRIGHT = range(4)
MEASURES = {"area": AREA, "bev": BEV, "3d": VOLUME, "normal": UPRIGHT}

# The columns of a frame: a box as the overlap needs it, in float64 and in one cache line. An empty
# box has half sizes of 0. A non-finite one has too, and NaN for X.
X, Y, COS, SIN, HALF_X, HALF_Y, Z, HALF_Z = range(8)
FRAME = 8

# Stands in for a relative sine or cosine of 0, so that every edge has a finite slope.
_TINY = 1e-30
# A region's bounds grow by more than the rounding of the test for a point.
_SLACK = 1e-5


class Region(NamedTuple):
    """A solid box as `holds` tests it, in the box's own type."""

    x: Any
    y: Any
    z: Any
    half_x: Any
    half_y: Any
    half_z: Any
    cos: Any
    sin: Any


@inline
def _is_finite(box: Strided, measure: int) -> bool:
    zero = 0.0 * box[0] + 0.0 * box[1] + 0.0 * box[3] + 0.0 * box[4]  # or NaN
    if measure == VOLUME:
        zero += 0.0 * box[2] + 0.0 * box[5]
    if measure != UPRIGHT:
        zero += 0.0 * box[6]
    return bool(zero == 0)


@inline
def is_solid(box: Strided, measure: int) -> bool:
    """Whether a box is finite and not empty, leaving out what the measure ignores."""
    return (
        _is_finite(box, measure) and box[3] > 0 and box[4] > 0 and (measure != VOLUME or box[5] > 0)
    )


@helper
def write_frame(box: Strided, measure: int, frame: Array) -> float:
    """Describe a box, leaving out what the measure ignores. Gives half its diagonal."""
    simd.clear(frame, 0, FRAME)
    frame[X], frame[Y] = box[0] if _is_finite(box, measure) else math.nan, box[1]
    if not is_solid(box, measure):
        return 0.0
    yaw = 0.0 if measure == UPRIGHT else np.float64(box[6])
    frame[COS], frame[SIN] = math.cos(yaw), math.sin(yaw)
    frame[HALF_X], frame[HALF_Y], frame[HALF_Z] = 0.5 * box[3], 0.5 * box[4], 1
    if measure == VOLUME:
        frame[Z], frame[HALF_Z] = box[2], 0.5 * box[5]
    return math.sqrt(frame[HALF_X] * frame[HALF_X] + frame[HALF_Y] * frame[HALF_Y])


@inline
def repeat_frame(frames: Array, row: int) -> Any:
    """One frame in every lane."""
    f = frames[row]
    return (
        splat(f[X]), splat(f[Y]), splat(f[COS]), splat(f[SIN]),
        splat(f[HALF_X]), splat(f[HALF_Y]), splat(f[Z]), splat(f[HALF_Z]),
    )  # fmt: skip


@inline
def gather_frames(frames: Array, rows: Array, start: int, measure: int) -> Any:
    """The frames of the `LANES` rows listed from ``rows[start]`` on."""
    z = half_z = splat(0.0)
    if measure == VOLUME:
        z, half_z = gather_two(frames, rows, start, Z)
    x, y = gather_two(frames, rows, start, X)
    cos, sin = gather_two(frames, rows, start, COS)
    half_x, half_y = gather_two(frames, rows, start, HALF_X)
    return x, y, cos, sin, half_x, half_y, z, half_z


@inline
def measure_pairs(a: Any, b: Any, measure: int, like: Array) -> Vector:
    """The overlap or IoU of two vectors of frames, in the element type of `like`.

    Only the pose of one box in the other's frame is computed in float64. It is where digits
    cancel: in far-off centres, and in the nearly equal yaws of thin boxes.
    """
    ax, ay = convert(a[HALF_X], like), convert(a[HALF_Y], like)
    bx, by = convert(b[HALF_X], like), convert(b[HALF_Y], like)
    size_a, size_b = 4 * ax * ay, 4 * bx * by

    # Work in the frame of the smaller box, whose size then sets the rounding error.
    swap = size_b < size_a
    cos, sin = where(swap, b[COS], a[COS]), where(swap, b[SIN], a[SIN])
    dx, dy = b[X] - a[X], b[Y] - a[Y]
    x, y = convert(fma(dx, cos, dy * sin), like), convert(fma(-dx, sin, dy * cos), like)
    c = convert(fma(a[COS], b[COS], a[SIN] * b[SIN]), like)
    s = convert(a[COS] * b[SIN] - a[SIN] * b[COS], like)
    y = where(where(swap, -s, s) * c < 0, -y, y)  # a mirror image has the same overlap
    c, s = maximum(abs(c), _TINY), maximum(abs(s), _TINY)
    w, h, u, v = where(swap, bx, ax), where(swap, by, ay), where(swap, ax, bx), where(swap, ay, by)
    shared = minimum(_intersection(w, h, u, v, x, y, c, s, like), minimum(size_a, size_b))

    if measure == VOLUME:
        az, bz = 2 * convert(a[HALF_Z], like), 2 * convert(b[HALF_Z], like)
        height = convert(a[HALF_Z] + b[HALF_Z] - abs(b[Z] - a[Z]), like)
        shared *= _clamp(height, 0, minimum(az, bz))
        size_a, size_b = size_a * az, size_b * bz
    if measure != AREA:
        shared = minimum(maximum(shared / (size_a + size_b - shared), 0), 1)  # 0 / 0 gives 0
    return where(dx == dx, shared, math.nan)


@inline
def _intersection(
    w: Vector,
    h: Vector,
    u: Vector,
    v: Vector,
    x: Vector,
    y: Vector,
    c: Vector,
    s: Vector,
    like: Array,
) -> Vector:
    """The area that two rectangles share.

    One is upright at the origin, with half sizes w, h. The other is at x, y, with half sizes u, v,
    and is turned by an angle whose cosine c and sine s are positive. The area is the integral of
    its upper edges less that of its lower edges, all clamped to the first.
    """
    uc, us, vc, vs = u * c, u * s, v * c, v * s
    left, right = x - (uc + vs), x + (uc + vs)
    top, bottom = x + (uc - vs), x - (uc - vs)  # the x of those corners
    slope, run = s / c, c / s
    area = (
        _under_edge(left, y + (vc - us), top, slope, run, w, h)
        - _under_edge(bottom, y - (us + vc), right, slope, run, w, h)
        + _under_edge(left, -(y + (vc - us)), bottom, run, slope, w, h)  # falling edges, negated
        - _under_edge(top, -(y + (us + vc)), right, run, slope, w, h)
    )
    # Rounding leaves a trace where there is no overlap, so look for an edge that separates them.
    almost = 1 - 3 * np.finfo(like.dtype).eps
    depth = minimum(
        minimum(fma(almost, w + (uc + vs), -abs(x)), fma(almost, h + (us + vc), -abs(y))),
        minimum(
            fma(almost, fma(h, s, fma(w, c, u)), -abs(fma(x, c, y * s))),
            fma(almost, fma(h, c, fma(w, s, v)), -abs(fma(-x, s, y * c))),
        ),
    )
    return where(depth > 0, maximum(area, 0), 0)


@inline
def _under_edge(
    x: Vector, y: Vector, end: Vector, slope: Vector, run: Vector, w: Vector, h: Vector
) -> Vector:
    """The integral of an edge that rises from (x, y) until `end`, clamped to ±w and ±h."""
    x0, x3 = _clamp(x, -w, w), _clamp(end, -w, w)
    x1, x2 = _clamp(fma(-(h + y), run, x), x0, x3), _clamp(fma(h - y, run, x), x0, x3)
    middle = _clamp(fma(fma(0.5, x1 + x2, -x), slope, y), -h, h)
    return fma(h, (x3 - x2) - (x1 - x0), (x2 - x1) * middle)


@inline
def _clamp(value: Vector, low: Any, high: Vector) -> Vector:
    return minimum(maximum(value, low), high)


@inline
def region_of(box: Strided, margin: float) -> Region:
    """A solid box, grown by `margin`."""
    real = box.dtype.type
    half, grow, yaw = real(0.5), real(margin), np.float64(box[6])
    return Region(
        box[0], box[1], box[2], half * box[3] + grow, half * box[4] + grow, half * box[5] + grow,
        real(math.cos(yaw)), real(math.sin(yaw)),
    )  # fmt: skip


@inline
def bounds_of(region: Region) -> tuple[Any, Any]:
    """The lowest and highest corner of an upright box around a region."""
    x, y, z, half_x, half_y, half_z, cos, sin = region
    cos, sin = abs(cos) + _SLACK, abs(sin) + _SLACK
    dx, dy = half_x * cos + half_y * sin, half_x * sin + half_y * cos
    dz = half_z * (1 + _SLACK)
    return (x - dx, y - dy, z - dz), (x + dx, y + dy, z + dz)


@inline
def to_local(region: Region, x: Any, y: Any, z: Any) -> tuple[Any, Any, Any]:
    """Points, as scalars or vectors, in a box's own frame."""
    dx, dy, cos, sin = x - region.x, y - region.y, region.cos, region.sin
    return dx * cos + dy * sin, dy * cos - dx * sin, z - region.z


@inline
def holds(region: Region, xyz: Array, start: int) -> int:
    """A bit for each of the `LANES` points from ``xyz[:, start]`` on that is in the region."""
    x, y, z = to_local(region, load(xyz, (0, start)), load(xyz, (1, start)), load(xyz, (2, start)))
    inside = (abs(x) < region.half_x) & (abs(y) < region.half_y) & (abs(z) <= region.half_z)
    return simd.bits(inside)  # type: ignore[no-any-return]
