"""The layers and functions, other than convolution, that are the same in both versions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pointbox import nn
from pointbox.nn.norm import normalize

from .._shared.fusion import NORMS, RELUS, Done, declared
from .._shared.sparse import normalize_samples
from .tensor import BaseTensor, TensorT, fapply


def relu(input: TensorT, inplace: bool = True) -> TensorT:
    return fapply(input, torch.nn.functional.relu, inplace)


def leaky_relu(input: TensorT, negative_slope: float = 0.1, inplace: bool = True) -> TensorT:
    return fapply(input, torch.nn.functional.leaky_relu, negative_slope, inplace)


def silu(input: TensorT, inplace: bool = True) -> TensorT:
    return fapply(input, torch.nn.functional.silu, inplace)


def global_avg_pool(inputs: BaseTensor) -> Tensor:
    """``(B, C)``, with zeros for a sample that has no rows, as from `global_max_pool`."""
    return nn.functional.global_pool(nn.SparseTensor(inputs.feats, inputs.cells()), "mean")


def global_max_pool(inputs: BaseTensor) -> Tensor:
    return nn.functional.global_pool(nn.SparseTensor(inputs.feats, inputs.cells()), "max")


def spcrop(
    input: TensorT, coords_min: Sequence[int] | None = None, coords_max: Sequence[int] | None = None
) -> TensorT:
    """The rows from `coords_min`, up to but without `coords_max`."""
    places = input.coords[:, input.axes]
    inside = torch.ones_like(places, dtype=torch.bool)
    if coords_min is not None:
        inside &= places >= places.new_tensor(coords_min)
    if coords_max is not None:
        inside &= places < places.new_tensor(coords_max)
    rows = inside.all(1).nonzero()[:, 0]
    cropped = input.like(input.feats.index_select(0, rows))
    cropped.coords, cropped.spatial_range = input.coords[rows], None
    return cropped


@declared(RELUS)
class ReLU(torch.nn.ReLU):
    def forward(self, input: BaseTensor | Done) -> Any:  # type: ignore[override]
        if isinstance(input, Done):
            return input.result
        return input.like(input.feats.relu_() if self.inplace else input.feats.relu())


class LeakyReLU(torch.nn.LeakyReLU):
    def forward(self, input: TensorT) -> TensorT:  # type: ignore[override]
        return fapply(input, super().forward)


class SiLU(torch.nn.SiLU):
    def forward(self, input: TensorT) -> TensorT:  # type: ignore[override]
        return fapply(input, super().forward)


@declared(NORMS)
class BatchNorm(torch.nn.BatchNorm1d):
    def forward(self, input: BaseTensor | Done) -> Any:  # type: ignore[override]
        if isinstance(input, Done):
            return input.result
        return input.like(normalize(input.feats, self))


class GroupNorm(torch.nn.GroupNorm):
    """Within each sample."""

    def forward(self, input: TensorT) -> TensorT:  # type: ignore[override]
        cells = input.cells()
        samples = (cells.cells[:, 0], cells.batch_size, self.num_groups)
        return fapply(input, normalize_samples, *samples, self.weight, self.bias, self.eps)


class GlobalAvgPool(torch.nn.Module):
    def forward(self, input: BaseTensor) -> Tensor:
        return global_avg_pool(input)


class GlobalMaxPool(torch.nn.Module):
    def forward(self, input: BaseTensor) -> Tensor:
        return global_max_pool(input)


class SparseCrop(torch.nn.Module):
    def __init__(
        self, coords_min: Sequence[int] | None = None, coords_max: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.coords_min, self.coords_max = coords_min, coords_max

    def forward(self, input: TensorT) -> TensorT:
        return spcrop(input, self.coords_min, self.coords_max)
