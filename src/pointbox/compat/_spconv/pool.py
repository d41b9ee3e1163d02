"""spconv's pools."""

from typing import Any

from torch import Tensor

import pointbox
from pointbox.nn.capacities import spoil
from pointbox.nn.functional import pool_features

from .layer import ConvAlgo, SparseModule, WindowLayer
from .tensor import SparseConvTensor, coordinates_of


class _Pool(WindowLayer):
    _reduce: str

    def __init__(
        self,
        ndim: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: Any = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        steps = (kernel_size, kernel_size if stride is None else stride, padding, dilation)
        super().__init__(ndim, *steps, subm, indice_key, algo, record_voxel_count, name)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        features, rules = self._features_of(input), self._rules(input)
        features = pool_features(features, rules.kernel_map, self._reduce)
        if self._reduce == "max" and self.algo == ConvAlgo.Native:
            features = features.clamp_min(0)
        return self._output(input, rules, features)


class SparseMaxPool(_Pool):
    """The maximum over each window's cells. With ``ConvAlgo.Native`` it is at least 0."""

    _reduce = "max"


class SparseAvgPool(_Pool):
    """The mean over each window's occupied cells."""

    _reduce = "mean"


class _WithAxes(_Pool):
    """A pool whose class says how many axes it has."""

    _axes: int

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        steps = (kernel_size, stride, padding, dilation)
        super().__init__(self._axes, *steps, indice_key, False, algo, record_voxel_count, name)


class SparseGlobalMaxPool(SparseModule):
    """``(B, C)``: the maximum over each grid's cells."""

    _reduce = "max"

    def forward(self, input: SparseConvTensor) -> Tensor:
        samples = coordinates_of(input, input.overflow is None).cells[:, 0]
        pooled = pointbox.scatter_points(
            input.features, samples, input.batch_size, reduce=self._reduce
        )
        return spoil(pooled, input.overflow)


class SparseGlobalAvgPool(SparseGlobalMaxPool):
    """``(B, C)``: the mean over each grid's cells."""

    _reduce = "mean"


class SparseMaxPool1d(_WithAxes, SparseMaxPool):
    _axes = 1


class SparseMaxPool2d(_WithAxes, SparseMaxPool):
    _axes = 2


class SparseMaxPool3d(_WithAxes, SparseMaxPool):
    _axes = 3


class SparseMaxPool4d(_WithAxes, SparseMaxPool):
    _axes = 4


class SparseAvgPool1d(_WithAxes, SparseAvgPool):
    _axes = 1


class SparseAvgPool2d(_WithAxes, SparseAvgPool):
    _axes = 2


class SparseAvgPool3d(_WithAxes, SparseAvgPool):
    _axes = 3
