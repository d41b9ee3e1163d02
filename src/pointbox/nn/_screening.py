"""Checks of the cells that a user gives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core import checks
from .._ops.kernel_maps.spec import MAX_CELLS, per_axis
from .._ops.kernel_maps.window import MAX_AXES, MAX_SIDE, Sizes, stray_cell
from ._linking import has_kernels
from .geometry import Bounds
from .state import keeping

_INT32_MAX = 2**31 - 1


def as_cells(name: str, cells: Any, like: Tensor | None = None) -> Tensor:
    """A tensor of integers, with a batch column and as many axes as `like`, on its device."""
    if not isinstance(cells, Tensor):
        cells = torch.as_tensor(cells, device=None if like is None else like.device)
    if cells.is_floating_point() or cells.is_complex() or cells.dtype == torch.bool:
        raise TypeError(
            f"`{name}` must hold integers, got {cells.dtype}. For points, use "
            f"`SparseTensor.from_points`."
        )
    if cells.ndim != 2 or not 2 <= cells.shape[1] <= 1 + MAX_AXES:
        raise ValueError(
            f"`{name}` must have shape (N, 1 + D): the batch index, then one to four coordinates. "
            f"Got {tuple(cells.shape)}."
        )
    if checks.known(cells.shape[0] > MAX_CELLS):
        raise ValueError(f"`{name}` may have {MAX_CELLS:,} rows at most, got {cells.shape[0]:,}.")
    if like is not None and (cells.shape[1] != like.shape[1] or cells.device != like.device):
        raise ValueError(
            f"`{name}` must have shape (Q, {like.shape[1]}) on {like.device}, with the batch index "
            f"first. Got {tuple(cells.shape)} on {cells.device}."
        )
    return cells  # type: ignore[no-any-return]


def as_shape(shape: Sequence[int], cells: Tensor) -> Sizes:
    sizes = shape.tolist() if hasattr(shape, "tolist") else shape
    if not isinstance(sizes, (tuple, list)) or len(sizes) != cells.shape[1] - 1:
        raise ValueError(
            f"`shape` must have a size for each of the {cells.shape[1] - 1} axes that follow the "
            f"batch index in `cells`, got {shape}. For one cloud, put a column of zeros in front."
        )
    return per_axis("shape", tuple(sizes), len(sizes), 1)


def narrowed(cells: Tensor) -> Tensor:
    """As int32. What does not fit is clamped, since a cast could put it on the grid."""
    return (
        cells if cells.dtype == torch.int32 else cells.long().clamp(-_INT32_MAX, _INT32_MAX).int()
    )


def measure(cells: Tensor, batch_size: int | None) -> tuple[Tensor, int, Bounds, bool]:
    """An int32 copy, the batch size, the cells' bounds, and whether any is padding. It waits."""
    with keeping():
        if cells.dtype == torch.int32 and has_kernels(cells):
            from .._ops.kernel_maps.gpu.extremes import copy_and_measure  # it needs Triton

            copy, low, high = copy_and_measure(cells)
        else:
            copy = cells.to(torch.int32, copy=True, memory_format=torch.contiguous_format)
            low, high = _extremes(cells)
    if padded := low[0] < 0:
        low, high = _extremes(cells[cells[:, 0] >= 0])
    if batch_size is not None and high[0] >= batch_size:
        row = int(cells[:, 0].argmax())
        raise ValueError(stray_cell(row, cells[row].tolist(), batch_size, (), ()))
    if max(-min(low), *high) >= MAX_SIDE:
        raise ValueError(
            f"`cells` must be within 2^30 of zero, got values from {min(low):,} to {max(high):,}. "
            f"Subtract an origin."
        )
    bounds = Bounds(tuple(low[1:]), tuple([at + 1 for at in high[1:]]))
    return copy, high[0] + 1 if batch_size is None else batch_size, bounds, padded


def _extremes(cells: Tensor) -> list[list[int]]:
    if not cells.shape[0]:
        return [[0] * cells.shape[1]] * 2
    return torch.stack(torch.aminmax(cells, dim=0)).tolist()


def fits(bounds: Bounds, shape: Sizes) -> bool:
    return min(bounds.low) >= 0 and all(a <= b for a, b in zip(bounds.high, shape, strict=True))


def check_grid(cells: Tensor, measured: Bounds, batch_size: int, shape: Sizes) -> None:
    """Name the first cell that is off the grid, if there is one."""
    if not fits(measured, shape):
        places = cells[:, 1:].long()
        off = ((places < 0) | (places >= places.new_tensor(shape))).any(1) & (cells[:, 0] >= 0)
        row = int(off.nonzero()[0])
        raise ValueError(stray_cell(row, cells[row].tolist(), batch_size, shape, ()))
