"""KITTI's table, against plain loops and against the recorded results of the C++ devkit."""

import csv
import tarfile

import kitti_oracle
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pointbox import metrics
from pointbox.cli import main

few_labels = pytest.mark.filterwarnings("ignore:.*too few labels")


@few_labels
def test_every_curve_follows_the_rules():
    detections, labels = zip(*kitti_oracle.frames(60), strict=True)
    scores = metrics.kitti(detections, labels)
    assert len(scores.curves) == 3 * 6 * 3
    assert scores["Car", "bev", "hard"].labels > 41
    assert scores["Car", "3d", "hard", "loose"].r40 > scores["Car", "3d", "hard"].r40 > 0
    for curve in scores:
        aos = curve.metric == "aos"
        rules = curve.name, "bbox" if aos else curve.metric, curve.difficulty, curve.threshold
        wanted = kitti_oracle.curves(detections, labels, *rules)[int(aos)]
        assert_allclose(curve.precision, wanted, atol=1e-12, err_msg=str(rules))


def cars(count):
    x = 9.0 * np.arange(count)
    return {
        "name": ["Car"] * count,
        **dict.fromkeys(["truncated", "occluded", "alpha"], 0 * x),
        "bbox": np.c_[9 * x, 0 * x, 9 * x + 50, 0 * x + 50],
        "dimensions": np.tile([4, 1.5, 1.7], (count, 1)),
        "location": np.c_[x, 0 * x, x],
        "rotation_y": x,
        "score": 1 + 0 * x,
    }


@pytest.mark.filterwarnings("error")
def test_labels_score_100_against_themselves_if_there_are_enough():
    assert {(c.r11, c.r40) for c in metrics.kitti([cars(41)], [cars(41)])} == {(100, 100)}
    with pytest.warns(UserWarning, match="Car has too few labels to reach 100: 40 easy"):
        assert metrics.kitti([cars(40)], [cars(40)])["Car", "3d", "easy"].r40 == pytest.approx(97.5)


@few_labels
def test_nothing_detected_and_no_orientation():
    assert {curve.r11 for curve in metrics.kitti([{"name": []}], [cars(3)])} == {0}
    assert {curve.r11 for curve in metrics.kitti([], [], classes=["car"])} == {0}
    scores = metrics.kitti([cars(3) | {"alpha": [-10] * 3}], [cars(3)])
    with pytest.raises(KeyError, match=r"\['bbox', 'bev', '3d'\]"):
        scores["Car", "aos", "easy"]


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([cars(2)], "1 and 2 frames"),
        ([cars(2), cars(2) | {"score": None}], r"`detections\[1\]` has no 'score'"),
        ([cars(2), cars(2) | {"score": [1, np.nan]}], r"`detections\[1\]`: 'score' .* not finite"),
        ([cars(2) | {"bbox": np.ones((3, 4))}, cars(2)], r"'bbox' must have shape \(2, 4\)"),
        ([cars(2) | {"name": [0, 0]}, cars(2)], "must be strings"),
        ([np.ones((2, 7))] * 2, "to_kitti"),
    ],
)
def test_errors(frames, message):
    with pytest.raises((TypeError, ValueError), match=message):
        metrics.kitti(frames, [cars(2)] * 2)


@pytest.fixture(scope="module")
def val(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kitti_val")
    with tarfile.open(data / "kitti_val.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", ["car", "generated"])
def test_the_command_writes_what_the_devkit_recorded(val, name):
    def read(file):
        header, *rows = csv.reader((val / file).read_text().splitlines())
        return header, {tuple(row[:3]): [*map(float, row[3:])] for row in rows}

    arguments = [val / f"{name}_detections", "--labels", val / "labels", "-o", val / "scores.csv"]
    assert main(["score", *map(str, arguments), "--frames", str(val / "val.txt")]) == 0
    (header, got), (wanted_header, wanted) = read("scores.csv"), read(f"{name}_val_devkit.csv")
    assert (header, got.keys()) == (wanted_header, wanted.keys())
    assert_allclose([got[key] for key in wanted], [*wanted.values()], atol=1e-4)
