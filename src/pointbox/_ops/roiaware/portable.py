"""RoI-aware pooling and its gradient in array code: list the pairs of a box and a point in it."""

import math
from collections.abc import Sequence
from typing import Any

from ..._core.operator import Array
from ..._geometry.portable.inside import is_inside, to_box_frame
from ..._primitives.portable.arrays import at_least, chunks, device_of, namespace
from ..._primitives.portable.segments import ranks, reduce_rows


def pool_cells(
    points: Array,
    features: Array,
    boxes: Array,
    lengths: Array | None,
    grid: tuple[int, ...],
    reduce: str,
    max_points: int,
    pooled: Array,
    winners: Array,
    counts: Array,
) -> None:
    xp, device = namespace(points), device_of(points)
    for b in range(points.shape[0]):
        length = points.shape[1] if lengths is None else max(int(lengths[b]), 0)
        point, cell = _pairs(xp, points[b, :length], boxes[b], grid)
        kept = ranks(xp, cell) < max_points
        point, cell, size = point[kept], cell[kept], math.prod(counts.shape[1:])
        rows, won = (xp.reshape(array[b], (size, array.shape[5])) for array in (pooled, winners))
        order, starts, taken = reduce_rows(
            xp, features[b][point], cell, reduce, rows, won if reduce == "max" else None
        )
        counts[b] = xp.reshape(taken, counts.shape[1:])
        none = xp.full((1,), -1, dtype=point.dtype, device=device)  # what an index of -1 reads
        if reduce == "max":
            won[...] = xp.concat([point, none])[won]
        else:
            won[:, 0] = xp.concat([point[order], none])[xp.where(taken > 0, starts + taken, 0) - 1]


def pool_cells_backward(
    upstream: Array,
    points: Array,
    boxes: Array,
    winners: Array,
    counts: Array,
    reduce: str,
    gradient: Array,
) -> None:
    xp = namespace(points)
    for b in range(points.shape[0]):
        point, cell = _pairs(xp, points[b], boxes[b], counts.shape[2:])
        values, won = (xp.reshape(a[b], (-1, a.shape[5]))[cell] for a in (upstream, winners))
        if reduce == "max":
            values = xp.where(won == point[:, None], values, 0.0)
        else:
            taken = at_least(xp, xp.reshape(counts[b], (-1, 1))[cell], 1)
            values = xp.where(won >= point[:, None], values / xp.astype(taken, values.dtype), 0.0)
        reduce_rows(xp, values, point, "sum", gradient[b])


def cells_in_boxes(xp: Any, points: Array, boxes: Array, grid: Sequence[int]) -> Array:
    """Each point's cell in the box of the same row, counted along z first."""
    cell = xp.zeros(points.shape[0], dtype=xp.int64, device=device_of(points))
    for axis, local in enumerate(to_box_frame(xp, points, boxes)):
        size = boxes[:, 3 + axis]
        steps = (local + size * 0.5) / (size / xp.full_like(size, grid[axis]))
        steps = xp.where(steps < grid[axis] - 1, at_least(xp, steps, 0.0), grid[axis] - 1.0)
        cell = cell * grid[axis] + xp.astype(steps, xp.int64)
    return cell


def _pairs(xp: Any, points: Array, boxes: Array, grid: Sequence[int]) -> tuple[Array, Array]:
    """The points in each box in turn, and their cells among those of all boxes."""
    none = xp.zeros(0, dtype=xp.int64, device=device_of(points))
    found, cells = [none], [none]
    for (rows,) in chunks(points, boxes.shape[:1], points.shape[0]):
        box, point = xp.nonzero(is_inside(xp, points[None], boxes[rows, None]))
        box = box + rows.start
        found.append(point)
        cells.append(box * math.prod(grid) + cells_in_boxes(xp, points[point], boxes[box], grid))
    return xp.concat(found), xp.concat(cells)
