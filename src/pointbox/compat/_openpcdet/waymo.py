"""OpenPCDet's ``waymo_eval`` module on `pointbox.metrics.waymo`, with no TensorFlow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from pointbox import metrics
from pointbox.io import Boxes

__all__ = ["OpenPCDetWaymoDetectionMetricsEstimator"]

Info = Mapping[str, Any]


class OpenPCDetWaymoDetectionMetricsEstimator:
    WAYMO_CLASSES: ClassVar = ["unknown", "Vehicle", "Pedestrian", "Sign", "Cyclist"]

    def waymo_evaluation(
        self,
        prediction_infos: Sequence[Info],
        gt_infos: Sequence[Info],
        class_name: Sequence[str],
        distance_thresh: float = 100,
        fake_gt_infos: bool = True,
    ) -> dict[str, list[np.float32]]:
        """By the names of Waymo's TensorFlow metrics, a list that holds each one's value."""
        found = [_near(_detections(info), distance_thresh) for info in prediction_infos]
        labels = [
            _near(_labels(info, class_name, fake_gt_infos), distance_thresh) for info in gt_infos
        ]
        if any(np.any(np.asarray(boxes.scores) > 1) for boxes in found):
            print("Warning: some scores are above 1, so all go through a sigmoid.")
            found = [replace(b, scores=1 / (1 + np.exp(-np.asarray(b.scores)))) for b in found]
        found = [boxes[~(np.asarray(boxes.scores) < 0)] for boxes in found]  # below every cutoff
        curves = {
            (c.name, c.level): c for c in metrics.waymo(found, labels) if c.range == (0, np.inf)
        }
        table = {}
        for name in self.WAYMO_CLASSES[1:]:
            for level in (1, 2):
                curve = curves.get((name, level))
                ap, aph = (curve.ap, curve.aph) if curve else (0, 0)
                # APL forgives errors in depth. With no tolerance set, it equals the AP.
                for metric, value in (("AP", ap), ("APH", aph), ("APL", ap)):
                    key = f"OBJECT_TYPE_TYPE_{name.upper()}_LEVEL_{level}/{metric}"
                    table[key] = [np.float32(value)]
        return table


def _detections(info: Info) -> Boxes:
    return Boxes(info["boxes_lidar"][:, :7], info["score"], info["name"])


def _labels(info: Info, classes: Sequence[str], old_layout: bool) -> Boxes:
    if "num_points_in_gt" not in info:
        raise ValueError("Waymo's infos have no `num_points_in_gt`. Create them again.")
    boxes = info["gt_boxes_lidar"][:, :7]
    if old_layout:  # z at the bottom, the width first, and a clockwise angle from -y
        x, y, z, width, length, height, angle = boxes.T
        boxes = np.stack([x, y, z + height / 2, length, width, height, -angle - np.pi / 2], axis=1)
    fields = {"difficulty": info["difficulty"], "points": np.maximum(info["num_points_in_gt"], 0)}
    chosen = np.array([name in classes for name in info["name"]], bool)
    return Boxes(boxes, None, info["name"], fields)[chosen]


def _near(boxes: Boxes, distance: float) -> Boxes:
    return boxes[np.hypot(*boxes.boxes[:, :2].T) < distance + 0.5]
