"""The gradient of interpolation, which compiled libraries offer as a function of its own."""

from ..._core.call import Call
from ..._core.operator import Array
from ..._ops.gathering.spec import _check_weights, blend_rows_backward


def interpolation_gradient(
    call: Call, upstream: Array, indices: Array, weights: Array, features: Array
) -> Array:
    """The gradient of `pointbox.interpolate_points` for `features`, whose values are not read."""
    _check_weights(call, weights, indices)
    upstream, features, weights = call.geometry(upstream, features, weights)
    return call.run(blend_rows_backward, upstream, indices, features, weights)[0]
