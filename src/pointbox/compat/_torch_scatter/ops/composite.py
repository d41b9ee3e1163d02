"""Softmax, log-sum-exp and standard deviation by index, on floats."""

import torch
from torch import Tensor

import pointbox

from .rows import as_rows, broadcast, reduce_along, size_for

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax over the values along `dim` that share an index."""
    rows, keys, restore = as_rows(_floats(src), index, dim)
    return restore(pointbox.scatter_softmax(rows, keys, size_for(index, dim_size)))


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`, with `eps` added to each sum."""
    size, members = size_for(index, dim_size), broadcast(index, _floats(src), dim)
    shifted = src - reduce_along(src.detach(), index, dim, size, "max")[0].gather(dim, members)
    sums = reduce_along(shifted.exp(), index, dim, size, "sum")[0]
    return shifted - (sums + eps).log().gather(dim, members)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of each group's sum of exponentials, with `out`'s. An empty group gives 0."""
    size = size_for(index, dim_size if out is None else out.shape[dim])
    peaks = reduce_along(_floats(src).detach(), index, dim, size, "max")[0]
    peaks = peaks.nan_to_num(0, neginf=0)
    powers = (src - peaks.gather(dim, broadcast(index, src, dim))).exp()
    sums = reduce_along(powers, index, dim, size, "sum")[0]
    empty = sums == 0
    logarithms = (sums.masked_fill(empty, 1) + eps).log() + peaks
    if out is None:
        return logarithms.masked_fill(empty, 0)
    before = out.clone()
    return out.copy_(before.where(empty, torch.logaddexp(before, logarithms)))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation. The divisor is at least 1, and has 1e-6 added."""
    src = src if src.is_floating_point() else src.float()
    size = size_for(index, dim_size if out is None else out.shape[dim])
    means = reduce_along(src, index, dim, size, "mean")[0]
    gaps = src - means.gather(dim, broadcast(index, src, dim))
    squares = reduce_along(gaps.square(), index, dim, size, "sum")[0]
    counts = reduce_along(torch.ones_like(src), index, dim, size, "sum")[0]
    divisors = (counts - int(unbiased)).clamp_min(1) + 1e-6
    return ((squares if out is None else out.add_(squares)) / divisors).sqrt()


def _floats(src: Tensor) -> Tensor:
    if not src.is_floating_point():
        raise ValueError(f"`src` must hold floats, got {src.dtype}.")
    return src
