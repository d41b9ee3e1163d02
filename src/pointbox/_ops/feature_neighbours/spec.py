"""Neighbours in feature space: the public functions and their operators."""

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result
from ..._core.typing import ArrayT, Input
from ..neighbours.spec import Ball, Nearest, layouts


@planned
def feature_knn(
    features: Input[ArrayT],
    queries: Array,
    k: int,
    *,
    lengths: Array | None = None,
    query_lengths: Array | None = None,
    offsets: Array | None = None,
    query_offsets: Array | None = None,
    norm: int = 2,
) -> Nearest[ArrayT]:
    """`knn` in all columns, as DGCNN needs it, with no matrix of all distances.

    The squared distance is summed over the columns from left to right, so every back end gives the
    same indices, and three columns give those of `knn`. Ties go to the lowest index. A row that is
    not finite has no neighbours, and is nobody's.

    Args:
        features: ``(B, N, C)`` or ``(N, C)``, with at least one column.
        queries: ``(B, Q, C)``.
        k: Neighbours for each query, at least 1. It may be above ``N``.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` rows.
        query_lengths: ``(B,)``. Likewise for the queries.
        offsets: ``(B + 1,)``. Cloud b is ``features[offsets[b] : offsets[b + 1]]``. The arrays and
            the results then have no batch axis, and indices count from the top of ``features``.
        query_offsets: ``(B + 1,)``. Likewise for the queries. It goes with ``offsets``.
        norm: 2 for Euclidean distances, and 1 for sums of absolute differences.

    Returns:
        A named tuple ``(indices, distances)``, both ``(B, Q, k)``, nearest first. Distances are
        not squared, and have no gradient. Missing neighbours are -1 and inf.

    Examples:
        >>> indices, distances = feature_knn([[0, 0, 0, 9], [3, 0, 0, 4]], [[0, 0, 0, 0]], 2)
        >>> indices.tolist(), distances.tolist()
        ([[1, 0]], [[5.0, 9.0]])
    """
    call = Call(flat=offsets is not None or query_offsets is not None)
    arrays = call.array("features", features, "NC"), call.array("queries", queries, "QC")
    check_columns(call, *arrays)
    clouds = layouts(call, arrays, (lengths, query_lengths), (offsets, query_offsets))
    operator = search_flat_features if call.flat else search_features
    options = checks.integer("k", k, 1), check_norm(norm)
    return Nearest(*call.run(operator, *call.geometry(*arrays), *clouds, *options))


@planned
def feature_ball_query(
    features: Input[ArrayT],
    queries: Array,
    radius: float,
    k: int,
    *,
    lengths: Array | None = None,
    query_lengths: Array | None = None,
    offsets: Array | None = None,
    query_offsets: Array | None = None,
) -> Ball[ArrayT]:
    """`ball_query` in all columns: the first ``k`` rows, in index order, within a radius.

    Distances are summed as in `feature_knn`, so three columns give the results of `ball_query`.

    Args:
        features: ``(B, N, C)`` or ``(N, C)``, with at least one column.
        queries: ``(B, Q, C)``.
        radius: At least 0.
        k: Slots for each query, at least 1.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` rows.
        query_lengths: ``(B,)``. Likewise for the queries.
        offsets: ``(B + 1,)``. Cloud b is ``features[offsets[b] : offsets[b + 1]]``. The arrays and
            the results then have no batch axis, and indices count from the top of ``features``.
        query_offsets: ``(B + 1,)``. Likewise for the queries. It goes with ``offsets``.

    Returns:
        A named tuple ``(indices, count)``, as from `ball_query`.

    Examples:
        >>> indices, count = feature_ball_query([[0, 0, 0, 9], [0, 0, 0, 1]], [[0, 0, 0, 0]], 2, 2)
        >>> indices.tolist(), count.tolist()
        ([[1, 1]], [1])
    """
    call = Call(flat=offsets is not None or query_offsets is not None)
    arrays = call.array("features", features, "NC"), call.array("queries", queries, "QC")
    check_columns(call, *arrays)
    clouds = layouts(call, arrays, (lengths, query_lengths), (offsets, query_offsets))
    operator = search_flat_feature_ball if call.flat else search_feature_ball
    options = checks.number("radius", radius, 0), checks.integer("k", k, 1)
    return Ball(*call.run(operator, *call.geometry(*arrays), *clouds, *options))


def check_norm(norm: int) -> int:
    """Check the power to which a distance raises each column's difference."""
    if checks.integer("norm", norm) not in (1, 2):
        raise ValueError(f"`norm` must be 1 or 2, got {norm}.")
    return int(norm)


def check_columns(call: Call, features: Array, queries: Array) -> None:
    """Check that the two have the same columns, and at least one."""
    width, other = features.shape[-1], queries.shape[-1]
    if width is None or other is None:
        call.later(check_columns, call, features, queries)
    elif width == 0:
        raise ValueError(f"`features` must have a column, got shape {call.shape(features)}.")
    elif width != other:
        raise ValueError(
            f"`queries` must have as many columns as `features`, {width}, got shape "
            f"{call.shape(queries)}. If they are channels-first, swap the last two axes of both."
        )


@Operator
def search_features(
    features: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    k: int,
    norm: int = 2,
) -> tuple[Result, Result]:
    """Indices and distances. A finite row counts even if its squared distance overflows."""
    batch, count, _ = queries.shape
    return ((batch, count, k), "int64"), ((batch, count, k), features.dtype)


@Operator.having(flat=True)
def search_flat_features(
    features: Array, queries: Array, offsets: Array, query_offsets: Array, k: int, norm: int = 2
) -> tuple[Result, Result]:
    """As `search_features`."""
    shape = (queries.shape[0], k)
    return (shape, "int64"), (shape, features.dtype)


@Operator
def search_feature_ball(
    features: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    radius: float,
    k: int,
) -> tuple[Result, Result]:
    """Indices and counts. A row is on the query if its squared distance comes out as 0."""
    batch, count, _ = queries.shape
    return ((batch, count, k), "int64"), ((batch, count), "int64")


@Operator.having(flat=True)
def search_flat_feature_ball(
    features: Array, queries: Array, offsets: Array, query_offsets: Array, radius: float, k: int
) -> tuple[Result, Result]:
    """As `search_feature_ball`."""
    count = queries.shape[0]
    return ((count, k), "int64"), ((count,), "int64")
