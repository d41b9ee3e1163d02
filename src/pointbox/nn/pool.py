"""Sparse pools."""

import torch

from ._layers import input_of, on, target_of
from ._rows import pool_features
from .capacities import capacity_of
from .coordinates import Coordinates
from .geometry import Kernel, PerAxis
from .tensor import SparseTensor


class Pool(torch.nn.Module):
    """The base of the pools. ``forward(x, target=None)`` outputs the cells that `Conv` would.

    Args:
        kernel_size: One number, or one for each axis, as are the next three.
        stride: By default, the kernel's size.
        padding: As in a dense pool.
        dilation: Likewise.
        ndim: The number of axes. By default, that of the input.

    Attributes:
        max_cells: None, or the fixed number of new rows that `fix_capacities` sets.
    """

    _reduce: str

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        *,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        ndim: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.ndim = padding, dilation, ndim
        self.max_cells: int | None = None

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def forward(
        self, x: SparseTensor, target: SparseTensor | Coordinates | None = None
    ) -> SparseTensor:
        source = input_of(self, x, self.ndim)
        kernel = Kernel.of(source.ndim, self.kernel_size, self.stride, self.padding, self.dilation)
        cells = target_of(source, target, kernel, False, capacity_of(self, source.cells))
        return on(
            cells, pool_features(x.features, source.link(kernel, cells), self._reduce), source
        )


class MaxPool(Pool):
    """The maximum over each window's occupied cells, which may be negative."""

    _reduce = "max"


class AvgPool(Pool):
    """The mean over each window's occupied cells. Empty cells do not count."""

    _reduce = "mean"
