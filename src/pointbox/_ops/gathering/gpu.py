"""Gathering and blending rows of features on a GPU. Features are read in place, in any layout."""

import triton
import triton.language as tl
from torch import Tensor

from ..._core.triton_jit import Kernel, ceil_div
from .portable import blend_rows_backward, gather_rows_backward

__all__ = ["blend_rows", "blend_rows_backward", "gather_rows", "gather_rows_backward"]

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
    channels_last = features.stride(2) == 1
    if channels <= 8:
        rows, columns = _NARROW
    elif channels_last:
        rows, columns = _MEDIUM if channels <= 64 else _WIDE
    else:
        rows, columns = _CHANNELS_FIRST
    _read_rows(
        batch * ceil_div(count, rows) * ceil_div(channels, columns),
        *(out, features, indices.contiguous(), weights, size, channels, count, k),
        *(*features.stride(), channels_last, rows, columns),
        num_warps=1,
    )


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
    tl.store(cells, value, present[:, None] & wanted[None, :])


@triton.jit
def _load_rows(columns, wanted, indices, present, size, stride):
    index = tl.load(indices, present, -1)
    valid = (index >= 0) & (index < size)
    cells = columns[None, :] + index[:, None] * stride
    return tl.load(cells, valid[:, None] & wanted[None, :], 0), valid
