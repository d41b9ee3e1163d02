"""Neighbour search: the public functions and their operators."""

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result
from ..._core.typing import ArrayT, Generic, Input, NamedTuple

_MAX_NEAREST = 1024  # kernels keep a query's best candidates in registers


class Ball(NamedTuple, Generic[ArrayT]):
    """The points around each query, and how many of them are distinct."""

    indices: ArrayT
    count: ArrayT  # type: ignore[assignment]  # it hides `tuple.count`


class Nearest(NamedTuple, Generic[ArrayT]):
    """The points nearest to each query, and their distances from it."""

    indices: ArrayT
    distances: ArrayT


@planned
def ball_query(
    points: Input[ArrayT],
    queries: Array,
    radius: float,
    k: int,
    *,
    min_radius: float = 0.0,
    lengths: Array | None = None,
    query_lengths: Array | None = None,
) -> Ball[ArrayT]:
    """Find the first ``k`` points, in index order, within a radius of each query.

    A point counts if ``min_radius <= distance < radius``, or if it lies on the query itself. These
    are not the nearest ``k``: trained PointNet++ weights expect this order. Non-finite points are
    in no ball, and padded and non-finite queries have no neighbours.

    Args:
        points: ``(B, N, 3)`` or ``(N, 3)``. Further columns are ignored.
        queries: ``(B, Q, 3)``, the centres of the balls. Further columns are ignored.
        radius: At least 0.
        k: Slots for each query, at least 1.
        min_radius: From 0 to ``radius``. Makes the ball a shell.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` points.
        query_lengths: ``(B,)``. Likewise for the queries.

    Returns:
        A named tuple ``(indices, count)``, both int64. ``indices`` is ``(B, Q, k)``: spare slots
        repeat the first neighbour, and a query with none has -1. ``count`` is ``(B, Q)``, the
        number of neighbours found, at most ``k``.

    Example:
        >>> points = [[5, 0, 0], [0.9, 0, 0], [0.1, 0, 0]]
        >>> indices, count = ball_query(points, [[0, 0, 0], [0, 9, 0]], 1.0, 3)
        >>> indices.tolist(), count.tolist()
        ([[1, 2, 1], [-1, -1, -1]], [2, 0])
    """
    call = Call()
    clouds = _clouds(call, points, queries, lengths, query_lengths)
    radius = checks.number("radius", radius, 0)
    min_radius = checks.number("min_radius", min_radius, 0, radius)
    k = checks.integer("k", k, 1)
    return Ball(*call.run(search_ball, *clouds, radius, min_radius, k))


@planned
def knn(
    points: Input[ArrayT],
    queries: Array,
    k: int,
    *,
    lengths: Array | None = None,
    query_lengths: Array | None = None,
) -> Nearest[ArrayT]:
    """Find the ``k`` points nearest to each query, exactly.

    Ties go to the lowest index. Non-finite points are nobody's neighbours, and padded and
    non-finite queries have none. With ``k=3`` this is PointNet++'s ``three_nn``.

    Args:
        points: ``(B, N, 3)`` or ``(N, 3)``. Further columns are ignored.
        queries: ``(B, Q, 3)``. Further columns are ignored.
        k: Neighbours for each query, from 1 to 1,024. It may be above ``N``.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` points.
        query_lengths: ``(B,)``. Likewise for the queries.

    Returns:
        A named tuple ``(indices, distances)``, both ``(B, Q, k)``, nearest first. Distances are
        Euclidean, not squared, and have no gradient. Missing neighbours are -1 and inf.

    Example:
        >>> indices, distances = knn([[5, 0, 0], [0, 2, 0]], [[0, 0, 0]], 3)
        >>> indices.tolist(), distances.tolist()
        ([[1, 0, -1]], [[2.0, 5.0, inf]])
    """
    call = Call()
    clouds = _clouds(call, points, queries, lengths, query_lengths)
    k = checks.integer("k", k, 1)
    if k > _MAX_NEAREST:
        raise ValueError(
            f"`k` must be at most {_MAX_NEAREST:,}, got {k:,}. For larger neighbourhoods use "
            f"`pointbox.ball_query`, which has no such limit."
        )
    return Nearest(*call.run(search_nearest, *clouds, k))


def _clouds(
    call: Call, points: Array, queries: Array, lengths: Array | None, query_lengths: Array | None
) -> tuple[Array | None, ...]:
    return (
        *call.geometry(call.points("points", points), call.points("queries", queries)),
        call.lengths("lengths", lengths),
        call.lengths("query_lengths", query_lengths),
    )


@Operator
def search_ball(
    points: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    radius: float,
    min_radius: float,
    k: int,
) -> tuple[Result, Result]:
    """Indices and counts. A point is on the query if its squared distance comes out as 0."""
    batch, count, _ = queries.shape
    return ((batch, count, k), "int64"), ((batch, count), "int64")


@Operator
def search_nearest(
    points: Array, queries: Array, lengths: Array | None, query_lengths: Array | None, k: int
) -> tuple[Result, Result]:
    """Indices and distances. A finite point counts even if its squared distance overflows."""
    batch, count, _ = queries.shape
    return ((batch, count, k), "int64"), ((batch, count, k), points.dtype)
