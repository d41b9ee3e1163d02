"""Scores detections against labels, on a CPU: by KITTI's official rules, or for any data set."""

from ._average_precision import Curve, Matches, Scores, average_precision
from ._kitti import KittiCurve, KittiScores, kitti
from ._segmentation import SegmentationScores, segmentation

__all__ = [
    "Curve",
    "KittiCurve",
    "KittiScores",
    "Matches",
    "Scores",
    "SegmentationScores",
    "average_precision",
    "kitti",
    "segmentation",
]
