"""mmcv's box overlaps. A 3D box is a pointbox box. A flat one is x, y, w, h and an angle."""

import torch
from torch import Tensor

import pointbox

from ..._shared import checks
from ..._shared.pointnet import cast, constant, expect


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """``(N, 7)`` and ``(M, 7)`` give the ``(N, M)`` areas of intersection, seen from above."""
    return cast(pointbox.boxes_overlap_bev(constant(boxes_a), constant(boxes_b)), boxes_a.dtype)


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """``(N, 7)`` and ``(M, 7)`` give the ``(N, M)`` IoU of volumes."""
    return cast(pointbox.boxes_iou3d(boxes_a, boxes_b), boxes_a.dtype)


def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """``(N, 5)`` and ``(M, 5)`` give ``(N, M)``, or ``(N,)`` if `aligned`.

    The intersection is divided by the union, or with ``mode="iof"`` by the first box's area.
    `clockwise` is meant for images, where y points down. With y up it is counter-clockwise.
    """
    expect("bboxes1", bboxes1, "N", 5)
    expect("bboxes2", bboxes2, "M", 5)
    a, b = solid(constant(bboxes1), clockwise), solid(constant(bboxes2), clockwise)
    if checks.choice("mode", mode, ("iou", "iof")) == "iou":
        return cast(pointbox.boxes_iou_bev(a, b, aligned=bool(aligned)), bboxes1.dtype)
    overlap = pointbox.boxes_overlap_bev(a, b, aligned=bool(aligned))
    area = a[:, 3:5].to(overlap.dtype).prod(1, keepdim=not aligned)
    return cast(overlap / area.where(area > 0, 1), bboxes1.dtype)


def boxes_iou_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """`box_iou_rotated` for boxes given as x1, y1, x2, y2 before turning, and an angle."""
    expect("boxes_a", boxes_a, "N", 5)
    expect("boxes_b", boxes_b, "M", 5)
    return cast(box_iou_rotated(from_corners(boxes_a), from_corners(boxes_b)), boxes_a.dtype)


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """Two ``(B, N, 5)`` give the ``(B, N)`` IoU of each pair, with gradients for both."""
    expect("box1", box1, "B", "N", 5)
    expect("box2", box2, "B", "N", 5)
    return cast(pointbox.boxes_iou_bev(solid(box1), solid(box2), aligned=True), box1.dtype)


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    """Two ``(B, N, 7)`` give the ``(B, N)`` IoU of each pair, with gradients for both."""
    return cast(pointbox.boxes_iou3d(box3d1, box3d2, aligned=True), box3d1.dtype)


def solid(boxes: Tensor, clockwise: bool = True) -> Tensor:
    """Flat boxes with a z and a dz, for the bird's-eye operators, which read neither."""
    x, y, width, height, angle = boxes.unbind(-1)
    return torch.stack([x, y, width, width, height, width, angle if clockwise else -angle], -1)


def from_corners(boxes: Tensor, offset: int = 0) -> Tensor:
    """Flat boxes from x1, y1, x2, y2 and an angle, which is 0 if it is left out."""
    boxes = cast(boxes, torch.promote_types(boxes.dtype, torch.float32))
    low, high = boxes[:, :2], boxes[:, 2:4]
    angle = boxes[:, 4:] if boxes.shape[1] == 5 else boxes.new_zeros(boxes.shape[0], 1)
    return torch.cat([(low + high) / 2, high - low + offset, angle], 1)
