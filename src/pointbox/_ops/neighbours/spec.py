"""Neighbour search: the public functions and their operators."""

from collections.abc import Sequence
from typing import Any

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result
from ..._core.typing import ArrayT, Generic, Input, NamedTuple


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
    offsets: Array | None = None,
    query_offsets: Array | None = None,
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
        offsets: ``(B + 1,)``. Cloud b is ``points[offsets[b] : offsets[b + 1]]``. The arrays and
            the results then have no batch axis, and indices count from the top of ``points``.
        query_offsets: ``(B + 1,)``. Likewise for the queries. It goes with ``offsets``.

    Returns:
        A named tuple ``(indices, count)``, both int64. ``indices`` is ``(B, Q, k)``. Its spare
        slots repeat the first neighbour, and a query with none has -1. ``count`` is ``(B, Q)``, the
        number of neighbours found, at most ``k``.

    Examples:
        >>> points = [[5, 0, 0], [0.9, 0, 0], [0.1, 0, 0]]
        >>> indices, count = ball_query(points, [[0, 0, 0], [0, 9, 0]], 1.0, 3)
        >>> indices.tolist(), count.tolist()
        ([[1, 2, 1], [-1, -1, -1]], [2, 0])
    """
    call = Call(flat=offsets is not None or query_offsets is not None)
    arrays = call.geometry(call.points("points", points), call.points("queries", queries))
    clouds = (*arrays, *layouts(call, arrays, (lengths, query_lengths), (offsets, query_offsets)))
    radius = checks.number("radius", radius, 0)
    min_radius = checks.number("min_radius", min_radius, 0, radius)
    k = checks.integer("k", k, 1)
    return Ball(
        *call.run(search_flat_ball if call.flat else search_ball, *clouds, radius, min_radius, k)
    )


@planned
def knn(
    points: Input[ArrayT],
    queries: Array,
    k: int,
    *,
    lengths: Array | None = None,
    query_lengths: Array | None = None,
    offsets: Array | None = None,
    query_offsets: Array | None = None,
) -> Nearest[ArrayT]:
    """Find the ``k`` points nearest to each query, exactly.

    Ties go to the lowest index. Non-finite points are nobody's neighbours, and padded and
    non-finite queries have none. With ``k=3`` this is PointNet++'s ``three_nn``.

    Args:
        points: ``(B, N, 3)`` or ``(N, 3)``. Further columns are ignored.
        queries: ``(B, Q, 3)``. Further columns are ignored.
        k: Neighbours for each query, at least 1. It may be above ``N``.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` points.
        query_lengths: ``(B,)``. Likewise for the queries.
        offsets: ``(B + 1,)``. Cloud b is ``points[offsets[b] : offsets[b + 1]]``. The arrays and
            the results then have no batch axis, and indices count from the top of ``points``.
        query_offsets: ``(B + 1,)``. Likewise for the queries. It goes with ``offsets``.

    Returns:
        A named tuple ``(indices, distances)``, both ``(B, Q, k)``, nearest first. Distances are
        Euclidean, not squared, and have no gradient. Missing neighbours are -1 and inf.

    Examples:
        >>> indices, distances = knn([[5, 0, 0], [0, 2, 0]], [[0, 0, 0]], 3)
        >>> indices.tolist(), distances.tolist()
        ([[1, 0, -1]], [[2.0, 5.0, inf]])
    """
    call = Call(flat=offsets is not None or query_offsets is not None)
    arrays = call.geometry(call.points("points", points), call.points("queries", queries))
    clouds = (*arrays, *layouts(call, arrays, (lengths, query_lengths), (offsets, query_offsets)))
    operator = search_flat_nearest if call.flat else search_nearest
    k = checks.integer("k", k, 1)
    return Nearest(*call.run(operator, *clouds, k))


def layouts(
    call: Call, arrays: Sequence[Array], lengths: Sequence[Any], offsets: Sequence[Any]
) -> tuple[Array | None, Array | None]:
    """The lengths of the points and of the queries, or their offsets if the call is flat."""
    if not call.flat:
        return call.lengths("lengths", lengths[0]), call.lengths("query_lengths", lengths[1])
    call.one_layout(lengths[1] if lengths[0] is None else lengths[0], offsets)
    if offsets[0] is None or offsets[1] is None:
        raise ValueError(
            "`offsets` and `query_offsets` go together: a flat batch needs both, to tell which "
            "queries belong to which cloud."
        )
    own = call.offsets("offsets", offsets[0], arrays[0])
    other = call.offsets("query_offsets", offsets[1], arrays[1])
    call.same_rows("query_offsets", other, "offsets", own)
    return own, other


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


@Operator.having(flat=True)
def search_flat_ball(
    points: Array,
    queries: Array,
    offsets: Array,
    query_offsets: Array,
    radius: float,
    min_radius: float,
    k: int,
) -> tuple[Result, Result]:
    """As `search_ball`. A query that the offsets leave out has no neighbours."""
    count = queries.shape[0]
    return ((count, k), "int64"), ((count,), "int64")


@Operator.having(flat=True)
def search_flat_nearest(
    points: Array, queries: Array, offsets: Array, query_offsets: Array, k: int
) -> tuple[Result, Result]:
    """As `search_nearest`."""
    shape = (queries.shape[0], k)
    return (shape, "int64"), (shape, points.dtype)
