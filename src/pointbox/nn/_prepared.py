"""The short way to a GPU for a convolution without gradients that is like an earlier one.

On one scan a layer's checks take the host longer than its kernel takes the GPU. They depend only on
the types, shapes and devices of its tensors. So once a call has passed them, PyTorch's own guard
compares later calls with it in C++, and those that match go straight to their launch. Nothing here
holds a tensor.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.backend import BACKEND
from .._frameworks.torch.adapter import backend_of
from .._frameworks.torch.replay.guards import TensorGuards
from .._frameworks.torch.state import PLAIN_TENSORS, is_traced, is_transformed
from .maps import KernelMap

_MOST_KINDS = 1024


class _Prepared(NamedTuple):
    matches: Callable[..., bool]
    convolve: Callable[..., None]
    is_precise: Callable[[], bool] | None
    """For float32: whether PyTorch's TF32 setting is still what it was."""
    rows_to_order: float


_PREPARED: dict[Any, _Prepared] = {}


def vectors_of(bias: Tensor | None, norm: Any) -> tuple[Tensor | None, ...]:
    """The bias and a norm's four vectors. A module's own attributes take a microsecond each."""
    if norm is None:
        return bias, None, None, None, None
    buffers, parameters = norm._buffers, norm._parameters
    if "weight" in parameters and "bias" in parameters and "running_var" in buffers:
        statistics = buffers.get("running_mean"), buffers["running_var"]
        return bias, *statistics, parameters["weight"], parameters["bias"]
    return bias, norm.running_mean, norm.running_var, norm.weight, norm.bias


def attempt(
    features: Tensor,
    weight: Tensor,
    kernel_map: KernelMap,
    groups: int,
    vectors: tuple[Tensor | None, ...],
    residual: Tensor | None,
    epsilon: float,
    relu: bool,
) -> Tensor | None:
    """The fused result, or None if no call like this one has been prepared."""
    table, tensors = kernel_map.table, (residual, *vectors)
    prepared = _PREPARED.get(_key(features, weight, groups, tensors, relu))
    if prepared is None or is_traced() or is_transformed():
        return None
    if not prepared.matches(
        features, weight, table, *[each for each in tensors if each is not None]
    ):
        return None
    rows, inputs = table.shape[1], kernel_map.input_cells
    if features.shape[0] != (rows if inputs is None else inputs.shape[0]) or not rows:
        return None
    if residual is not None and residual.shape[0] != rows:
        return None
    if prepared.is_precise and not prepared.is_precise():
        return None
    out = features.new_empty((rows, weight.shape[0]))
    ordered = kernel_map.ordered_table() if rows >= prepared.rows_to_order else None
    prepared.convolve(out, features, weight, table, ordered, False, vectors, residual, epsilon)
    return out


def prepare(
    features: Tensor,
    weight: Tensor,
    kernel_map: KernelMap,
    groups: int,
    vectors: tuple[Tensor | None, ...],
    residual: Tensor | None,
    relu: bool,
) -> None:
    """Record a call that has passed its checks, and that is one kernel with no gradient."""
    table = kernel_map.table
    tensors = [each for each in (features, weight, table, residual, *vectors) if each is not None]
    if TensorGuards is None or is_traced() or backend_of(features) != "gpu":
        return
    if not all(type(each) in PLAIN_TENSORS for each in tensors):
        return
    if not all(each is None or each.is_contiguous() for each in (features, residual, *vectors)):
        return
    from .._ops.sparse_conv.gpu import convolution, tables  # they need Triton

    sizes: list[Any] = [[*each.shape] for each in tensors]
    strides: list[Any] = [[*each.stride()] for each in tensors]
    sizes[0][0] = sizes[2][1] = strides[2][0] = None
    if residual is not None:
        sizes[3][0] = None
    guards = TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
    kind = convolution.forward_kind(features, weight, table.shape[0], vectors, relu)

    def is_precise() -> bool:
        return convolution.precision_of(kind.dtype, kind.device) == kind.precision

    if len(_PREPARED) >= _MOST_KINDS:
        _PREPARED.clear()
    _PREPARED[_key(features, weight, groups, (residual, *vectors), relu)] = _Prepared(
        guards.check,
        convolution.convolution_of(kind),
        is_precise if kind.dtype == torch.float32 else None,
        tables.rows_to_order(features, weight, tables.KEPT),
    )


def _key(
    features: Tensor, weight: Tensor, groups: int, tensors: tuple[Tensor | None, ...], relu: bool
) -> Any:
    """What the guard does not compare, and enough else to keep a model's layers apart."""
    residual, bias, mean, _, gain, shift = tensors
    absent = (residual is None, bias is None, mean is None, gain is None, shift is None)
    modes = (torch.is_grad_enabled(), torch.is_autocast_enabled(), BACKEND.get())
    return weight.shape, features.dtype, features.get_device(), groups, relu, absent, modes
