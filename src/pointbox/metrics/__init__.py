"""Scores results on a CPU: by the rules of KITTI, nuScenes or Waymo, or for any data set."""

from ._average_precision import Matches, Scores, average_precision
from ._curves import Curve
from ._kitti import KittiCurve, KittiScores, kitti
from ._nuscenes import NuScenesScores, nuscenes
from ._segmentation import SegmentationScores, segmentation
from ._waymo import WaymoCurve, WaymoScores, waymo

__all__ = [
    "Curve",
    "KittiCurve",
    "KittiScores",
    "Matches",
    "NuScenesScores",
    "Scores",
    "SegmentationScores",
    "WaymoCurve",
    "WaymoScores",
    "average_precision",
    "kitti",
    "nuscenes",
    "segmentation",
    "waymo",
]
