"""``modules.resnet_block``. A convolution, its norm, the sum and the ReLU run as one kernel.

A layer that is replaced, subclassed, patched or hooked is called as it is.
"""

from typing import Any

import torch

from pointbox.nn.fusion import is_norm, is_plain, is_relu, own_forwards

from .conv import MinkowskiConvolution
from .norm import MinkowskiBatchNorm, MinkowskiSyncBatchNorm
from .pointwise import MinkowskiReLU
from .tensor import SparseTensor

__all__ = ["BasicBlock", "Bottleneck"]

_CONVOLUTIONS, _RELUS = own_forwards(MinkowskiConvolution), own_forwards(MinkowskiReLU)
_NORMS = own_forwards(MinkowskiBatchNorm, MinkowskiSyncBatchNorm)
_SEQUENCES = own_forwards(torch.nn.Sequential)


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
            out = _unit(children[conv], children[norm], out, relu)
        conv, norm = self._names[-1]
        return _unit(children[conv], children[norm], out, relu, _shortcut(self.downsample, x))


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


def _shortcut(downsample: Any, x: SparseTensor) -> Any:
    if is_plain(downsample, _SEQUENCES) and len(downsample) == 2:
        conv, norm = downsample
        return _unit(conv, norm, x)
    return x if downsample is None else downsample(x)


def _unit(conv: Any, norm: Any, x: SparseTensor, relu: Any = None, residual: Any = None) -> Any:
    """``relu(norm(conv(x)) + residual)``."""
    if is_plain(conv, _CONVOLUTIONS) and is_plain(norm, _NORMS) and is_norm(norm._modules["bn"]):
        fused = is_plain(relu, _RELUS) and is_relu(relu._modules["module"])
        out = conv.convolve(x, None, norm._modules["bn"], residual, fused)
        return out if fused or relu is None else relu(out)
    out = norm(conv(x))
    if residual is not None:
        out += residual
    return out if relu is None else relu(out)
