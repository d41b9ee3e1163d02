"""Fast, exact geometry operators for 3D detectors."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._core.backend import backend
from ._ops.batch_norm import spec as _batch_norm  # noqa: F401  # it declares operators
from ._ops.boxes.spec import box_corners, convert_boxes
from ._ops.chamfer.spec import chamfer_distance
from ._ops.cylinders.spec import cylinder_query
from ._ops.depthwise.spec import sparse_avg_pool
from ._ops.distances.spec import gather_distances
from ._ops.feature_neighbours.spec import feature_ball_query, feature_knn
from ._ops.feature_sampling.spec import furthest_feature_sample, furthest_point_sample_with_dist
from ._ops.fusion.spec import Fused, fuse_boxes
from ._ops.gathering.spec import gather_points, interpolate_points
from ._ops.grouping.spec import group_points
from ._ops.kernel_maps.spec import KernelMap, kernel_map
from ._ops.majority.spec import majority_labels
from ._ops.membership.spec import points_in_boxes, points_in_boxes_all
from ._ops.neighbours.spec import Ball, Nearest, ball_query, knn
from ._ops.overlap.spec import boxes_iou3d, boxes_iou_bev, boxes_overlap_bev
from ._ops.pairs.spec import radius_pairs
from ._ops.pooling.spec import Pooled, PooledWithIndices, roipoint_pool3d
from ._ops.roiaware.spec import roiaware_pool3d
from ._ops.sampling.spec import Samples, furthest_point_sample
from ._ops.scatter.spec import Scattered, scatter_points
from ._ops.segments.spec import reduce_segments
from ._ops.softmax.spec import scatter_softmax
from ._ops.sparse_conv.spec import sparse_conv
from ._ops.sparse_pool.spec import sparse_max_pool
from ._ops.suppression.spec import (
    Kept,
    circle_nms,
    circle_nms_padded,
    nms3d,
    nms3d_normal,
    nms3d_padded,
)
from ._ops.voxels.spec import (
    HardVoxels,
    PaddedHardVoxels,
    PaddedVoxels,
    Voxels,
    hard_voxelize,
    hard_voxelize_padded,
    voxelize,
    voxelize_padded,
)
from ._runtime.cpu.threads import get_num_threads, set_num_threads
from ._warmup import warmup

__version__ = "0.1.0"

__all__ = [
    "Ball",
    "Fused",
    "HardVoxels",
    "Kept",
    "KernelMap",
    "Nearest",
    "PaddedHardVoxels",
    "PaddedVoxels",
    "Pooled",
    "PooledWithIndices",
    "Samples",
    "Scattered",
    "Voxels",
    "backend",
    "ball_query",
    "box_corners",
    "boxes_iou3d",
    "boxes_iou_bev",
    "boxes_overlap_bev",
    "chamfer_distance",
    "circle_nms",
    "circle_nms_padded",
    "convert_boxes",
    "cylinder_query",
    "feature_ball_query",
    "feature_knn",
    "furthest_feature_sample",
    "furthest_point_sample",
    "furthest_point_sample_with_dist",
    "fuse_boxes",
    "gather_distances",
    "gather_points",
    "get_num_threads",
    "group_points",
    "hard_voxelize",
    "hard_voxelize_padded",
    "interpolate_points",
    "kernel_map",
    "knn",
    "majority_labels",
    "nms3d",
    "nms3d_normal",
    "nms3d_padded",
    "points_in_boxes",
    "points_in_boxes_all",
    "radius_pairs",
    "reduce_segments",
    "roiaware_pool3d",
    "roipoint_pool3d",
    "scatter_points",
    "scatter_softmax",
    "set_num_threads",
    "sparse_avg_pool",
    "sparse_conv",
    "sparse_max_pool",
    "voxelize",
    "voxelize_padded",
    "warmup",
]

if TYPE_CHECKING:
    from . import compat as compat
    from . import io as io
    from . import metrics as metrics
    from . import nn as nn
    from . import onnx as onnx
    from . import plot as plot
else:

    def __getattr__(name: str) -> object:
        """Subpackages load at their first use."""
        if name in ("compat", "io", "metrics", "nn", "onnx", "plot"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
