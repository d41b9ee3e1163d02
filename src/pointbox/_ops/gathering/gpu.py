"""Gathering, blending and their gradients on a GPU. Features may have any layout.

A warp writes one tile of rows by channels. For a gradient it takes some indices, and adds their
rows to the sums with atomics.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._primitives.gpu.copies import for_gathering
from ..._runtime.gpu.jit import Kernel, ceil_div, packed
from . import portable

# The rows and columns that a warp writes. Wide tiles share each index among more loads, and idle
# on few channels. Threads run along the rows of channels-first features, so those need 32 rows.
_NARROW = (32, 4)
_MEDIUM = (8, 32)
_WIDE = (8, 128)
_CHANNELS_FIRST = (32, 32)


def gather_rows(features: Tensor, indices: Tensor, out: Tensor) -> None:
    _launch(features, indices, None, out, indices.numel() // len(indices), 1)


def blend_rows(features: Tensor, indices: Tensor, weights: Tensor, out: Tensor) -> None:
    _launch(features, indices, weights.contiguous(), out, *indices.shape[1:])


def _launch(
    features: Tensor, indices: Tensor, weights: Tensor | None, out: Tensor, count: int, k: int
) -> None:
    batch, size, channels = features.shape
    features = for_gathering(features, count * k)
    channels_last = features.stride(2) == 1
    rows, columns = _tile(channels, channels_last)
    _read_rows(
        batch * ceil_div(count, rows) * ceil_div(channels, columns),
        *(out, features, indices.contiguous(), weights, size, channels, count, k),
        *(*features.stride(), channels_last, rows, columns),
        num_warps=1,
    )


def _tile(channels: int, channels_last: bool) -> tuple[int, int]:
    if channels <= 8:
        return _NARROW
    if channels_last:
        return _MEDIUM if channels <= 64 else _WIDE
    return _CHANNELS_FIRST


@Kernel
def _read_rows(
    out,
    features,
    indices,
    weights,
    size: tl.int32,
    channels: tl.int32,
    count: tl.int64,
    k: tl.int32,
    scene_stride: tl.int64,
    row_stride: tl.int64,
    channel_stride: tl.int64,
    CHANNELS_LAST: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Without `weights`, copy one row for each index. With them, sum `k` weighted rows."""
    across, down = tl.cdiv(channels, COLUMNS), tl.cdiv(count, ROWS).to(tl.int32)
    channel = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    query = (tl.program_id(0) // across % down).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    scene = (tl.program_id(0) // across // down).to(tl.int64)
    # Triton lays its threads along the channels only if it can see that they are adjacent.
    columns = features + scene * scene_stride
    columns += channel if CHANNELS_LAST else channel * channel_stride
    present, wanted = query < count, channel < channels
    query += scene * count
    if weights is None:
        value, _ = _load_rows(columns, wanted, indices + query, present, size, row_stride)
    else:
        wide: tl.constexpr = tl.float64 if out.dtype.element_ty == tl.float64 else tl.float32
        value = tl.zeros((ROWS, COLUMNS), wide)
        done = 0
        while done < k:
            entry = query * k + done
            row, valid = _load_rows(columns, wanted, indices + entry, present, size, row_stride)
            value += row.to(wide) * tl.load(weights + entry, valid, 0).to(wide)[:, None]
            done += 1
    cells = out + query[:, None] * channels + channel[None, :]
    tl.store(cells, value, present[:, None] & wanted[None, :], cache_modifier=".cs")


@triton.jit
def _load_rows(columns, wanted, indices, present, size, stride):
    index = tl.load(indices, present, -1)
    valid = (index >= 0) & (index < size)
    cells = columns[None, :] + index[:, None] * stride
    return tl.load(cells, valid[:, None] & wanted[None, :], 0), valid


def gather_rows_backward(
    upstream: Tensor, indices: Tensor, features: Tensor, gradient: Tensor
) -> None:
    if torch.are_deterministic_algorithms_enabled():
        portable.gather_rows_backward(upstream.detach(), indices, features, gradient)
    else:
        _scatter(upstream, indices, features, None, gradient, None, 1)


def blend_rows_backward(
    upstream: Tensor,
    indices: Tensor,
    features: Tensor,
    weights: Tensor,
    features_gradient: Tensor,
    weights_gradient: Tensor,
) -> None:
    arrays = (upstream, indices, features, weights, features_gradient, weights_gradient)
    if torch.are_deterministic_algorithms_enabled():
        portable.blend_rows_backward(*(array.detach() for array in arrays))
    else:
        _scatter(*arrays, indices.shape[2])


def _scatter(
    upstream: Tensor,
    indices: Tensor,
    features: Tensor,
    weights: Tensor | None,
    gradient: Tensor,
    weights_gradient: Tensor | None,
    k: int,
) -> None:
    batch, size, channels = features.shape
    wide = torch.promote_types(upstream.dtype, torch.float32)
    sums = gradient.zero_() if gradient.dtype == wide else torch.zeros_like(gradient, dtype=wide)
    if count := indices.numel() // batch:
        rows, columns = _tile(channels, True)
        upstream = upstream.flatten(0, -2)  # some columns of wider rows are read in place
        upstream = upstream if upstream.stride(1) == 1 else upstream.contiguous()
        _add_rows(
            batch * ceil_div(count, rows),
            *(sums, upstream, indices.contiguous(), features, packed(weights)),
            *(weights_gradient, size, channels, count, k, upstream.stride(0)),
            *(*features.stride(), rows, columns),
            num_warps=1,
        )
    if sums is not gradient:
        gradient.copy_(sums)


@Kernel
def _add_rows(
    sums,
    upstream,
    indices,
    features,
    weights,
    weights_gradient,
    size: tl.int32,
    channels: tl.int32,
    count: tl.int64,
    k: tl.int32,
    upstream_stride: tl.int64,
    scene_stride: tl.int64,
    row_stride: tl.int64,
    channel_stride: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Add to each index's row of `sums` its query's row of `upstream`, by weight if any."""
    down = tl.cdiv(count, ROWS).to(tl.int32)
    scene = (tl.program_id(0) // down).to(tl.int64)
    entry = (tl.program_id(0) % down).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    present = entry < count
    entry += scene * count
    index = tl.load(indices + entry, present, -1)
    valid = (index >= 0) & (index < size)
    upstream += (entry if weights is None else entry // k) * upstream_stride
    features += scene * scene_stride + index * row_stride
    wide: tl.constexpr = sums.dtype.element_ty
    sums += (scene * size + index) * channels
    products = tl.zeros((ROWS, COLUMNS), wide)
    done = 0
    while done < channels:
        channel = done + tl.arange(0, COLUMNS)[None, :]
        wanted = valid & (channel < channels)
        value = tl.load(upstream + channel, wanted, 0).to(wide)
        if weights is not None:
            products += value * tl.load(features + channel * channel_stride, wanted, 0).to(wide)
            value *= tl.load(weights + entry, valid, 0).to(wide)
        tl.atomic_add(sums + channel, value, wanted, sem="relaxed")
        done += COLUMNS
    if weights is not None:
        tl.store(weights_gradient + entry, tl.sum(products, 1, keep_dims=True), present)
