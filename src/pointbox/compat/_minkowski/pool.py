"""Local and global pools, and the broadcasts that bring a global pool's rows back."""

from typing import Any

import torch
from torch import Tensor

import pointbox
from pointbox.nn.functional import pool_features

from .conv import KernelLayer, MinkowskiModuleBase
from .kernels import KernelGenerator
from .options import PoolingMode
from .rows import Rows, RowsT
from .tensor import SparseTensor, on

__all__ = [
    "MinkowskiAvgPooling",
    "MinkowskiBroadcast",
    "MinkowskiBroadcastAddition",
    "MinkowskiBroadcastBase",
    "MinkowskiBroadcastConcatenation",
    "MinkowskiBroadcastMultiplication",
    "MinkowskiGlobalAvgPooling",
    "MinkowskiGlobalMaxPooling",
    "MinkowskiGlobalPooling",
    "MinkowskiGlobalSumPooling",
    "MinkowskiMaxPooling",
    "MinkowskiPoolingBase",
    "MinkowskiPoolingTranspose",
    "MinkowskiSumPooling",
]


class MinkowskiPoolingBase(KernelLayer):
    reduce: str

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        key, kernel_map = self.route(input, coordinates, pools=True)
        features = pool_features(input._F, kernel_map, self.reduce)
        if self.reduce == "max":
            empty = kernel_map.table.amax(0)[:, None] < 0
            features = features.masked_fill(empty, torch.finfo(features.dtype).min)
        return on(input._manager, key, features)


class MinkowskiAvgPooling(MinkowskiPoolingBase):
    """The mean of a window's occupied cells."""

    reduce = "mean"


class MinkowskiSumPooling(MinkowskiPoolingBase):
    reduce = "sum"


class MinkowskiMaxPooling(MinkowskiPoolingBase):
    """An empty window gives the most negative float."""

    reduce = "max"


class MinkowskiPoolingTranspose(MinkowskiPoolingBase):
    """Each fine cell gets the sum of the coarse cells whose windows hold it."""

    reduce, is_transpose = "sum", True

    def __init__(
        self,
        kernel_size: Any,
        stride: Any,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.kernel_generator.expand_coordinates |= expand_coordinates


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """One row for each sample, in their order, from a tensor or a field."""

    pooling_mode = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX

    def __init__(self, mode: PoolingMode | None = None) -> None:
        super().__init__()
        self.pooling_mode = self.pooling_mode if mode is None else PoolingMode(mode)

    def forward(self, input: Rows) -> SparseTensor:
        reduce = {"AVG": "mean", "SUM": "sum", "MAX": "max"}[self.pooling_mode.name.split("_")[1]]
        manager = input._manager
        key = manager.origin()
        rows, size = manager.rows_of(key, input.C), manager.size(key)
        return on(manager, key, pointbox.scatter_points(input._F, rows, size, reduce=reduce))


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    pass


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    pooling_mode = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    pooling_mode = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX


class MinkowskiBroadcastBase(MinkowskiModuleBase):
    def forward(self, input: RowsT, input_glob: SparseTensor) -> RowsT:
        input.check_manager(input_glob)
        if any(input_glob.tensor_stride):
            raise ValueError(
                f"`input_glob` must come from a global pool, whose tensor stride is zero. Got "
                f"{input_glob.tensor_stride}."
            )
        rows = input._manager.rows_of(input_glob.coordinate_key, input.C)
        return input.like(self.combine(input._F, pointbox.gather_points(input_glob._F, rows)))

    def combine(self, own: Tensor, shared: Tensor) -> Tensor:
        raise NotImplementedError


class MinkowskiBroadcast(MinkowskiBroadcastBase):
    def combine(self, own: Tensor, shared: Tensor) -> Tensor:
        return shared


class MinkowskiBroadcastAddition(MinkowskiBroadcastBase):
    def combine(self, own: Tensor, shared: Tensor) -> Tensor:
        return own + shared


class MinkowskiBroadcastMultiplication(MinkowskiBroadcastBase):
    def combine(self, own: Tensor, shared: Tensor) -> Tensor:
        return own * shared


class MinkowskiBroadcastConcatenation(MinkowskiBroadcastBase):
    def combine(self, own: Tensor, shared: Tensor) -> Tensor:
        return torch.cat([own, shared], 1)
