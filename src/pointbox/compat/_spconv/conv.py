"""spconv's convolutions."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from pointbox.nn import KernelMap
from pointbox.nn.functional import conv_features
from pointbox.nn.geometry import per_axis

from .._shared import checks
from .layer import ConvAlgo, WindowLayer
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
        steps, counts = (kernel_size, stride, padding, dilation), record_voxel_count and not inverse
        super().__init__(ndim, *steps, subm, indice_key, algo, counts, name)
        self.in_channels = checks.integer("in_channels", in_channels, 1)
        self.out_channels = checks.integer("out_channels", out_channels, 1)
        if in_channels % checks.integer("groups", groups, 1) or out_channels % groups:
            raise ValueError(
                f"`groups`, {groups}, must divide {in_channels} and {out_channels} channels."
            )
        self.groups, self.transposed, self.inverse = groups, transposed, inverse
        self.output_padding = [*per_axis("output_padding", output_padding, ndim, 0)]
        self.fp32_accum = fp32_accum
        self.conv1x1 = (
            max(self.kernel_size) == 1 and (subm or max(self.stride) == 1) and groups == 1
        )
        if self.conv1x1 and not subm and max(self.padding):
            raise ValueError(f"`padding` must be 0 for a kernel and stride of 1, got {padding}.")
        shape = (out_channels, *self.kernel_size, in_channels // groups)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias = nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        self.to(self.weight.device).reset_parameters()

    def reset_parameters(self) -> None:
        bound = (self.in_channels // self.groups * math.prod(self.kernel_size)) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A weight in the other spconv version's layout loads too, where its shape tells."""
        saved, shape = state_dict.get(f"{prefix}weight"), self.weight.shape
        if isinstance(saved, Tensor) and saved.ndim == len(shape) and saved.shape != shape:
            moved = self._from_other_layout(saved)
            if moved.shape == shape:  # both versions read a pointwise weight's memory alike
                state_dict[f"{prefix}weight"] = saved.reshape(shape) if self.conv1x1 else moved
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _from_other_layout(self, saved: Tensor) -> Tensor:
        """spconv 1 saves ``(*kernel, Cin, Cout)``."""
        return saved.movedim(-1, 0)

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
        """``forward``, and then the steps that `conv_features` fuses with it."""
        features, weight = self._features_of(x), self.weight
        if self.conv1x1:  # spconv reads this weight's memory as (Cin, Cout), and checkpoints follow
            matrix = weight.reshape(self.in_channels, self.out_channels)
            layer = (matrix, self.bias, None, 1, norm, skip, relu)
            return x.replace_feature(conv_features(features, *layer, taps_first=True))
        rules = self._rules(x)
        kernel_map = rules.inverse_map() if self.inverse else rules.kernel_map
        taps, groups = self._taps(weight, kernel_map), self.groups
        features = conv_features(features, taps, self.bias, kernel_map, groups, norm, skip, relu)
        return self._output(x, rules, features)

    def _taps(self, weight: Tensor, kernel_map: KernelMap) -> Tensor:
        """The weight as pointbox takes it, for this map."""
        return weight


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
