"""Sparse backbones from any module with spconv's layers, and the same from `pointbox.nn`'s blocks.

SECOND's and CenterPoint's have the layers of OpenPCDet's VoxelBackBone8x and VoxelResBackBone8x,
without biases. The U-Net is a MinkUNet-34C. Residual blocks are written as a user would, so no
drop-in knows them.
"""

from functools import cache
from typing import Any

import torch
from torch import nn

import pointbox.nn

DOWN = [(2, 32), (3, 64), (4, 128), (6, 256)]  # each level's blocks and channels
UP = [(2, 256), (2, 128), (2, 96), (2, 96)]


def second(spconv: Any, channels: int) -> nn.Module:
    def stage(level: int, width: int) -> list[nn.Module]:
        key = f"subm{level}"
        return [_unit(spconv, spconv.SubMConv3d, width, width, key) for _ in range(1 + (level > 1))]

    return _backbone(spconv, channels, (16, 32, 64, 64), stage)


def centerpoint(spconv: Any, channels: int) -> nn.Module:
    def stage(level: int, width: int) -> list[nn.Module]:
        return [_residual(spconv)(width, width, f"res{level}") for _ in range(2)]

    return _backbone(spconv, channels, (16, 32, 64, 128), stage)


def unet(spconv: Any, channels: int) -> nn.Module:
    def stage(count: int, inputs: int, outputs: int, level: int) -> list[nn.Module]:
        widths = [inputs] + [outputs] * (count - 1)
        return [_residual(spconv)(width, outputs, f"res{level}") for width in widths]

    widths, down, up, merge = [32], [], [], []
    for level, (count, width) in enumerate(DOWN, 1):
        unit = _unit(
            spconv, spconv.SparseConv3d, widths[-1], widths[-1], f"down{level}", 2, stride=2
        )
        down.append(spconv.SparseSequential(unit, *stage(count, widths[-1], width, level)))
        widths.append(width)
    inputs = widths.pop()
    for level, (count, width) in zip(range(len(UP), 0, -1), UP, strict=True):
        up.append(_unit(spconv, spconv.SparseInverseConv3d, inputs, width, f"down{level}", 2))
        merge.append(spconv.SparseSequential(*stage(count, width + widths.pop(), width, level - 1)))
        inputs = width
    return _seeded(UNet(_unit(spconv, spconv.SubMConv3d, channels, 32, "stem", 5), down, up, merge))


class UNet(nn.Module):
    def __init__(self, stem: nn.Module, *levels: list[nn.Module]) -> None:
        super().__init__()
        self.stem, (self.down, self.up, self.merge) = stem, map(nn.ModuleList, levels)

    def forward(self, x: Any) -> Any:
        x, skips = self.stem(x), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(self.join(up, x, skips.pop()))
        return x

    def join(self, up: nn.Module, x: Any, skip: Any) -> Any:
        x = up(x)
        return x.replace_feature(torch.cat([x.features, skip.features], 1))


class OwnUNet(UNet):
    def join(self, up: nn.Module, x: Any, skip: Any) -> Any:
        return pointbox.nn.functional.cat(up(x, target=skip), skip)


def own(module: Any) -> nn.Module:
    """One of the models above, with its weights, from the blocks of `pointbox.nn`."""
    if isinstance(module, UNet):
        levels = ([*map(own, each)] for each in (module.down, module.up, module.merge))
        return OwnUNet(own(module.stem), *levels)
    if hasattr(module, "conv1"):
        shortcut = None if module.downsample is None else own(module.downsample)
        first, last = (module.conv1, module.bn1), (module.conv2, module.bn2)
        blocks = [_own_block(*each, module.relu) for each in (first, last)]
        return pointbox.nn.ResidualBlock(*blocks, shortcut)
    if hasattr(module[0], "weight"):
        return _own_block(*module)
    return pointbox.nn.Sequential(*map(own, module))


def _own_block(conv: Any, norm: nn.Module, relu: nn.Module | None = None) -> nn.Module:
    sizes, weight = (conv.in_channels, conv.out_channels, conv.kernel_size), conv.weight.data
    if conv.subm:
        layer = pointbox.nn.SubmanifoldConv(*sizes, bias=False)
    elif conv.inverse:
        layer = pointbox.nn.ConvTranspose(*sizes, stride=2, bias=False)
    else:
        layer = pointbox.nn.Conv(*sizes, stride=conv.stride, padding=conv.padding, bias=False)
    layer.weight.data = (
        weight.reshape(sizes[:2]).T.contiguous().view(weight.shape) if conv.conv1x1 else weight
    )
    return pointbox.nn.ConvBlock(layer, norm, relu)


@cache
def _residual(spconv: Any) -> type[nn.Module]:
    class Residual(spconv.SparseModule):
        def __init__(self, inputs: int, width: int, key: str) -> None:
            super().__init__()
            options = {"bias": False, "indice_key": key}
            self.conv1, self.bn1 = spconv.SubMConv3d(inputs, width, 3, **options), _norm(width)
            self.conv2, self.bn2 = spconv.SubMConv3d(width, width, 3, **options), _norm(width)
            self.relu, self.downsample = nn.ReLU(), None
            if inputs != width:
                pointwise = spconv.SubMConv3d(inputs, width, 1, bias=False)
                self.downsample = spconv.SparseSequential(pointwise, _norm(width))

        def forward(self, x: Any) -> Any:
            out = self.conv1(x)
            out = self.conv2(out.replace_feature(self.relu(self.bn1(out.features))))
            if self.downsample is not None:
                x = self.downsample(x)
            return out.replace_feature(self.relu(self.bn2(out.features) + x.features))

    return Residual


def _backbone(spconv: Any, channels: int, widths: tuple[int, ...], stage: Any) -> nn.Module:
    layers = [_unit(spconv, spconv.SubMConv3d, channels, 16, "subm1"), *stage(1, 16)]
    for level, padding in [(2, 1), (3, 1), (4, (0, 1, 1))]:
        sizes = (*widths[level - 2 : level], f"spconv{level}")
        layers += [_unit(spconv, spconv.SparseConv3d, *sizes, stride=2, padding=padding)]
        layers += stage(level, widths[level - 1])
    last = (widths[-1], 128, "spconv_down2", (3, 1, 1))
    layers += [_unit(spconv, spconv.SparseConv3d, *last, stride=(2, 1, 1))]
    return _seeded(spconv.SparseSequential(*layers))


def _seeded(model: nn.Module) -> nn.Module:
    torch.manual_seed(0)
    for weight in model.parameters():
        if weight.ndim > 1:  # so that the features neither fade nor grow
            nn.init.normal_(weight, std=1.5 * weight[0].numel() ** -0.5)
    return model


def _unit(
    spconv: Any, kind: Any, inputs: int, outputs: int, key: str, size: Any = 3, **options: Any
) -> nn.Module:
    conv = kind(inputs, outputs, size, bias=False, indice_key=key, **options)
    return spconv.SparseSequential(conv, _norm(outputs), nn.ReLU())


def _norm(width: int) -> nn.Module:
    return nn.BatchNorm1d(width, eps=1e-3, momentum=0.01)
