"""Voxel R-CNN's search for neighbours, in OpenPCDet's ``pointnet2_stack_cuda``."""

import math
from typing import Any

import torch
from torch import Tensor

from .groups import ranks

__all__ = ["voxel_query_wrapper"]

_CELLS_AT_ONCE = 1 << 24


def voxel_query_wrapper(*arguments: Any) -> None:
    """The first points within the radius, inclusive, in a window of cells with z outermost.

    Spare slots repeat the first. A query that finds none gets -1, then zeros.
    """
    *_, count, radius, z, y, x, centres, xyz, cells, table, out = arguments
    block = max(_CELLS_AT_ONCE // math.prod(2 * reach + 1 for reach in (z, y, x)), 1)
    limit = torch.tensor(radius, dtype=xyz.dtype).square()
    for near, home, slots in zip(*(t.split(block) for t in (centres, cells, out)), strict=True):
        queries, points = _occupants(table, home, (z, y, x))
        (hits,) = torch.where((xyz[points] - near[queries]).square().sum(1) <= limit)
        queries, points = queries[hits], points[hits]
        found = slots.new_full((len(slots), count + 1), -1)  # the last column takes the surplus
        found[queries, ranks(queries).clamp_max_(count)] = points.to(found.dtype)
        slots.copy_(found.where(found >= 0, found[:, :1])[:, :count])
        slots[:, 1:].clamp_min_(0)


def _occupants(table: Tensor, cells: Tensor, reaches: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Each query's index, beside each row that `table` holds in its window."""
    places = cells[:, :1].long()
    inside = torch.ones_like(places, dtype=torch.bool)
    for home, reach, size in zip(cells.T[1:], reaches, table.shape[1:], strict=True):
        line = home[:, None, None] + torch.arange(-reach, reach + 1, device=cells.device)
        within = line.clamp(0, size - 1)
        places = (places[..., None] * size + within).flatten(1)
        inside = (inside[..., None] & (line == within)).flatten(1)
    rows = table.take(places)
    queries, taps = torch.where(inside & (rows >= 0))
    return queries, rows[queries, taps]
