"""Open3D's operators, with the signatures of ``open3d.ml.torch.ops`` and ``open3d.ml.contrib``.

Open3D need not be installed. `pointbox.compat.open3d.tf` has those of ``open3d.ml.tf.ops``.
"""

from .._open3d.ops.contrib import iou_3d_cpu, iou_bev_cpu
from .._open3d.ops.tensors import (
    ball_query,
    furthest_point_sampling,
    nms,
    roi_pool,
    three_interpolate,
    three_interpolate_grad,
    three_nn,
)

# Open3D's forms for other devices also take and give NumPy arrays.
iou_3d_cuda = iou_3d_sycl = iou_3d_cpu
iou_bev_cuda = iou_bev_sycl = iou_bev_cpu

__all__ = [
    "ball_query",
    "furthest_point_sampling",
    "iou_3d_cpu",
    "iou_3d_cuda",
    "iou_3d_sycl",
    "iou_bev_cpu",
    "iou_bev_cuda",
    "iou_bev_sycl",
    "nms",
    "roi_pool",
    "three_interpolate",
    "three_interpolate_grad",
    "three_nn",
]
