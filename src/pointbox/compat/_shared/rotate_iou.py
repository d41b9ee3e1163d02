"""The overlap behind the toolboxes' KITTI and ONCE scorers. Theirs needs ``numba.cuda``."""

import numpy as np

import pointbox

from ..._core.operator import Array

__all__ = ["rotate_iou_gpu_eval"]


def rotate_iou_gpu_eval(
    boxes: Array, query_boxes: Array, criterion: int = -1, device_id: int = 0
) -> Array:
    """``(N, 5)`` and ``(K, 5)`` of x, y, dx, dy and a clockwise angle give float32 ``(N, K)``.

    The intersection is divided by the union if `criterion` is -1, by the query box's area if it is
    0, by the other's if it is 1, and otherwise by nothing. It runs on the CPU.
    """
    a, b = _solid("boxes", boxes), _solid("query_boxes", query_boxes)
    if criterion == -1:
        return pointbox.boxes_iou_bev(a, b)
    shared = pointbox.boxes_overlap_bev(a, b)
    if criterion in (0, 1):
        area = b[:, 3] * b[:, 4] if criterion == 0 else a[:, 3:4] * a[:, 4:5]
        np.divide(shared, area, out=shared, where=area > 0)
    return shared


def _solid(name: str, flat: Array) -> Array:
    flat = np.asarray(flat)
    if len(flat) and flat.shape[1:] != (5,):
        raise ValueError(f"`{name}` must have shape (N, 5), got {flat.shape}.")
    boxes = np.zeros((len(flat), 7), np.float32)
    boxes[:, [0, 1, 3, 4, 6]] = flat.reshape(-1, 5) * (1, 1, 1, 1, -1)
    return boxes
