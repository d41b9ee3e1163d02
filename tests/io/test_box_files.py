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


def test_custom_labels(file):
    found = read_boxes(file("a.txt", "# format: [x y z dx ...]\n1 2 3 4 5 6 0.5 Car 0.9\n"))
    assert (found.boxes.tolist(), found.labels[0]) == ([[1, 2, 3, 4, 5, 6, 0.5]], "Car")
    for nothing in "", "\r\n", "# format: [x y z dx ...]\n":
        assert len(read_boxes(file("a.txt", nothing))) == 0
    with pytest.raises(ValueError, match="not text") as error:
        read_boxes(file("a.txt", bytes(range(256))))
    assert str(error.value).count("a.txt") == 1


BOX = [1.5, -2, 3, 4, 5, 6, 0.25]
NAMES = ["x", "y", "z", "dx", "dy", "dz", "yaw"]
ROW = " ".join(map(str, BOX))


@pytest.mark.parametrize("further", [[0, 0], [0.5, 1], [0.5, 0.5], [2], [0.5, 0.5, 0.5]])
def test_numbers_that_could_be_several_things_need_names(file, further):
    array, names = np.array([BOX + further]), [*NAMES, *["vx", "vy", "vz"][: len(further)]]
    with pytest.raises(ValueError, match=r"velocities.*`columns=`.*`Boxes`"):
        write_boxes(file("a.csv"), array)
    np.savetxt(file("a.txt"), array)
    with pytest.raises(ValueError, match=r"velocities.*--columns"):
        read_boxes(file("a.txt"))
    write_boxes(file("a.csv"), array, columns=names)
    write_boxes(file("a.npy"), array, columns=names)
    np.save(file("b.npy"), array)
    for name, given in ("a.csv", None), ("a.npy", None), ("b.npy", names), ("a.txt", names):
        back = read_boxes(file(name), columns=given)
        assert (back.boxes.tolist(), back.scores, back.labels) == ([BOX], None, None)
        assert [column.item() for column in back.fields.values()] == further


def test_a_plain_array_reads_as_it_is_written(file):
    write_boxes(file("a.npy"), Boxes([BOX], [-7.5], [0]))
    assert np.load(file("a.npy")).tolist() == [[*BOX, -7.5, 0]]
    back = read_boxes(file("a.npy"))
    assert (back.scores.tolist(), back.labels.tolist()) == ([-7.5], [0])


@pytest.mark.parametrize(
    ("content", "score", "label"),
    [
        (f"{ROW} Car 0.75", 0.75, "Car"),
        (f"{ROW} 0.75 Car", 0.75, "Car"),
        (f"{ROW} 0.75", 0.75, None),
        (f"{ROW} Car 1", None, "Car"),
        (f"{ROW} Car 0.5 0.25", None, "Car"),
        (f"# format: [x y z dx dy dz heading_angle category_name]\n{ROW} Car", None, "Car"),
        (f"# format: [x y z dx dy dz heading_angle category_name]\n{ROW} Car 1.0", 1, "Car"),
        (f"center_x center_y center_z length width height heading type\n{ROW} 2", None, 2),
        ("cx,cy,cz,h,w,l,yaw,Class,Confidence\n1.5,-2,3,6,5,4,0.25,Car,0.75", 0.75, "Car"),
        *(
            (f"{ROW} {name} 0.75\r\n".encode(encoding), 0.75, name)
            for name, encoding in [("Fußgänger", "cp1252"), ("Пешеход", "cp1251"), ("é", "utf-16")]
        ),
    ],
)
def test_scores_and_classes_are_found(file, content, score, label):
    found = read_boxes(file("a.txt", content))
    assert found.boxes.tolist() == [BOX]
    assert [None if a is None else a.item() for a in (found.scores, found.labels)] == [score, label]


@pytest.mark.parametrize(
    ("content", "columns", "cause"),
    [
        (f"{ROW} 1 2", [*NAMES, "score"], "9 columns, and 8 are named"),
        (f"{ROW} 1", ["x", "y", "z", "label"], "must differ, and include x, y, z, dx"),
        (f"# x y z h w l ry class\n{ROW} Car", None, "Line 1 looks like one"),
    ],
)
def test_wrong_names(file, content, columns, cause):
    with pytest.raises(ValueError, match=cause):
        read_boxes(file("a.txt", content), columns=columns)


def test_records_go_into_the_operators():
    boxes, cloud = Boxes([BOX, BOX], [0.5, 0.9]), pointbox.io.Cloud([BOX[:3], [50, 0, 0]])
    assert pointbox.points_in_boxes(cloud, boxes).tolist() == [0, -1]
    assert pointbox.nms3d(boxes, boxes.scores, 0.5).tolist() == [1]
    assert pointbox.furthest_point_sample([cloud, cloud], 2).tolist() == [[0, 1]] * 2


def test_to_kitti_takes_a_calibrations_file(file):
    path = file("calib.txt", CALIBRATION)
    boxes = read_boxes(file("a.txt", LABELS), calibration=path)
    assert_allclose(pointbox.io.to_kitti(boxes, path)["location"], [[-2, 1.7, 10]])


def test_a_class_number_before_a_box_is_not_read_as_x(tmp_path):
    (path := tmp_path / "a.txt").write_text("2 10.5 2.5 -1.5 4.5 2.5 1.5 0.3\n")
    with pytest.raises(ValueError, match="looks like an ID"):
        read_boxes(path)


def test_classes_of_points_are_not_taken_for_boxes(file):
    np.save(file("a.npy"), np.arange(50) % 3)
    with pytest.raises(ValueError, match=r"50 integers and no boxes.*--protocol segmentation"):
        read_boxes(file("a.npy"))
