"""mmcv's sampling, neighbour and gathering functions."""

import torch
from torch import Tensor

import pointbox

from ..._shared import pointnet
from ..._shared.pointnet import expect


def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    """``(B, N, 3)`` gives ``(B, num_points)`` int32. Past the distinct positions, picks are 0."""
    expect("points_xyz", points_xyz, "B", "N", 3)
    return pointnet.sample(points_xyz, num_points)


def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    """`furthest_point_sample` from a ``(B, N, N)`` matrix of distances."""
    expect("points_dist", points_dist, "B", "N", "N")
    batch, size, _ = points_dist.shape
    picks = pointbox.furthest_point_sample_with_dist(points_dist, min(num_points, size))
    # mmcv returns to point 0 once a pick is as near to an earlier one as that point is to itself.
    cloud = torch.arange(batch, device=picks.device)[:, None, None]
    between = points_dist[cloud, picks[:, :, None], picks[:, None, :]]
    repeated = (between <= between[:, :1, :1]).triu_(1).any(1)
    return pointnet.finish_sample(picks, ~repeated, num_points)


def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    """``(B, N, 3)`` and ``(B, M, 3)`` give ``(B, M, sample_num)`` int32, zero for an empty ball.

    With the counts, clouds lie end to end: ``(N, 3)`` and ``(M, 3)`` give ``(M, sample_num)``
    indices within each cloud. An empty ball then starts with -1, and `min_radius` is not used.
    """
    if xyz_batch_cnt is not None and center_xyz_batch_cnt is not None:
        expect("xyz", xyz, "N", 3)
        return pointnet.stacked_ball(
            xyz, xyz_batch_cnt, center_xyz, center_xyz_batch_cnt, max_radius, sample_num
        )
    expect("xyz", xyz, "B", "N", 3)
    return pointnet.ball(xyz, center_xyz, max_radius, sample_num, min_radius)


def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    """``(B, N, 3)`` and ``(B, M, 3)`` give ``(B, k, M)`` int32, nearest first.

    The centres are by default the points themselves. With `transposed`, both are channels-first.
    Distances are measured in all columns, of which there may be any number.
    """
    expect("xyz", xyz, "B", *(("C", "N") if transposed else ("N", "C")))
    centres = xyz if center_xyz is None else center_xyz
    if transposed:
        xyz, centres = xyz.mT, centres.mT
    return pointnet.nearest(xyz, centres, k)[1].mT.contiguous()


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """``(B, N, 3)`` distances and int32 indices of the three sources nearest to each target.

    SA-SSD puts the batch index before x, y and z. Then all four columns count.
    """
    expect("target", target, "B", "N", 4 if source.shape[-1] == 4 else 3)
    return pointnet.nearest(source, target, 3)


def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """``(B, C, M)`` and two ``(B, N, 3)`` give ``(B, C, N)``. Only `features` get a gradient."""
    expect("features", features, "B", "C", "M")
    return pointnet.interpolate(features, indices, weight)


def gather_points(features: Tensor, indices: Tensor) -> Tensor:
    """``(B, C, N)`` and ``(B, M)`` give ``(B, C, M)``."""
    expect("features", features, "B", "C", "N")
    expect("indices", indices, "B", "M")
    return pointnet.gather(features, indices)


def grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    """``(B, C, N)`` and ``(B, M, S)`` give ``(B, C, M, S)``.

    With the counts, clouds lie end to end: ``(N, C)`` and ``(M, S)`` give ``(M, C, S)``.
    """
    if features_batch_cnt is not None and indices_batch_cnt is not None:
        return pointnet.stacked_group(features, features_batch_cnt, indices, indices_batch_cnt)
    expect("features", features, "B", "C", "N")
    expect("indices", indices, "B", "M", "S")
    return pointnet.gather(features, indices)
