"""The toolboxes' own scorers on the drop-ins, and pointbox's metrics beside them and nuScenes'."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from nuscenes_tables import write_data_set
from recorded_scores import recorded

import pointbox.compat
from benchmarks import scorers
from benchmarks.cases.scoring import CLASSES, kitti_val
from benchmarks.drives import NUSCENES, drive
from pointbox import io, metrics
from pointbox.io import Boxes, read_boxes

pointbox.compat.activate("mmcv")

SCORERS = ("/pcdet/__init__.py", "/kitti_object_eval_python/", "/once_eval/", "/waymo_eval.py")


def test_openpcdets_scorers_give_the_recorded_tables(scans, tmp_path):
    """Only the scorers are unpacked, since the data sets around them import much else."""
    with tarfile.open(scans.parent / "openpcdet.tar.xz") as archive:
        chosen = [file for file in archive if any(part in file.name for part in SCORERS)]
        archive.extractall(tmp_path, chosen, filter="data")
    with tarfile.open(scans.parent / "kitti_val.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    script = Path(__file__).with_name("openpcdet_scorers.py")
    paths = os.pathsep.join([str(tmp_path / "openpcdet"), *sys.path])
    command = [sys.executable, "-m", "pointbox", "run", script, tmp_path]
    printed = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths}))
    for name in ("car", "generated"):
        assert printed[name].split() == (tmp_path / f"{name}_val_openpcdet.txt").read_text().split()
    assert printed["once"]["AP_mean/overall"] == pytest.approx(100)
    assert printed["waymo"] == pytest.approx(recorded("waymo")[2]["aph"].ravel(), abs=1e-6)


@pytest.mark.usefixtures("scans")
def test_mmdetection3ds_scorer_agrees_on_the_whole_table():
    from mmdet3d.evaluation.functional.kitti_utils import kitti_eval

    detections, labels = kitti_val()
    _, theirs = kitti_eval(labels, detections, CLASSES, ["bbox", "bev", "3d"])
    for curve in metrics.kitti(detections, labels):
        metric = {"bbox": "2D", "bev": "BEV", "3d": "3D"}.get(curve.metric)
        for points, ours in ((11, curve.r11), (40, curve.r40)) if metric else ():
            key = f"KITTI/{curve.name}_{metric}_AP{points}_{curve.difficulty}"
            assert theirs[f"{key}_{'strict' if curve.strict else 'loose'}"] == pytest.approx(
                ours, abs=0.01
            )


def test_distance_mode_is_nuscenes_ap(scans):
    from nuscenes.eval.common.data_classes import EvalBoxes
    from nuscenes.eval.common.utils import center_distance
    from nuscenes.eval.detection.algo import accumulate, calc_ap
    from nuscenes.eval.detection.constants import DETECTION_NAMES
    from nuscenes.eval.detection.data_classes import DetectionBox

    scene, rng = read_boxes(scans / "nuscenes_lidar_top.boxes.csv"), np.random.default_rng(0)
    scene.labels = rng.choice(DETECTION_NAMES[:5], len(scene))
    labels, detections = [scene[rng.random(len(scene)) < 0.7] for _ in range(12)], []
    for frame in range(12):
        some = scene[rng.integers(0, len(scene), 9 * frame)]
        noise = rng.normal(0, 0.7, some.boxes.shape) * [1, 1, 1, 0, 0, 0, 0]
        detections.append(Boxes(some.boxes + noise, rng.random(len(some)).round(1), some.labels))

    def theirs(frames):
        result = EvalBoxes()
        for at, frame in enumerate(frames):
            scores = np.zeros(len(frame)) if frame.scores is None else frame.scores
            rows = zip(frame.boxes.tolist(), frame.labels, scores.tolist(), strict=True)
            boxes = [
                DetectionBox(
                    str(at),
                    box[:3],
                    box[3:6],
                    (1, 0, 0, 0),
                    detection_name=name,
                    detection_score=score,
                )
                for box, name, score in rows
            ]
            result.add_boxes(str(at), boxes)
        return result

    scores = metrics.average_precision(detections, labels, match="distance")
    assert len(scores.ap) > 4
    assert 0.1 < scores.mean < 0.9
    sides = theirs(labels), theirs(detections)
    for curve in scores:
        data = accumulate(*sides, curve.name, center_distance, curve.threshold)
        assert curve.ap == pytest.approx(calc_ap(data, 0.1, 0.1), abs=1e-12)


def test_nuscenes_scores_are_the_devkits():
    found, labels = drive(NUSCENES, frames=12, labels=35, detections=80, reach=30)
    for frame in found[::2]:
        frame.scores = frame.scores.round(1)
    labels[0].fields["vx"][:] = np.nan
    ours = scorers.nuscenes_figures(metrics.nuscenes(found, labels))
    assert ours == pytest.approx(scorers.nuscenes_devkit(found, labels)(), abs=1e-9)


def test_the_devkit_gives_the_same_from_nuscenes_own_files(tmp_path):
    from nuscenes import NuScenes
    from nuscenes.eval.common.config import config_factory
    from nuscenes.eval.detection.evaluate import DetectionEval

    write_data_set(tmp_path)
    results, tables = tmp_path / "results.json", tmp_path / "v1.0-mini"
    poses = io.read_nuscenes_poses(tables, io.read_nuscenes(results), level=True)
    found = io.read_nuscenes(results, poses=poses)
    ours = scorers.nuscenes_figures(metrics.nuscenes(found, io.read_nuscenes_labels(tables, poses)))
    io.write_nuscenes(tmp_path / "again.json", found, poses=poses)
    data_set = NuScenes("v1.0-mini", str(tmp_path), verbose=False)
    for path in (results, tmp_path / "again.json"):
        job = DetectionEval(
            data_set,
            config_factory("detection_cvpr_2019"),
            str(path),
            "mini_val",
            str(tmp_path),
            False,
        )
        assert ours == pytest.approx(scorers.devkit_figures(job.evaluate()[0]), abs=1e-9)
