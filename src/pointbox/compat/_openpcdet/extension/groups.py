"""OpenPCDet's ``ingroup_inds_cuda`` and ``bev_pool_ext``, which work on groups of rows."""

import math

import torch
from torch import Tensor

import pointbox


def ranks(groups: Tensor) -> Tensor:
    """Each row's place within its group, where the groups ascend."""
    groups = groups.contiguous()
    return torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)


def forward(groups: Tensor, out: Tensor) -> None:
    ascending, order = groups.sort(stable=True)
    out[order] = ranks(ascending).to(out.dtype)


def bev_pool_forward(
    features: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, *sizes: int
) -> Tensor:
    """``(B, D, H, W, C)``: the sum of each run of rows, in the cell of its first."""
    shape = [int(size) for size in sizes]  # BEVFusion passes tensors
    cells = _cells(coords, lengths, starts, shape)
    sums = pointbox.scatter_points(features, cells, math.prod(shape), reduce="sum")
    return sums.view(*shape, features.shape[1])


def bev_pool_backward(
    upstream: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, *sizes: int
) -> Tensor:
    cells = _cells(coords, lengths, starts, [int(size) for size in sizes])
    return pointbox.gather_points(upstream.flatten(0, 3), cells)


def _cells(coords: Tensor, lengths: Tensor, starts: Tensor, shape: list[int]) -> Tensor:
    h, w, d, b = coords[starts].long().unbind(1)
    _, depth, height, width = shape
    cells = ((b * depth + d) * height + h) * width + w
    return cells.repeat_interleave(lengths, output_size=len(coords))
