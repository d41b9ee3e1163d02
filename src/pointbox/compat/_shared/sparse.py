"""What MinkowskiEngine and torchsparse have in common, in the terms of `pointbox.nn`.

Both store a kernel as ``(K, Cin, Cout)``, and most of their kernels list their taps with the first
axis fastest. Those are linked on cells whose axes are reversed, so that no weight is moved.

`pointbox.nn` counts a strided layer's cells in its own grid, where MinkowskiEngine and torchsparse
1 count them in the input's units.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import pointbox
from pointbox import nn
from pointbox.nn.geometry import Kernel, per_axis

Sizes = tuple[int, ...]


def as_sizes(name: str, value: Any, ndim: int, least: int = 1) -> Sizes:
    """One integer for each axis, from one number, a sequence, an array or a tensor."""
    if hasattr(value, "tolist"):
        value = value.reshape(-1).tolist() if value.ndim else value.tolist()
    return per_axis(name, value, ndim, least)


def mirrored(kernel: Kernel) -> Kernel:
    """The kernel that reaches each cell plus an offset, where `kernel` reaches it minus one."""
    axes = zip(kernel.size, kernel.padding, kernel.dilation, strict=True)
    return kernel._replace(padding=tuple([d * (k - 1) - p for k, p, d in axes]))


def initialize(kernel: Tensor, bias: Tensor | None, fan: int) -> None:
    for values in (kernel,) if bias is None else (kernel, bias):
        torch.nn.init.uniform_(values, -(fan**-0.5), fan**-0.5)


def in_input_units(cells: Tensor, stride: Sequence[int]) -> Tensor:
    """A copy of batch-first cells, multiplied by their tensor stride."""
    scaled = cells.clone()
    scale_columns(scaled[:, 1:], stride)
    return scaled


def scale_columns(places: Tensor, stride: Sequence[int]) -> None:
    """Multiply in place, with no copy from the host."""
    if min(stride) != max(stride):
        for column, step in zip(places.unbind(1), stride, strict=True):
            column.mul_(step)
    elif stride[0] != 1:
        places.mul_(stride[0])


def in_cells(points: Tensor, stride: Sequence[int]) -> Tensor:
    """Batch-first positions, divided by a tensor stride. Integers are floored, and floats not."""
    if max(stride) <= 1:
        return points
    steps = points.new_tensor([1, *stride])
    return points / steps if points.is_floating_point() else points // steps


def coordinates_of(rows: Tensor, stride: Sequence[int]) -> nn.Coordinates:
    """The cells of batch-first integer rows, which must be multiples of their tensor stride."""
    cells = in_cells(rows, stride)
    if cells is not rows and (off := (in_input_units(cells, stride) != rows).any(1)).any():
        row = int(off.nonzero()[0])
        raise ValueError(
            f"Coordinates must be multiples of their tensor stride, {list(stride)}. Row {row} has "
            f"{rows[row, 1:].tolist()}."
        )
    coordinates = nn.Coordinates(cells)
    if coordinates.padded:
        raise ValueError(
            f"A batch index must not be negative, got {int(rows[:, 0].min())}. Check the order of "
            f"the coordinates' columns."
        )
    return coordinates


def ravel_hash(rows: NDArray[Any]) -> NDArray[np.uint64]:
    """Each row's place in the row-major grid that just holds them all."""
    if not len(rows):
        return np.empty(0, np.uint64)
    cells = (rows.astype(np.result_type(rows, np.int64)) - rows.min(0)).astype(np.int64)
    return np.asarray(np.ravel_multi_index(tuple(cells.T), cells.max(0) + 1), np.uint64)


def normalize_samples(
    features: Tensor,
    samples: Tensor,
    count: int,
    groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
) -> Tensor:
    """A group norm within each of `count` samples. `samples` has each row's."""
    channels = features.shape[1]
    if channels % groups or (weight is not None and weight.numel() != channels):
        wanted = f"{groups} groups of" if weight is None else weight.numel()
        raise ValueError(f"The norm has {wanted} channels, got {channels}.")

    def mean(values: Tensor) -> Tensor:
        means = pointbox.scatter_points(values, samples, count, reduce="mean")
        means = means.reshape(count, groups, -1).mean(2).repeat_interleave(channels // groups, 1)
        return pointbox.gather_points(means, samples)

    values = features.to(torch.promote_types(features.dtype, torch.float32))
    centred = values - mean(values)
    result = centred * (mean(centred.square()) + epsilon).rsqrt()
    result = result if weight is None else result * weight
    return (result if bias is None else result + bias).to(features.dtype)
