"""Convolutions."""

from typing import Any

import torch
from torch import Tensor

from pointbox import nn
from pointbox.nn.functional import conv_features

from .._shared.fusion import CONVOLUTIONS, declared, run_ahead
from .._shared.sparse import initialize
from .kernels import KernelGenerator
from .manager import CoordinateMapKey
from .tensor import SparseTensor, input_of, on

__all__ = [
    "MinkowskiChannelwiseConvolution",
    "MinkowskiConvolution",
    "MinkowskiConvolutionBase",
    "MinkowskiConvolutionTranspose",
    "MinkowskiGenerativeConvolutionTranspose",
    "MinkowskiModuleBase",
]


class MinkowskiModuleBase(torch.nn.Module):
    pass


class KernelLayer(MinkowskiModuleBase):
    """A layer that slides a kernel. Its second argument may dictate the cells that it outputs."""

    is_transpose = False

    def __init__(
        self, kernel_size: Any, stride: Any, dilation: Any, shape: Any, dimension: int | None
    ) -> None:
        super().__init__()
        self.kernel_generator: KernelGenerator = shape or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        self.dimension = self.kernel_generator.dimension

    def extra_repr(self) -> str:
        return repr(self.kernel_generator)

    def route(
        self, x: SparseTensor, target: Any, pools: bool = False
    ) -> tuple[CoordinateMapKey, nn.KernelMap]:
        """The output's key, and the map to it."""
        manager, shape = input_of(self, x, self.dimension)._manager, self.kernel_generator
        if target is None and shape.is_submanifold() and not self.is_transpose:  # as most are
            cells = manager.held(x.coordinate_key)
            return x.coordinate_key, cells.link(shape.cube, cells)
        if isinstance(target, SparseTensor):
            x.check_manager(target)
            target = target.coordinate_key
        elif target is not None and not isinstance(target, (CoordinateMapKey, Tensor)):
            raise TypeError(
                f"`coordinates` must be a SparseTensor, a key or a tensor, got "
                f"{type(target).__name__}."
            )
        key = manager.output_key(x.coordinate_key, shape, self.is_transpose, target)
        return key, manager.link(x.coordinate_key, key, shape, self.is_transpose, pools)


class MinkowskiConvolutionBase(KernelLayer):
    """`convolution_mode` only tunes the library, and has no effect.

    Attributes:
        kernel: ``(K, Cin, Cout)``, or ``(Cin, Cout)`` with one tap and no stride.
        bias: ``(1, Cout)``, or None.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: Any = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        shape = self.kernel_generator
        shape.expand_coordinates = expand_coordinates
        self.in_channels, self.out_channels = in_channels, out_channels
        self.use_mm = shape.kernel_volume == max(shape.kernel_stride) == 1
        taps = () if self.use_mm else (shape.kernel_volume,)
        self.kernel = torch.nn.Parameter(torch.empty(*taps, in_channels, out_channels))
        self.bias = torch.nn.Parameter(torch.empty(1, out_channels)) if bias else None
        self.reset_parameters(self.is_transpose)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        channels = self.out_channels if is_transpose else self.in_channels
        initialize(self.kernel, self.bias, channels * self.kernel_generator.kernel_volume)

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"

    def forward(self, input: SparseTensor, coordinates: Any = None) -> Any:
        if coordinates is None:
            return run_ahead(self, input)
        return self.convolve(input, target=coordinates)

    def convolve(
        self,
        x: SparseTensor,
        norm: torch.nn.Module | None = None,
        residual: SparseTensor | None = None,
        relu: bool = False,
        target: Any = None,
    ) -> SparseTensor:
        """``forward``, and then the steps that `conv_features` fuses with it."""
        if self.use_mm:  # it keeps its rows, whatever the target
            key, kernel_map = input_of(self, x, self.dimension).coordinate_key, None
        else:
            key, kernel_map = self.route(x, target)
        result = on(x._manager, key, x._F)
        added = None if residual is None else result.features_of(residual)
        bias = None if self.bias is None else self.bias.view(-1)
        result._F = conv_features(
            x._F, self.kernel, bias, kernel_map, 1, norm, added, relu, taps_first=True
        )
        return result


@declared(CONVOLUTIONS)
class MinkowskiConvolution(MinkowskiConvolutionBase):
    """With a stride, it outputs the floored cells, whatever its kernel."""


@declared(CONVOLUTIONS)
class MinkowskiConvolutionTranspose(MinkowskiConvolutionBase):
    """It outputs the manager's first set of the finer stride, or generates one if there is none."""

    is_transpose = True


@declared(CONVOLUTIONS)
class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    """It outputs every cell that its kernel reaches."""

    is_transpose = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: Any = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            dilation,
            bias,
            kernel_generator,
            expand_coordinates=True,
            dimension=dimension,
        )


class MinkowskiChannelwiseConvolution(KernelLayer):
    """Its kernel is ``(K, C)``, and its bias ``(1, C)``."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.in_channels, taps = in_channels, self.kernel_generator.kernel_volume
        self.kernel = torch.nn.Parameter(torch.empty(taps, in_channels))
        self.bias = torch.nn.Parameter(torch.empty(1, in_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self, is_transpose: bool = False) -> None:
        initialize(self.kernel, self.bias, self.kernel.numel())

    def forward(self, input: SparseTensor, coords: Any = None) -> SparseTensor:
        key, kernel_map = self.route(input, coords)
        weight, bias = self.kernel.T[:, :, None], None if self.bias is None else self.bias.view(-1)
        features = conv_features(input._F, weight, bias, kernel_map, self.in_channels)
        return on(input._manager, key, features)
