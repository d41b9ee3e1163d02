"""Sparse max pooling: the public function, its operators and its gradient."""

from collections.abc import Sequence

from ..._core.call import Call
from ..._core.operator import Array, Backward, Int32, Operator, Result
from ..._core.typing import ArrayT, Input
from ..kernel_maps.spec import KernelMap, reverse_table, table_of


def sparse_max_pool(features: Input[ArrayT], kernel_map: KernelMap[Array]) -> ArrayT:
    """Take each channel's maximum over the occupied cells in each window.

    Empty cells do not count as zeros, so a maximum may be negative. A NaN wins. The gradient goes
    to the first tap that has the maximum, and repeats bit for bit.

    Args:
        features: ``(N, C)``, a row for each cell that the map was made from.
        kernel_map: From `kernel_map`.

    Returns:
        ``(M, C)``, a row for each of ``kernel_map.cells``. A row that reads nothing is zeros.

    Examples:
        >>> from pointbox import kernel_map
        >>> halved = kernel_map([[0, 0, 0], [0, 0, 1], [0, 3, 3]], (4, 4), 2, stride=2)
        >>> sparse_max_pool([[1], [2], [-4]], halved).tolist()
        [[2.0], [-4.0]]
    """
    call = Call(flat=True)
    features = call.array("features", features, "NC")
    table = table_of(call, features, kernel_map)
    return call.run(pool_rows, call.cast(features, call.promoted(features)), table, keep=1)[0]


@Operator.having(flat=True)
def pool_rows(features: Array, table: Int32) -> tuple[Result, Result]:
    """The maxima, and the tap that has each, or -1."""
    shape = (table.shape[1], features.shape[1])
    return (shape, features.dtype), (shape, "int32")


@Operator.having(flat=True)
def pool_rows_backward(upstream: Array, winners: Int32, reverse: Int32) -> tuple[Result]:
    """The gradient of the features, summed in the order of the taps."""
    return (((reverse.shape[1], upstream.shape[1]), upstream.dtype),)


@pool_rows.differentiate
def _gradient(backward: Backward) -> Sequence[Array]:
    features, table = backward.arguments
    (reverse,) = backward.run(reverse_table, table, features)
    return backward.run(pool_rows_backward, backward.upstream[0], backward.results[1], reverse)
