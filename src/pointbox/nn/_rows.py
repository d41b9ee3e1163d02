"""Convolution and pooling of plain features through a kernel map. All fusion happens here."""

import math
from typing import Any

import torch
from torch import Tensor

from .._core import checks
from .._frameworks.torch.adapter import run
from .._frameworks.torch.state import is_direct
from .._ops.depthwise.spec import convolve_channels
from .._ops.sparse_conv.spec import (
    MAX_WEIGHTS,
    NO_NORM,
    convolve_rows,
    convolve_rows_backward,
    convolve_rows_weight_backward,
)
from .._ops.sparse_pool.spec import pool_rows
from ._prepared import as_weight, attempt, prepare, vectors_of
from .capacities import spoil
from .maps import KernelMap
from .norm import check_norm, normalize
from .state import needs_gradient


def conv_features(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    kernel_map: KernelMap | None,
    groups: int = 1,
    norm: Any = None,
    residual: Tensor | None = None,
    relu: bool = False,
    taps_first: bool = False,
) -> Tensor:
    """``relu(norm(conv(features)) + residual)``, in as few kernels as the gradients allow.

    Args:
        features: ``(N, Cin)``, a row for each of the map's inputs.
        weight: ``(Cout, *kernel_size, Cin / groups)``.
        bias: ``(Cout,)`` or None.
        kernel_map: The map, or None for a layer of one tap and one group that keeps its cells.
        groups: As in a dense convolution.
        norm: A batch norm, whose parameters and statistics are used. It is not called.
        residual: ``(M, Cout)``.
        relu: Whether a ReLU comes last.
        taps_first: The weight is ``(*kernel_size, Cin / groups, Cout)`` instead.
    """
    vectors = vectors_of(bias, norm)
    kind = "cuda" if features.is_cuda else features.device.type  # asking takes microseconds
    if autocast := torch.is_autocast_enabled(kind) and features.dtype != torch.float64:
        dtype = torch.get_autocast_dtype(kind)
        features = features if features.dtype == dtype else features.to(dtype)
    eager = is_direct() and (kernel_map is None or kernel_map.overflow is None)
    if eager:
        result = attempt(
            features, weight, kernel_map, groups, vectors, norm, residual, relu, taps_first
        )
        if result is not None:
            return result

    groups = checks.integer("groups", groups, 1)
    _check_weight(features, weight, kernel_map, groups, taps_first)
    call: Any = (features, weight, kernel_map, groups, vectors, norm, residual, relu, taps_first)
    weight = as_weight(weight) if taps_first else weight
    _check_layer(features, weight, bias, kernel_map, autocast)
    if norm is not None:
        check_norm(norm, weight.shape[0], features)
    if residual is not None:
        rows = features.shape[0] if kernel_map is None else kernel_map.table.shape[1]
        _check_residual(residual, rows, weight)
    depthwise = groups > 1 and weight.shape[0] == groups and weight.shape[-1] == 1
    if eager and not depthwise and (result := prepare(*call)) is not None:
        return result
    if kernel_map is None:
        result = torch.nn.functional.linear(features, weight.flatten(1), bias)
    elif norm is None and residual is None and not relu:
        return _convolve(features, weight, bias, kernel_map, depthwise)
    elif not depthwise and _is_one_kernel(features, weight, vectors, norm, residual):
        return _fused(features, weight, kernel_map, vectors, residual, float(norm.eps), relu)
    else:
        result = conv_features(features, weight, bias, kernel_map, groups)
    if norm is not None:
        cells = kernel_map.cells if kernel_map is not None and kernel_map.padded else None
        return normalize(result, norm, residual, relu, cells)
    result = result if residual is None else result + residual
    return result.relu() if relu else result


def _is_one_kernel(
    features: Tensor,
    weight: Tensor,
    vectors: tuple[Tensor | None, ...],
    norm: Any,
    residual: Tensor | None,
) -> bool:
    if norm is None or norm.training or vectors[1] is None:
        return False
    if residual is not None and residual.dtype != features.dtype:
        return False
    return not needs_gradient(features, weight, residual, *vectors)


def _fused(
    features: Tensor,
    weight: Tensor,
    kernel_map: KernelMap,
    vectors: tuple[Tensor | None, ...],
    residual: Tensor | None,
    epsilon: float,
    relu: bool,
) -> Tensor:
    bias, *statistics = vectors
    if kernel_map.overflow is not None:  # cheaper than the features
        bias = spoil(
            weight.new_zeros(weight.shape[0]) if bias is None else bias, kernel_map.overflow
        )
    layer = (features, weight, kernel_map.table, bias, kernel_map.input_cells is None)
    return run(convolve_rows, *layer, *statistics, residual, epsilon, relu)[0]


def _convolve(
    features: Tensor, weight: Tensor, bias: Tensor | None, kernel_map: KernelMap, depthwise: bool
) -> Tensor:
    layer = (features, weight, kernel_map.table, bias, kernel_map.input_cells is None)
    if depthwise:
        result = run(convolve_channels, *layer, False)[0]
    else:
        (result,) = run(convolve_rows, *layer, *NO_NORM)
    return spoil(result, kernel_map.overflow)


def conv_gradients(
    upstream: Tensor, features: Tensor, weight: Tensor, kernel_map: KernelMap
) -> tuple[Tensor, Tensor]:
    """The gradients of a plain `conv_features` for its features and weight, without autograd."""
    _check_rows(features, kernel_map)
    _check_residual(upstream, kernel_map.table.shape[1], weight, "upstream")
    upstream, table = upstream.to(features.dtype), kernel_map.table
    (of_weight,) = run(convolve_rows_weight_backward, upstream, features, table, weight)
    if not (mirrored := kernel_map.input_cells is None):
        table = kernel_map.reversed_table()
    (of_features,) = run(convolve_rows_backward, upstream, weight, table, mirrored, 1)
    return of_features, of_weight


def pool_features(features: Tensor, kernel_map: KernelMap, reduce: str) -> Tensor:
    """The ``"max"``, ``"mean"`` or ``"sum"`` over each window's occupied cells, or else zeros."""
    checks.choice("reduce", reduce, ("max", "mean", "sum"))
    _check_rows(features, kernel_map)
    if not features.is_floating_point():
        raise TypeError(f"`features` must be floats, got {features.dtype}.")
    if reduce == "max":
        result = run(pool_rows, features, kernel_map.table)[0]
    else:
        options = (kernel_map.input_cells is None, reduce == "mean")
        result = run(convolve_channels, features, None, kernel_map.table, None, *options)[0]
    return spoil(result, kernel_map.overflow)


def _check_weight(
    features: Tensor, weight: Tensor, kernel_map: KernelMap | None, groups: int, taps_first: bool
) -> None:
    shape = tuple(weight.shape)
    if len(shape) < 2:
        raise ValueError(f"`weight` must have axes for its input and output channels, got {shape}.")
    outputs, *taps, inputs = (shape[-1], *shape[:-1]) if taps_first else shape
    if features.ndim != 2 or features.shape[1] != inputs * groups or outputs % groups:
        raise ValueError(
            f"The layer has {inputs * groups} input channels, in a weight of shape {shape} with "
            f"groups={groups}. Got `features` of shape {tuple(features.shape)}."
        )
    if kernel_map is None:
        if groups > 1 or math.prod(taps) > 1:
            raise ValueError(
                f"A layer with no kernel map must have one tap and one group, got a weight of "
                f"shape {shape} with groups={groups}."
            )
    elif math.prod(taps) != kernel_map.table.shape[0] or weight.numel() > MAX_WEIGHTS:
        size = kernel_map.kernel_size
        wanted = f"(*{size}, Cin, Cout)" if taps_first else f"(Cout, *{size}, Cin)"
        raise ValueError(
            f"`weight` must have shape {wanted}, and fewer than 2^31 elements. Got {shape}."
        )


def _check_layer(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    kernel_map: KernelMap | None,
    autocast: bool,
) -> None:
    shape, device = weight.shape, weight.device
    if features.device != device:
        raise ValueError(f"`features` must be on {device} like the layer, got {features.device}.")
    if bias is not None and (bias.shape != shape[:1] or bias.device != device):
        raise ValueError(
            f"`bias` must have shape ({shape[0]},) on {device}, got {tuple(bias.shape)} on "
            f"{bias.device}."
        )
    if kernel_map is not None:
        _check_rows(features, kernel_map)
    if not autocast and features.dtype != weight.dtype:
        raise TypeError(
            f"`features` must be {weight.dtype} like the layer, got {features.dtype}. Convert one "
            f"of them, or use torch.autocast."
        )


def _check_rows(features: Tensor, kernel_map: KernelMap) -> None:
    inputs = kernel_map.inputs
    if features.ndim != 2 or checks.known(features.shape[0] != inputs.shape[0]):
        raise ValueError(
            f"`features` must have a row for each of the {inputs.shape[0]} input cells, got shape "
            f"{tuple(features.shape)}."
        )
    if features.device != inputs.device:
        raise ValueError(
            f"`features` must be on {inputs.device} like the cells, got {features.device}."
        )


def _check_residual(residual: Tensor, rows: int, weight: Tensor, name: str = "residual") -> None:
    fits = residual.ndim == 2 and residual.shape[1] == weight.shape[0]
    if not fits or checks.known(residual.shape[0] != rows) or residual.device != weight.device:
        raise ValueError(
            f"`{name}` must have shape ({rows}, {weight.shape[0]}) on {weight.device} like the "
            f"result, got {tuple(residual.shape)} on {residual.device}."
        )
