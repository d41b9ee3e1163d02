"""Inputs that defeat spatial indices and culling. Each lies where the proposals and scans do."""

from collections.abc import Callable

import numpy as np

from . import data
from .devices import Array

_SPOT = (8.0, 1.0, -0.9)
_CAR = (3.9, 1.6, 1.5)


def _grid(size: int) -> Array:
    side = int(np.ceil(np.sqrt(size / 8)))
    cells = np.indices((side, side, 8)).reshape(3, -1).T[:size]
    return (cells / 4 + (0, -side / 8, -2)).astype(np.float32)[None]


def _line(size: int) -> Array:
    return (np.arange(size)[:, None] / 256 * (1, 0, 0) + (0, *_SPOT[1:])).astype(np.float32)[None]


def _far_point(size: int) -> Array:
    points = data.subsets(1, size, "kitti")
    points[0, size // 2] = 3e4  # the peers start every squared distance at 1e10
    return points


def _equal(size: int) -> Array:
    return np.full((1, size, 3), _SPOT, np.float32)


def _spot(count: int) -> Array:
    boxes = np.full((count, 7), (*_SPOT, *_CAR, 0), np.float32)
    boxes[:, 6] = np.random.default_rng(0).permutation(count) * np.pi / count
    return boxes


def _huge(count: int) -> Array:
    boxes = data.boxes(count).copy()
    boxes[0, 3:6] = 500
    return boxes


def _far_box(count: int) -> Array:
    boxes = data.boxes(count).copy()
    boxes[0, :2] = 3e4
    return boxes


CLOUDS: dict[str, tuple[str, Callable[[int], Array]]] = {
    "grid": ("a regular grid", _grid),
    "line": ("a line", _line),
    "outlier": ("one far outlier", _far_point),
    "equal": ("all points equal", _equal),
}
BOXES: dict[str, tuple[str, Callable[[int], Array]]] = {
    "spot": ("all boxes on one spot", _spot),
    "huge": ("one huge box", _huge),
    "far": ("one far box", _far_box),
}


def chain(count: int) -> tuple[Array, Array]:
    """A row of boxes with falling scores, each with an IoU of 0.59 with the next and 0.32 after.

    At a threshold between those, each box's fate hangs on all the boxes before it.
    """
    boxes = np.full((count, 7), (*_SPOT, *_CAR, 0), np.float32)
    boxes[:, 0] = np.arange(count)
    boxes[:, 6] = np.random.default_rng(0).uniform(-0.02, 0.02, count)
    return boxes, np.linspace(1, 0.1, count, dtype=np.float32)


def star(count: int) -> Array:
    """Long, thin boxes on one spot: every pair overlaps, and hardly at all."""
    boxes = _spot(count)
    boxes[:, 3:5] = 100, 0.1
    return boxes
