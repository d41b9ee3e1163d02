"""The sparse backbones of SECOND and CenterPoint, from any module with spconv's layers.

They have the layers of OpenPCDet's VoxelBackBone8x and VoxelResBackBone8x, without biases.
"""

from typing import Any

import torch
from torch import nn


def second(spconv: Any, channels: int) -> nn.Module:
    def stage(level: int, width: int) -> list[nn.Module]:
        key = f"subm{level}"
        return [_unit(spconv, spconv.SubMConv3d, width, width, key) for _ in range(1 + (level > 1))]

    return _backbone(spconv, channels, (16, 32, 64, 64), stage)


def centerpoint(spconv: Any, channels: int) -> nn.Module:
    class Residual(spconv.SparseModule):
        def __init__(self, width: int, key: str) -> None:
            super().__init__()
            options = {"bias": False, "indice_key": key}
            self.conv1, self.bn1 = spconv.SubMConv3d(width, width, 3, **options), _norm(width)
            self.conv2, self.bn2 = spconv.SubMConv3d(width, width, 3, **options), _norm(width)
            self.relu = nn.ReLU()

        def forward(self, x: Any) -> Any:
            out = self.conv1(x)
            out = self.conv2(out.replace_feature(self.relu(self.bn1(out.features))))
            return out.replace_feature(self.relu(self.bn2(out.features) + x.features))

    def stage(level: int, width: int) -> list[nn.Module]:
        return [Residual(width, f"res{level}") for _ in range(2)]

    return _backbone(spconv, channels, (16, 32, 64, 128), stage)


def _backbone(spconv: Any, channels: int, widths: tuple[int, ...], stage: Any) -> nn.Module:
    torch.manual_seed(0)
    layers = [_unit(spconv, spconv.SubMConv3d, channels, 16, "subm1"), *stage(1, 16)]
    for level, padding in [(2, 1), (3, 1), (4, (0, 1, 1))]:
        sizes = (*widths[level - 2 : level], f"spconv{level}")
        layers += [_unit(spconv, spconv.SparseConv3d, *sizes, stride=2, padding=padding)]
        layers += stage(level, widths[level - 1])
    last = (widths[-1], 128, "spconv_down2", (3, 1, 1))
    layers += [_unit(spconv, spconv.SparseConv3d, *last, stride=(2, 1, 1))]
    for weight in nn.ModuleList(layers).parameters():
        if weight.ndim > 1:  # so that the features neither fade nor grow
            nn.init.normal_(weight, std=1.5 * weight[0].numel() ** -0.5)
    return spconv.SparseSequential(*layers)


def _unit(
    spconv: Any, kind: Any, inputs: int, outputs: int, key: str, size: Any = 3, **options: Any
) -> nn.Module:
    conv = kind(inputs, outputs, size, bias=False, indice_key=key, **options)
    return spconv.SparseSequential(conv, _norm(outputs), nn.ReLU())


def _norm(width: int) -> nn.Module:
    return nn.BatchNorm1d(width, eps=1e-3, momentum=0.01)
