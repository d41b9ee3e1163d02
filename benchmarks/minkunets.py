"""The MinkUNet-34C of `backbones`, with its weights, as MinkowskiEngine and torchsparse have it.

With `blocks` it uses the library's own residual blocks. Without, they are written as in most of
torchsparse's models, so that the sum and the last ReLU are kernels of their own.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from pointbox.compat._minkowski import blocks as minkowski_blocks
from pointbox.compat._minkowski import conv, norm, ops, pointwise, tensor
from pointbox.compat._torchsparse import layers, version1, version2
from pointbox.compat._torchsparse.tensor import cat

from .backbones import UNet


class JoinedUNet(UNet):
    library: "Library"

    def forward(self, x: Any) -> Any:
        out = super().forward(x)
        return SimpleNamespace(features=out.F, cells=self.library.cells(out))

    def join(self, up: nn.Module, x: Any, skip: Any) -> Any:
        return self.library.cat([up(x), skip])


class Residual(nn.Module):
    def __init__(self, main: nn.Module, shortcut: nn.Module | None, relu: nn.Module) -> None:
        super().__init__()
        self.main, self.shortcut, self.relu = main, shortcut or nn.Identity(), relu

    def forward(self, x: Any) -> Any:
        return self.relu(self.main(x) + self.shortcut(x))


class Library:
    """Translates a model of `pointbox.nn`'s blocks."""

    cat: Any

    def __init__(self, blocks: bool) -> None:
        self.blocks = blocks

    def translate(self, module: Any) -> nn.Module:
        if isinstance(module, UNet):
            levels = (
                [*map(self.translate, each)] for each in (module.down, module.up, module.merge)
            )
            model = JoinedUNet(self.translate(module.stem), *levels)
            model.library = self
            return model
        if hasattr(module, "conv"):
            return nn.Sequential(*self.layers(module))
        if not hasattr(module, "first"):
            return nn.Sequential(*map(self.translate, module))
        *main, relu = *self.layers(module.first), *self.layers(module.second)
        shortcut = module.shortcut and nn.Sequential(*self.layers(module.shortcut))
        if self.blocks:
            return self.residual(main, shortcut)
        return Residual(nn.Sequential(*main), shortcut, relu)

    def layers(self, block: Any) -> list[nn.Module]:
        own = block.conv
        sizes = (own.in_channels, own.out_channels, own.kernel_size, own.stride)
        layer, batch_norm, relu, first_fastest = self.make(sizes, own.transposed, block.norm.eps)
        weight = own.weight.data.permute(*((3, 2, 1) if first_fastest else (1, 2, 3)), 4, 0)
        layer.kernel.data = weight.reshape(layer.kernel.shape).contiguous()
        return [layer, batch_norm, *[relu] * (block.activation is not None)]

    def make(self, sizes: tuple[Any, ...], transposed: bool, epsilon: float) -> tuple[Any, ...]:
        """A convolution, a norm, a ReLU, and whether the kernel's first axis is its fastest."""
        raise NotImplementedError

    def residual(self, main: list[nn.Module], shortcut: nn.Module | None) -> nn.Module:
        raise NotImplementedError

    def cells(self, x: Any) -> Tensor:
        return x.C


class Minkowski(Library):
    cat = staticmethod(ops.cat)

    def make(self, sizes: tuple[Any, ...], transposed: bool, epsilon: float) -> tuple[Any, ...]:
        kind = conv.MinkowskiConvolutionTranspose if transposed else conv.MinkowskiConvolution
        batch_norm = norm.MinkowskiBatchNorm(sizes[1], epsilon)
        return kind(*sizes, dimension=3), batch_norm, pointwise.MinkowskiReLU(True), True

    def residual(self, main: list[nn.Module], shortcut: nn.Module | None) -> nn.Module:
        block = minkowski_blocks.BasicBlock(1, 1, downsample=shortcut, dimension=3)
        block.conv1, block.norm1, _, block.conv2, block.norm2 = main
        return block

    def tensor(self, features: Tensor, cells: Tensor, shape: list[int], batch_size: int) -> Any:
        return tensor.SparseTensor(features, cells)


class Torchsparse1(Library):
    cat, version = staticmethod(cat), version1

    def make(self, sizes: tuple[Any, ...], transposed: bool, epsilon: float) -> tuple[Any, ...]:
        layer = self.version.Conv3d(*sizes, transposed=transposed)
        return (
            layer,
            layers.BatchNorm(sizes[1], epsilon),
            layers.ReLU(True),
            layer.kernel_volume % 2,
        )

    def residual(self, main: list[nn.Module], shortcut: nn.Module | None) -> nn.Module:
        block = self.version.SparseResBlock(1, 1, 1)
        block.main, block.shortcut = nn.Sequential(*main), shortcut or block.shortcut
        return block

    def tensor(self, features: Tensor, cells: Tensor, shape: list[int], batch_size: int) -> Any:
        return version1.SparseTensor(features, torch.roll(cells, -1, 1))

    def cells(self, x: Any) -> Tensor:
        return x.C.roll(1, 1)


class Torchsparse2(Torchsparse1):
    version = version2

    def tensor(self, features: Tensor, cells: Tensor, shape: list[int], batch_size: int) -> Any:
        """With a range, so that no level drops its last plane and the results are the same."""
        return version2.SparseTensor(features, cells, spatial_range=(batch_size, *shape))

    def cells(self, x: Any) -> Tensor:
        return x.C
