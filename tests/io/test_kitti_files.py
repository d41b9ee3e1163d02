"""The public calibration, and writing KITTI's labels and results."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scenes import proposals

from pointbox import io

FILES = Path(__file__).parents[1] / "data/files"
PINHOLE = io.Calibration(
    [[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]],
    [[100, 0, 600, 0], [0, 100, 180, 0], [0, 0, 1, 0]],
)


def tilted(yaw, pitch):
    turn = np.eye(4)
    turn[:2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
    tilt = np.eye(4)
    tilt[1:3, 1:] = [[np.cos(pitch), -np.sin(pitch), 0.3], [np.sin(pitch), np.cos(pitch), -1]]
    projection = PINHOLE.image_from_camera + np.outer([40, 2, 0.1], [0, 0, 0, 1])
    return io.Calibration(tilt @ PINHOLE.camera_from_lidar @ turn, projection)


@pytest.mark.parametrize("calibration", [tilted(0.01, 0.02), tilted(2, 0.3), tilted(1, 3)])
def test_there_and_back(calibration):
    boxes = proposals(50, float)[0]
    back = calibration.boxes_to_lidar(calibration.boxes_to_camera(boxes))
    assert_allclose(back[:, :6], boxes[:, :6], atol=1e-9)
    assert_allclose(np.exp(1j * back[:, 6]), np.exp(1j * boxes[:, 6]), atol=1e-9)
    pixels = calibration.points_to_image(boxes)
    ahead = pixels[:, 2] > 0
    assert 0 < ahead.sum() < 50
    assert np.isnan(pixels[~ahead, :2]).all()
    assert_allclose(calibration.points_from_image(pixels[ahead]), boxes[ahead, :3], atol=1e-9)


def test_image_boxes_ahead_astride_behind_and_beside():
    boxes = [[x, y, 0, 4, 2, 2, 0] for x, y in [(12, 0), (0, 2), (-12, 0), (3, 90)]]
    wanted = [[590, 170, 610, 190], [0, 0, 550, 374], [0] * 4, [0] * 4]
    assert_allclose(PINHOLE.boxes_to_image(boxes), wanted)


def test_a_written_result(tmp_path):
    boxes = io.Boxes([[12, -12, 0, 4, 2, 2, 0]], np.float32([0.1234567]), ["Car"])
    io.write_boxes(tmp_path / "a.txt", boxes, calibration=PINHOLE)
    assert (tmp_path / "a.txt").read_text() == (
        "Car -1.00 -1 -2.3562 678.5714 170.0000 730.0000 190.0000 2.0000 2.0000 4.0000 "
        "12.0000 1.0000 12.0000 -1.5708 0.1234567\n"
    )
    label = io.to_kitti(io.Boxes([[12, 0, 0, 4, 2, 2, 0]], labels=["Car"]), PINHOLE, (601, 400))
    assert (label["truncated"], label["occluded"]) == (pytest.approx(0.5), 0)
    io.write_boxes(tmp_path / "a.txt", boxes[:0], calibration=PINHOLE)
    assert len(io.read_kitti(tmp_path / "a.txt")["name"]) == 0


def test_real_labels_survive_and_their_alphas_and_image_boxes_are_found_again(data, tmp_path):
    source = data / "scans/kitti_000001.label.txt"
    calibration = io.read_calibration(data / "scans/kitti_000001.calib.txt")
    boxes = io.read_boxes(source, calibration=calibration, dont_care=True)
    io.write_boxes(tmp_path / "a.txt", boxes, calibration=calibration)
    wanted, got = io.read_kitti(source), io.read_kitti(tmp_path / "a.txt")
    assert got.pop("name").tolist() == ["Truck", "Car", "Cyclist", *["DontCare"] * 4]
    for key, column in got.items():
        assert_allclose(column, wanted[key], atol=1e-9)
    bare = io.to_kitti(io.Boxes(boxes.boxes[:3], labels=boxes.labels[:3]), calibration)
    assert_allclose(bare["alpha"], wanted["alpha"][:3], atol=0.01)
    assert_allclose(bare["bbox"], wanted["bbox"][:3], atol=1.5)


def test_dont_care_rows_may_lack_further_columns(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("DontCare -1 -1 -10 1 2 3 4 -1 -1 -1 -9 -9 -9 -10\nCar" + " 1" * 15)
    assert len(io.read_boxes(path, calibration=PINHOLE)) == 1
    kept = io.read_boxes(path, calibration=PINHOLE, dont_care=True)
    assert (kept.labels.tolist(), kept.fields["right"].tolist()) == (["DontCare", "Car"], [3, 1])


@pytest.mark.parametrize(
    ("name", "labels", "calibration", "message"),
    [
        ("a.txt", ["Car"], None, "need both `calibration=`"),
        ("a.csv", ["Car"], PINHOLE, "need both `calibration=`"),
        ("a.txt", [1], PINHOLE, "one word such as Car"),
        ("a.txt", ["traffic cone"], PINHOLE, "one word such as Car"),
        ("a.txt", ["Car"], io.Calibration(np.eye(4)), "no projection"),
    ],
)
def test_refusals_write_nothing(tmp_path, name, labels, calibration, message):
    with pytest.raises(ValueError, match=message):
        io.write_boxes(
            tmp_path / name, io.Boxes(np.ones((1, 7)), labels=labels), calibration=calibration
        )
    assert not [*tmp_path.iterdir()]


def test_a_camera_that_the_file_lacks_and_tracking_labels_are_named():
    with pytest.raises(ValueError, match=r"tracking_calib.txt: .* a line P9 of 12"):
        io.read_calibration(FILES / "tracking_calib.txt", camera=9)
    with pytest.raises(ValueError, match="more than one frame"):
        io.read_kitti(FILES / "tracking_label.txt")


def test_tracking_labels_keep_their_frames_and_tracks(tmp_path):
    wanted = io.read_boxes(FILES / "tracking_label.txt", calibration=PINHOLE)
    io.write_boxes(tmp_path / "a.txt", wanted, calibration=PINHOLE)
    got = io.read_boxes(tmp_path / "a.txt", calibration=PINHOLE)
    for key in ("frame", "track"):
        assert got.fields[key].tolist() == wanted.fields[key].tolist()


MOVES = {
    "in place": lambda boxes, step: (np.add(boxes.boxes, step, out=boxes.boxes), boxes[[0, 1]])[1],
    "replaced": lambda boxes, step: replace(boxes, boxes=boxes.boxes + step),
    "rebuilt": lambda boxes, step: io.Boxes(boxes.boxes + step, None, boxes.labels, boxes.fields),
    "copied": lambda boxes, step: replace(
        boxes, boxes=boxes.boxes + 40 * step, fields={**boxes.fields}
    ),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("axis", [1, 2])
def test_only_a_moved_box_gets_a_new_image_box(tmp_path, move, axis):
    row = "Car 0.10 2 -1.5 591 171 611 189 2 2 4 0 1 12 -1.57\n"
    (tmp_path / "a.txt").write_text(row * 2)
    step = np.zeros((2, 7))
    step[0, axis] = 0.1
    moved = MOVES[move](io.read_boxes(tmp_path / "a.txt", calibration=PINHOLE), step)
    got = io.to_kitti(moved, PINHOLE)
    fresh = io.to_kitti(io.Boxes(moved.boxes, labels=moved.labels), PINHOLE)
    for key, old in ("bbox", [591, 171, 611, 189]), ("alpha", -1.5), ("truncated", 0.1):
        assert_allclose(got[key], [fresh[key][0], old])
    assert got["occluded"].tolist() == [2, 2]


def test_no_field_is_dropped(tmp_path):
    boxes = io.read_boxes(FILES / "extra_columns_label.txt", calibration=PINHOLE)
    io.write_boxes(tmp_path / "a.txt", boxes, calibration=PINHOLE)
    assert (tmp_path / "a.txt").read_text().splitlines()[0].endswith(" 512 2019_01_15 0007")
    with pytest.raises(ValueError, match="no column for the field 'vx'"):
        io.write_boxes(tmp_path / "a.txt", boxes.with_fields(vx=np.ones(4)), calibration=PINHOLE)
