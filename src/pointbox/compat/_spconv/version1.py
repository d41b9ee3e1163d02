"""spconv 1, whose names are at the top of the package.

Its weights are ``(*kernel, Cin, Cout)``, its ``features`` can be assigned, and its new cells are
sorted. A known ``indice_key`` is reused whatever the kernel, on that kernel's first taps.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from pointbox.nn import KernelMap
from pointbox.nn.geometry import Kernel

from . import conv, modules, pool, tensor
from .layer import ConvAlgo, SparseModule
from .modules import AddTable, ConcatTable, Identity, JoinTable, RemoveGrid, ToDense
from .rules import IndiceData

__all__ = [
    "AddTable",
    "ConcatTable",
    "ConvAlgo",
    "Identity",
    "JoinTable",
    "RemoveGrid",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTensor",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvolution",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
    "ToDense",
]


class SparseConvTensor(tensor.SparseConvTensor):
    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, features: Tensor) -> None:
        self._features = features

    @property
    def sparity(self) -> float:
        return len(self._features) / self.spatial_size / self.batch_size


class SparseSequential(modules.SparseSequential):
    """A module that takes features changes the tensor in place, even the container's input."""

    def _apply_one(self, module: nn.Module, x: Any) -> Any:
        if not isinstance(x, SparseConvTensor) or modules.is_spconv_module(module):
            return super()._apply_one(module, x)
        x.features = module(x.features)
        return x


class SparseConvolution(conv.SparseConvolution):
    """``fused_bn``, ``use_hash`` and ``algo`` have no effect."""

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Any = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Any = None,
        fused_bn: bool = False,
        use_hash: bool = False,
        algo: ConvAlgo | None = None,
    ) -> None:
        if max(Kernel.of(ndim, kernel_size, 1, 0, 1).size) == 1:  # it ignores its stride
            stride, padding, dilation = 1, 0, 1
        super().__init__(
            *(ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups),
            bias=bias,
            subm=subm,
            output_padding=output_padding,
            transposed=transposed,
            inverse=inverse,
            indice_key=indice_key,
            algo=ConvAlgo.Native,
        )
        self.weight = nn.Parameter(self.weight.detach().movedim(0, -1).contiguous())
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))

    def _from_other_layout(self, saved: Tensor) -> Tensor:
        return saved.movedim(0, -1)

    def _taps(self, weight: Tensor, kernel_map: KernelMap) -> Tensor:
        return weight.flatten(0, -3)[: kernel_map.table.shape[0]].movedim(-1, 0)

    def _kernel(self) -> Kernel:
        if not self.subm:
            return super()._kernel()
        padding = [size // 2 for size in self.kernel_size]  # so a dilated kernel is off centre
        return Kernel.of(self.ndim, self.kernel_size, 1, padding, self.dilation)

    def _new_rules(self, x: tensor.SparseConvTensor) -> IndiceData:
        rules = super()._new_rules(x)
        if (
            self.subm and not rules.kernel.is_centred()
        ):  # the middle tap reads the cell all the same
            found, table = rules.kernel_map, rules.kernel_map.table.clone()
            table[len(table) // 2] = torch.arange(table.shape[1], device=table.device)
            fields = (found.kernel_size, found.cells, found.overflow, found.padded)
            rules.kernel_map = KernelMap(found.cells, found.shape, table, *fields)
        if self.indice_key is not None:  # the input shares its keys with all that is made of it
            x.indice_dict[self.indice_key] = rules
        return rules

    def _check_key(self, x: tensor.SparseConvTensor, rules: IndiceData | None) -> IndiceData:
        if (
            rules is None
            or self.inverse
            or len(rules.kernel_map.table) > math.prod(self.kernel_size)
        ):
            return super()._check_key(x, rules)
        return rules

    def _output(
        self, x: tensor.SparseConvTensor, rules: IndiceData, features: Tensor
    ) -> tensor.SparseConvTensor:
        out = super()._output(x, rules, features)
        if self.subm:
            tensor.placed(out, rules.target)
        out.indice_dict = x.indice_dict
        return out


class _Plain(SparseConvolution):
    _axes: int
    _kind: str = ""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Any = None,
        use_hash: bool = False,
        algo: ConvAlgo | None = None,
    ) -> None:
        layer = (in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        subm, transposed = self._kind == "submanifold", self._kind == "transposed"
        super().__init__(self._axes, *layer, subm, transposed=transposed, indice_key=indice_key)


class _Inverse(SparseConvolution):
    _axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        indice_key: Any,
        bias: bool = True,
        algo: ConvAlgo | None = None,
    ) -> None:
        layer = (self._axes, in_channels, out_channels, kernel_size)
        super().__init__(*layer, bias=bias, inverse=True, indice_key=indice_key)


class SparseMaxPool(pool.SparseMaxPool):
    """Its maxima are at least 0."""

    def __init__(
        self,
        ndim: int,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        subm: bool = False,
    ) -> None:
        super().__init__(ndim, kernel_size, stride, padding, dilation, None, subm, ConvAlgo.Native)


class SparseMaxPool2d(SparseMaxPool):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(2, *arguments, **options)


class SparseMaxPool3d(SparseMaxPool):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(3, *arguments, **options)


class SparseConv2d(_Plain):
    _axes = 2


class SparseConv3d(_Plain):
    _axes = 3


class SparseConv4d(_Plain):
    _axes = 4


class SubMConv2d(_Plain):
    _axes, _kind = 2, "submanifold"


class SubMConv3d(_Plain):
    _axes, _kind = 3, "submanifold"


class SubMConv4d(_Plain):
    _axes, _kind = 4, "submanifold"


class SparseConvTranspose2d(_Plain):
    _axes, _kind = 2, "transposed"


class SparseConvTranspose3d(_Plain):
    _axes, _kind = 3, "transposed"


class SparseInverseConv2d(_Inverse):
    _axes = 2


class SparseInverseConv3d(_Inverse):
    _axes = 3
