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
from .._frameworks.torch.state import PLAIN_TENSORS
from .maps import KernelMap
from .state import needs_gradient

if TYPE_CHECKING:
    from ._launches import Inference

_Vectors = tuple[Tensor | None, ...]
_is_grad_enabled, _is_autocast_enabled = torch.is_grad_enabled, torch.is_autocast_enabled
_MOST_KINDS = 1024
_PREPARED: dict[Any, tuple[Callable[..., bool], "Inference"]] = {}


def as_weight(kernel: Tensor) -> Tensor:
    """A ``(Cout, K, Cin)`` view of a ``(K, Cin, Cout)`` kernel, or of a ``(Cin, Cout)`` matrix."""
    return (kernel[None] if kernel.ndim == 2 else kernel).movedim(-1, 0)


def vectors_of(bias: Tensor | None, norm: Any) -> _Vectors:
    """The bias and a norm's four vectors. A module's own attributes take a microsecond each."""
    if norm is None:
        return bias, None, None, None, None
    buffers, parameters = norm._buffers, norm._parameters
    if "weight" in parameters and "bias" in parameters and "running_var" in buffers:
        mean, variance = buffers.get("running_mean"), buffers["running_var"]
        return bias, mean, variance, parameters["weight"], parameters["bias"]
    return bias, norm.running_mean, norm.running_var, norm.weight, norm.bias


def attempt(
    features: Tensor,
    weight: Tensor,
    kernel_map: KernelMap | None,
    groups: int,
    vectors: _Vectors,
    norm: Any,
    residual: Tensor | None,
    relu: bool,
    taps_first: bool,
) -> Tensor | None:
    """The result of a call that `is_direct`, or None if none like it has been prepared."""
    key, tensors = _describe(
        features, weight, kernel_map, groups, vectors, norm, residual, relu, taps_first
    )
    if (prepared := _PREPARED.get(key)) is None:
        return None
    matches, layer = prepared
    if not matches(*tensors) or (layer.is_float32 and not layer.is_current()):
        return None
    rows = size = features.shape[0]
    if kernel_map is not None:
        rows, inputs = kernel_map.table.shape[1], kernel_map.input_cells
        if size != (rows if inputs is None else inputs.shape[0]):
            return None
    if not (rows and size) or (residual is not None and residual.shape[0] != rows):
        return None
    if taps_first and not layer.reads_memory:
        weight = as_weight(weight)
    return layer.run(rows, features, weight, kernel_map, vectors, residual, norm)


def prepare(
    features: Tensor,
    weight: Tensor,
    kernel_map: KernelMap | None,
    groups: int,
    vectors: _Vectors,
    norm: Any,
    residual: Tensor | None,
    relu: bool,
    taps_first: bool,
) -> Tensor | None:
    """Record a call that has passed its checks and run it, or give None if it has no short way."""
    if TensorGuards is None or execution.backend_of(features) != "gpu":
        return None
    call = (features, weight, kernel_map, groups, vectors, norm, residual, relu, taps_first)
    key, tensors = _describe(*call)
    if not all(type(each) in PLAIN_TENSORS for each in tensors) or not features.is_floating_point():
        return None
    if not all(each is None or each.is_contiguous() for each in vectors):
        return None
    if residual is not None and residual.dtype != features.dtype:
        return None
    trains, mode = needs_gradient(*tensors), _mode_of(norm)
    if mode == "other" or (mode == "evaluates" and trains):
        return None
    if mode == "absent" and (residual is not None or relu):
        return None
    from ._launches import Inference, Training  # they need Triton

    sizes: list[Any] = [[*each.shape] for each in tensors]
    strides: list[Any] = [[*each.stride()] for each in tensors]
    for at, each in enumerate(tensors):  # the number of rows may vary
        if each is features or each is residual:
            sizes[at][0], strides[at] = None, [None, None]
        elif kernel_map is not None and each is kernel_map.table:
            sizes[at][1], strides[at] = None, [None, None]
    guards = TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
    if len(_PREPARED) >= _MOST_KINDS:
        _PREPARED.clear()
    kind = Training if trains or mode == "tracks" else Inference
    weight = as_weight(weight) if taps_first else weight
    _PREPARED[key] = guards.check, kind(features, weight, kernel_map, groups, vectors, relu)
    return attempt(*call)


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


def _describe(
    features: Tensor,
    weight: Tensor,
    kernel_map: KernelMap | None,
    groups: int,
    vectors: _Vectors,
    norm: Any,
    residual: Tensor | None,
    relu: bool,
    taps_first: bool,
) -> tuple[Any, list[Tensor]]:
    """A key and the tensors to guard. The key has what the guard misses, and keeps layers apart."""
    bias, mean, variance, gain, shift = vectors
    tensors = [features, weight] if kernel_map is None else [features, weight, kernel_map.table]
    if residual is not None and residual is not features:  # the guard refuses a tensor twice
        tensors.append(residual)
    for vector in vectors:
        if vector is not None:
            tensors.append(vector)
    # fmt: off
    key = (
        weight.shape, features.dtype, features.get_device(), features.requires_grad, groups, relu,
        taps_first, None if kernel_map is None else kernel_map.padded,
        None if norm is None else norm.training and _mode_of(norm),
        bias is None, mean is None, variance is None, gain is None, shift is None,
        residual is None, residual is features,
        _is_grad_enabled(), _is_autocast_enabled(), BACKEND.get(),
    )
    # fmt: on
    return key, tensors
