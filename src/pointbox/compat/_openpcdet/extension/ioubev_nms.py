"""DSVT's ``ioubev_nms_cuda``. A box is x1, y1, x2, y2 before turning, and a clockwise angle."""

import torch
from torch import Tensor

from ..._shared import iou3d_nms
from ..._shared.pointnet import expect

__all__ = ["boxes_iou_bev_gpu", "boxes_overlap_bev_gpu", "nms_gpu", "nms_normal_gpu"]


def boxes_overlap_bev_gpu(a: Tensor, b: Tensor, out: Tensor) -> None:
    iou3d_nms.boxes_overlap_bev_gpu(_solid(a), _solid(b), out)


def boxes_iou_bev_gpu(a: Tensor, b: Tensor, out: Tensor) -> None:
    iou3d_nms.boxes_iou_bev_gpu(_solid(a), _solid(b), out)


def nms_gpu(boxes: Tensor, keep: Tensor, threshold: float, device: int | None) -> int:
    return iou3d_nms.nms_gpu(_solid(boxes), keep, threshold)


def nms_normal_gpu(boxes: Tensor, keep: Tensor, threshold: float, device: int | None) -> int:
    return iou3d_nms.nms_normal_gpu(_solid(boxes), keep, threshold)


def _solid(boxes: Tensor) -> Tensor:
    expect("boxes", boxes, "N", 5)
    low, high, angle = boxes.split([2, 2, 1], 1)  # type: ignore[no-untyped-call]
    height = torch.ones_like(angle)
    return torch.cat([(low + high) / 2, height, high - low, height, -angle], 1)
