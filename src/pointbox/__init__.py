"""Fast, exact geometry operators for 3D detectors."""

from ._core.backend import backend
from ._ops.boxes.spec import box_corners, convert_boxes
from ._ops.membership.spec import points_in_boxes, points_in_boxes_all
from ._ops.overlap.spec import boxes_iou3d, boxes_iou_bev, boxes_overlap_bev
from ._ops.pooling.spec import roipoint_pool3d
from ._ops.sampling.spec import furthest_point_sample
from ._ops.suppression.spec import nms3d, nms3d_normal, nms3d_padded

__all__ = [
    "backend",
    "box_corners",
    "boxes_iou3d",
    "boxes_iou_bev",
    "boxes_overlap_bev",
    "convert_boxes",
    "furthest_point_sample",
    "nms3d",
    "nms3d_normal",
    "nms3d_padded",
    "points_in_boxes",
    "points_in_boxes_all",
    "roipoint_pool3d",
]
