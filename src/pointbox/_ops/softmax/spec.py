"""The softmax by index: the public function, its operator and its gradient."""

from collections.abc import Sequence

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Backward, Operator, Result
from ..._core.typing import ArrayT, Input
from ..gathering.spec import gather_rows
from ..scatter.spec import check_rows, scatter_rows
from ..segments.spec import check_floats


@planned
def scatter_softmax(features: Input[ArrayT], indices: Array, size: int) -> ArrayT:
    """The softmax of each column over the rows that share an index, as in attention over pairs.

    Each group is shifted by its maximum first, so large values do not overflow. Results repeat bit
    for bit. The gradient reaches ``features``.

    Args:
        features: ``(N, C)`` or ``(B, N, C)`` floats. Half types are computed in float32.
        indices: ``(N,)`` or ``(B, N)`` integers.
        size: The number of groups. A row whose index is -1 or otherwise out of range gives zeros.

    Returns:
        Weights in the shape and type of ``features``, whose sum over each group is 1.

    Examples:
        >>> scatter_softmax([[1.0], [5.0], [1.0], [9.0]], [1, 0, 1, -1], 2).tolist()
        [[0.5], [1.0], [0.5], [0.0]]
    """
    call = Call()
    features = check_floats(call, call.array("features", features, "NC"))
    indices = call.integers("indices", indices, "N")
    call.same_rows("indices", indices, "features", features)
    size = checks.integer("size", size)
    check_rows(call, "features", features, size)
    (weights,) = call.run(softmax_rows, *call.geometry(features), indices, size)
    return call.cast(weights, call.promoted(features))


@Operator.having(saves=(0,))
def softmax_rows(features: Array, indices: Array, size: int) -> tuple[Result]:
    """The weights, from float32 or float64."""
    return ((features.shape, features.dtype),)


@softmax_rows.differentiate
def _gradient(backward: Backward) -> Sequence[Array]:
    (_, indices, size), (weights,) = backward.arguments, backward.results
    weighted = backward.upstream[0] * weights
    sums = backward.run(scatter_rows, weighted, indices, size, "sum")[0]
    return [weighted - weights * backward.run(gather_rows, sums, indices)[0]]
