"""The short way to a GPU for a convolution that is like an earlier one.

On one scan a layer's checks take the host longer than its kernel takes the GPU. They depend only on
the types, shapes and devices of its tensors. So once a call has passed them, PyTorch's own guard
compares later calls with it in C++, and those that match go straight to their launches. Nothing
here holds a tensor.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._core.backend import BACKEND
from .._frameworks.torch import execution
from .._frameworks.torch.replay.guards import TensorGuards
from .._frameworks.torch.state import PLAIN_TENSORS, is_traced, is_transformed
from .maps import KernelMap
from .state import needs_gradient

if TYPE_CHECKING:
    from ._launches import Inference

_Vectors = tuple[Tensor | None, ...]
_MOST_KINDS = 1024
_PREPARED: dict[Any, tuple[Callable[..., bool], "Inference"]] = {}


def vectors_of(bias: Tensor | None, norm: Any) -> _Vectors:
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
    vectors: _Vectors,
    norm: Any,
    residual: Tensor | None,
    relu: bool,
) -> Tensor | None:
    """The layer's result, or None if no call like this one has been prepared."""
    prepared = _PREPARED.get(_key(features, weight, groups, vectors, norm, residual, relu))
    if prepared is None or is_traced() or is_transformed():
        return None
    (matches, launch), table = prepared, kernel_map.table
    # The guard refuses a tensor that it is given twice.
    others = [each for each in (residual, *vectors) if each is not None and each is not features]
    if not (matches(features, weight, table, *others) and launch.is_current()):
        return None
    rows, inputs = table.shape[1], kernel_map.input_cells
    if features.shape[0] != (rows if inputs is None else inputs.shape[0]):
        return None
    if not (rows and features.shape[0]) or (residual is not None and residual.shape[0] != rows):
        return None
    return launch(features, weight, kernel_map, vectors, residual, norm)


def prepare(
    features: Tensor,
    weight: Tensor,
    kernel_map: KernelMap,
    groups: int,
    vectors: _Vectors,
    norm: Any,
    residual: Tensor | None,
    relu: bool,
) -> Tensor | None:
    """Record a call that has passed its checks and run it, or give None if it has no short way."""
    table = kernel_map.table
    others = [each for each in (residual, *vectors) if each is not None and each is not features]
    tensors = [features, weight, table, *others]
    if TensorGuards is None or is_traced() or execution.backend_of(features) != "gpu":
        return None
    if not all(type(each) in PLAIN_TENSORS for each in tensors):
        return None
    if not all(each is None or each.is_contiguous() for each in vectors):
        return None
    if residual is not None and residual.dtype != features.dtype:
        return None
    from ._launches import Inference, Training  # they need Triton

    trains, mode = needs_gradient(features, weight, residual, *vectors), _mode_of(norm)
    if mode == "other" or (mode == "evaluates" and trains):
        return None
    if mode == "absent" and (residual is not None or relu):
        return None
    kind = Training if trains or mode == "tracks" else Inference
    sizes: list[Any] = [[*each.shape] for each in tensors]
    strides: list[Any] = [[*each.stride()] for each in tensors]
    sizes[0][0] = sizes[2][1] = None
    strides[0] = strides[2] = [None, None]
    if residual is not None and residual is not features:
        sizes[3], strides[3] = [None, residual.shape[1]], [None, None]
    guards = TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
    if len(_PREPARED) >= _MOST_KINDS:
        _PREPARED.clear()
    key = _key(features, weight, groups, vectors, norm, residual, relu)
    _PREPARED[key] = guards.check, kind(features, weight, groups, vectors, relu)
    return attempt(features, weight, kernel_map, groups, vectors, norm, residual, relu)


def _mode_of(norm: Any) -> str:
    """A norm that `tracks` is in training, with running averages that its kernel can update."""
    if norm is None:
        return "absent"
    buffers = norm._buffers
    if (mean := buffers.get("running_mean")) is None or buffers.get("running_var") is None:
        return "other"
    if not norm.training:
        return "evaluates"
    count = buffers.get("num_batches_tracked")
    plain = norm.track_running_stats and type(norm.momentum) is float and count is not None
    return "tracks" if plain and count.device == mean.device else "other"


def _key(
    features: Tensor,
    weight: Tensor,
    groups: int,
    vectors: _Vectors,
    norm: Any,
    residual: Tensor | None,
    relu: bool,
) -> Any:
    """What the guard does not compare, and enough else to keep a model's layers apart."""
    bias, _, _, gain, shift = vectors
    return (
        (weight.shape, features.dtype, features.get_device(), features.requires_grad, groups),
        (bias is None, _mode_of(norm), gain is None, shift is None),
        (residual is None, residual is features, relu),
        (torch.is_grad_enabled(), torch.is_autocast_enabled(), BACKEND.get()),
    )
