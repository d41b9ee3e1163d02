"""Norms."""

from typing import Any

import torch

from pointbox import nn
from pointbox.nn.fusion import is_norm
from pointbox.nn.norm import normalize

from .._shared.fusion import NORMS, Done, declared
from .._shared.sparse import normalize_samples
from .conv import MinkowskiModuleBase
from .rows import Rows
from .tensor import SparseTensor, input_of

__all__ = [
    "MinkowskiBatchNorm",
    "MinkowskiInstanceNorm",
    "MinkowskiStableInstanceNorm",
    "MinkowskiSyncBatchNorm",
]


@declared(NORMS)
class MinkowskiBatchNorm(torch.nn.Module):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn = torch.nn.BatchNorm1d(num_features, eps, momentum, affine, track_running_stats)

    def forward(self, input: Rows | Done) -> Any:
        if isinstance(input, Done):
            return input.result
        bn = self.bn
        return input.like(normalize(input._F, bn) if is_norm(bn) else bn(input._F))


@declared(NORMS)
class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    """Over the rows of all processes, on GPUs or CPUs."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
    ) -> None:
        super().__init__(num_features)
        self.bn = nn.SyncBatchNorm(
            num_features, eps, momentum, affine, track_running_stats, process_group=process_group
        )

    @classmethod
    def convert_sync_batchnorm(cls, module: torch.nn.Module, process_group: Any = None) -> Any:
        """The model with each batch norm replaced by one of these, which shares its state."""
        if isinstance(module, MinkowskiBatchNorm):
            new = cls(module.bn.num_features).train(module.training)
            vars(new.bn).update(vars(module.bn), process_group=process_group)
            return new
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    """Within each sample. Its weight and bias are ``(1, C)``."""

    eps = 1e-8

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight = torch.nn.Parameter(torch.ones(1, num_features))
        self.bias = torch.nn.Parameter(torch.zeros(1, num_features))

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)
        torch.nn.init.zeros_(self.bias)

    def forward(self, input: SparseTensor) -> SparseTensor:
        cells = input_of(self, input).cells
        samples = (cells.cells[:, 0], cells.batch_size, self.num_features)
        return input.like(normalize_samples(input._F, *samples, self.weight, self.bias, self.eps))


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    eps = 1e-6
