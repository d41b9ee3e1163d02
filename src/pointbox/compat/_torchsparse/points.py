"""From points to voxels and back. A row of -1 is left out everywhere."""

import math
from typing import Any

import torch
from torch import Tensor

import pointbox
from pointbox import nn
from pointbox.nn.corners import corner_weights

from .._shared.sparse import as_sizes, coordinates_of, in_input_units

_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325 - 2**64, 0x100000001B3
_TABLE_ROWS = 128  # the library's tables have a multiple of this


def get_kernel_offsets(
    size: Any, stride: Any = 1, dilation: Any = 1, device: Any = "cpu"
) -> Tensor:
    """``(K, 3)`` int32. x is the fastest axis if K is odd, and else z."""
    sizes = as_sizes("size", size, 3)
    steps = zip(as_sizes("stride", stride, 3), as_sizes("dilation", dilation, 3), strict=True)
    axes = [
        torch.arange(-((k - 1) // 2), k // 2 + 1) * s * d
        for k, (s, d) in zip(sizes, steps, strict=True)
    ]
    odd = math.prod(sizes) % 2
    offsets = torch.cartesian_prod(*axes[::-1]).flip(1) if odd else torch.cartesian_prod(*axes)
    return offsets.to(device, torch.int32)


def sphash(coords: Tensor, offsets: Tensor | None = None) -> Tensor:
    """64-bit FNV-1a of each row's four words, folded into 60 bits. Models sort their voxels by it.

    ``(K, 3)`` offsets are added to the first three columns, and make the result ``(K, N)``.
    """
    if coords.ndim != 2 or coords.shape[1] != 4 or coords.is_floating_point():
        got = f"{tuple(coords.shape)} {coords.dtype}"
        raise ValueError(f"`coords` must be (N, 4) integers, got {got}.")
    words = coords.T.long()
    if offsets is not None:
        if offsets.ndim != 2 or offsets.shape[1] != 3:
            raise ValueError(f"`offsets` must have shape (K, 3), got {tuple(offsets.shape)}.")
        words = words[:, None] + torch.nn.functional.pad(offsets, (0, 1)).T[:, :, None]
    hashes = words.new_full(words.shape[1:], _FNV_BASIS)
    for word in words:
        hashes.bitwise_xor_(word & 0xFFFFFFFF).mul_(_FNV_PRIME)
    return (hashes >> 60 & 0xF) ^ (hashes & 2**60 - 1)


def sphashquery(queries: Tensor, references: Tensor) -> Tensor:
    """For each query, the first row of `references` that equals it, or -1."""
    if not len(references):
        return torch.full_like(queries, -1, dtype=torch.int64)
    ordered, rows = references.sort(stable=True)
    places = torch.searchsorted(ordered, queries.contiguous()).clamp_max_(len(rows) - 1)
    return rows[places].where(ordered[places] == queries, -1)


def spcount(coords: Tensor, num: Any) -> Tensor:
    """``(num,)`` int32: how often each row is named."""
    rows = coords.flatten()
    return pointbox.scatter_points(torch.ones_like(rows)[:, None], rows, int(num))[:, 0].int()


def spvoxelize(feats: Tensor, coords: Tensor, counts: Tensor) -> Tensor:
    """Each voxel's sum over its count. `coords` has each point's voxel."""
    wide = feats.to(torch.promote_types(feats.dtype, torch.float32))
    sums = pointbox.scatter_points(wide, _own(coords).flatten(), len(counts))
    return (sums / counts.where(counts > 0, math.inf)[:, None]).to(feats.dtype)


def spdevoxelize(feats: Tensor, coords: Tensor, weights: Tensor) -> Tensor:
    """For each point, the weighted sum of the ``(N, 8)`` rows in `coords`."""
    return pointbox.interpolate_points(feats, _own(coords), weights.detach()).to(feats.dtype)


def _own(rows: Tensor) -> Tensor:
    """Programs write to their rows before the backward pass, and the library allows it."""
    return rows.clone() if torch.is_grad_enabled() else rows


def trilinear_weights(coords: Tensor, rows: Tensor, scale: float) -> Tensor:
    """``(N, 8)``, z fastest. Those of the corners that have `rows` sum to one."""
    points = coords.detach()[:, :3].to(torch.promote_types(coords.dtype, torch.float32))
    weights = corner_weights((points - (points / scale).floor() * scale) / scale)
    weights = weights.masked_fill_(rows == -1, 0)
    return weights / (weights.sum(1, keepdim=True) + 1e-8)


class GPUHashTable:
    """Finds cells, which here have the batch last, on any device. It needs no storage given."""

    def __init__(self, *storage: Any) -> None:
        self._cells: nn.Coordinates | None = None

    def insert_coords(self, coords: Tensor) -> None:
        if self._cells is not None:
            raise NotImplementedError("pointbox's GPUHashTable takes its coordinates in one call.")
        self._cells = coordinates_of(coords.roll(1, 1), (1, 1, 1))

    def lookup_coords(
        self, coords: Tensor, kernel_sizes: Any, tensor_strides: Any, kernel_volume: int
    ) -> Tensor:
        """Under each offset from each cell times the strides: the row counted from 1, or 0."""
        if self._cells is None:
            raise ValueError("Call `insert_coords` before `lookup_coords`.")
        size = as_sizes("kernel_sizes", kernel_sizes, 3)
        cells = in_input_units(coords.roll(1, 1), as_sizes("strides", tensor_strides, 3))
        cells -= cells.new_tensor([0, *[(k - 1) // 2 for k in size]])
        rows = self._cells.find(cells, size)
        if math.prod(size) % 2:
            rows = rows.unflatten(1, size).permute(0, 3, 2, 1).flatten(1)  # type: ignore[no-untyped-call]
        return torch.nn.functional.pad(rows.int() + 1, (0, 0, 0, -len(rows) % _TABLE_ROWS))
