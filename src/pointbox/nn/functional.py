"""Sparse layers as functions."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._core import checks
from .._ops.gathering.spec import interpolate_points
from .._ops.kernel_maps.window import MAX_SIDE
from .._ops.scatter.spec import scatter_points
from ._layers import Step, convolve, features_at, has_cells, input_of, on, target_of
from ._rows import conv_features, conv_gradients, pool_features
from .capacities import spoil
from .coordinates import Coordinates
from .corners import corner_weights
from .geometry import Kernel, PerAxis
from .state import is_capturing
from .tensor import SparseTensor

__all__ = [
    "add",
    "cat",
    "conv",
    "conv_features",
    "conv_gradients",
    "global_pool",
    "interpolate",
    "pool",
    "pool_features",
    "prune",
]


def conv(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    target: SparseTensor | Coordinates | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
    norm: Step = None,
    residual: SparseTensor | None = None,
    activation: Step = None,
) -> SparseTensor:
    """``activation(norm(conv(x)) + residual)``, at the target's cells.

    A batch norm, the residual and a ReLU are fused with the convolution, or with each other in
    training. A subclass, or a module that is patched or hooked, is called as it is.

    Args:
        x: The input.
        weight: ``(Cout, *kernel_size, Cin / groups)``, also if ``transposed``.
        bias: ``(Cout,)``.
        target: The cells to output. By default, every cell that the input reaches. A submanifold
            layer has ``target=x`` and ``padding="same"``.
        stride: As in a dense convolution.
        padding: Likewise, or ``"same"`` to centre an odd kernel.
        dilation: Likewise.
        groups: Likewise.
        transposed: Compute a transposed convolution.
        norm: A module, or a function of the features.
        residual: A tensor on the output's cells.
        activation: A module, or a function of the features.
    """
    source = input_of("conv", x)
    if weight.ndim != source.ndim + 2:
        raise ValueError(
            f"`weight` must have shape (Cout, *kernel_size, Cin / groups), with a size for each of "
            f"the cells' {source.ndim} axes. Got {tuple(weight.shape)}."
        )
    kernel = Kernel.of(source.ndim, tuple(map(int, weight.shape[1:-1])), stride, padding, dilation)
    cells, groups = (
        target_of(source, target, kernel, transposed),
        checks.integer("groups", groups, 1),
    )
    return convolve(x, cells, kernel, transposed, weight, bias, groups, norm, residual, activation)


def pool(
    x: SparseTensor,
    kernel_size: PerAxis,
    *,
    reduce: str = "max",
    target: SparseTensor | Coordinates | None = None,
    stride: PerAxis | None = None,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    transposed: bool = False,
) -> SparseTensor:
    """The ``"max"``, ``"mean"`` or ``"sum"`` over the occupied cells of each window.

    A window with none gives zeros. The stride is the kernel's size by default, and the other
    arguments are those of `conv`.
    """
    source = input_of("pool", x)
    stride = kernel_size if stride is None else stride
    kernel = Kernel.of(source.ndim, kernel_size, stride, padding, dilation)
    cells = target_of(source, target, kernel, transposed)
    return on(
        cells, pool_features(x.features, source.link(kernel, cells, transposed), reduce), source
    )


def global_pool(x: SparseTensor, reduce: str = "mean") -> Tensor:
    """``(B, C)``: the ``"mean"``, ``"sum"``, ``"max"`` or ``"min"`` of each sample, or zeros."""
    batch_size = input_of("global_pool", x).batch_size
    return spoil(scatter_points(x.features, x.cells[:, 0], batch_size, reduce=reduce), x.overflow)


def prune(x: SparseTensor, mask: Tensor) -> SparseTensor:
    """The rows where an ``(N,)`` boolean `mask` is true, in their order."""
    coordinates = input_of("prune", x)
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
        got = mask.dtype if isinstance(mask, Tensor) else type(mask).__name__
        raise TypeError(f"`mask` must be a boolean tensor, got {got}.")
    if mask.ndim != 1 or checks.known(mask.shape[0] != x.features.shape[0]):
        raise ValueError(f"`mask` must have shape ({len(coordinates)},), got {tuple(mask.shape)}.")
    if is_capturing(x.features):
        return SparseTensor(x.features, coordinates.select(mask))
    rows = mask.nonzero()[:, 0]
    kept = coordinates.select(rows)
    kept.distinct = coordinates.distinct
    return SparseTensor(x.features.index_select(0, rows), kept)


def add(x: SparseTensor, *others: SparseTensor) -> SparseTensor:
    """The sum of tensors. If their cells differ it is over the union, whose cells are sorted."""
    coordinates = input_of("add", x)
    for other in others:
        input_of("add", other)
        if other.features.shape[1] != x.features.shape[1]:
            raise ValueError(
                f"Tensors to add must have the same channels, got {x.features.shape[1]} and "
                f"{other.features.shape[1]}."
            )
    if all(has_cells(other, coordinates) for other in others):
        return _on_shared(sum([other.features for other in others], x.features), x, others)
    union = coordinates.union(*[other.coordinates for other in others])
    rows = union.find(torch.cat([each.cells for each in (x, *others)]))
    features = torch.cat([each.features for each in (x, *others)])
    return SparseTensor(
        spoil(scatter_points(features, rows, union.cells.shape[0]), union.overflow), union
    )


def cat(*tensors: SparseTensor | Sequence[SparseTensor]) -> SparseTensor:
    """Join the channels of tensors that have the same cells: several arguments, or one list."""
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], (list, tuple)) else tensors
    if not given:
        raise ValueError("`cat` needs at least one tensor.")
    coordinates = input_of("cat", given[0])
    joined = torch.cat([features_at(coordinates, each, "tensor") for each in given], 1)
    return _on_shared(joined, given[0], given[1:])  # type: ignore[arg-type]


def _on_shared(features: Tensor, x: SparseTensor, others: Sequence[SparseTensor]) -> SparseTensor:
    coordinates = x.coordinates
    for other in others:
        coordinates = coordinates.after(other.coordinates)
    return SparseTensor(features, coordinates)


def interpolate(x: SparseTensor, points: Tensor, *, normalize: bool = False) -> Tensor:
    """Blend the features of the cells around each point, linearly along every axis.

    A cell's features lie at its integer coordinates, and empty cells count as zeros. Gradients
    reach the features and the points.

    Args:
        x: The input.
        points: ``(P, 1 + D)`` floats: the batch index, then a position in cells. To put the
            features at the voxels' centres, a point p is at ``(p - low) / voxel_size - 0.5``.
        normalize: Divide by the weight of the occupied cells, so that empty ones do not count.

    Returns:
        ``(P, C)``.
    """
    coordinates = input_of("interpolate", x)
    if points.ndim != 2 or points.shape[1] != 1 + coordinates.ndim:
        raise ValueError(
            f"`points` must have shape (P, {1 + coordinates.ndim}): the batch index, then a "
            f"position in cells. Got {tuple(points.shape)}."
        )
    points = points.to(torch.promote_types(points.dtype, torch.float32))
    lowest = points.detach().floor()
    rows = coordinates.find(lowest.nan_to_num(MAX_SIDE).clamp(-MAX_SIDE, MAX_SIDE).int(), 2)
    weights = corner_weights((points - lowest)[:, 1:])
    if normalize:
        weights = weights.where(rows >= 0, 0)
        total = weights.sum(1, keepdim=True)
        weights = weights / total.where(total > 0, 1)
    blended = interpolate_points(x.features, rows, weights).to(x.features.dtype)
    return spoil(blended, x.overflow)
