"""Points in boxes in array code."""

from ..._core.operator import Array
from ..._geometry.portable.inside import is_inside
from ..._primitives.portable.arrays import chunks, device_of, namespace


def first_box(
    points: Array, boxes: Array, lengths: Array | None, margin: float, result: Array
) -> None:
    xp, points = namespace(points), _without_padding(points, lengths)
    count = boxes.shape[1]
    if count == 0:
        result[...] = -1
        return
    numbers = xp.arange(count, dtype=xp.int32, device=device_of(points))
    for scenes, rows in chunks(points, result.shape, count):
        inside = is_inside(xp, points[scenes, rows, None], boxes[scenes, None], margin)
        first = xp.min(xp.where(inside, numbers, count), axis=-1)
        result[scenes, rows] = xp.where(first < count, first, -1)


def all_boxes(
    points: Array, boxes: Array, lengths: Array | None, margin: float, result: Array
) -> None:
    xp, points = namespace(points), _without_padding(points, lengths)
    for scenes, rows, columns in chunks(points, result.shape):
        result[scenes, rows, columns] = is_inside(
            xp, points[scenes, rows, None], boxes[scenes, None, columns], margin
        )


def _without_padding(points: Array, lengths: Array | None) -> Array:
    if lengths is None:
        return points
    xp = namespace(points)
    present = xp.arange(points.shape[1], device=device_of(points)) < lengths[:, None]
    return xp.where(present[..., None], points, xp.nan)
