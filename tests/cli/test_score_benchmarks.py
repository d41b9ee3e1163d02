"""``pointbox score`` by the protocols of nuScenes, Waymo and segmentation."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from nuscenes_tables import write_data_set
from recorded_scores import recorded

from pointbox import io
from pointbox.cli import main
from pointbox.cli._class_names import class_names
from pointbox.cli._errors import UserError


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("found").mkdir()
    Path("labels").mkdir()


def score(line):
    assert main(["score", *line.split(), "-o", "scores.csv"]) == 0
    return [*csv.DictReader(Path("scores.csv").read_text().splitlines())]


def refusal(line, capsys):
    assert main(["score", *line.split()]) == 1
    return capsys.readouterr().err


def write_frames(name):
    *sides, record = recorded(name)
    for folder, frames in zip(("found", "labels"), sides, strict=True):
        for at, boxes in enumerate(frames):
            io.write_boxes(f"{folder}/{at}.csv", boxes)
    return sides, record


def test_waymo(capsys):
    _, record = write_frames("waymo_crowds")
    rows = score("found --labels labels --protocol waymo --picture curves.svg")
    assert [float(rows[1][key]) for key in ("ap", "aph")] == pytest.approx(
        record["figures"][1], abs=2e-6
    )
    assert "Vehicle, L2 APH by range" in Path("curves.svg").read_text()
    Path("found/3.csv").write_text(Path("found/3.csv").read_text().replace("Vehicle", "Car"))
    assert "3.csv has the class 'Car'" in refusal("found --labels labels --protocol waymo", capsys)


def test_nuscenes_from_tables_of_boxes_and_from_json(capsys):
    sides, record = write_frames("nuscenes")
    for name, frames in zip(("found", "labels"), sides, strict=True):
        io.write_nuscenes(f"{name}.json", {str(at): boxes for at, boxes in enumerate(frames)})
    for line in (
        "found --labels labels",
        "found.json --labels labels",
        "found.json --labels labels.json",
    ):
        mean = score(f"{line} --protocol nuscenes")[-1]
        assert float(mean["nds"]) == pytest.approx(record["nds"], abs=1e-6)
    Path("labels/7.csv").unlink()
    assert "labels lacks 1 of 40 frames (7)" in refusal("found.json --labels labels", capsys)
    assert "labels.json: the frame '0' has no scores" in refusal(
        "labels.json --labels found.json", capsys
    )


def test_nuscenes_from_its_own_files(tmp_path, capsys):
    """tests_clients has the devkit score the same files."""
    write_data_set(tmp_path)
    assert score("results.json --labels . --picture curves.svg")[-1]["nds"] == "0.290859"
    assert "no official split" in capsys.readouterr().err
    content = json.loads(Path("results.json").read_text())
    del content["results"]["scene-0103-1"]
    Path("fewer.json").write_text(json.dumps(content))
    assert "lacks 1 of 10 frames (scene-0103-1)" in refusal("fewer.json --labels v1.0-mini", capsys)


def test_segmentation(capsys):
    for name in ("000000", "000001"):
        io.write_point_labels(f"labels/{name}.label", [10, 252, 40, 40, 0], [1, 2, 0, 0, 0])
        io.write_point_labels(f"found/{name}.label", [10, 10, 10, 40, 40])

    def ious(options):
        return {
            row["class"]: float(row["iou"]) for row in score(f"found --labels labels {options}")
        }

    assert ious("--picture matrix.svg") == pytest.approx(
        {"car": 2 / 3, "road": 0.5, "mean": 7 / 12}, abs=1e-6
    )
    assert "car (0.67)" in Path("matrix.svg").read_text()
    assert ious("--names numbers --ignore 0 252") == {"10": 0.5, "40": 0.5, "mean": 0.5}
    Path("names.txt").write_text(
        '"0","void"\r\n10.0,=thing\r\n,\r\n252: =thing\r\n40 stuff', "utf-16"
    )
    assert [*ious("--names names.txt --ignore void")] == ["'=thing", "stuff", "mean"]

    Path("found/000001.label").unlink()
    assert "no file for 1 of 2 frames" in refusal("found --labels labels", capsys)
    np.save("found/000001.npy", [10] * 4)
    assert "000001.npy has shape (4,)" in refusal("found --labels labels", capsys)
    np.save("found/000001.npy", [9] * 5)
    assert "no class [9], which the predictions have" in refusal("found --labels labels", capsys)


def test_ignored_labels_and_headings():
    boxes = np.array([[10, 0, 0, 4, 2, 2, 0], [20, 0, 0, 4, 2, 2, 0.0]])
    io.write_boxes("labels/a.csv", io.Boxes(boxes, fields={"hard": [False, True]}))
    io.write_boxes("found/a.csv", io.Boxes(boxes[:1] + np.eye(7)[6] * np.pi, [1]))
    assert score("found --labels labels --ignore-field hard")[0]["ap"] == "1.000000"
    assert score("found --labels labels --heading")[0]["aph"] == "0.000000"


def test_show_draws_classes_and_labels(capsys):
    io.write_points("a.npy", np.vstack([[np.nan] * 3, np.eye(3) * 9]))
    io.write_point_labels("labels/a.label", [50, 10, 40, 40])
    io.write_boxes("a.csv", io.Boxes(np.ones((1, 7)), [0.5], ["van"]))
    assert main(["show", "a.npy", "--labels", "labels", "-o", "a.svg"]) == 0
    assert [name in Path("a.svg").read_text() for name in ("road", "building")] == [True, False]
    assert main(["show", "a.npy", "--labels", "a.csv", "--boxes", "a.csv", "-o", "a.svg"]) == 0
    assert "labels: 1" in Path("a.svg").read_text()
    assert main(["show", "a.npy", "--colour", "ring", "-o", "a.svg"]) == 1
    assert "a.npy has no field ring" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text", ["road\ncar", "class\nroad\ncar", "Class ID;Name\n0;road\n1;car", "// two\nroad\ncar"]
)
def test_a_header_or_a_comment_is_no_class(tmp_path, text):
    (path := tmp_path / "names.csv").write_text(text)
    assert class_names(str(path), path, []) == {0: "road", 1: "car"}


@pytest.mark.parametrize(
    ("text", "cause"), [("0,\n7,", "names no class"), ("#REF!,road\n1,car", "has no number")]
)
def test_a_damaged_list_of_classes_is_refused(tmp_path, text, cause):
    (path := tmp_path / "names.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        class_names(str(path), path, [])
