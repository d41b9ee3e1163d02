"""The ``iou3d_nms_cuda`` of OpenPCDet and CenterPoint. Its boxes are pointbox boxes."""

from torch import Tensor

import pointbox

from .buffers import fill, fill_kept

__all__ = [
    "boxes_aligned_iou_bev_cpu",
    "boxes_aligned_overlap_bev_gpu",
    "boxes_iou_bev_cpu",
    "boxes_iou_bev_gpu",
    "boxes_overlap_bev_gpu",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_overlap_bev_gpu",
]


def boxes_overlap_bev_gpu(a: Tensor, b: Tensor, out: Tensor) -> None:
    fill(out, pointbox.boxes_overlap_bev(a, b))


def boxes_iou_bev_gpu(a: Tensor, b: Tensor, out: Tensor) -> None:
    fill(out, pointbox.boxes_iou_bev(a, b))


def boxes_aligned_overlap_bev_gpu(a: Tensor, b: Tensor, out: Tensor) -> None:
    fill(out, pointbox.boxes_overlap_bev(a, b, aligned=True).view(out.shape))


def boxes_aligned_iou_bev_cpu(a: Tensor, b: Tensor, out: Tensor) -> None:
    fill(out, pointbox.boxes_iou_bev(a, b, aligned=True).view(out.shape))


boxes_iou_bev_cpu, paired_boxes_overlap_bev_gpu = boxes_iou_bev_gpu, boxes_aligned_overlap_bev_gpu


def nms_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    return fill_kept(boxes, keep, threshold, "bev")


def nms_normal_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    return fill_kept(boxes, keep, threshold, "normal")
