"""PV-RCNN++'s vector pooling, in OpenPCDet's ``pointnet2_stack_cuda``.

A function whose list outgrows the caller's buffer reports the length, and is called again.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

import pointbox

from ..._shared import pointnet
from ..._shared.buffers import fill
from .groups import ranks

__all__ = [
    "query_stacked_local_neighbor_idxs_wrapper_stack",
    "query_three_nn_by_stacked_local_idxs_wrapper_stack",
    "vector_pool_grad_wrapper",
    "vector_pool_wrapper",
]

_BALL, _FIRST_OF_CELL = 1, 1  # a `neighbor_type` and a `pooling_type`; the others are cube and sum
_LONGEST_LIST = 1000
_PAIRS_AT_ONCE = 1 << 26


def query_stacked_local_neighbor_idxs_wrapper_stack(*arguments: Any) -> None:
    *clouds, out, spans, total, _, distance, count, shape = arguments
    count = min(count, _LONGEST_LIST) if count > 0 else _LONGEST_LIST
    blocks = [pairs[:, ranks(pairs[0]) < count] for pairs in _neighbours(clouds, distance, shape)]
    queries, points = torch.cat(blocks, 1)
    bounds = torch.searchsorted(queries, torch.arange(len(spans) + 1, device=spans.device))
    fill(spans, torch.stack([bounds[:-1], bounds.diff()], 1))
    fill(out[: len(points)], points[: len(out)])
    total.fill_(len(points))


def query_three_nn_by_stacked_local_idxs_wrapper_stack(*arguments: Any) -> None:
    """Each query's list is a cloud. Spare slots repeat the nearest, or hold -1 and infinity."""
    xyz, _, centres, out, squares, lists, spans, *_ = arguments
    starts, lengths = spans.long().T
    own, other = pointnet.offsets_of(lengths, torch.full_like(lengths, centres.shape[1]))
    shifts = (starts - own[:-1]).repeat_interleave(lengths)
    rows = lists[shifts + torch.arange(len(shifts), device=shifts.device)]
    near, gaps = pointbox.knn(xyz[rows], centres.flatten(0, 1), 3, offsets=own, query_offsets=other)
    fill(squares, gaps.where(near >= 0, gaps[:, :1]).square_().view_as(squares))
    fill(out, pad(rows, (0, 1), value=-1)[near.where(near >= 0, near[:, :1])].view_as(out))


def vector_pool_wrapper(*arguments: Any) -> int:
    """Sum the points in each cell of a grid around each query, or take each cell's first."""
    xyz, sizes, features, centres, centre_sizes, out, out_xyz, counts, triples = arguments[:9]
    *grid, distance, use_xyz, capacity, count, shape, pooling = arguments[9:]
    volume, blocks = math.prod(grid), []
    for queries, points in _neighbours([xyz, sizes, centres, centre_sizes], distance, shape):
        cells = _cells(xyz[points] - centres[queries], distance, grid)
        block = torch.stack([points, queries, cells])
        if pooling == _FIRST_OF_CELL:
            slots, order = (queries * volume + cells).sort(stable=True)
            block = block[:, order[ranks(slots) == 0].sort().values]
        blocks.append(block[:, ranks(block[1]) < count] if count > 0 else block)
    points, queries, cells = taken = torch.cat(blocks, 1)
    if len(points) > capacity:
        return len(points)

    def add_up(result: Tensor, rows: Tensor) -> None:
        sums = pointbox.scatter_points(rows, queries * volume + cells, counts.numel(), reduce="sum")
        fill(result, sums.view_as(result))

    folds = torch.unflatten(features, 1, (-1, out.shape[1] // volume))
    add_up(out, (folds[:, -1] if pooling == _FIRST_OF_CELL else folds.sum(1))[points])
    add_up(counts, xyz.new_ones(len(points), 1))
    if use_xyz:
        add_up(out_xyz, xyz[points] - centres[queries])
    fill(triples[: len(points)], taken.T)
    return len(points)


def vector_pool_grad_wrapper(
    upstream: Tensor, counts: Tensor, triples: Tensor, out: Tensor
) -> None:
    """As in OpenPCDet, every channel gets its slot's gradient, even one that was not taken."""
    points, queries, cells = triples.long().T
    shares = torch.unflatten(upstream, 1, (counts.shape[1], -1)) / counts.clamp_min(1)[..., None]
    sums = pointbox.scatter_points(shares[queries, cells], points, len(out), reduce="sum")
    torch.unflatten(out, 1, (-1, sums.shape[1])).add_(sums[:, None])


def _neighbours(clouds: list[Tensor], distance: float, shape: int) -> Iterator[Tensor]:
    """``(2, E)`` queries and the points in their balls or cubes, inclusive, a block at a time."""
    xyz, sizes, centres, centre_sizes = clouds
    own, other = pointnet.offsets_of(sizes, centre_sizes)
    limit = torch.tensor(distance, dtype=xyz.dtype)
    radius = 1.001 * distance * (1 if shape == _BALL else math.sqrt(3))
    block = max(_PAIRS_AT_ONCE // max(int(sizes.max()), 1), 1)
    for number, near in enumerate(torch.split(centres, block)):
        bounds = (other - number * block).clamp_(0, len(near))
        pairs = pointbox.radius_pairs(xyz, near, radius, offsets=own, query_offsets=bounds)
        steps = xyz.index_select(0, pairs[1]).sub_(near.index_select(0, pairs[0]))
        if shape == _BALL:
            pairs = pairs[:, steps.square_().sum(1) <= limit.square()]
        else:
            pairs = pairs[:, (steps.abs_() <= limit).all(1)]
        pairs[0] += number * block
        yield pairs


def _cells(steps: Tensor, distance: float, grid: list[int]) -> Tensor:
    """Only the flat index is clamped, so a point on an upper face spills into another cell."""
    sides = 2 * steps.new_tensor(distance) / steps.new_tensor(grid)
    x, y, z = ((steps + distance) / sides).floor_().long().unbind(1)
    return ((x * grid[1] + y) * grid[2] + z).clamp_(0, math.prod(grid) - 1)
