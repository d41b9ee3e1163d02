"""KITTI's calibration: where the rectified camera is, relative to the lidar."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._core.operator import Array
from ._files import FormatError, naming, size_of
from ._table import open_text

# Each matrix's name in the object benchmark, in the tracking one, and in converted Waymo data.
_RECTIFICATION = ("R0_rect", "R_rect")
_POSE = ("Tr_velo_to_cam", "Tr_velo_cam", "Tr_velo_to_cam_0")
_AHEAD = 0.05  # radians from +x within which a camera counts as looking along it


@dataclass(frozen=True, eq=False)
class Calibration:
    """The rectified camera has x to the right, y down and z ahead.

    A camera box is as a label has it: height, width, length, the centre of its bottom face, and
    its turn about y.
    """

    camera_from_lidar: Array
    """4 x 4."""

    @property
    def lidar_from_camera(self) -> Array:
        return np.linalg.inv(self.camera_from_lidar)

    @property
    def looks_ahead(self) -> bool:
        """Whether the camera is upright and looks along +x, as KITTI's does.

        The toolboxes then take that as exact for a box's yaw and height, and so must whatever is
        to match their stored boxes.
        """
        down, ahead = self.lidar_from_camera[:3, 1:3].T
        return bool(np.arctan2(np.hypot(*ahead[1:]), ahead[0]) <= _AHEAD and down[2] < -0.9)

    def points_to_lidar(self, points: Array) -> Array:
        """``(N, 3)`` points of the camera's frame in the lidar's."""
        matrix = self.lidar_from_camera
        return points @ matrix[:3, :3].T + matrix[:3, 3]

    def boxes_to_lidar(self, boxes: Array) -> Array:
        """``(M, 7)`` camera boxes as x, y, z, dx, dy, dz, yaw."""
        height, width, length, *_, turn = boxes.T
        up, yaw = np.array([0, 0, 1]), -turn - np.pi / 2
        if not self.looks_ahead:
            right, down, ahead = self.lidar_from_camera[:3, :3].T
            x, y, _ = np.outer(right, np.cos(turn)) - np.outer(ahead, np.sin(turn))
            up, yaw = -down, np.arctan2(y, x)
        centres = self.points_to_lidar(boxes[:, 3:6]) + np.outer(height / 2, up)
        return np.column_stack([centres, length, width, height, yaw])


def read_calibration(path: Path) -> Calibration:
    with naming(path):
        size_of(path)
        with open_text(path) as file:
            lines = [re.findall(r"[^\s:]+", line) for line in file]
        entries = {words[0].lower(): (n, words[1:]) for n, words in enumerate(lines, 1) if words}
        matrix = _matrix(entries, _RECTIFICATION, 3) @ _matrix(entries, _POSE, 4)
        if not np.isclose(np.linalg.det(matrix), 1, atol=0.01):
            raise FormatError("its R0_rect and Tr_velo_to_cam are not rotations.")
        return Calibration(matrix)


def _matrix(entries: dict[str, tuple[int, list[str]]], keys: tuple[str, ...], width: int) -> Array:
    """The three rows under the first of `keys` that the file has, as a 4 x 4 matrix."""
    number, cells = next((entries[k.lower()] for k in keys if k.lower() in entries), (0, []))
    if len(cells) not in (3 * width, 16):
        raise FormatError(
            f"a KITTI calibration needs a line {keys[0]} of {3 * width} numbers. It may also be "
            f"named {' or '.join(keys[1:])}."
        )
    try:
        values = np.array(cells, float)
    except ValueError as error:
        raise FormatError(f"line {number}: {error!s:.80}.") from None
    if not np.isfinite(values).all():
        raise FormatError(f"line {number} has a value that is not finite.")
    matrix = np.eye(4)
    matrix[:3, :width] = values.reshape(4 if len(cells) == 16 else 3, -1)[:3, :width]
    return matrix
