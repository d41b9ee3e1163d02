"""``backbones.modules``. A convolution, its norm, the sum and the ReLU run as one kernel.

A layer that is replaced, subclassed, patched or hooked is called as it is. Each version's blocks
derive from these, and name its ``Conv3d``.
"""

from typing import Any, ClassVar

import torch

from pointbox.nn.fusion import is_plain, is_watched, own_forwards

from .conv import BaseConv3d
from .layers import BatchNorm, ReLU

_NORMS, _RELUS = own_forwards(BatchNorm), own_forwards(ReLU)
_SEQUENCES = own_forwards(torch.nn.Sequential)
_FORWARD = BaseConv3d.forward


class ConvBlock(torch.nn.Sequential):
    conv: ClassVar[Any]
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        dilation: Any = 1,
    ) -> None:
        options = {"dilation": dilation, "transposed": self.transposed}
        conv = self.conv(in_channels, out_channels, kernel_size, stride, **options)
        super().__init__(conv, BatchNorm(out_channels), ReLU(True))

    def forward(self, input: Any) -> Any:
        return _in_turn([*self], input, self.conv)


class ResBlock(torch.nn.Module):
    """``relu(main(x) + shortcut(x))``."""

    conv: ClassVar[Any]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        dilation: Any = 1,
    ) -> None:
        super().__init__()
        first = self.conv(in_channels, out_channels, kernel_size, stride, dilation=dilation)
        second = self.conv(out_channels, out_channels, kernel_size, dilation=dilation)
        norms = BatchNorm(out_channels), BatchNorm(out_channels)
        self.main = torch.nn.Sequential(first, norms[0], ReLU(True), second, norms[1])
        self.shortcut: torch.nn.Module = torch.nn.Identity()
        if in_channels != out_channels or max(first.stride) > 1:
            pointwise = self.conv(in_channels, out_channels, 1, stride)
            self.shortcut = torch.nn.Sequential(pointwise, BatchNorm(out_channels))
        self.relu = ReLU(True)

    def forward(self, x: Any) -> Any:
        children: Any = self._modules  # quicker than attributes
        main, shortcut, relu = children["main"], children["shortcut"], children["relu"]
        layers: list[Any] = [*main] if is_plain(main, _SEQUENCES) else []
        *before, conv, norm = layers if len(layers) > 1 else [main, main]
        if not (_fuse(conv, norm, self.conv) and is_plain(relu, _RELUS)):
            return relu(main(x) + shortcut(x))
        hidden, plain = _in_turn(before, x, self.conv), is_plain(shortcut, _SEQUENCES)
        residual = _in_turn([*shortcut], x, self.conv) if plain else shortcut(x)
        return conv.convolve(hidden, norm, residual.feats, True)


def _in_turn(modules: list[Any], x: Any, kind: type) -> Any:
    modules = [*modules, None, None]
    while len(modules) > 2:
        module, norm, activation = modules[:3]
        if _fuse(module, norm, kind):
            relu = is_plain(activation, _RELUS)
            x, modules = module.convolve(x, norm, None, relu), modules[2 + relu :]
        else:
            x, modules = module(x), modules[1:]
    return x


def _fuse(conv: Any, norm: Any, kind: Any) -> bool:
    plain = type(conv) is kind and kind.forward is _FORWARD and not is_watched(conv)
    return plain and is_plain(norm, _NORMS)
