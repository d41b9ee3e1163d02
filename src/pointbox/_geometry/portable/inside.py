"""Points in the frames of boxes. Points and boxes broadcast in all axes but their last."""

from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import all_finite


def to_box_frame(xp: Any, points: Array, boxes: Array) -> tuple[Array, Array, Array]:
    """x, y and z from the box's centre, with x along its heading."""
    x, y, z = (points[..., axis] - boxes[..., axis] for axis in range(3))
    cos, sin = xp.cos(boxes[..., 6]), xp.sin(boxes[..., 6])
    return x * cos + y * sin, y * cos - x * sin, z


def is_inside(xp: Any, points: Array, boxes: Array, margin: float = 0.0) -> Array:
    """Whether a point is strictly within the four sides, and within or on the top and bottom."""
    solid = all_finite(xp, boxes[..., :7]) & xp.all(boxes[..., 3:6] > 0, axis=-1)
    half = xp.where(solid[..., None], boxes[..., 3:6] * 0.5 + margin, -1.0)
    x, y, z = to_box_frame(xp, points, boxes)
    return (abs(x) < half[..., 0]) & (abs(y) < half[..., 1]) & (abs(z) <= half[..., 2])
