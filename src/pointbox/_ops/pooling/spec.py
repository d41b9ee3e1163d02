"""RoI point pooling: the public function, its operator and its gradient."""

from collections.abc import Sequence
from typing import Literal, overload

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Backward, Operator, Result
from ..._core.typing import ArrayT, Generic, Input, NamedTuple

_MAX_CHANNELS = 1_000_000


class Pooled(NamedTuple, Generic[ArrayT]):
    """The points of each box with their features, and which boxes hold none."""

    pooled: ArrayT
    empty: ArrayT


class PooledWithIndices(NamedTuple, Generic[ArrayT]):
    """As `Pooled`, with the index of each pooled point."""

    pooled: ArrayT
    empty: ArrayT
    indices: ArrayT


@overload
def roipoint_pool3d(
    points: Input[ArrayT],
    features: Array | None,
    boxes: Array,
    num_samples: int = ...,
    *,
    lengths: Array | None = ...,
    margin: float = ...,
    canonical: bool = ...,
    return_indices: Literal[False] = ...,
) -> Pooled[ArrayT]: ...
@overload
def roipoint_pool3d(
    points: Input[ArrayT],
    features: Array | None,
    boxes: Array,
    num_samples: int = ...,
    *,
    lengths: Array | None = ...,
    margin: float = ...,
    canonical: bool = ...,
    return_indices: Literal[True],
) -> PooledWithIndices[ArrayT]: ...
@overload
def roipoint_pool3d(
    points: Input[ArrayT],
    features: Array | None,
    boxes: Array,
    num_samples: int = ...,
    *,
    lengths: Array | None = ...,
    margin: float = ...,
    canonical: bool = ...,
    return_indices: bool,
) -> Pooled[ArrayT] | PooledWithIndices[ArrayT]: ...
@planned
def roipoint_pool3d(
    points: Input[ArrayT],
    features: Array | None,
    boxes: Array,
    num_samples: int = 512,
    *,
    lengths: Array | None = None,
    margin: float = 0.0,
    canonical: bool = False,
    return_indices: bool = False,
) -> Pooled[ArrayT] | PooledWithIndices[ArrayT]:
    """Collect a fixed number of points, with their features, from inside each box.

    Each box takes its first points in index order, and repeats them cyclically to fill its rows.
    Gradients reach ``points`` and ``features``, not ``boxes``.

    Args:
        points: ``(B, N, 3)`` or ``(N, 3)``. Further columns are ignored.
        features: ``(B, N, C)``, or None for coordinates alone.
        boxes: ``(B, M, 7)`` as x, y, z, dx, dy, dz, yaw, with z at the centre.
        num_samples: Rows for each box, at least 1.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` points.
        margin: Moves each face outwards by this much.
        canonical: Give x, y, z in the box's own frame: from its centre, with x along its heading.
        return_indices: Also give the index of each pooled point.

    Returns:
        A named tuple ``(pooled, empty)``. ``pooled`` is ``(B, M, num_samples, 3 + C)`` in the
        promoted type of points and features, and zero for a box with no points. ``empty`` is
        ``(B, M)`` and marks those boxes. ``return_indices`` adds ``indices``,
        ``(B, M, num_samples)``, with -1 for them.

    Examples:
        >>> points = [[0.5, 0, 0], [9, 9, 9], [-0.5, 0, 0]]
        >>> pooled, empty = roipoint_pool3d(points, [[1], [2], [3]], [[0, 0, 0, 2, 2, 2, 0]], 3)
        >>> pooled[0].tolist()
        [[0.5, 0.0, 0.0, 1.0], [-0.5, 0.0, 0.0, 3.0], [0.5, 0.0, 0.0, 1.0]]
    """
    call = Call()
    points = call.points("points", points)
    if features is not None:
        features = call.array("features", features, "NC")
        call.same_rows("features", features, "points", points)
        _check_channels(call, features)
    boxes = call.boxes("boxes", boxes)
    lengths = call.lengths("lengths", lengths)
    num_samples = checks.integer("num_samples", num_samples, 1)
    margin = checks.finite("margin", margin)
    canonical = checks.flag("canonical", canonical)
    return_indices = checks.flag("return_indices", return_indices)

    points = points if canonical else call.exact(points)
    features = call.index(points, (..., slice(0))) if features is None else call.exact(features)
    dtype = call.promoted(points, features)
    features = call.cast(features, dtype)
    points, boxes = call.geometry(call.cast(points, dtype) if dtype == "float64" else points, boxes)
    arguments = (points, features, boxes, lengths, num_samples, margin, canonical)
    if return_indices:
        return PooledWithIndices(*call.run(pool_points, *arguments))
    return Pooled(*call.run(pool_points, *arguments, keep=2))


def _check_channels(call: Call, features: Array) -> None:
    channels = features.shape[2]
    if channels is None:
        call.later(_check_channels, call, features)
    elif checks.known(channels > _MAX_CHANNELS):
        raise ValueError(
            f"`features` may have {_MAX_CHANNELS:,} channels at most, got {channels:,}."
        )


@Operator
def pool_points(
    points: Array,
    features: Array,
    boxes: Array,
    lengths: Array | None,
    num_samples: int,
    margin: float,
    canonical: bool,
) -> tuple[Result, Result, Result]:
    """Pooled rows in the type of `features`, which may be a half type; empty flags; indices."""
    batch, count, _ = boxes.shape
    return (
        ((batch, count, num_samples, 3 + features.shape[2]), features.dtype),
        ((batch, count), "bool"),
        ((batch, count, num_samples), "int64"),
    )


@Operator
def pool_points_backward(
    upstream: Array, indices: Array, points: Array, features: Array, boxes: Array, canonical: bool
) -> tuple[Result, Result]:
    """The gradients of `points` and `features`, from that of the pooled rows."""
    return (points.shape, points.dtype), (features.shape, features.dtype)


@pool_points.differentiate
def _gradient(backward: Backward) -> Sequence[Array]:
    points, features, boxes, *_, canonical = backward.arguments
    return backward.run(
        pool_points_backward,
        backward.upstream[0],
        backward.results[2],
        points,
        features,
        boxes,
        canonical,
    )
