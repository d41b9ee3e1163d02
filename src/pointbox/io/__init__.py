"""Reads and writes point clouds and boxes. A file's name decides its format.

LAS, LAZ and compressed PCD need the ``io`` extra, E57 needs ``e57`` and Feather needs ``feather``.
The other formats need only NumPy.
"""

from ._boxes import read_boxes, write_boxes
from ._calibration import Calibration, read_calibration
from ._classes import SEMANTIC_KITTI, PointLabels, read_point_labels, write_point_labels
from ._kitti import read_kitti, to_kitti
from ._nuscenes import read_nuscenes, write_nuscenes
from ._nuscenes_tables import read_nuscenes_labels, read_nuscenes_poses
from ._points import read_points, write_points
from ._records import Boxes, Cloud

__all__ = [
    "SEMANTIC_KITTI",
    "Boxes",
    "Calibration",
    "Cloud",
    "PointLabels",
    "read_boxes",
    "read_calibration",
    "read_kitti",
    "read_nuscenes",
    "read_nuscenes_labels",
    "read_nuscenes_poses",
    "read_point_labels",
    "read_points",
    "to_kitti",
    "write_boxes",
    "write_nuscenes",
    "write_point_labels",
    "write_points",
]
