"""``modules.resnet_block``. A convolution, its norm, the sum and the ReLU run as one kernel."""

from typing import Any

import torch

from .._shared.fusion import run_unit
from .conv import MinkowskiConvolution
from .norm import MinkowskiBatchNorm
from .pointwise import MinkowskiReLU
from .tensor import SparseTensor

__all__ = ["BasicBlock", "Bottleneck"]


class _Residual(torch.nn.Module):
    """``conv1``, ``norm1``, ``conv2`` and so on, with the shortcut added before the last ReLU."""

    def __init__(
        self, convs: list[MinkowskiConvolution], downsample: Any, bn_momentum: float
    ) -> None:
        super().__init__()
        self._names = [(f"conv{at}", f"norm{at}") for at in range(1, len(convs) + 1)]
        for (conv_name, norm_name), conv in zip(self._names, convs, strict=True):
            self.add_module(conv_name, conv)
            self.add_module(norm_name, MinkowskiBatchNorm(conv.out_channels, momentum=bn_momentum))
        self.relu, self.downsample = MinkowskiReLU(inplace=True), downsample

    def forward(self, x: SparseTensor) -> Any:
        children: Any = self._modules  # quicker than attributes
        out, relu = x, children["relu"]
        for conv, norm in self._names[:-1]:
            out = run_unit(children[conv], children[norm], out, relu)
        conv, norm = self._names[-1]
        residual = x if self.downsample is None else self.downsample(x)
        return run_unit(children[conv], children[norm], out, relu, residual)


class BasicBlock(_Residual):
    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: Any = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        convs = [
            MinkowskiConvolution(inplanes, planes, 3, stride, dilation, dimension=dimension),
            MinkowskiConvolution(planes, planes, 3, 1, dilation, dimension=dimension),
        ]
        super().__init__(convs, downsample, bn_momentum)


class Bottleneck(_Residual):
    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: Any = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        convs = [
            MinkowskiConvolution(inplanes, planes, 1, dimension=dimension),
            MinkowskiConvolution(planes, planes, 3, stride, dilation, dimension=dimension),
            MinkowskiConvolution(planes, planes * self.expansion, 1, dimension=dimension),
        ]
        super().__init__(convs, downsample, bn_momentum)
