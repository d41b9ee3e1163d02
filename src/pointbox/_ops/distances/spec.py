"""Distances to given neighbours: the public function, its operator and its gradient."""

from collections.abc import Sequence
from typing import Any

from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Backward, Operator, Result
from ..._core.typing import ArrayT, Input
from ..feature_neighbours.spec import check_columns, check_norm


@planned
def gather_distances(
    features: Input[ArrayT],
    queries: Array,
    indices: Array,
    *,
    norm: int = 2,
    query_lengths: Array | None = None,
) -> ArrayT:
    """The squared distance from each query to each of its neighbours, with gradients.

    Use it after a search, whose own distances have no gradient. It sums over all columns from left
    to right, and builds no array of offsets. Gradients reach ``features`` and ``queries``.

    Args:
        features: ``(B, N, C)`` or ``(N, C)``: coordinates, or any other columns.
        queries: ``(B, Q, C)``.
        indices: ``(B, Q, k)`` integers, as from `knn` or `ball_query`.
        norm: 2 sums squared differences, and 1 sums absolute ones.
        query_lengths: ``(B,)``. Queries past these are padding, and give 0.

    Returns:
        ``(B, Q, k)`` distances. An index that is -1 or otherwise out of range gives 0, or NaN if
        its query is not finite, so that a model which has diverged shows it.

    Examples:
        >>> gather_distances([[3, 4], [1, 0]], [[0, 0]], [[1, 0, -1]]).tolist()
        [[1.0, 25.0, 0.0]]
    """
    call = Call()
    arguments = check_pairs(call, features, queries, indices, query_lengths, norm)
    return call.run(measure_distances, *arguments)[0]


def check_pairs(
    call: Call,
    features: Array,
    queries: Array,
    indices: Array,
    query_lengths: Array | None,
    norm: int,
) -> tuple[Any, ...]:
    """The arguments of `measure_distances`."""
    arrays = call.array("features", features, "NC"), call.array("queries", queries, "QC")
    check_columns(call, *arrays)
    indices = call.integers("indices", indices, "Qk")
    call.same_rows("indices", indices, "queries", arrays[1])
    query_lengths = call.lengths("query_lengths", query_lengths)
    return *call.geometry(*arrays), indices, query_lengths, check_norm(norm)


@Operator
def measure_distances(
    features: Array, queries: Array, indices: Array, query_lengths: Array | None, norm: int
) -> tuple[Result]:
    """The distances. A missing neighbour stands at its query."""
    return ((indices.shape, features.dtype),)


@Operator
def measure_distances_backward(
    upstream: Array,
    features: Array,
    queries: Array,
    indices: Array,
    query_lengths: Array | None,
    norm: int,
) -> tuple[Result, Result]:
    """The gradients of `features` and `queries`. A missing neighbour adds nothing to them."""
    return (features.shape, features.dtype), (queries.shape, queries.dtype)


@measure_distances.differentiate
def _gradient(backward: Backward) -> Sequence[Array]:
    return backward.run(measure_distances_backward, backward.upstream[0], *backward.arguments)
