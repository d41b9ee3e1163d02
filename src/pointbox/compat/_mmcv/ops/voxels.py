"""mmcv's voxelisation and dynamic scatter. Cells are z, y, x."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import pointbox

from ..._shared import checks
from ..._shared.pointnet import constant, expect


def voxelization(
    points: Tensor,
    voxel_size: Any,
    coors_range: Any,
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Any:
    """``(N, F)`` points give ``(V, max_points, F)`` voxels, int32 cells and int32 counts.

    If either limit is -1 it gives each point's cell instead, as ``(N, 3)``, or -1 for none. The
    order is fixed whatever `deterministic` says.
    """
    expect("points", points, "N", "F")
    if max_points == -1 or max_voxels == -1:
        xyz, room = constant(points)[:, :3], max(points.shape[0], 1)
        found = pointbox.voxelize_padded(xyz, voxel_size, coors_range, room)
        return pointbox.gather_points(found.cells.flip(1) + 1, found.voxel).sub_(1)
    voxels, cells, counts = pointbox.hard_voxelize(
        points, voxel_size, coors_range, max_points, max_voxels
    )
    return voxels, cells.flip(1), counts.int()


class Voxelization(nn.Module):
    """`voxelization` as a layer. `max_voxels` may be a pair: in training, and otherwise."""

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: Any = 20000,
        deterministic: bool = True,
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_cloud_range = voxel_size, point_cloud_range
        self.max_num_points, self.deterministic = max_num_points, deterministic
        self.max_voxels = tuple(checks.several("max_voxels", max_voxels, 2, repeat=True))
        low, high = torch.tensor(checks.numbers("point_cloud_range", point_cloud_range, 6)).chunk(2)
        size = torch.tensor(checks.numbers("voxel_size", voxel_size, 3, repeat=True))
        self.grid_size = ((high - low) / size).round().long()
        self.pcd_shape = [1, self.grid_size[1], self.grid_size[0]]

    def forward(self, input: Tensor) -> Any:
        limits = self.max_num_points, self.max_voxels[0 if self.training else 1]
        return voxelization(input, self.voxel_size, self.point_cloud_range, *limits)


def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str = "max"
) -> tuple[Tensor, Tensor]:
    """Reduce ``(N, C)`` features by their ``(N, D)`` cells. Gives ``(V, C)`` and the sorted cells.

    A row with a negative coordinate is dropped. `reduce_type` is "max", "mean" or "sum".
    """
    return scatter(feats, coors, reduce_type)[:2]


class DynamicScatter(nn.Module):
    """`dynamic_scatter` as a layer, with the mean or else the maximum."""

    def __init__(
        self, voxel_size: Sequence[float], point_cloud_range: Sequence[float], average_points: bool
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_cloud_range = voxel_size, point_cloud_range
        self.average_points = average_points

    def forward(self, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
        """`coors` is ``(N, 3)``, or ``(N, 4)`` with the cloud first."""
        return dynamic_scatter(points, coors, "mean" if self.average_points else "max")

    forward_single = forward


def scatter(features: Tensor, cells: Tensor, reduce: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The results of `dynamic_scatter`, then each point's row and each row's count."""
    expect("coors", cells, "N", "D")
    checks.choice("reduce_type", reduce, ("max", "mean", "sum"))
    *leading, height, width = (cells.amax(0) + 1).tolist() if len(cells) else [1] * cells.shape[1]
    bounds = (0, 0, 0, *(max(span, 1) for span in (math.prod(leading), height, width)))
    if bounds[3] > 2**31:
        raise ValueError(f"All but the last two columns of `coors` must span at most {2**31:,}.")
    xyz = cells.double()
    if len(leading) != 1:  # they become one axis, which keeps their order
        steps = xyz.new_tensor([math.prod(leading[at + 1 :]) for at in range(len(leading))])
        first = (xyz[:, :-2] * steps).sum(1).where((cells >= 0).all(1), -1)
        xyz = torch.column_stack([first, xyz[:, -2:]])
    found, counts, voxel = pointbox.voxelize(xyz, 1, bounds, order="sorted")
    if len(leading) != 1:
        first = found[:, :1] // steps.long() % found.new_tensor(leading)
        found = torch.column_stack([first, found[:, 1:]])
    if reduce == "max":  # mmcv's skips NaN
        features = features.nan_to_num(-math.inf, math.inf, -math.inf)
    reduced = pointbox.scatter_points(features, voxel, len(found), reduce=reduce)
    return reduced, found.to(cells.dtype), voxel, counts
