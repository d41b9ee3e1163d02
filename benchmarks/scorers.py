"""The official scorers of nuScenes and Waymo, on pointbox's frames.

Each function converts the frames, and gives a call that scores them.
"""

from collections.abc import Callable
from copy import copy
from types import SimpleNamespace
from typing import Any

import numpy as np

from pointbox import metrics
from pointbox.io import Boxes

from .devices import Array

_WAYMO_TYPES = ["", "Vehicle", "Pedestrian", "Sign", "Cyclist"]


def nuscenes_figures(scores: metrics.NuScenesScores) -> Array:
    return np.array([scores.nds, scores.mean_ap, *scores.errors.values(), *scores.ap.values()])


def devkit_figures(summary: Any) -> Array:
    aps = summary.mean_dist_aps.values()
    return np.array([summary.nd_score, summary.mean_ap, *summary.tp_errors.values(), *aps])


def nuscenes_devkit(detections: list[Boxes], labels: list[Boxes]) -> Callable[[], Array]:
    """Its filter by range and points, and its evaluation."""
    from nuscenes.eval.common.config import config_factory
    from nuscenes.eval.common.loaders import filter_eval_boxes
    from nuscenes.eval.detection.evaluate import DetectionEval

    config, sides = config_factory("detection_cvpr_2019"), map(_eval_boxes, (detections, labels))
    sides, no_racks = [*sides], SimpleNamespace(get=lambda *_: {"anns": []})

    def score() -> Array:
        found, truth = map(copy, sides)
        for side in (found, truth):
            side.boxes = dict(side.boxes)
            filter_eval_boxes(no_racks, side, config.class_range)
        job = SimpleNamespace(cfg=config, pred_boxes=found, gt_boxes=truth, verbose=False)
        return devkit_figures(DetectionEval.evaluate(job)[0])

    return score


def _eval_boxes(frames: list[Boxes]) -> Any:
    from nuscenes.eval.common.data_classes import EvalBoxes
    from nuscenes.eval.detection.data_classes import DetectionBox

    result = EvalBoxes()
    for token, frame in enumerate(frames):
        fields, boxes = frame.fields, []
        for at, (x, y, z, length, width, height, yaw) in enumerate(frame.boxes.tolist()):
            box = DetectionBox(
                sample_token=str(token),
                translation=(x, y, z),
                size=(width, length, height),
                rotation=(np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)),
                velocity=(float(fields["vx"][at]), float(fields["vy"][at])),
                ego_translation=(x, y, z),
                num_pts=int(fields["points"][at]) if frame.scores is None else -1,
                detection_name=str(frame.labels[at]),
                detection_score=-1.0 if frame.scores is None else float(frame.scores[at]),
                attribute_name=str(fields["attribute"][at]),
            )
            boxes.append(box)
        result.add_boxes(str(token), boxes)
    return result


def waymo_figures(scores: metrics.WaymoScores, ranges: bool = True) -> Array:
    """AP and APH in the scorer's order: by class and level, and then by class, range and level."""
    curves = [curve for curve in scores if curve.name != "Sign"]
    whole = [curve for curve in curves if curve.range == (0, np.inf)]
    banded = [curve for curve in curves if ranges and curve.range != (0, np.inf)]
    return np.array([(curve.ap, curve.aph) for curve in whole + banded])


def waymo_open_dataset(
    detections: list[Boxes], labels: list[Boxes], ranges: bool = True
) -> Callable[[], Array]:
    """Its TensorFlow operator, with the settings of its own command."""
    from waymo_open_dataset.metrics.ops import py_metrics_ops
    from waymo_open_dataset.metrics.python.config_util_py import get_breakdown_names_from_config
    from waymo_open_dataset.protos import metrics_pb2

    breakdowns = ["OBJECT_TYPE", "RANGE"][: 1 + ranges]
    config = metrics_pb2.Config(
        breakdown_generator_ids=breakdowns,
        difficulties=[{"levels": [1, 2]}] * len(breakdowns),
        matcher_type="TYPE_HUNGARIAN",
        iou_thresholds=[0, 0.7, 0.5, 0.5, 0.5],
        box_type="TYPE_3D",
        score_cutoffs=[step * 0.01 for step in range(101)],
    )
    ranked = ["SIGN" not in name for name in get_breakdown_names_from_config(config)]
    labels = [frame[frame.fields["points"] > 0] for frame in labels]
    points = np.concatenate([frame.fields["points"] for frame in labels])
    zones = [
        frame.fields.get("overlap_with_nlz", np.zeros(len(frame), bool)) for frame in detections
    ]
    given = {
        "prediction_score": np.float32(np.concatenate([frame.scores for frame in detections])),
        "prediction_overlap_nlz": np.concatenate(zones),
        "ground_truth_difficulty": np.uint8(1 + (points <= 5)),
        "ground_truth_speed": np.zeros((len(points), 2), np.float32),
    }
    for side, frames in (("prediction", detections), ("ground_truth", labels)):
        given[f"{side}_bbox"] = np.float32(np.concatenate([frame.boxes for frame in frames]))
        given[f"{side}_type"] = np.uint8([_WAYMO_TYPES.index(n) for f in frames for n in f.labels])
        given[f"{side}_frame_id"] = np.repeat(np.arange(len(frames)), [*map(len, frames)])

    def score() -> Array:
        ap, aph, *_ = py_metrics_ops.detection_metrics(config=config.SerializeToString(), **given)
        return np.stack([ap, aph], axis=1)[ranked]

    return score
