"""Points in boxes in array code."""

from ..._core.operator import Array
from ..._geometry.portable.inside import is_inside
from ..._primitives.portable.arrays import chunks, device_of, namespace


def first_box(points: Array, boxes: Array, result: Array) -> None:
    xp = namespace(points)
    count = boxes.shape[1]
    if count == 0:
        result[...] = -1
        return
    numbers = xp.arange(count, dtype=xp.int32, device=device_of(points))
    for scenes, rows in chunks(points, result.shape, count):
        inside = is_inside(xp, points[scenes, rows, None], boxes[scenes, None])
        first = xp.min(xp.where(inside, numbers, count), axis=-1)
        result[scenes, rows] = xp.where(first < count, first, -1)


def all_boxes(points: Array, boxes: Array, result: Array) -> None:
    xp = namespace(points)
    for scenes, rows, columns in chunks(points, result.shape):
        result[scenes, rows, columns] = is_inside(
            xp, points[scenes, rows, None], boxes[scenes, None, columns]
        )
