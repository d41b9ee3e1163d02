"""KITTI's calibration: where the rectified camera is, relative to the lidar, and what it sees."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import box_corners
from .._core import checks
from .._core.operator import Array
from ._files import FormatError, naming, open_text, size_of

# Each matrix's name in the object benchmark, in the tracking one, and in converted Waymo data.
_RECTIFICATION = ("R0_rect", "R_rect")
_POSE = ("Tr_velo_to_cam", "Tr_velo_cam", "Tr_velo_to_cam_0")
_AHEAD = 0.05  # radians from +x within which a camera counts as looking along it
_NEAR = 0.1  # metres; what is nearer to the camera's plane than this is in no image
_EDGES = np.array([[0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3], [1, 2, 3, 0, 5, 6, 7, 4, 4, 5, 6, 7]])

IMAGE_SIZE = (1242, 375)
"""The width and height of most of KITTI's images."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """Moves NumPy points and boxes between the lidar, the rectified camera and its image.

    The camera has x to the right, y down and z ahead. A camera box is as a label has it: height,
    width, length, the centre of its bottom face, and its turn about y. Results are float64, and
    further columns are left out.

    Attributes:
        camera_from_lidar: 4 x 4.
        image_from_camera: 3 x 4, or None if the file has no such projection.
    """

    camera_from_lidar: Array
    image_from_camera: Array | None = None

    def __post_init__(self) -> None:
        for name, shape in (("camera_from_lidar", (4, 4)), ("image_from_camera", (3, 4))):
            if getattr(self, name) is not None:
                matrix = np.array(getattr(self, name), float)
                if matrix.shape != shape:
                    raise ValueError(f"`{name}` must have shape {shape}, got {matrix.shape}.")
                object.__setattr__(self, name, matrix)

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
        return _moved(_rows("points", points, 3), self.lidar_from_camera)

    def points_to_camera(self, points: Array) -> Array:
        """``(N, 3)`` points of the lidar's frame in the camera's."""
        return _moved(_rows("points", points, 3), self.camera_from_lidar)

    def points_to_image(self, points: Array) -> Array:
        """``(N, 3)`` lidar points as column, row and depth. Those behind have NaN pixels."""
        image = _moved(self.points_to_camera(points), self._projection())
        image[:, :2] /= np.where(image[:, 2:] > 0, image[:, 2:], np.nan)
        return image

    def points_from_image(self, pixels: Array) -> Array:
        """``(N, 3)`` of column, row and depth as points in the lidar's frame."""
        column, row, depth = _rows("pixels", pixels, 3).T
        back = np.linalg.inv(np.vstack([self._projection(), [0, 0, 0, 1]]))
        rays = np.column_stack([column * depth, row * depth, depth])
        return self.points_to_lidar(_moved(rays, back))

    def boxes_to_lidar(self, boxes: Array) -> Array:
        """``(M, 7)`` camera boxes as x, y, z, dx, dy, dz, yaw."""
        boxes = _rows("boxes", boxes, 7)
        height, width, length, *_, turn = boxes.T
        up, yaw = np.array([0, 0, 1]), -turn - np.pi / 2
        if not self.looks_ahead:
            right, down, ahead = self.lidar_from_camera[:3, :3].T
            x, y, _ = np.outer(right, np.cos(turn)) - np.outer(ahead, np.sin(turn))
            up, yaw = -down, np.arctan2(y, x)
        centres = self.points_to_lidar(boxes[:, 3:6]) + np.outer(height / 2, up)
        return np.column_stack([centres, length, width, height, yaw])

    def boxes_to_camera(self, boxes: Array) -> Array:
        """``(M, 7)`` lidar boxes as camera boxes, turned by -pi to pi."""
        boxes = _rows("boxes", boxes, 7)
        length, width, height, yaw = boxes[:, 3:].T
        up, turn = np.array([0, 0, 1]), -yaw - np.pi / 2
        if not self.looks_ahead:  # the heading is in the camera's ground, and under the yaw's line
            right, down, ahead = self.lidar_from_camera[:3, :3].T
            heading = np.cross(down, np.column_stack([-np.sin(yaw), np.cos(yaw), 0 * yaw]))
            heading *= np.copysign(1, -down[2])
            up, turn = -down, np.arctan2(-heading @ ahead, heading @ right)
        floors = self.points_to_camera(boxes[:, :3] - np.outer(height / 2, up))
        return np.column_stack([height, width, length, floors, wrapped(turn)])

    def boxes_to_image(
        self, boxes: Array, image_size: tuple[int, int] | None = IMAGE_SIZE
    ) -> Array:
        """The left, top, right and bottom in the image of ``(M, 7)`` lidar boxes.

        Only what is in front of the camera counts. They are cut to the width and height in
        `image_size`, unless that is None. A box that is out of view gets four zeros.
        """
        height, width, length, x, y, z, turn = self.boxes_to_camera(boxes).T
        upright = np.column_stack([x, z, y - height / 2, length, width, height, -turn])
        corners = _moved(box_corners(upright)[..., [0, 2, 1]], self._projection())
        start, end = corners[:, _EDGES[0]], corners[:, _EDGES[1]]
        with np.errstate(all="ignore"):
            crossings = start + (end - start) * ((_NEAR - start) / (end - start))[..., 2:]
            points = np.concatenate([corners, crossings], axis=1)
            pixels = points[..., :2] / points[..., 2:]
        cut = (start[..., 2:] < _NEAR) != (end[..., 2:] < _NEAR)
        seen = np.concatenate([corners[..., 2:] >= _NEAR, cut], axis=1)
        low = pixels.min(1, where=seen, initial=np.inf)
        high = pixels.max(1, where=seen, initial=-np.inf)
        if image_size is not None:
            last = np.subtract(checks.numbers("image_size", image_size, 2), 1)
            low, high = np.maximum(low, 0), np.minimum(high, last)
        return np.where((low < high).all(1, keepdims=True), np.hstack([low, high]), 0)

    def _projection(self) -> Array:
        if self.image_from_camera is None:
            raise FormatError(
                "the calibration has no projection: a line such as P2, of 12 numbers."
            )
        return self.image_from_camera


AXES_ONLY = Calibration(np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]]))
"""A camera at the lidar's own place, which looks along +x."""


def wrapped(angle: Array) -> Array:
    """The same angle from -pi to pi."""
    return np.arctan2(np.sin(angle), np.cos(angle))


def _rows(name: str, value: Array, columns: int) -> Array:
    array = np.asarray(value, float)
    if array.ndim != 2 or array.shape[1] < columns:
        raise ValueError(f"`{name}` must have shape (N, {columns}), got {array.shape}.")
    return array[:, :columns]


def _moved(points: Array, matrix: Array) -> Array:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def read_calibration(path: str | os.PathLike[str], *, camera: int | None = None) -> Calibration:
    """Read a calibration of KITTI's object or tracking benchmark, or of converted Waymo data.

    Args:
        path: The text file.
        camera: Whose image to project to. By default the one that the labels are for: 2 in KITTI,
            and 0 in Waymo's.

    Raises:
        ValueError: The file is damaged. The message names it and the cause.
    """
    path = Path(path)
    with naming(path):
        size_of(path)
        with open_text(path) as file:
            lines = [re.findall(r"[^\s:]+", line) for line in file]
        entries = {words[0].lower(): (n, words[1:]) for n, words in enumerate(lines, 1) if words}
        poses: tuple[str, ...] = _POSE
        waymo = not any(key.lower() in entries for key in _POSE[:2])
        if waymo and camera:  # each of its cameras has a frame of its own
            poses = (f"Tr_velo_to_cam_{camera}",)
        matrix = _matrix(entries, _RECTIFICATION, 3) @ _matrix(entries, poses, 4)
        if not np.isclose(np.linalg.det(matrix), 1, atol=0.01):
            raise FormatError("its R0_rect and Tr_velo_to_cam are not rotations.")
        if camera is not None:
            return Calibration(matrix, _matrix(entries, (f"P{camera}",), 4)[:3])
        with suppress(FormatError):  # labels can be read without a projection
            return Calibration(matrix, _matrix(entries, ("P0" if waymo else "P2",), 4)[:3])
        return Calibration(matrix)


def as_calibration(given: Calibration | str | os.PathLike[str]) -> Calibration:
    return given if isinstance(given, Calibration) else read_calibration(given)


def _matrix(entries: dict[str, tuple[int, list[str]]], keys: tuple[str, ...], width: int) -> Array:
    """The three rows under the first of `keys` that the file has, as a 4 x 4 matrix."""
    number, cells = next((entries[k.lower()] for k in keys if k.lower() in entries), (0, []))
    if len(cells) not in (3 * width, 16):
        others = f" It may also be named {' or '.join(keys[1:])}." * (len(keys) > 1)
        raise FormatError(
            f"a KITTI calibration needs a line {keys[0]} of {3 * width} numbers.{others}"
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
