"""The cylinder query: the public function and its operator."""

from collections.abc import Sequence

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result
from ..._core.typing import ArrayT, Input
from ..neighbours.spec import Ball


@planned
def cylinder_query(
    points: Input[ArrayT],
    queries: Array,
    rotations: Array,
    radius: float,
    heights: Sequence[float],
    k: int,
    *,
    lengths: Array | None = None,
) -> Ball[ArrayT]:
    """Find the first ``k`` points, in index order, in an oriented cylinder at each query.

    Grasp detectors use it for the points between a gripper's fingers. A point's offset from the
    query is taken into the query's frame, as ``x, y, z = offset @ rotation``. It counts if
    ``heights[0] < x < heights[1]`` and ``y * y + z * z < radius * radius``. Non-finite points are
    in no cylinder.

    Args:
        points: ``(B, N, 3)`` or ``(N, 3)``. Further columns are ignored.
        queries: ``(B, Q, 3)``. Further columns are ignored.
        rotations: ``(B, Q, 3, 3)``. The first column of each is its cylinder's axis.
        radius: At least 0.
        heights: Where the cylinder begins and ends along its axis.
        k: Slots for each query, at least 1.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` points.

    Returns:
        A named tuple ``(indices, count)``, as from `ball_query`.

    Examples:
        >>> points, upright = [[2, 0, 0], [0, 0, 2]], [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
        >>> indices, count = cylinder_query(points, [[0, 0, 0]], [upright], 0.5, (0, 3), 2)
        >>> indices.tolist(), count.tolist()
        ([[1, 1]], [1])
    """
    call = Call()
    points, queries = call.points("points", points), call.points("queries", queries)
    rotations = call.array("rotations", rotations, ("Q", 3, 3))
    call.same_rows("rotations", rotations, "queries", queries)
    _check_rotations(call, rotations)
    arrays = (*call.geometry(points, queries, rotations), call.lengths("lengths", lengths))
    size = (checks.number("radius", radius, 0), *checks.numbers("heights", heights, 2))
    return Ball(*call.run(search_cylinder, *arrays, *size, checks.integer("k", k, 1)))


def _check_rotations(call: Call, rotations: Array) -> None:
    height, width = rotations.shape[-2], rotations.shape[-1]
    if height is None or width is None:
        call.later(_check_rotations, call, rotations)
    elif height != 3 or width != 3:
        raise ValueError(
            f"`rotations` must have shape (Q, 3, 3) or (B, Q, 3, 3), got {call.shape(rotations)}."
        )


@Operator
def search_cylinder(
    points: Array,
    queries: Array,
    rotations: Array,
    lengths: Array | None,
    radius: float,
    low: float,
    high: float,
    k: int,
) -> tuple[Result, Result]:
    """Indices and counts. Each coordinate in a query's frame is summed from x to z."""
    batch, count, _ = queries.shape
    return ((batch, count, k), "int64"), ((batch, count), "int64")
