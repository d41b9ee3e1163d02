"""Grouping: the public function, its operators and their gradients."""

from collections.abc import Sequence

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Backward, Int32, Operator, Result
from ..._core.typing import ArrayT, Input
from ..gathering.spec import gather_rows_backward


@planned
def group_points(
    points: Input[ArrayT],
    centres: Array,
    indices: Array,
    features: Array | None = None,
    *,
    scale: float = 1.0,
) -> ArrayT:
    """Collect each centre's neighbours: their offsets from it, and then their features.

    This is the input of a PointNet++ layer, written in one pass. Gradients reach ``points``,
    ``centres`` and ``features``. A flat batch needs no offsets here, since its indices count from
    the top.

    Args:
        points: ``(B, N, 3)`` or ``(N, 3)``. Further columns are ignored.
        centres: ``(B, Q, 3)``. Further columns are ignored.
        indices: ``(B, Q, k)`` integers, as from `ball_query` or `knn`.
        features: ``(B, N, C)``, which may be a transposed view of channels-first features.
        scale: Multiplies the offsets. One over the radius keeps them within 1.

    Returns:
        ``(B, Q, k, 3 + C)`` in float32, or in float64 if an input is. A row is all zeros where its
        index is -1 or otherwise out of range.

    Examples:
        >>> points, features = [[1, 0, 0], [5, 2, 0]], [[10], [20]]
        >>> group_points(points, [[4, 0, 0]], [[1, -1]], features, scale=0.5).tolist()
        [[[0.5, 1.0, 0.0, 20.0], [0.0, 0.0, 0.0, 0.0]]]
    """
    call = Call()
    arrays = [call.points("points", points), call.points("centres", centres)]
    indices = call.integers("indices", indices, "Qk")
    call.same_rows("indices", indices, "centres", arrays[1])
    if features is not None:
        features = call.array("features", features, "NC")
        call.same_rows("features", features, "points", arrays[0])
        features = call.exact(features)
        if call.promoted(features) == "float64":
            *arrays, features = call.geometry(*arrays, features)
        features = call.cast(features, call.promoted(features))
    scale = checks.finite("scale", scale)
    return call.run(group_rows, *call.geometry(*arrays), indices, features, scale)[0]


@Operator
def group_rows(
    points: Array, centres: Array, indices: Array, features: Array | None, scale: float
) -> tuple[Result]:
    """The groups, in the type of `points`. `features` may have a narrower float type."""
    width = 3 if features is None else 3 + features.shape[2]
    return (((*indices.shape, width), points.dtype),)


@Operator
def group_rows_backward(
    upstream: Array, indices: Array, points: Array, centres: Array, scale: float
) -> tuple[Result, Result]:
    """The gradients of `points` and `centres`, whose values are not read."""
    return (points.shape, points.dtype), (centres.shape, centres.dtype)


@group_rows.differentiate
def _group_gradient(backward: Backward) -> Sequence[Array | None]:
    points, centres, indices, features, scale = backward.arguments
    upstream, wanted = backward.upstream[0], backward.wanted
    gradients: list[Array | None] = [None] * 4
    if wanted[0] or wanted[1]:
        gradients[:2] = backward.run(group_rows_backward, upstream, indices, points, centres, scale)
    if features is not None and wanted[3]:
        (gradients[3],) = backward.run(gather_rows_backward, upstream[..., 3:], indices, features)
    return gradients


@Operator.having(flat=True)
def group_stacked(
    features: Array, sizes: Int32, indices: Int32, index_sizes: Int32
) -> tuple[Result, Result]:
    """The drop-ins' grouping of clouds laid end to end, whose sizes are given.

    ``(N, C)`` features and ``(Q, k)`` indices within each cloud give ``(Q, C, k)``. An index past
    its cloud gives zeros. The second result has the indices counted from the top, or -1.
    """
    count, k = indices.shape
    return ((count, features.shape[1], k), features.dtype), ((count, k), "int64")


@group_stacked.differentiate
def _stacked_gradient(backward: Backward) -> Sequence[Array]:
    upstream, rows, features = backward.upstream[0], backward.results[1], backward.arguments[0]
    return [backward.run(gather_rows_backward, upstream.mT[None], rows[None], features[None])[0][0]]
