"""RoI-aware pooling: the public function, its operator and its gradient."""

from collections.abc import Sequence
from typing import Any

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Backward, Int32, Operator, Result
from ..._core.typing import ArrayT, Input

_MOST_CELLS = 2**24  # in one box
_ALL_POINTS = 2**30


@planned
def roiaware_pool3d(
    points: Input[ArrayT],
    features: Array,
    boxes: Array,
    grid: Any,
    *,
    reduce: str = "max",
    max_points: int | None = None,
    lengths: Array | None = None,
) -> ArrayT:
    """Reduce features over a grid in each box's own frame, as Part-A2 does.

    Along an axis of length d with n cells, a point at x from the box's centre is in cell
    ``floor((x + d / 2) / (d / n))``. One on the top face is in the last. The gradient reaches
    ``features``; that of a maximum goes to the lowest point that has it.

    Args:
        points: ``(B, N, 3)`` or ``(N, 3)``. Further columns are ignored.
        features: ``(B, N, C)``. Half types are summed in float32.
        boxes: ``(B, M, 7)`` as x, y, z, dx, dy, dz, yaw, with z at the centre.
        grid: The number of cells: one for all axes, or one each along dx, dy and dz.
        reduce: ``"max"`` or ``"mean"``. Both pass NaN on.
        max_points: Use only this many points in a cell: its first.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` points.

    Returns:
        ``(B, M, *grid, C)`` in the type of ``features``, with zeros in an empty cell. A mean of
        integers is in floats.

    Examples:
        >>> points, features = [[-1, 0, 0], [1, 0, 0], [1.5, 0, 0]], [[-2.0], [5.0], [7.0]]
        >>> roiaware_pool3d(points, features, [[0, 0, 0, 4, 2, 2, 0]], (2, 1, 1)).ravel().tolist()
        [-2.0, 7.0]
    """
    call = Call()
    points = call.points("points", points)
    features = call.array("features", features, "NC")
    call.same_rows("features", features, "points", points)
    boxes = call.boxes("boxes", boxes)
    lengths = call.lengths("lengths", lengths)
    grid = tuple(checks.integer("grid", n, 1) for n in checks.several("grid", grid, 3, repeat=True))
    if checks.known(grid[0] * grid[1] * grid[2] > _MOST_CELLS):
        raise ValueError(f"`grid` may have {_MOST_CELLS:,} cells at most, got {grid}.")
    reduce = checks.choice("reduce", reduce, ("max", "mean"))
    limit = _ALL_POINTS if max_points is None else checks.integer("max_points", max_points, 1)
    limit = _ALL_POINTS if checks.known(limit > _ALL_POINTS) else limit

    given, features = call.framework.dtype(features), call.exact(features)
    dtype = call.promoted(features)
    points, features, boxes = call.geometry(points, call.cast(features, dtype), boxes)
    arguments = (points, features, boxes, lengths, grid, reduce, limit)
    return call.cast(
        call.run(pool_cells, *arguments, keep=1)[0], given if reduce == "max" else dtype
    )


@Operator
def pool_cells(
    points: Array,
    features: Array,
    boxes: Array,
    lengths: Array | None,
    grid: tuple[int, ...],
    reduce: str,
    max_points: int,
) -> tuple[Result, Result, Result]:
    """The pooled features, `winners` and counts.

    `winners` has the point of each maximum, or for a mean the last point that each cell took. It
    is -1 in an empty cell.
    """
    cells, channels = (boxes.shape[0], boxes.shape[1], *grid), features.shape[2]
    return (
        ((*cells, channels), features.dtype),
        ((*cells, channels if reduce == "max" else 1), "int32"),
        (cells, "int32"),
    )


@Operator
def pool_cells_backward(
    upstream: Array, points: Array, boxes: Array, winners: Int32, counts: Int32, reduce: str
) -> tuple[Result]:
    """The gradient of the features."""
    return (((points.shape[0], points.shape[1], upstream.shape[5]), upstream.dtype),)


@pool_cells.differentiate
def _gradient(backward: Backward) -> Sequence[Array | None]:
    points, _, boxes, _, _, reduce, _ = backward.arguments
    if not backward.wanted[1]:
        return ()
    _, winners, counts = backward.results
    arguments = (backward.upstream[0], points, boxes, winners, counts, reduce)
    return None, *backward.run(pool_cells_backward, *arguments)
