"""The compiled RoI-aware pooling that mmcv and OpenPCDet share.

Its backward pass is given no points, only each cell's list of them. So these functions make those
lists, which `pointbox.roiaware_pool3d` has no need of.
"""

import math

import torch
from torch import Tensor

import pointbox

from ..._ops.roiaware.portable import cells_in_boxes
from ..._primitives.portable.arrays import namespace
from ..._primitives.portable.segments import ranks
from .buffers import fill

_MAX = 0  # the other method is the mean


@torch.no_grad()
def forward(
    boxes: Tensor,
    holders: Tensor,
    points: Tensor,
    features: Tensor,
    argmax: Tensor,
    lists: Tensor,
    out: Tensor,
    method: int,
) -> None:
    """`holders` decide which points are inside, and `boxes` which cell they are in.

    `lists` is ``(M, x, y, z, S)``, and arrives zeroed. A cell gets its count, then its points.
    """
    xp, grid, size = namespace(points), lists.shape[1:4], math.prod(lists.shape[:4])
    point, box = pointbox.points_in_boxes_all(points, holders).nonzero().unbind(1)
    wide = torch.promote_types(torch.result_type(points, boxes), torch.float32)
    cell = cells_in_boxes(xp, points[point].to(wide), boxes[box].to(wide), grid)
    cell += box * math.prod(grid)
    slot = ranks(xp, cell) + 1
    point, cell, slot = torch.stack([point, cell, slot])[:, slot < lists.shape[4]]
    rows = lists.view(size, lists.shape[4])
    rows[cell, slot] = point.int()
    rows[:, 0].scatter_reduce_(0, cell, slot.int(), "amax")
    if method == _MAX:
        pooled, pairs = pointbox.scatter_points(
            features[point], cell, size, reduce="max", return_indices=True
        )
        fill(argmax, (pointbox.gather_points(point[:, None] + 1, pairs) - 1).view(argmax.shape))
    else:
        pooled = pointbox.scatter_points(features[point], cell, size, reduce="mean")
    fill(out, pooled.view(out.shape))


@torch.no_grad()
def backward(lists: Tensor, argmax: Tensor, upstream: Tensor, out: Tensor, method: int) -> None:
    """Add the features' gradient to `out`."""
    rows, upstream = lists.flatten(0, 3), upstream.flatten(0, 3)
    counts = rows[:, 0].long()
    cell = torch.repeat_interleave(counts)
    slot = torch.arange(len(cell), device=cell.device) - (counts.cumsum(0) - counts)[cell]
    point = rows[cell, slot + 1]
    if method == _MAX:
        shares = upstream[cell].where(argmax.flatten(0, 3)[cell] == point[:, None], 0)
    else:
        shares = upstream[cell] / counts[cell, None]
    out.add_(pointbox.scatter_points(shares, point, len(out)))
