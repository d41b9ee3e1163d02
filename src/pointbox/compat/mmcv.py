"""The operators of ``mmcv.ops`` that pointbox has, with mmcv's signatures and conventions.

They take PyTorch tensors on any device, and need no mmcv.
"""

from ._mmcv.layers import GroupAll, PointsSampler, QueryAndGroup
from ._mmcv.ops.focal_loss import SigmoidFocalLoss, sigmoid_focal_loss
from ._mmcv.ops.membership import (
    RoIAwarePool3d,
    RoIPointPool3d,
    points_in_boxes_all,
    points_in_boxes_cpu,
    points_in_boxes_part,
)
from ._mmcv.ops.overlap import (
    box_iou_rotated,
    boxes_iou3d,
    boxes_iou_bev,
    boxes_overlap_bev,
    diff_iou_rotated_2d,
    diff_iou_rotated_3d,
)
from ._mmcv.ops.points import (
    ball_query,
    furthest_point_sample,
    furthest_point_sample_with_dist,
    gather_points,
    grouping_operation,
    knn,
    three_interpolate,
    three_nn,
)
from ._mmcv.ops.suppression import nms, nms3d, nms3d_normal, nms_bev, nms_normal_bev, nms_rotated
from ._mmcv.ops.voxels import DynamicScatter, Voxelization, dynamic_scatter, voxelization

__all__ = [
    "DynamicScatter",
    "GroupAll",
    "PointsSampler",
    "QueryAndGroup",
    "RoIAwarePool3d",
    "RoIPointPool3d",
    "SigmoidFocalLoss",
    "Voxelization",
    "ball_query",
    "box_iou_rotated",
    "boxes_iou3d",
    "boxes_iou_bev",
    "boxes_overlap_bev",
    "diff_iou_rotated_2d",
    "diff_iou_rotated_3d",
    "dynamic_scatter",
    "furthest_point_sample",
    "furthest_point_sample_with_dist",
    "gather_points",
    "grouping_operation",
    "knn",
    "nms",
    "nms3d",
    "nms3d_normal",
    "nms_bev",
    "nms_normal_bev",
    "nms_rotated",
    "points_in_boxes_all",
    "points_in_boxes_cpu",
    "points_in_boxes_part",
    "sigmoid_focal_loss",
    "three_interpolate",
    "three_nn",
    "voxelization",
]
