"""OpenPCDet's ``roiaware_pool3d_cuda``."""

from torch import Tensor

from ..._shared import roiaware
from ..._shared.roiaware import backward
from .membership import GPU_MARGIN, points_in_boxes_cpu, points_in_boxes_gpu, widened

__all__ = ["backward", "forward", "points_in_boxes_cpu", "points_in_boxes_gpu"]


def forward(
    boxes: Tensor,
    xyz: Tensor,
    features: Tensor,
    argmax: Tensor,
    lists: Tensor,
    out: Tensor,
    method: int,
) -> None:
    roiaware.forward(boxes, widened(boxes, GPU_MARGIN), xyz, features, argmax, lists, out, method)
