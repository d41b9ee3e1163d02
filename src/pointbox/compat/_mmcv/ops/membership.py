"""mmcv's operators on points in boxes. A box's z is its bottom face."""

import torch
from torch import Tensor, nn

import pointbox

from ..._shared import checks
from ..._shared.pointnet import cast, constant, expect


def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """``(B, N, 3)`` and ``(B, M, 7)`` give each point's first box or -1, as ``(B, N)`` int32."""
    owners: Tensor = pointbox.points_in_boxes(points, _centred(boxes, points))
    return owners.int()


def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """``(B, N, 3)`` and ``(B, M, 7)`` give ``(B, N, M)`` int32, which is 1 for a point inside."""
    inside: Tensor = pointbox.points_in_boxes_all(points, _centred(boxes, points))
    return inside.int()


def points_in_boxes_cpu(points: Tensor, boxes: Tensor) -> Tensor:
    """`points_in_boxes_all` in float32."""
    return points_in_boxes_all(points.float(), boxes.float())


class RoIPointPool3d(nn.Module):
    """Collects `num_sampled_points` points, with their features, from inside each box."""

    def __init__(self, num_sampled_points: int = 512) -> None:
        super().__init__()
        self.num_sampled_points = num_sampled_points

    def forward(
        self, points: Tensor, point_features: Tensor, boxes3d: Tensor
    ) -> tuple[Tensor, Tensor]:
        """``(B, N, 3)``, ``(B, N, C)`` and ``(B, M, 7)`` give ``(B, M, S, 3 + C)`` and a flag.

        The flag is ``(B, M)`` int32, and is 1 for a box with no points, whose rows are zero.
        """
        return pool(points, point_features, boxes3d, self.num_sampled_points)


def pool(points: Tensor, features: Tensor, boxes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """What `RoIPointPool3d` computes."""
    pooled, empty = pointbox.roipoint_pool3d(points, features, _centred(boxes, points), count)
    return pooled, empty.int()


class RoIAwarePool3d(nn.Module):
    """Reduces features over a grid of `out_size` cells in each box, by "max" or "avg".

    A cell uses its first ``max_pts_per_voxel - 1`` points.
    """

    def __init__(
        self, out_size: int | tuple[int, ...], max_pts_per_voxel: int = 128, mode: str = "max"
    ) -> None:
        super().__init__()
        self.out_size = out_size
        self.max_pts_per_voxel = checks.integer("max_pts_per_voxel", max_pts_per_voxel, 2)
        self.mode = ("max", "avg").index(checks.choice("mode", mode, ("max", "avg")))

    def forward(self, rois: Tensor, pts: Tensor, pts_feature: Tensor) -> Tensor:
        """``(M, 7)``, ``(N, 3)`` and ``(N, C)`` give ``(M, x, y, z, C)``."""
        pooled: Tensor = pointbox.roiaware_pool3d(
            *(pts, pts_feature, centred_rois(rois, pts), self.out_size),
            reduce=("max", "mean")[self.mode],
            max_points=self.max_pts_per_voxel - 1,
        )
        return pooled


def centred_rois(rois: Tensor, points: Tensor) -> Tensor:
    """One scene's boxes, with z at the centre."""
    expect("pts", points, "N", 3)
    expect("rois", rois, "M", 7)
    return _centred(rois[None], points[None])[0]


def _centred(boxes: Tensor, points: Tensor) -> Tensor:
    """Boxes with z at the centre, which hold their top and bottom faces however that z rounds."""
    expect("points", points, "B", "N", 3)
    expect("boxes", boxes, "B", "M", 7)
    dtype = torch.float64 if torch.float64 in (boxes.dtype, points.dtype) else torch.float32
    x, y, bottom, dx, dy, dz, yaw = cast(constant(boxes), dtype).unbind(2)
    z = bottom.add(dz, alpha=0.5)
    reach = torch.maximum(z - bottom, bottom + dz - z)
    return torch.stack([x, y, z, dx, dy, reach + reach, yaw], 2)
