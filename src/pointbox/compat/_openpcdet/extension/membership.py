"""OpenPCDet's ``roipoint_pool3d_cuda``, and the point tests of its ``roiaware_pool3d_cuda``."""

from torch import Tensor

import pointbox

from ..._shared.buffers import fill

# How far past a box's four sides a point still counts as inside.
GPU_MARGIN, _CPU_MARGIN = 1e-5, 1e-2


def forward(xyz: Tensor, boxes: Tensor, features: Tensor, out: Tensor, empty: Tensor) -> None:
    pooled = pointbox.roipoint_pool3d(xyz, features, widened(boxes, GPU_MARGIN), out.shape[2])
    fill(out, pooled.pooled)
    fill(empty, pooled.empty)


def points_in_boxes_gpu(boxes: Tensor, xyz: Tensor, out: Tensor) -> None:
    fill(out, pointbox.points_in_boxes(xyz, widened(boxes, GPU_MARGIN)))


def points_in_boxes_cpu(boxes: Tensor, xyz: Tensor, out: Tensor) -> None:
    fill(out, pointbox.points_in_boxes_all(xyz, widened(boxes, _CPU_MARGIN)).T)


def widened(boxes: Tensor, margin: float) -> Tensor:
    """Empty boxes, with which OpenPCDet pads its batches, stay empty."""
    boxes = boxes.detach().clone()
    sides = boxes[..., 3:5]
    sides.add_(sides.sign(), alpha=2 * margin)
    return boxes
