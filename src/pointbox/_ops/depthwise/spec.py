"""Average pooling, the depthwise operators beneath it, and their gradient."""

from collections.abc import Sequence

from ..._core.call import Call
from ..._core.operator import Array, Backward, Int32, Operator, Result
from ..._core.typing import ArrayT, Input
from ..kernel_maps.spec import KernelMap, reverse_table, table_of


def sparse_avg_pool(features: Input[ArrayT], kernel_map: KernelMap[Array]) -> ArrayT:
    """Take each channel's mean over the occupied cells in each window.

    Empty cells do not count. Half types are summed in float32. The result and the gradient repeat
    bit for bit.

    Args:
        features: ``(N, C)``, a row for each cell that the map was made from.
        kernel_map: From `kernel_map`.

    Returns:
        ``(M, C)``, a row for each of ``kernel_map.cells``. A row that reads nothing is zeros.

    Examples:
        >>> from pointbox import kernel_map
        >>> halved = kernel_map([[0, 0, 0], [0, 0, 1], [0, 3, 3]], (4, 4), 2, stride=2)
        >>> sparse_avg_pool([[1], [2], [-4]], halved).tolist()
        [[1.5], [-4.0]]
    """
    call = Call(flat=True)
    features = call.array("features", features, "NC")
    table, mirrored = table_of(call, features, kernel_map), kernel_map.input_cells is None
    features = call.cast(features, call.promoted(features))
    return call.run(convolve_channels, features, None, table, None, mirrored, True, keep=1)[0]


_operator = Operator.having(flat=True, planned=False)  # their launches depend on alignment


@_operator
def convolve_channels(
    features: Array,
    weight: Array | None,
    table: Int32,
    bias: Array | None,
    mirrored: bool,
    average: bool = False,
) -> tuple[Result, Result]:
    """Each channel's weighted sum over the taps, and what it was divided by.

    `weight` is ``(C, *kernel_size, 1)``, or None for ones. With `average` the divisor is the number
    of rows that were read, and at least 1. `mirrored` is as in `convolve_rows`.
    """
    return ((table.shape[1], features.shape[1]), features.dtype), ((table.shape[1],), "int32")


@_operator
def convolve_channels_backward(
    upstream: Array, weight: Array | None, reverse: Int32, divisors: Int32, mirrored: bool
) -> tuple[Result]:
    """The gradient of the features, from the reversed table or else from the `mirrored` one."""
    return (((reverse.shape[1], upstream.shape[1]), upstream.dtype),)


@_operator
def convolve_channels_weight_backward(
    upstream: Array, features: Array, table: Int32, weight: Array
) -> tuple[Result]:
    """The gradient of `weight`, whose values are not read, in a sum that was not averaged."""
    return ((tuple(weight.shape), weight.dtype),)


@_operator
def convolve_rows_bias_backward(upstream: Array, bias: Array) -> tuple[Result]:
    """The gradient of any convolution's `bias`, whose values are not read."""
    return ((tuple(bias.shape), bias.dtype),)


@convolve_channels.differentiate
def _gradient(backward: Backward) -> Sequence[Array | None]:
    run, (upstream, _), (features, weight, table, bias, mirrored, _), (_, divisors), wanted = (
        backward
    )
    of_features = of_weight = of_bias = None
    if weight is not None and wanted[1]:
        (of_weight,) = run(convolve_channels_weight_backward, upstream, features, table, weight)
    if bias is not None and wanted[3]:
        (of_bias,) = run(convolve_rows_bias_backward, upstream, bias)
    if wanted[0]:
        reverse = table if mirrored else run(reverse_table, table, features)[0]
        (of_features,) = run(
            convolve_channels_backward, upstream, weight, reverse, divisors, mirrored
        )
    return of_features, of_weight, None, of_bias
