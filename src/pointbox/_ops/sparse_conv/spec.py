"""Sparse convolution: the public function, its operators and their gradient."""

import math
from collections.abc import Sequence
from typing import Any

from ..._core import checks
from ..._core.call import Call
from ..._core.operator import Array, Backward, Int32, Operator, Result
from ..._core.typing import ArrayT, Input
from ..depthwise.spec import convolve_channels, convolve_rows_bias_backward
from ..kernel_maps.spec import KernelMap, reverse_table, table_of

MAX_WEIGHTS = 2**31 - 1  # kernels address a weight in 32 bits
NO_NORM = (None, None, None, None, None, 0.0, False)
"""The last arguments of a `convolve_rows` that fuses nothing."""


def sparse_conv(
    features: Input[ArrayT],
    weight: Array,
    kernel_map: KernelMap[Array],
    *,
    bias: Array | None = None,
    inverse: bool = False,
    groups: int = 1,
) -> ArrayT:
    """Convolve the features of a grid's occupied cells, as spconv and MinkowskiEngine do.

    The values are those of a dense convolution, or transposed convolution, at the map's cells.
    Gradients reach ``features``, ``weight`` and ``bias``. They and the result repeat bit for bit.
    Half types are summed in float32.

    Args:
        features: ``(N, Cin)``, a row for each cell that the map was made from.
        weight: ``(Cout, *kernel_size, Cin / groups)``.
        kernel_map: From `kernel_map`.
        bias: ``(Cout,)``.
        inverse: Go back through the map, as a U-Net's decoder does. ``features`` then has a row
            for each of ``kernel_map.cells``, and the result one for each of its input cells.
        groups: As in a dense convolution. With one channel in each, it is depthwise.

    Returns:
        ``(M, Cout)``, a row for each of ``kernel_map.cells``, in the promoted type of ``features``
        and ``weight``. A row that reads nothing is the bias.

    Examples:
        >>> import numpy as np
        >>> from pointbox import kernel_map
        >>> near = kernel_map([[0, 0, 0], [0, 0, 1], [0, 3, 3]], (4, 4), 3, mode="submanifold")
        >>> sparse_conv([[1], [2], [4]], np.ones((1, 3, 3, 1)), near).tolist()
        [[3.0], [3.0], [4.0]]
    """
    call = Call(flat=True)
    features = call.array("features", features, "NC")
    weight = call.array("weight", weight, None)
    table = table_of(call, features, kernel_map, checks.flag("inverse", inverse))
    groups = checks.integer("groups", groups, 1)
    _check_weight(call, weight, features, table, kernel_map.kernel_size, groups)
    dtype = call.promoted(features, weight)
    if bias is not None:
        bias = call.array("bias", bias, ("Cout",))
        call.same_rows("bias", bias, "weight", weight)
        bias = call.cast(bias, call.promoted(bias))
    features, weight = call.cast(features, dtype), call.cast(weight, dtype)
    mirrored = kernel_map.input_cells is None
    depthwise = groups > 1 and weight.shape[0] == groups and weight.shape[-1] == 1
    operator = convolve_channels if depthwise else convolve_rows
    return call.run(operator, features, weight, table, bias, mirrored, keep=1)[0]


def _check_weight(
    call: Call, weight: Array, features: Array, table: Array, sizes: Any, groups: int
) -> None:
    shape, channels, taps = tuple(weight.shape), features.shape[1], table.shape[0]
    if any(size is None for size in (*shape, channels, taps)):
        call.later(_check_weight, call, weight, features, table, sizes, groups)
        return
    if channels % groups or (shape and shape[0] % groups):
        raise ValueError(
            f"`groups`, {groups}, must divide the {channels} channels of `features` and the first "
            f"size of `weight`, whose shape is {shape}."
        )
    if type(sizes[0]) is not int:  # the map was an argument of a traced function
        sizes = shape[1:-1] if math.prod(shape[1:-1]) == taps else (f"{taps} taps",)
    if shape[1:] != (*sizes, channels // groups):
        raise ValueError(
            f"`weight` must have shape (Cout, {', '.join(map(str, sizes))}, {channels // groups}), "
            f"for the map's kernel and the {channels} channels of `features`, got {shape}."
        )
    if checks.known(math.prod(shape) > MAX_WEIGHTS):
        raise ValueError(f"`weight` may have {MAX_WEIGHTS:,} elements at most, got shape {shape}.")


# None of these is planned: their launches depend on alignment, and on PyTorch's TF32 setting.
_operator = Operator.having(flat=True, planned=False)


@_operator
def convolve_rows(
    features: Array,
    weight: Array,
    table: Int32,
    bias: Array | None,
    mirrored: bool,
    mean: Array | None = None,
    variance: Array | None = None,
    gain: Array | None = None,
    shift: Array | None = None,
    skip: Array | None = None,
    epsilon: float = 0.0,
    relu: bool = False,
) -> tuple[Result]:
    """The result, in the type of `features`. The other floats may have other types.

    The number of groups is the features' channels over the weight's. `mirrored` promises that the
    table's reverse is the table itself with its taps in reverse order.

    With `mean` and `variance`, an evaluated batch norm follows, then the sum with `skip`, which is
    an array like the result, and then perhaps a ReLU. Those have no gradient.
    """
    return (((table.shape[1], weight.shape[0]), features.dtype),)


@_operator
def convolve_rows_backward(
    upstream: Array,
    weight: Array,
    reverse: Int32,
    mirrored: bool,
    groups: int = 1,
) -> tuple[Result]:
    """The gradient of the features, from the reversed table or else from the `mirrored` one."""
    return (((reverse.shape[1], groups * weight.shape[-1]), upstream.dtype),)


@_operator
def convolve_rows_weight_backward(
    upstream: Array, features: Array, table: Int32, weight: Array
) -> tuple[Result]:
    """The gradient of `weight`, whose values are not read."""
    return ((tuple(weight.shape), weight.dtype),)


def groups_of(features: Array, weight: Array) -> int:
    return features.shape[1] // weight.shape[-1] if weight.shape[-1] else 1


@convolve_rows.differentiate
def _gradient(backward: Backward) -> Sequence[Array | None]:
    run, (upstream,), arguments, _, wanted = backward
    features, weight, table, bias, mirrored, mean, *_ = arguments
    if mean is not None:
        raise NotImplementedError(
            "A convolution that was fused with its batch norm has no gradient. Trace or export "
            "the model with gradients on."
        )
    of_features = of_weight = of_bias = None
    if wanted[1]:
        (of_weight,) = run(convolve_rows_weight_backward, upstream, features, table, weight)
    if bias is not None and wanted[3]:
        (of_bias,) = run(convolve_rows_bias_backward, upstream, bias)
    if wanted[0]:
        reverse = table if mirrored else run(reverse_table, table, features)[0]
        groups = groups_of(features, weight)
        (of_features,) = run(convolve_rows_backward, upstream, weight, reverse, mirrored, groups)
    return of_features, of_weight, None, of_bias
