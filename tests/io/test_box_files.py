"""Boxes in files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pointbox
from pointbox.io import Boxes, read_boxes, write_boxes

HEADER = "x,y,z,dx,dy,dz,yaw\n"


@pytest.mark.parametrize("ending", ["csv", "npy"])
@pytest.mark.parametrize("scores", [None, [0.5, 0.25]])
@pytest.mark.parametrize("labels", [None, [3, -1], ["=1+1", '\'@é, "x"'], ["007", "1"]])
def test_boxes_come_back(file, ending, scores, labels):
    boxes = Boxes(np.random.default_rng(0).random((2, 7)) + 5e6, scores, labels)
    write_boxes(file(f"a.{ending}"), boxes)
    back = read_boxes(file(f"a.{ending}"))
    assert_array_equal(back.boxes, boxes.boxes)
    assert [None if a is None else a.tolist() for a in (back.scores, back.labels)] == [
        scores,
        labels,
    ]


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "1.5,-2,3,4,5,6,0.25",
        "# " + HEADER + "1.5,\N{MINUS SIGN}2,3,4,5,6,0.25",
        "\ufeffX, Y, Z, DX, DY, DZ, Yaw\r\n\r\n1.5, -2, 3, 4, 5, 6, 0.25\r\n,,,,,,\r\n",
        "Frame 8\n\nx;y;z;dx;dy;dz;yaw\n1,5;-2;3;4;5;6;0,25\n",
        "x\ty\tz\tdx\tdy\tdz\tyaw\n1.5\t-2\t3\t4\t5\t6\t2.5e-1\n",
        'label,yaw,dz,dy,dx,z,y,x\n"car, parked",0.25,6,5,4,3,-2,"1.5"\n',
        f"label,{HEADER}#1,1.5,-2,3,4,5,6,0.25\n",
        f",{HEADER}0,1.5,-2,3,4,5,6,0.25\n",
    ],
)
def test_boxes_as_people_save_them(file, content):
    assert read_boxes(file("a.CSV", content)).boxes.tolist() == [[1.5, -2, 3, 4, 5, 6, 0.25]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("1,2,3,4,5,6,7\n", "no header"),
        (HEADER.replace("yaw", "yaw (deg)"), "no header"),
        ("X," + HEADER, "names the column 'x' twice"),
        (HEADER + "\n1,2,3,4,5,6\n", "line 3 has 6 values for 7 columns"),
        (HEADER + "1,2,nan,4,5,6,7\n", "line 2: z must be a finite number"),
        (HEADER + "1,5,2,3,4,5,6,7\n", "line 2 has 8 values for 7 columns"),
        (HEADER + '1,2,3,4,5,6,"7\n', "not valid CSV"),
    ],
)
def test_wrong_boxes(file, content, cause):
    with pytest.raises(ValueError, match=cause):
        read_boxes(file("a.csv", content))


# The camera looks along the lidar's x, from 0.3 m ahead of it, and R0_rect turns it upside down.
CALIBRATION = "P0: 1 0\nR0_rect: -1 0 0 0 -1 0 0 0 1\nTr_velo_to_cam: 0 1 0 0 0 0 1 0 1 0 0 -0.3\n"
LABELS = "Car 0.1 2 0 1 2 3 4 1.5 1.6 3.9 -2 1.7 10 0.25 0.9\nDontCare" + " -1" * 14 + "\n"


def test_kitti_labels(file):
    found = read_boxes(file("a.txt", LABELS), calibration=file("calib.txt", CALIBRATION))
    assert_allclose(found.boxes, [[10.3, 2, -0.95, 3.9, 1.6, 1.5, -0.25 - np.pi / 2]])
    assert (found.labels[0], found.scores[0], found.fields["occluded"][0]) == ("Car", 0.9, 2)
    assert len(read_boxes(file("a.txt", ""), calibration=file("calib.txt"))) == 0


@pytest.mark.parametrize(
    ("labels", "calibration", "cause"),
    [
        (LABELS, None, "need --calibration"),
        (LABELS[:20], CALIBRATION, "line 1 has 8 values"),
        (LABELS, CALIBRATION[:-9], "calib.txt: .* Tr_velo_to_cam of 12 numbers"),
        (LABELS, CALIBRATION.replace("-1", "0"), "not rotations"),
    ],
)
def test_wrong_kitti_labels(file, labels, calibration, cause):
    with pytest.raises(ValueError, match=cause):
        read_boxes(
            file("a.txt", labels), calibration=calibration and file("calib.txt", calibration)
        )


@pytest.mark.parametrize("seed", range(8))
def test_kitti_boxes_hold_their_corners_under_any_camera(file, seed):
    """The camera is turned about z, and for odd seeds upside down."""
    turn, flip = 0.06 + 0.8 * (seed // 2) if seed != 1 else 0, (-1) ** seed
    cos, sin = np.cos(turn), np.sin(turn)
    rotation = np.array([[flip * sin, -flip * cos, 0], [0, 0, -flip], [cos, sin, 0]])
    numbers = " ".join(map(str, np.column_stack([rotation, [1, 2, 3]]).ravel()))
    calibration = file("calib.txt", f"R_rect 1 0 0 0 1 0 0 0 1\nTr_velo_cam {numbers}")
    (box,) = read_boxes(file("a.txt", LABELS), calibration=calibration).boxes
    front = np.array([-2, 1.7 - 0.75, 10]) + 1.95 * np.array([np.cos(0.25), 0, -np.sin(0.25)])
    corners = pointbox.box_corners([box])[0] @ rotation.T + [1, 2, 3]
    assert_allclose(corners[[0, 3, 4, 7]].mean(axis=0), front)


@pytest.mark.parametrize(
    ("before", "after", "score", "fields"),
    [
        ("3 14 ", " 0.5", 0.5, {"frame": 3, "track": 14}),
        ("", " 0a1b", None, {"column16": "0a1b"}),
        ("", " 0.5 007", None, {"column16": 0.5, "column17": "007"}),
    ],
)
def test_further_kitti_columns(file, before, after, score, fields):
    text = f"{before}Car 0 0 0 1 2 3 4 1.5 1.6 3.9 -2 1.7 10 0.25{after}\n{before}DontCare -1\n"
    found = read_boxes(file("a.txt", text), calibration=file("calib.txt", CALIBRATION))
    assert (found.scores if score is None else found.scores.item()) == score
    assert {name: found.fields[name].item() for name in fields} == fields


def test_custom_labels_need_a_class_by_name(file):
    found = read_boxes(file("a.txt", "# format: [x y z dx ...]\n1 2 3 4 5 6 0.5 Car 0.9\n"))
    assert (found.boxes.tolist(), found.labels[0]) == ([[1, 2, 3, 4, 5, 6, 0.5]], "Car")
    for nothing in "", "\r\n", "# format: [x y z dx ...]\n":
        assert len(read_boxes(file("a.txt", nothing))) == 0
    with pytest.raises(ValueError, match="not UTF-8") as error:
        read_boxes(file("a.txt", "Car".encode("utf-16")))
    assert str(error.value).count("a.txt") == 1
    with pytest.raises(ValueError, match="seven numbers and a class's name"):
        read_boxes(file("a.txt", "1 2 3 4 5 6 0.5 1\n"))


@pytest.mark.parametrize("width", [9, 10])
def test_velocities_are_told_where_to_go(file, width):
    with pytest.raises(ValueError, match=r"velocities.*Boxes\(array\[:, :7\], fields="):
        write_boxes(file("a.csv"), np.full((2, width), 0.5))


def test_to_kitti_takes_a_calibrations_file(file):
    path = file("calib.txt", CALIBRATION)
    boxes = read_boxes(file("a.txt", LABELS), calibration=path)
    assert_allclose(pointbox.io.to_kitti(boxes, path)["location"], [[-2, 1.7, 10]])
