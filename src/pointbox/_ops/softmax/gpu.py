"""The softmax by index on a GPU. One sort serves both the maxima and the sums."""

import torch
import triton.language as tl
from torch import Tensor

from ..._primitives.gpu.segments import segments
from ..._runtime.gpu.jit import Kernel, ceil_div
from ..._runtime.gpu.lanes import divide
from ..scatter.gpu import reduce_groups

_BLOCK = tl.constexpr(1024)  # elements of one program


def softmax_rows(features: Tensor, indices: Tensor, size: int, weights: Tensor) -> None:
    batch, height, channels = features.shape
    features, indices = features.contiguous(), indices.contiguous()
    reduced = features.new_empty((batch, size, channels))
    winners = features.new_empty(reduced.shape, dtype=torch.int32)
    counts = features.new_empty((batch, size), dtype=torch.int32)
    groups, total = segments(indices, size) if size else None, weights.numel()
    for reduce, values in ("max", features), ("sum", weights):
        if groups:
            reduce_groups(values, groups, size, reduce, reduced, winners, counts)
        arrays = (weights, values, reduced, indices)
        _scale(ceil_div(total, _BLOCK.value), *arrays, total, height, size, channels, reduce)


@Kernel
def _scale(
    weights,
    values,
    reduced,
    indices,
    total: tl.int64,
    height: tl.int64,
    size: tl.int64,
    channels: tl.int64,
    REDUCE: tl.constexpr,
):
    """Take the exponential of each value less its group's maximum, or divide by its group's sum."""
    at = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    row = at // channels
    index = tl.load(indices + row, at < total, -1)
    named = (index >= 0) & (index < size)
    value = tl.load(values + at, named, 0)
    whole = tl.load(reduced + (row // height * size + index) * channels + at % channels, named, 1)
    value = tl.exp(value - whole) if REDUCE == "max" else divide(value, whole)
    tl.store(weights + at, value, at < total)
