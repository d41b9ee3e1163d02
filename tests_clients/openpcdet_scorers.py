"""Prints what OpenPCDet's own scorers give, as JSON. test_scoring.py runs it by `pointbox run`."""

import json
import sys
from pathlib import Path

import numpy as np
from pcdet.datasets.kitti.kitti_object_eval_python.eval import get_official_eval_result
from pcdet.datasets.once.once_eval.evaluation import get_evaluation_results
from pcdet.datasets.waymo.waymo_eval import OpenPCDetWaymoDetectionMetricsEstimator
from recorded_scores import recorded

from pointbox.io import read_kitti

folder = Path(sys.argv[1])
labels, cars, generated = (
    [*map(read_kitti, sorted((folder / name).iterdir()))]
    for name in ("labels", "car_detections", "generated_detections")
)
printed = {
    "car": get_official_eval_result(labels, cars, ["Car"])[0],
    "generated": get_official_eval_result(labels, generated, ["Car", "Pedestrian", "Cyclist"])[0],
}

frames = []
for frame in labels[:400]:
    (x, y, z), (length, height, width) = frame["location"].T, frame["dimensions"].T
    boxes = np.c_[z, -x, -y, length, width, height, frame["rotation_y"]][length > 0]
    frames.append({"name": frame["name"][length > 0], "boxes_3d": boxes, "score": z[length > 0]})
options = {"use_superclass": False, "difficulty_mode": "Overall"}
printed["once"] = get_evaluation_results(frames, frames, ["Car", "Pedestrian"], **options)[1]

found, labels, _ = recorded("waymo")
found = [{"boxes_lidar": b.boxes, "score": b.scores, "name": b.labels} for b in found]
labels = [
    {
        "gt_boxes_lidar": b.boxes,
        "name": b.labels,
        "num_points_in_gt": np.full(len(b), 9),
        **b.fields,
    }
    for b in labels
]
names = ["Vehicle", "Pedestrian", "Cyclist"]
table = OpenPCDetWaymoDetectionMetricsEstimator().waymo_evaluation(
    found, labels, names, 1000, False
)
keys = (f"OBJECT_TYPE_TYPE_{name.upper()}_LEVEL_{level}/APH" for name in names for level in (1, 2))
printed["waymo"] = [float(table[key][0]) for key in keys]
print(json.dumps(printed))
