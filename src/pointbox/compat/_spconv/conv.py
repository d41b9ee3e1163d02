"""spconv's convolutions."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..._frameworks.torch.adapter import run
from ..._ops.kernel_maps.spec import per_axis, reverse_table
from ..._ops.sparse_conv.spec import convolve_rows, convolve_rows_normalized, convolve_rows_residual
from .._shared import checks
from .layer import ConvAlgo, WindowLayer, spoiled
from .tensor import SparseConvTensor


class SparseConvolution(WindowLayer):
    """Any of spconv's convolutions, with its arguments. ``weight`` is ``(Cout, *kernel, Cin)``.

    ``algo``, ``fp32_accum`` and ``large_kernel_fast_algo`` have no effect: sums are in float32.
    """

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
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(ndim, kernel_size, stride, padding, dilation, subm, indice_key, algo, name)
        if groups != 1:
            raise ValueError(f"`groups` must be 1, as in spconv, got {groups}.")
        self.in_channels = checks.integer("in_channels", in_channels, 1)
        self.out_channels = checks.integer("out_channels", out_channels, 1)
        self.groups, self.transposed, self.inverse = groups, transposed, inverse
        self.output_padding = [*per_axis("output_padding", output_padding, ndim, 0)]
        self.fp32_accum = fp32_accum
        self.conv1x1 = max(self.kernel_size) == 1 and (subm or max(self.stride) == 1)
        if self.conv1x1 and not subm and max(self.padding):
            raise ValueError(f"`padding` must be 0 for a kernel and stride of 1, got {padding}.")
        shape = (out_channels, *self.kernel_size, in_channels)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias = nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        counts = record_voxel_count and not subm and not inverse
        count = torch.zeros(1, dtype=torch.int32, device=device) if counts else None
        self.max_num_voxels_during_training: Tensor | None
        self.register_buffer("max_num_voxels_during_training", count)
        self.record_voxel_count = counts
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (self.in_channels * math.prod(self.kernel_size)) ** -0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        bias = ", bias=False" * (self.bias is None)
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}{bias}"

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        out = self.convolve(input)
        return out if add_input is None else out + add_input

    def convolve(
        self,
        x: SparseConvTensor,
        norm: nn.Module | None = None,
        relu: bool = False,
        skip: Tensor | None = None,
    ) -> SparseConvTensor:
        """Given an evaluated batch norm, apply that too, add `skip` and perhaps apply ReLU.

        Those have no gradient. `skip` must have the result's shape, type and device.
        """
        weight = self.weight
        bias: Tensor | None = self.bias
        features = self._checked_features(x, weight)
        if self.conv1x1:  # spconv reads this weight's memory as (Cin, Cout), and checkpoints follow
            matrix = weight.reshape(self.in_channels, self.out_channels)
            return x.replace_feature(nn.functional.linear(features, matrix.T, bias))
        rules = self._rules(x)
        table = rules.kernel_map.table
        if self.inverse:
            (table,) = run(reverse_table, table, rules.kernel_map.input_cells)
        elif (overflow := rules.kernel_map.overflow) is not None:  # cheaper than the features
            bias = spoiled(weight.new_zeros(self.out_channels) if bias is None else bias, overflow)
        if norm is None:
            (features,) = run(convolve_rows, features, weight, table, bias, self.subm)
        else:
            statistics = (norm.running_mean, norm.running_var, norm.weight, norm.bias, norm.eps)
            arguments = (features, weight, table, bias, *statistics, relu)
            fused = (convolve_rows_normalized,) if skip is None else (convolve_rows_residual, skip)
            (features,) = run(*fused, *arguments)
        if self.record_voxel_count and self.max_num_voxels_during_training is not None:
            self.max_num_voxels_during_training.clamp_(min=features.shape[0])
        return self._output(x, rules, features)

    def _checked_features(self, x: SparseConvTensor, weight: Tensor) -> Tensor:
        """The features in the type to compute in."""
        features, device = self._features_of(x), weight.device
        if features.ndim != 2 or weight.shape != (
            self.out_channels,
            *self.kernel_size,
            features.shape[1],
        ):
            raise ValueError(
                f"{type(self).__name__} has {self.in_channels} input channels, a kernel of "
                f"{self.kernel_size} and a weight of shape {tuple(weight.shape)}, got `features` "
                f"of shape {tuple(features.shape)}."
            )
        if features.device != device:
            raise ValueError(
                f"`features` must be on {device} like the layer, got {features.device}."
            )
        if dtype := autocast_type(features):
            return features.to(dtype)
        if features.dtype != weight.dtype:
            raise TypeError(
                f"`features` must be {weight.dtype} like the layer, got {features.dtype}. Convert "
                f"one of them, or use torch.autocast."
            )
        return features


def autocast_type(features: Tensor) -> torch.dtype | None:
    """The type in which autocast has a layer compute, if it applies."""
    kind = () if features.is_cuda else (features.device.type,)  # naming it takes microseconds
    if torch.is_autocast_enabled(*kind) and features.dtype != torch.float64:
        return torch.get_autocast_dtype(features.device.type)
    return None


class _Plain(SparseConvolution):
    """A layer whose class says how many axes it has, and of which kind it is."""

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
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            *(self._axes, in_channels, out_channels, kernel_size, stride, padding, dilation),
            groups=groups,
            bias=bias,
            subm=self._kind == "submanifold",
            transposed=self._kind == "transposed",
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            **options,
        )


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
        fp32_accum: bool | None = None,
        **options: Any,
    ) -> None:
        options |= {"indice_key": indice_key, "algo": algo, "fp32_accum": fp32_accum}
        super().__init__(
            self._axes, in_channels, out_channels, kernel_size, bias=bias, inverse=True, **options
        )


class SparseConv1d(_Plain):
    _axes = 1


class SparseConv2d(_Plain):
    _axes = 2


class SparseConv3d(_Plain):
    """Writes every cell whose window holds an input cell."""

    _axes = 3


class SparseConv4d(_Plain):
    _axes = 4


class SubMConv1d(_Plain):
    _axes, _kind = 1, "submanifold"


class SubMConv2d(_Plain):
    _axes, _kind = 2, "submanifold"


class SubMConv3d(_Plain):
    """Writes the input's own cells. It ignores ``stride`` and ``padding``."""

    _axes, _kind = 3, "submanifold"


class SubMConv4d(_Plain):
    _axes, _kind = 4, "submanifold"


class SparseConvTranspose1d(_Plain):
    _axes, _kind = 1, "transposed"


class SparseConvTranspose2d(_Plain):
    _axes, _kind = 2, "transposed"


class SparseConvTranspose3d(_Plain):
    """Writes every cell in an input cell's window."""

    _axes, _kind = 3, "transposed"


class SparseConvTranspose4d(_Plain):
    _axes, _kind = 4, "transposed"


class SparseInverseConv1d(_Inverse):
    _axes = 1


class SparseInverseConv2d(_Inverse):
    _axes = 2


class SparseInverseConv3d(_Inverse):
    """Goes back to the input cells of the layer with its ``indice_key``."""

    _axes = 3


class SparseInverseConv4d(_Inverse):
    _axes = 4
