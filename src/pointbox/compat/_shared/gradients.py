"""Gradients that compiled libraries offer as functions of their own. None runs a forward pass."""

from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array
from ..._ops.distances.spec import check_pairs, measure_distances_backward
from ..._ops.gathering.spec import _check_weights, blend_rows_backward, gather_rows_backward


def interpolation_gradient(
    call: Call, upstream: Array, indices: Array, weights: Array, features: Array
) -> Array:
    """The gradient of `pointbox.interpolate_points` for `features`, whose values are not read."""
    _check_weights(call, weights, indices)
    upstream, features, weights = call.geometry(upstream, features, weights)
    return call.run(blend_rows_backward, upstream, indices, features, weights)[0]


def blending_gradient(upstream: Array, indices: Array, weights: Array, size: int) -> Array:
    """`interpolation_gradient` on tensors, for features of `size` rows."""
    call = Call()
    upstream = call.array("upstream", upstream, "QC")
    indices, weights = call.integers("indices", indices, "Qk"), call.array("weights", weights, "Qk")
    call.same_rows("indices", indices, "upstream", upstream)
    return interpolation_gradient(call, upstream, indices, weights, _features(upstream, size))


def gathering_gradient(upstream: Array, indices: Array, size: int) -> Array:
    """The gradient of `pointbox.gather_points` for ``(B, size, C)`` tensors."""
    call = Call()
    features = call.array("upstream", _features(upstream, size), "NC")
    indices = call.integers("indices", indices, None)
    if indices.shape != upstream.shape[:-1]:
        raise ValueError(
            f"The gradient must have a row for each index, {tuple(indices.shape)}, "
            f"got {tuple(upstream.shape[:-1])}."
        )
    return call.run(gather_rows_backward, upstream, indices, features)[0]


@planned
def distance_gradients(
    upstream: Array, features: Array, queries: Array, indices: Array, lengths: Array, norm: int
) -> tuple[Array, Array]:
    """The gradients of `pointbox.gather_distances` for `features` and `queries`."""
    call = Call()
    features, queries, indices, *rest = check_pairs(call, features, queries, indices, lengths, norm)
    upstream = call.array("upstream", upstream, "Qk")
    _check_weights(call, upstream, indices)
    floats = call.geometry(upstream, features, queries)
    of_features, of_queries = call.run(measure_distances_backward, *floats, indices, *rest)
    return of_features, of_queries


def _features(upstream: Array, size: int) -> Array:
    return upstream.new_empty((upstream.shape[0], size, upstream.shape[-1]))
