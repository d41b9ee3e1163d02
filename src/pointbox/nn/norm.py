"""Batch norms, and the ReLU. They take a sparse tensor or its features."""

from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from .._core import checks
from .._frameworks.torch.adapter import run
from .._ops.batch_norm.spec import COUNT, MEAN, VARIANCE, normalize_rows
from .state import is_compiling
from .tensor import SparseTensor

_Rows = TypeVar("_Rows", SparseTensor, Tensor)


class ReLU(torch.nn.ReLU):
    """``torch.nn.ReLU`` on a sparse tensor's features."""

    def forward(self, input: _Rows) -> _Rows:
        if isinstance(input, SparseTensor):
            return input.with_features(super().forward(input.features))
        return super().forward(input)


class BatchNorm(torch.nn.BatchNorm1d):
    """``torch.nn.BatchNorm1d`` over the occupied cells, with its arguments and state.

    Padding does not count. A batch of fewer than two cells leaves the running statistics alone.
    """

    def forward(self, input: _Rows) -> _Rows:
        if isinstance(input, SparseTensor):
            cells = input.cells if input.coordinates.padded else None
            return input.with_features(self._normalize(input.features, cells))
        return self._normalize(input, None)

    def _normalize(self, features: Tensor, cells: Tensor | None) -> Tensor:
        return normalize(features, self, cells=cells)


class SyncBatchNorm(BatchNorm):
    """`BatchNorm` over the cells of all processes, on GPUs or CPUs. A process may have none.

    Args:
        process_group: The processes to average over. By default, all. The other arguments are
            those of ``torch.nn.BatchNorm1d``.
    """

    def __init__(self, *arguments: Any, process_group: Any = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.process_group = process_group

    @classmethod
    def convert_sync_batchnorm(cls, module: torch.nn.Module, process_group: Any = None) -> Any:
        """The model with each `BatchNorm` replaced by one of these, which shares its parameters."""
        if type(module) is BatchNorm:
            module, own = cls(module.num_features, process_group=process_group), module
            vars(module).update(vars(own))
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module

    def _normalize(self, features: Tensor, cells: Tensor | None) -> Tensor:
        if not (self.training and distributed.is_available() and distributed.is_initialized()):
            return normalize(features, self, cells=cells)
        check_norm(self, features.shape[1], features)
        wide = torch.promote_types(features.dtype, torch.float32)
        real = (
            torch.ones_like(features[:, :1], dtype=torch.bool)
            if cells is None
            else cells[:, :1] >= 0
        )
        values = features.to(wide).where(real, 0)
        sums = _SumOverProcesses.apply(torch.cat([values.sum(0), real.sum(0)]), self.process_group)  # type: ignore[no-untyped-call]
        count = sums[-1].detach()
        mean = sums[:-1] / count.clamp_min(1)
        centred = (values - mean).where(real, 0)
        squares = _SumOverProcesses.apply(centred.square().sum(0), self.process_group)  # type: ignore[no-untyped-call]
        _track(self, mean.detach(), squares.detach() / (count - 1).clamp_min(1), count)
        scale = (squares / count.clamp_min(1) + self.eps).rsqrt()
        result = centred * (scale if self.weight is None else scale * self.weight)
        return (result if self.bias is None else result + self.bias).to(features.dtype)  # type: ignore[no-any-return]


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, values.clone()
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return _SumOverProcesses.apply(upstream, ctx.group), None  # type: ignore[no-untyped-call]


def normalize(
    features: Tensor,
    norm: Any,
    residual: Tensor | None = None,
    relu: bool = False,
    cells: Tensor | None = None,
) -> Tensor:
    """A batch norm's work, plus `residual`, perhaps through a ReLU. `cells` tell the padding."""
    if features.ndim != 2:
        raise ValueError(f"`features` must have shape (N, C), got {tuple(features.shape)}.")
    check_norm(norm, features.shape[1], features)
    if norm.training or norm.running_mean is None:
        fused = residual is None or residual.dtype == features.dtype
        arrays = (features, norm.weight, norm.bias, residual if fused else None, cells)
        result, statistics = run(normalize_rows, *arrays, float(norm.eps), relu and fused)
        statistics, enough = (
            statistics.detach(),
            cells is None and checks.known(features.shape[0] > 1),
        )
        _track(norm, statistics[MEAN], statistics[VARIANCE], None if enough else statistics[COUNT])
        if fused:
            return result
    elif is_compiling():  # PyTorch cannot trace its batch norm on what may be no row or one
        result = (features - norm.running_mean) * (norm.running_var + norm.eps).rsqrt()
        result = result if norm.weight is None else result * norm.weight
        result = (result if norm.bias is None else result + norm.bias).to(features.dtype)
    else:
        terms = (norm.running_mean, norm.running_var, norm.weight, norm.bias)
        result = torch.nn.functional.batch_norm(features, *terms, eps=norm.eps)
    result = result if residual is None else result + residual
    return result.relu_() if relu else result


def check_norm(norm: Any, channels: int, features: Tensor) -> None:
    """Check that a batch norm suits so many channels, on the device of `features`."""
    vector = norm.running_mean
    vector = norm.weight if vector is None else vector
    if vector is None:
        return
    if vector.shape[0] != channels:
        raise ValueError(f"The batch norm has {vector.shape[0]} channels, got {channels}.")
    if vector.device != features.device:
        raise ValueError(
            f"`features` must be on {vector.device} like the batch norm, got {features.device}."
        )


def _track(norm: Any, mean: Tensor, variance: Tensor, count: Tensor | None) -> None:
    """Update the running statistics, unless the `count` of rows is below two."""
    if not (norm.training and norm.track_running_stats) or norm.running_mean is None:
        return
    norm.num_batches_tracked.add_(1)
    dtype = norm.running_mean.dtype
    weight = (
        norm.num_batches_tracked.to(dtype).reciprocal() if norm.momentum is None else norm.momentum
    )
    if count is not None:
        weight = (count > 1).to(dtype) * weight
    norm.running_mean.lerp_(mean.to(dtype), weight)
    norm.running_var.lerp_(variance.to(dtype), weight)
