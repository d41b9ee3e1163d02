"""Nearest neighbours in feature space: the public function and its operators."""

from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result
from ..._core.typing import ArrayT, Input
from ..neighbours.spec import Nearest, layouts, nearest_count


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
) -> Nearest[ArrayT]:
    """`knn` in all columns, as DGCNN needs it, with no matrix of all distances.

    The squared distance is summed over the columns from left to right, so every back end gives the
    same indices, and three columns give those of `knn`. Ties go to the lowest index. A row that is
    not finite has no neighbours, and is nobody's.

    Args:
        features: ``(B, N, C)`` or ``(N, C)``, with at least one column.
        queries: ``(B, Q, C)``.
        k: Neighbours for each query, from 1 to 1,024. It may be above ``N``.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` rows.
        query_lengths: ``(B,)``. Likewise for the queries.
        offsets: ``(B + 1,)``. Cloud b is ``features[offsets[b] : offsets[b + 1]]``. The arrays and
            the results then have no batch axis, and indices count from the top of ``features``.
        query_offsets: ``(B + 1,)``. Likewise for the queries. It goes with ``offsets``.

    Returns:
        A named tuple ``(indices, distances)``, both ``(B, Q, k)``, nearest first. Distances are
        Euclidean, not squared, and have no gradient. Missing neighbours are -1 and inf.

    Examples:
        >>> indices, distances = feature_knn([[0, 0, 0, 9], [3, 0, 0, 4]], [[0, 0, 0, 0]], 2)
        >>> indices.tolist(), distances.tolist()
        ([[1, 0]], [[5.0, 9.0]])
    """
    call = Call(flat=offsets is not None or query_offsets is not None)
    arrays = call.array("features", features, "NC"), call.array("queries", queries, "QC")
    _check_columns(call, *arrays)
    clouds = layouts(call, arrays, (lengths, query_lengths), (offsets, query_offsets))
    operator = search_flat_features if call.flat else search_features
    k = nearest_count(k)
    return Nearest(*call.run(operator, *call.geometry(*arrays), *clouds, k))


def _check_columns(call: Call, features: Array, queries: Array) -> None:
    width, other = features.shape[-1], queries.shape[-1]
    if width is None or other is None:
        call.later(_check_columns, call, features, queries)
    elif width == 0:
        raise ValueError(f"`features` must have a column, got shape {call.shape(features)}.")
    elif width != other:
        raise ValueError(
            f"`queries` must have as many columns as `features`, {width}, got shape "
            f"{call.shape(queries)}. If they are channels-first, swap the last two axes of both."
        )


@Operator
def search_features(
    features: Array, queries: Array, lengths: Array | None, query_lengths: Array | None, k: int
) -> tuple[Result, Result]:
    """Indices and distances. A finite row counts even if its squared distance overflows."""
    batch, count, _ = queries.shape
    return ((batch, count, k), "int64"), ((batch, count, k), features.dtype)


@Operator.having(flat=True)
def search_flat_features(
    features: Array, queries: Array, offsets: Array, query_offsets: Array, k: int
) -> tuple[Result, Result]:
    """As `search_features`."""
    shape = (queries.shape[0], k)
    return (shape, "int64"), (shape, features.dtype)
