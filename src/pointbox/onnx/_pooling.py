"""Points in boxes and RoI pooling: the portable test, on a block of boxes or points at a time."""

import math
from collections.abc import Callable, Sequence

from .._core.operator import Array
from .._geometry.portable.inside import is_inside, to_box_frame
from . import _xp as xp
from ._loops import Step, each_scene, in_blocks
from ._rows import count_keys, first_hits, head, padded, ranks, reduce_rows, with_spare


def first_box(points: Array, boxes: Array, lengths: Array | None, margin: float) -> Sequence[Array]:
    def first(inside: Array) -> list[Array]:
        none = xp.full((1, inside.shape[1]), 0, xp.int32)
        return [xp.argmax(xp.concat([none, xp.astype(inside, xp.int32)])) - 1]

    return _membership(first, points, boxes, lengths, margin)


def all_boxes(points: Array, boxes: Array, lengths: Array | None, margin: float) -> Sequence[Array]:
    return _membership(lambda inside: [inside.T], points, boxes, lengths, margin)


def pool_points(
    points: Array,
    features: Array,
    boxes: Array,
    lengths: Array | None,
    num_samples: int,
    margin: float,
    canonical: bool,
) -> Sequence[Array]:
    def scene(points: Array, features: Array, boxes: Array, length: Array) -> list[Array]:
        points, slots = head(points, length)[:, :3], xp.arange(num_samples)
        test = _tester(points, margin)

        def block(rows: Array) -> Sequence[Array]:
            return first_hits(test(boxes[rows]), lambda counts: slots % xp.maximum(counts, 1))

        indices, counts = in_blocks(boxes.shape[0], points.shape[0] + num_samples, block)
        xyz, empty = with_spare(points)[indices], counts == 0
        if canonical:
            xyz = xp.where(empty[:, None, None], 0, xp.stack(to_box_frame(xp, xyz, boxes[:, None])))
        pooled = xp.concat([xp.astype(xyz, features.dtype), with_spare(features)[indices]], -1)
        return [pooled, empty, indices]

    return each_scene(scene, points, features, boxes, lengths)


def pool_cells(
    points: Array,
    features: Array,
    boxes: Array,
    lengths: Array | None,
    grid: Sequence[int],
    reduce: str,
    max_points: int,
) -> Sequence[Array]:
    cells = math.prod(grid)

    def scene(points: Array, features: Array, boxes: Array, length: Array) -> list[Array]:
        points = head(points, length)
        test = _tester(points, 0.0)

        def block(rows: Array) -> list[Array]:
            box, point = xp.nonzero(test(boxes[rows]))
            cell, size = box, rows.shape[0] * cells
            own = boxes[rows[box]]
            for axis, local in enumerate(to_box_frame(xp, points[point], own)):
                steps = (local + own[:, 3 + axis] * 0.5) / (own[:, 3 + axis] / grid[axis])
                steps = xp.where(steps < grid[axis] - 1, xp.maximum(steps, 0), grid[axis] - 1)
                cell = cell * grid[axis] + xp.astype(steps, xp.int64)
            (kept,) = xp.nonzero(ranks(cell, count_keys(cell, size)) < max_points)
            point, cell = point[kept], cell[kept]
            pooled, winners, counts = reduce_rows(features[point], cell, size, reduce)
            if reduce == "max":
                winners = with_spare(point, -1)[winners]
            else:
                winners = xp.put(xp.full((size,), -1), cell, point, "max")[:, None]
            results = pooled, winners, counts
            return [xp.reshape(each, (rows.shape[0], *grid, *each.shape[1:])) for each in results]

        return in_blocks(boxes.shape[0], points.shape[0] + cells * features.shape[1], block)

    return each_scene(scene, points, features, boxes, lengths)


def _membership(
    summary: Step, points: Array, boxes: Array, lengths: Array | None, margin: float
) -> Sequence[Array]:
    """`summary` takes the ``(M, n)`` table of a block of points."""

    def scene(points: Array, boxes: Array, length: Array | None) -> Sequence[Array]:
        if length is not None:
            points = padded(head(points, length), points.shape[0], xp.nan)

        def block(rows: Array) -> Sequence[Array]:
            return summary(is_inside(xp, points[rows], boxes[:, None], margin))

        return in_blocks(points.shape[0], boxes.shape[0], block)

    return each_scene(scene, points, boxes, lengths)


def _tester(points: Array, margin: float) -> Callable[[Array], Array]:
    """A function from a block of boxes to their ``(m, N)`` table."""
    for axis in range(3):  # taken once here, the columns are known in every step of a loop
        points[..., axis]
    return lambda boxes: is_inside(xp, points, boxes[:, None], margin)
