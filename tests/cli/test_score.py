"""``pointbox score``. tests/metrics holds it to the devkit's recorded results."""

import csv
from pathlib import Path

import numpy as np
import pytest

from pointbox import io
from pointbox.cli import main

CALIBRATION = """\
P2: 700 0 600 0 0 700 180 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 -0.3
"""


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    """25 frames of two cars, as KITTI's files and as tables, with perfect detections."""
    monkeypatch.chdir(tmp_path)
    Path("calib.txt").write_text(CALIBRATION)
    boxes = np.array([[12, 3, -1, 4, 2, 1.5, 0.3], [20, -3, -1, 4, 2, 1.5, 1]])
    for folder, scores in (("found", [0.9, 0.8]), ("labels", None)):
        Path(folder).mkdir()
        Path(f"{folder}_csv").mkdir()
        for frame in range(25):
            cars = io.Boxes(boxes, scores, ["Car"] * 2)
            io.write_boxes(f"{folder}/{frame:06}.txt", cars, calibration="calib.txt")
            io.write_boxes(f"{folder}_csv/{frame:06}.csv", cars)


def score(line):
    assert main(["score", *line.split(), "-o", "scores.csv"]) == 0
    return [*csv.DictReader(Path("scores.csv").read_text().splitlines())]


@pytest.mark.parametrize("found", ["found", "found_csv --calibration calib.txt"])
def test_kitti(found, capsys):
    rows = score(f"{found} --labels labels")
    assert [row["r40"] for row in rows] == ["100.000000"] * 12
    assert capsys.readouterr().out.count("100.00") == 36


@pytest.mark.parametrize(
    "line",
    [
        "found_csv --labels labels_csv --threshold 0.99",
        "found --labels labels --protocol iou --iou bev --threshold Car=0.99",
        "found_csv --labels labels --protocol distance --calibration calib.txt --threshold 0.01",
        "found --labels labels_csv --calibration calib.txt --threshold 0.99",
        "found_csv/000001.csv --labels labels_csv/000002.csv",
    ],
)
def test_in_the_lidars_frame(line):
    assert [(row["class"], row["ap"]) for row in score(line)] == [("Car", "1.000000")]


def test_a_missing_file_counts_as_no_detections_only_if_it_is_listed(capsys):
    Path("found/000003.txt").unlink()
    Path("found/000004.txt").write_text("\n")
    assert main(["score", "found", "--labels", "labels"]) == 1
    assert "no file for 1 of 25 frames (000003)" in capsys.readouterr().err
    Path("all.txt").write_text("\n".join(f"{frame:06}" for frame in range(25)))
    assert score("found --labels labels --protocol iou --frames all.txt")[0]["ap"] == "0.920000"
    assert "no file for 1 of 25 frames (000003)" in capsys.readouterr().err
    Path("labels/val.txt").write_bytes(b"\xef\xbb\xbf000001\r\n\r\n000002.txt \r\n000001")
    assert score("found --labels labels --protocol iou --frames labels/val.txt")[0]["labels"] == "4"
    assert not capsys.readouterr().err
    score("found --labels labels --frames labels/val.txt")
    assert "notice: Car has too few labels" in capsys.readouterr().err


def test_pictures_and_classes_that_stay_text():
    pytest.importorskip("matplotlib")
    io.write_boxes("a.csv", io.Boxes(np.ones((1, 7)), [1], ["=$\\bad$"]))
    rows = score("a.csv --labels a.csv --ranges 0 30 inf --picture a.svg")
    assert [(row["class"], row["ap"]) for row in rows][1:] == [
        ("'=$\\bad$", "1.000000"),
        ("'=$\\bad$", ""),
    ]
    assert "0 to 30 m: AP 1.000" in Path("a.svg").read_text()
    score("found --labels labels --picture a.svg")
    assert Path("a.svg").read_text().count("moderate: 100.00") == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("labels --labels found", "000000.txt: it has no scores"),
        ("labels_csv --labels labels_csv", "000000.csv: it has no scores"),
        ("found --labels labels/000000.txt", "000001.txt: labels/000000.txt has no labels for"),
        ("found --labels labels --frames calib.txt", "calib.txt: labels has no labels for"),
        ("found_csv --labels labels", "Give --calibration"),
        ("found --labels labels_csv", "Give --calibration"),
        ("found --labels labels_csv --protocol kitti", "needs KITTI's own labels"),
        ("found --labels labels --threshold 0.5", "--threshold needs --protocol iou or distance"),
        ("found_csv --labels labels_csv --threshold 70", "--threshold must be a number from 0"),
        ("found_csv --labels labels_csv -o labels_csv/000001.csv", "is an input"),
        ("nowhere --labels labels", "nowhere: No such file"),
    ],
)
def test_errors(line, message, capsys):
    assert main(["score", *line.split()]) == 1
    assert message in capsys.readouterr().err


def test_custom_labels_are_not_taken_for_kittis(capsys):
    Path("a.txt").write_text("1 2 3 4 2 1.5 0 Car\n")
    assert main(["score", "found/000000.txt", "--labels", "a.txt", "--protocol", "kitti"]) == 1
    assert "needs KITTI's own labels" in capsys.readouterr().err


def test_a_class_that_is_never_detected_gets_a_notice(capsys):
    io.write_boxes("labels_csv/000000.csv", io.Boxes(np.ones((1, 7)), labels=["Van"]))
    assert score("found_csv --labels labels_csv")[1]["ap"] == "0.000000"
    assert "no detection is of the class Van" in capsys.readouterr().err


def test_results_in_the_devkits_data_folder():
    Path("results").mkdir()
    Path("results/stats_car_detection.txt").write_text("1 1 1")
    Path("found").rename("results/data")
    assert score("results --labels labels")[0]["r40"] == "100.000000"


def test_results_in_another_format_are_blamed(capsys):
    Path("result.pkl").touch()
    assert main(["score", "result.pkl", "--labels", "labels"]) == 1
    assert "result.pkl: the name must end in" in capsys.readouterr().err


@pytest.mark.parametrize("folder", ["found", "labels"])
@pytest.mark.parametrize("image_box", ["0 0 0 0", "-1 -1 -1 -1", "0.1 0.2 0.3 0.4"])
def test_empty_image_boxes_are_named(folder, image_box, capsys):
    path = Path(folder, "000007.txt")
    rows = [line.split() for line in path.read_text().splitlines()]
    path.write_text("\n".join(" ".join([*row[:4], image_box, *row[8:]]) for row in rows))
    assert main(["score", "found", "--labels", "labels"]) == 1
    assert f"{path} has a 3D box with an empty image box" in capsys.readouterr().err
    assert score("found --labels labels --protocol iou")[0]["ap"] == "1.000000"


def test_classes_on_one_side_only(capsys):
    io.write_boxes("a.csv", io.Boxes(np.eye(2, 7) * 9 + 1, [1, 1], ["Car", "Van"]))
    io.write_boxes("b.csv", np.eye(2, 7) * 9 + 1)
    assert main(["score", "a.csv", "--labels", "b.csv"]) == 1
    assert "The labels have no classes" in capsys.readouterr().err
    assert score("a.csv --labels b.csv --ignore-classes")[0]["ap"] == "1.000000"
