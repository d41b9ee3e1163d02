"""mmcv's non-maximum suppression. Kept indices are int64, best score first."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import pointbox

from ..._shared.pointnet import constant, expect
from .overlap import from_corners, solid


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The kept indices of ``(N, 7)`` boxes, by their IoU seen from above."""
    return suppress(boxes, scores, iou_threshold, "bev")


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """`nms3d` as if every yaw were 0."""
    return suppress(boxes, scores, iou_threshold, "normal")


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """The kept ones of ``(N, 5)`` boxes with their scores, ``(K, 6)``, and their indices.

    As in mmcv, `labels` are not compared, and no boxes give ``(dets, None)``.
    """
    if dets.shape[0] == 0:
        return dets, None
    expect("dets", dets, "N", 5)
    keep = suppress(solid(constant(dets), clockwise), scores, iou_threshold, "bev")
    return _with_scores(dets, scores, keep), keep


def nms(
    boxes: Any,
    scores: Any,
    iou_threshold: float | None = None,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
    *,
    iou_thr: float | None = None,
) -> tuple[Any, Any]:
    """The kept ones of ``(N, 4)`` upright boxes with their scores, ``(K, 5)``, and their indices.

    Args:
        boxes: x1, y1, x2, y2, as a tensor or a NumPy array. The results are of the same kind.
        scores: ``(N,)``.
        iou_threshold: A box goes when its IoU with a kept one is above this.
        offset: 0 or 1, added to each width and height.
        score_threshold: If positive, only boxes with a higher score take part.
        max_num: If positive, the most boxes to keep.
        iou_thr: The former name of `iou_threshold`.
    """
    threshold = iou_thr if iou_threshold is None else iou_threshold
    if threshold is None:
        raise TypeError("`nms` needs an `iou_threshold`.")
    as_numpy = isinstance(boxes, np.ndarray)
    boxes, scores = torch.as_tensor(boxes), torch.as_tensor(scores)
    expect("boxes", boxes, "N", 4)
    upright = solid(from_corners(constant(boxes), offset))
    limit = max_num if max_num > 0 else None
    if score_threshold > 0:
        (chosen,) = torch.where(scores > score_threshold)
        keep = chosen[suppress(upright[chosen], scores[chosen], threshold, "normal", limit)]
    else:
        keep = suppress(upright, scores, threshold, "normal", limit)
    kept = _with_scores(boxes, scores, keep)
    return (kept.numpy(), keep.numpy()) if as_numpy else (kept, keep)


def nms_bev(
    boxes: Tensor,
    scores: Tensor,
    thresh: float,
    pre_max_size: int | None = None,
    post_max_size: int | None = None,
) -> Tensor:
    """The kept indices of boxes given as x1, y1, x2, y2 before turning, and an angle.

    Only the best `pre_max_size` take part, and at most `post_max_size` are kept.
    """
    expect("boxes", boxes, "N", 5)
    best = scores.argsort(descending=True, stable=True)[:pre_max_size]
    turned = solid(from_corners(boxes[best]))
    return best[suppress(turned, scores[best], thresh, "bev", post_max_size)]


def nms_normal_bev(boxes: Tensor, scores: Tensor, thresh: float) -> Tensor:
    """`nms_bev` as if every angle were 0."""
    expect("boxes", boxes, "N", 5)
    return suppress(solid(from_corners(boxes)), scores, thresh, "normal")


def suppress(
    boxes: Tensor, scores: Tensor, threshold: float, iou: str, limit: int | None = None
) -> Tensor:
    """`pointbox.nms3d`, for a threshold that may be a tensor, or above 1 to keep every box."""
    keep: Tensor = pointbox.nms3d(boxes, scores, min(float(threshold), 1), iou=iou, max_keep=limit)
    return keep


def _with_scores(boxes: Tensor, scores: Tensor, keep: Tensor) -> Tensor:
    return torch.cat([boxes, scores.unsqueeze(1)], 1).index_select(0, keep)
