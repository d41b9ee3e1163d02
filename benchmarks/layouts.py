"""pointbox's points and boxes, as each peer wants them."""

import numpy as np

from .devices import Array


def bottom_centred(boxes: Array) -> Array:
    """For mmcv's point operators: z is the bottom face."""
    boxes = boxes.copy()
    boxes[..., 2] -= boxes[..., 5] / 2
    return boxes


def in_degrees(boxes: Array) -> Array:
    """For powerboxes: float64 x, y, dx, dy and the yaw in degrees."""
    x, y, _, dx, dy, _, yaw = boxes.astype(np.float64).T
    return np.stack([x, y, dx, dy, np.degrees(yaw)], 1)


def clockwise(boxes: Array) -> Array:
    """For Open3D's IoU: x, y, dx, dy and a clockwise yaw."""
    x, y, _, dx, dy, _, yaw = boxes.T
    return np.stack([x, y, dx, dy, -yaw], 1)


def clockwise_corners(boxes: Array) -> Array:
    """For Open3D's suppression: two corners before turning, and a clockwise yaw."""
    x, y, _, dx, dy, _, yaw = boxes.T
    return np.stack([x - dx / 2, y - dy / 2, x + dx / 2, y + dy / 2, -yaw], 1)


def camera_frame(points: Array, boxes: Array) -> tuple[Array, Array]:
    """For Open3D's pooling: y points down, and is a box's bottom face."""
    x, y, z, dx, dy, dz, yaw = np.moveaxis(boxes, -1, 0)
    points = np.stack([points[..., 0], -points[..., 2], points[..., 1]], -1)
    return points, np.stack([x, dz / 2 - z, y, dz, dy, dx, -yaw], -1)
