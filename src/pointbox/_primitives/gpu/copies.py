"""Copies that change a layout or a type. A plan can repeat these, where PyTorch's end it.

A program takes one square of rows by channels, or one block of indices.
"""

from collections.abc import Sequence

import torch
import triton.language as tl
from torch import Tensor

from ..._runtime.gpu.jit import Kernel, ceil_div, packed

_BLOCK = tl.constexpr(1024)
# Channels-first features take three times as long to gather. For more elements than this, that
# costs more than a launch which transposes them.
_IN_PLACE = 2**21


def for_gathering(features: Tensor, reads: int) -> Tensor:
    """``(B, N, C)`` features, copied with channels last if that speeds `reads` of each cloud."""
    batch, size, channels = features.shape
    reread = reads >= 2 * size > 0 and batch * reads * channels > _IN_PLACE
    if not reread or channels == 1 or features.stride(2) == 1:
        return features
    return contiguous(features, features.shape)


def contiguous(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """A copy of a tensor that has three axes, in a `shape` of as many elements."""
    (batch, size, channels), out = tensor.shape, tensor.new_empty(shape)
    if programs := batch * ceil_div(size, 32) * ceil_div(channels, 32):
        _transpose(programs, out, tensor, size, channels, *tensor.stride())
    return out


def convert(indices: Tensor, dtype: torch.dtype, least: int, chosen: Tensor | None) -> Tensor:
    """Indices in another type, raised to `least`, and 0 where `chosen` is."""
    out = indices.new_empty(indices.shape, dtype=dtype)
    if total := out.numel():
        _convert(ceil_div(total, _BLOCK.value), out, packed(indices), packed(chosen), total, least)
    return out


@Kernel
def _transpose(
    rows,
    features,
    size: tl.int32,
    channels: tl.int32,
    scene_stride: tl.int64,
    row_stride: tl.int64,
    channel_stride: tl.int64,
):
    across, down = tl.cdiv(channels, 32), tl.cdiv(size, 32)
    channel = tl.program_id(0) % across * 32 + tl.arange(0, 32)[None, :]
    row = tl.program_id(0) // across % down * 32 + tl.arange(0, 32)[:, None]
    scene = (tl.program_id(0) // across // down).to(tl.int64)
    wanted = (row < size) & (channel < channels)
    value = tl.load(
        features + scene * scene_stride + row * row_stride + channel * channel_stride, wanted
    )
    tl.store(rows + (scene * size + row) * channels + channel, value, wanted)


@Kernel
def _convert(out, indices, chosen, total: tl.int64, least: tl.int64):
    at = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    index = tl.maximum(tl.load(indices + at, at < total).to(tl.int64), least)
    if chosen is not None:
        index = tl.where(tl.load(chosen + at, at < total) != 0, index, 0)
    tl.store(out + at, index, at < total)
