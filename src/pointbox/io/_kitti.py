"""KITTI's object labels, moved from the camera's frame to the lidar's."""

from pathlib import Path

import numpy as np

from .._core.operator import Array
from ._files import FormatError, naming, size_of
from ._records import Boxes
from ._table import open_text

_FIELDS = ("truncated", "occluded", "alpha", "left", "top", "right", "bottom")
_VALUES = len(_FIELDS) + 7  # then height, width, length, x, y, z and the turn about y


def read_labels(path: Path, lidar_from_camera: Array) -> Boxes:
    labels: list[str] = []
    rows: list[Array] = []
    for number, (label, *cells) in _lines(path):
        if label.lower() == "dontcare":
            continue
        if len(cells) not in ([len(rows[0])] if rows else [_VALUES, _VALUES + 1]):
            raise FormatError(
                f"line {number} has {len(cells) + 1} values. KITTI labels have 15 on every line, "
                f"or 16 with a score."
            )
        labels.append(label)
        rows.append(_numbers(number, cells))
    values = np.array(rows) if rows else np.empty((0, _VALUES + 1))
    height, width, length, *bottom, turn = values.T[len(_FIELDS) : _VALUES]
    x, y, z, _ = lidar_from_camera @ np.stack([*bottom, np.ones_like(turn)])
    boxes = np.stack([x, y, z + height / 2, length, width, height, -turn - np.pi / 2], axis=1)
    scores = values[:, _VALUES] if values.shape[1] > _VALUES else None
    fields = dict(zip(_FIELDS, values.T, strict=False))
    return Boxes(boxes, scores, np.array(labels, object), fields)


def read_calibration(path: Path) -> Array:
    """The 4 x 4 matrix from the rectified camera's frame to the lidar's."""
    with naming(path):
        size_of(path)
        entries = {key.rstrip(":").lower(): (n, cells) for n, (key, *cells) in _lines(path)}
        camera_from_lidar = np.eye(4)
        for key, width in ("R0_rect", 3), ("Tr_velo_to_cam", 4):
            number, cells = entries.get(key.lower(), (0, []))
            if len(cells) != 3 * width:
                raise FormatError(f"a KITTI calibration needs a line {key} of {3 * width} numbers.")
            step = np.eye(4)
            step[:3, :width] = _numbers(number, cells).reshape(3, width)
            camera_from_lidar = camera_from_lidar @ step
        if not np.isclose(np.linalg.det(camera_from_lidar), 1, atol=0.01):
            raise FormatError("its R0_rect and Tr_velo_to_cam are not rotations.")
        return np.linalg.inv(camera_from_lidar)


def _lines(path: Path) -> list[tuple[int, list[str]]]:
    with open_text(path) as file:
        return [(number, line.split()) for number, line in enumerate(file, 1) if line.strip()]


def _numbers(number: int, cells: list[str]) -> Array:
    try:
        values = np.array(cells, float)
    except ValueError as error:
        raise FormatError(f"line {number}: {error!s:.80}.") from None
    if not np.isfinite(values).all():
        raise FormatError(f"line {number} has a value that is not finite.")
    return values
