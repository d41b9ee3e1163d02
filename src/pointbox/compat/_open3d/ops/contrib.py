"""The IoUs of ``open3d.ml.contrib``, which take and give NumPy arrays."""

from collections.abc import Sequence

import numpy as np

import pointbox

from ..._shared import Array
from .arrays import check_shape


def iou_bev_cpu(boxes_a: Array, boxes_b: Array) -> Array:
    """The ``(N, M)`` IoUs of rectangles, each x, z, length, width and a clockwise angle."""
    # The length also fills the columns of z and dz, which are not read.
    order = (0, 1, 2, 2, 3, 2, 4)
    a, b = _boxes("boxes_a", boxes_a, order), _boxes("boxes_b", boxes_b, order)
    return pointbox.boxes_iou_bev(a, b)


def iou_3d_cpu(boxes_a: Array, boxes_b: Array) -> Array:
    """The ``(N, M)`` IoUs of boxes, each x, y, z, length, height, width, angle.

    They are in a camera's frame, with y pointing down and at the bottom face.
    """
    order = (0, 2, 1, 3, 5, 4, 6)  # mirrors the scene from top to bottom, which changes no IoU
    a, b = _boxes("boxes_a", boxes_a, order), _boxes("boxes_b", boxes_b, order)
    for boxes in (a, b):
        boxes[:, 2] -= boxes[:, 5] * 0.5
    return pointbox.boxes_iou3d(a, b)


def _boxes(name: str, value: Array, order: Sequence[int]) -> Array:
    """A copy with its columns in this order, and its angles counter-clockwise."""
    array = np.asarray(value)
    check_shape(name, array, ("N", max(order) + 1))
    boxes = array.take(order, axis=1).astype(np.result_type(array, np.float32), copy=False)
    boxes[:, 6] *= -1
    return boxes
