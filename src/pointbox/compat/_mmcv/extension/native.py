"""The functions of ``mmcv._ext``, for code that calls them past mmcv's own wrappers.

The caller allocates the results, and passes sizes that the tensors tell anyway.
"""

import torch
from torch import Tensor

import pointbox

from ..._shared import pointnet, roiaware
from ..._shared.buffers import add_gradient, fill, fill_kept, fill_nearest, fill_stacked_group
from ..ops import focal_loss, membership, overlap, points, suppression, voxels

__all__ = [
    "ball_query_forward",
    "box_iou_rotated",
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize_forward",
    "furthest_point_sampling_forward",
    "furthest_point_sampling_with_dist_forward",
    "gather_points_backward",
    "gather_points_forward",
    "group_points_backward",
    "group_points_forward",
    "hard_voxelize_forward",
    "iou3d_boxes_overlap_bev_forward",
    "iou3d_nms3d_forward",
    "iou3d_nms3d_normal_forward",
    "knn_forward",
    "nms",
    "nms_rotated",
    "points_in_boxes_all_forward",
    "points_in_boxes_cpu_forward",
    "points_in_boxes_part_forward",
    "roiaware_pool3d_backward",
    "roiaware_pool3d_forward",
    "roipoint_pool3d_forward",
    "sigmoid_focal_loss_backward",
    "sigmoid_focal_loss_forward",
    "stack_ball_query_forward",
    "stack_group_points_backward",
    "stack_group_points_forward",
    "three_interpolate_backward",
    "three_interpolate_forward",
    "three_nn_forward",
]

T = Tensor  # nearly every parameter is one


def furthest_point_sampling_forward(xyz: T, temp: T, out: T, b: int, n: int, m: int) -> None:
    fill(out, points.furthest_point_sample(xyz, m))


def furthest_point_sampling_with_dist_forward(
    distances: T, temp: T, out: T, b: int, n: int, m: int
) -> None:
    fill(out, points.furthest_point_sample_with_dist(distances, m))


def ball_query_forward(
    centres: T,
    xyz: T,
    out: T,
    b: int,
    n: int,
    m: int,
    min_radius: float,
    max_radius: float,
    nsample: int,
) -> None:
    fill(out, pointnet.ball(xyz, centres, max_radius, nsample, min_radius))


def stack_ball_query_forward(
    centres: T, centre_sizes: T, xyz: T, sizes: T, out: T, max_radius: float, nsample: int
) -> None:
    fill(out, pointnet.stacked_ball(xyz, sizes, centres, centre_sizes, max_radius, nsample))


def knn_forward(
    xyz: T, centres: T, out: T, squares: T, b: int, n: int, m: int, nsample: int
) -> None:
    fill_nearest(xyz, centres, squares, out)


def three_nn_forward(target: T, source: T, squares: T, out: T, *_: int, **sizes: int) -> None:
    fill_nearest(source, target, squares, out)


def three_interpolate_forward(
    features: T, indices: T, weight: T, out: T, *_: int, **sizes: int
) -> None:
    fill(out, pointnet.interpolate(features, indices, weight))


def three_interpolate_backward(
    upstream: T, indices: T, weight: T, out: T, *_: int, **sizes: int
) -> None:
    add_gradient(out, upstream, lambda features: pointnet.interpolate(features, indices, weight))


def gather_points_forward(features: T, indices: T, out: T, *_: int, **sizes: int) -> None:
    fill(out, pointnet.gather_view(features, indices))


def gather_points_backward(upstream: T, indices: T, out: T, *_: int, **sizes: int) -> None:
    add_gradient(out, upstream, lambda features: pointnet.gather_view(features, indices))


group_points_forward, group_points_backward = gather_points_forward, gather_points_backward


def stack_group_points_forward(
    features: T, counts: T, indices: T, index_counts: T, out: T, *_: int, **sizes: int
) -> None:
    fill_stacked_group(out, features, counts, indices, index_counts)


def stack_group_points_backward(
    upstream: T, indices: T, index_counts: T, counts: T, out: T, *_: int, **sizes: int
) -> None:
    add_gradient(out, upstream, lambda f: pointnet.stacked_group(f, counts, indices, index_counts))


def roipoint_pool3d_forward(xyz: T, boxes: T, features: T, out: T, empty: T) -> None:
    pooled, flags = membership.pool(xyz, features, boxes, out.shape[2])
    fill(out, pooled)
    fill(empty, flags)


def roiaware_pool3d_forward(
    rois: T, xyz: T, features: T, argmax: T, lists: T, out: T, pool_method: int
) -> None:
    boxes = membership.centred_rois(rois, xyz)
    roiaware.forward(boxes, boxes, xyz, features, argmax, lists, out, pool_method)


def roiaware_pool3d_backward(lists: T, argmax: T, upstream: T, out: T, pool_method: int) -> None:
    roiaware.backward(lists, argmax, upstream, out, pool_method)


def hard_voxelize_forward(
    cloud: T,
    size: T,
    bounds: T,
    out: T,
    cells: T,
    counts: T,
    count: T,
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
) -> None:
    found = pointbox.hard_voxelize(cloud, size, bounds, max_points, max_voxels)
    rows = found.cells.shape[0]
    out[:rows], cells[:rows], counts[:rows] = found.points, found.cells.flip(1), found.counts
    count.fill_(rows)


def dynamic_voxelize_forward(cloud: T, size: T, bounds: T, out: T, NDim: int = 3) -> None:
    fill(out, voxels.voxelization(cloud, size, bounds, -1, -1))


def dynamic_point_to_voxel_forward(features: T, cells: T, reduce_type: str) -> list[T]:
    reduced, found, voxel, counts = voxels.scatter(features.detach(), cells, reduce_type)
    return [reduced, found, voxel.int(), counts.int()]


@torch.no_grad()
def dynamic_point_to_voxel_backward(
    out: T, upstream: T, features: T, reduced: T, voxel: T, counts: T, reduce_type: str
) -> None:
    shares = upstream / counts[:, None] if reduce_type == "mean" else upstream
    shares = pointbox.gather_points(shares, voxel)
    if reduce_type == "max":
        ties = (pointbox.gather_points(reduced, voxel) == features).half()
        _, first = pointbox.scatter_points(
            ties, voxel, len(reduced), reduce="max", return_indices=True
        )
        own = torch.arange(len(voxel), device=voxel.device)[:, None]
        shares = shares.where((pointbox.gather_points(first, voxel) == own) & (ties > 0), 0)
    fill(out, shares)


def points_in_boxes_part_forward(boxes: T, xyz: T, out: T) -> None:
    fill(out, membership.points_in_boxes_part(xyz, boxes))


def points_in_boxes_all_forward(boxes: T, xyz: T, out: T) -> None:
    fill(out, membership.points_in_boxes_all(xyz, boxes))


def points_in_boxes_cpu_forward(boxes: T, xyz: T, out: T) -> None:
    fill(out, membership.points_in_boxes_cpu(xyz[None], boxes[None])[0].T)


def iou3d_boxes_overlap_bev_forward(a: T, b: T, out: T) -> None:
    fill(out, overlap.boxes_overlap_bev(a, b))


def box_iou_rotated(a: T, b: T, out: T, mode_flag: int, aligned: bool) -> None:
    fill(out, overlap.box_iou_rotated(a, b, ("iou", "iof")[mode_flag], aligned).view(out.shape))


def iou3d_nms3d_forward(boxes: T, keep: T, count: T, nms_overlap_thresh: float) -> None:
    count.fill_(fill_kept(boxes, keep, nms_overlap_thresh, "bev"))


def iou3d_nms3d_normal_forward(boxes: T, keep: T, count: T, nms_overlap_thresh: float) -> None:
    count.fill_(fill_kept(boxes, keep, nms_overlap_thresh, "normal"))


def nms(boxes: T, scores: T, iou_threshold: float, offset: int) -> T:
    keep: Tensor = suppression.nms(boxes, scores, iou_threshold, offset)[1]
    return keep


def nms_rotated(
    dets: T, scores: T, order: T, dets_sorted: T, labels: T, iou_threshold: float, multi_label: bool
) -> T:
    return suppression.suppress(overlap.solid(dets[:, :5]), scores, iou_threshold, "bev")


def sigmoid_focal_loss_forward(
    logits: T, target: T, weight: T, out: T, gamma: float, alpha: float
) -> None:
    fill(out, _focal_loss(logits, target, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: T, target: T, weight: T, out: T, gamma: float, alpha: float
) -> None:
    with torch.enable_grad():
        logits = logits.detach().requires_grad_()
        loss = _focal_loss(logits, target, weight, gamma, alpha)
        fill(out, torch.autograd.grad(loss.sum(), logits)[0])


def _focal_loss(logits: T, target: T, weight: T, gamma: float, alpha: float) -> T:
    weights = weight if weight.numel() else None
    return focal_loss.sigmoid_focal_loss(logits, target, gamma, alpha, weights, "none")
