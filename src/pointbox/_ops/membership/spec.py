"""Points in boxes: the public functions and their operators."""

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result
from ..._core.typing import ArrayT, Input


@planned
def points_in_boxes(
    points: Input[ArrayT], boxes: Array, *, lengths: Array | None = None, margin: float = 0.0
) -> ArrayT:
    """Find the first box that holds each point.

    A point is inside when it is strictly within the four sides, and within or on the top and
    bottom.

    Args:
        points: ``(B, N, 3)`` or ``(N, 3)``. Further columns are ignored.
        boxes: ``(B, M, 7)`` as x, y, z, dx, dy, dz, yaw, with z at the centre.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` points. The rest are in no box.
        margin: Moves each face outwards by this much.

    Returns:
        ``(B, N)`` int64 box indices, with -1 for a point in no box.

    Examples:
        >>> boxes = [[0, 0, 0, 4, 2, 2, 0], [1, 0, 0, 4, 2, 2, 0]]
        >>> points_in_boxes([[0, 0, 0], [2.5, 0, 0], [9, 0, 0]], boxes).tolist()
        [0, 1, -1]
    """
    return _run(first_box, points, boxes, lengths, margin)


@planned
def points_in_boxes_all(
    points: Input[ArrayT], boxes: Array, *, lengths: Array | None = None, margin: float = 0.0
) -> ArrayT:
    """Test every point against every box.

    Args:
        points: ``(B, N, 3)`` or ``(N, 3)``. Further columns are ignored.
        boxes: ``(B, M, 7)`` as x, y, z, dx, dy, dz, yaw, with z at the centre.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` points. The rest are in no box.
        margin: Moves each face outwards by this much.

    Returns:
        ``(B, N, M)`` booleans, by the rule of `points_in_boxes`.

    Examples:
        >>> boxes = [[0, 0, 0, 4, 2, 2, 0], [1, 0, 0, 4, 2, 2, 0]]
        >>> points_in_boxes_all([[0, 0, 0], [2.5, 0, 0]], boxes).tolist()
        [[True, True], [False, True]]
    """
    return _run(all_boxes, points, boxes, lengths, margin)


def _run(
    operator: Operator, points: Array, boxes: Array, lengths: Array | None, margin: float
) -> Array:
    call = Call()
    arrays = call.geometry(call.points("points", points), call.boxes("boxes", boxes))
    lengths, margin = call.lengths("lengths", lengths), checks.finite("margin", margin)
    return call.run(operator, *arrays, lengths, margin)[0]


@Operator
def first_box(
    points: Array, boxes: Array, lengths: Array | None = None, margin: float = 0.0
) -> tuple[Result]:
    """The lowest index of a box that holds each point."""
    return (((points.shape[0], points.shape[1]), "int64"),)


@Operator
def all_boxes(
    points: Array, boxes: Array, lengths: Array | None = None, margin: float = 0.0
) -> tuple[Result]:
    """Whether each point is in each box."""
    return (((points.shape[0], points.shape[1], boxes.shape[1]), "bool"),)
