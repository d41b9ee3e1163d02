"""``backbones.modules``. Each version's blocks derive from these, and name its ``Conv3d``."""

from typing import Any, ClassVar

import torch

from pointbox.nn.fusion import is_plain

from .._shared.fusion import SEQUENCES, run_unit
from .layers import BatchNorm, ReLU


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


class ResBlock(torch.nn.Module):
    """``relu(main(x) + shortcut(x))``, as two kernels."""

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
        if not (is_plain(main, SEQUENCES) and len(main) == 5):
            return relu(main(x) + shortcut(x))
        first, first_norm, first_relu, second, second_norm = main
        hidden = run_unit(first, first_norm, x, first_relu)
        return run_unit(second, second_norm, hidden, relu, shortcut(x))
