"""Gathering and interpolation: the public functions, their operators and their gradients."""

from collections.abc import Sequence

from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Backward, Operator, Result
from ..._core.typing import ArrayT, Input


@planned
def gather_points(features: Input[ArrayT], indices: Array) -> ArrayT:
    """Take rows of features by index: the samples of a cloud, or the groups around its queries.

    The gradient reaches ``features``.

    Args:
        features: ``(B, N, C)`` or ``(N, C)``, of any real type. It may be a transposed view of
            channels-first features.
        indices: ``(B, ...)`` integers, with any number of further axes.

    Returns:
        ``(B, ..., C)`` in the type of ``features``, with zeros where an index is -1 or otherwise
        out of range.

    Examples:
        >>> gather_points([[1, 2], [3, 4]], [[1, 0], [1, -1]]).tolist()
        [[[3, 4], [1, 2]], [[3, 4], [0, 0]]]
    """
    call = Call()
    features = call.array("features", features, "NC")
    indices = call.integers("indices", indices, None)
    return call.run(gather_rows, features, indices)[0]


@planned
def interpolate_points(features: Input[ArrayT], indices: Array, weights: Array) -> ArrayT:
    """Sum the features of each query's neighbours, by weight.

    Weights are used as given, not normalised. An index that is -1 or otherwise out of range adds
    nothing, whatever its weight. Gradients reach ``features`` and ``weights``.

    Args:
        features: ``(B, N, C)`` or ``(N, C)``. It may be a transposed view of channels-first
            features.
        indices: ``(B, Q, k)`` integers, as from `knn`.
        weights: ``(B, Q, k)``.

    Returns:
        ``(B, Q, C)`` in the promoted type of ``features`` and ``weights``. Half types are summed
        in float32.

    Examples:
        >>> interpolate_points([[0, 10], [4, 20]], [[0, 1, -1]], [[0.75, 0.25, 9]]).tolist()
        [[1.0, 12.5]]
    """
    call = Call()
    features = call.array("features", features, "NC")
    indices = call.integers("indices", indices, "Qk")
    weights = call.array("weights", weights, "Qk")
    _check_weights(call, weights, indices)
    features = call.exact(features)
    weights = call.cast(weights, call.promoted(features, weights))
    features = call.cast(features, call.promoted(features))
    return call.run(blend_rows, features, indices, weights)[0]


def _check_weights(call: Call, weights: Array, indices: Array) -> None:
    if any(size is None for size in (*weights.shape, *indices.shape)):
        call.later(_check_weights, call, weights, indices)
    elif weights.shape != indices.shape:
        raise ValueError(
            f"`weights` must have the shape of `indices`, {call.shape(indices)}, "
            f"got {call.shape(weights)}."
        )


@Operator
def gather_rows(features: Array, indices: Array) -> tuple[Result]:
    """The rows. `indices` may have any rank, since not every framework can reshape a tracer."""
    return (((*indices.shape, features.shape[2]), features.dtype),)


@Operator
def gather_rows_backward(upstream: Array, indices: Array, features: Array) -> tuple[Result]:
    """The gradient of `features`, whose values are not read."""
    return ((features.shape, features.dtype),)


@gather_rows.differentiate
def _gather_gradient(backward: Backward) -> Sequence[Array]:
    features, indices = backward.arguments
    return backward.run(gather_rows_backward, backward.upstream[0], indices, features)


@gather_rows_backward.differentiate
def _second_gather_gradient(backward: Backward) -> Sequence[Array]:
    return backward.run(gather_rows, backward.upstream[0], backward.arguments[1])


@Operator
def blend_rows(features: Array, indices: Array, weights: Array) -> tuple[Result]:
    """Sums in order of k, in the type of `weights`. `features` may have a narrower float type."""
    batch, count, _ = indices.shape
    return (((batch, count, features.shape[2]), weights.dtype),)


@Operator
def blend_rows_backward(
    upstream: Array, indices: Array, features: Array, weights: Array
) -> tuple[Result, Result]:
    """The gradients of `features` and `weights`."""
    return (features.shape, features.dtype), (weights.shape, weights.dtype)


@blend_rows.differentiate
def _blend_gradient(backward: Backward) -> Sequence[Array | None]:
    features, indices, weights = backward.arguments
    of_features, of_weights = backward.run(
        blend_rows_backward, backward.upstream[0], indices, features, weights
    )
    return of_features, None, of_weights
