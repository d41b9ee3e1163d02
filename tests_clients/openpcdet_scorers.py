"""Prints what OpenPCDet's own scorers give, as JSON. test_scoring.py runs it by `pointbox run`."""

import json
import sys
from pathlib import Path

import numpy as np
from pcdet.datasets.kitti.kitti_object_eval_python.eval import get_official_eval_result
from pcdet.datasets.once.once_eval.evaluation import get_evaluation_results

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
print(json.dumps(printed))
