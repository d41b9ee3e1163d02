"""`box_corners` and `convert_boxes`, which run in the caller's own framework."""

import itertools
import math

import numpy as np
import pytest

import pointbox

# One car in each layout: 4 long, 2 wide and 1.5 high, 10 ahead and 3 to the left of the sensor,
# standing 1.75 below it, and heading 0.3 to the left of straight ahead.
CAR = {
    "pointbox": [10, 3, -1, 4, 2, 1.5, 0.3],
    "bottom_center": [10, 3, -1.75, 4, 2, 1.5, 0.3],
    "open3d_iou": [-3, 1.75, 10, 4, 1.5, 2, -0.3 - math.pi / 2],
    "open3d_roi": [-3, 1.75, 10, 1.5, 2, 4, -0.3 - math.pi / 2],
}
SIGNS = [(x, y, z) for z in (-1, 1) for x, y in ((1, 1), (-1, 1), (-1, -1), (1, -1))]


def random_boxes(*shape, columns=7):
    boxes = np.random.default_rng(0).uniform(-9, 9, (*shape, columns))
    boxes[..., 3:6] = abs(boxes[..., 3:6])
    return boxes


def corners_by_matrix(box):
    cos, sin = math.cos(box[6]), math.sin(box[6])
    rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    return [box[:3] + rotation @ (box[3:6] / 2 * signs) for signs in SIGNS]


def test_corners_come_in_order():
    boxes = random_boxes(2, 5, columns=9)
    expected = [[corners_by_matrix(box) for box in scene] for scene in boxes]
    np.testing.assert_allclose(pointbox.box_corners(boxes), expected, atol=1e-12)
    np.testing.assert_allclose(pointbox.box_corners(boxes[1]), expected[1], atol=1e-12)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(CAR, repeat=2)))
def test_conversion_keeps_the_box_and_further_columns(source, target):
    boxes = np.array([[*CAR[source], 7, 8]])
    converted = pointbox.convert_boxes(boxes, source, target)
    np.testing.assert_allclose(converted, [[*CAR[target], 7, 8]], atol=1e-12)
    assert not np.shares_memory(converted, boxes)


def test_camera_boxes_keep_their_corners():
    boxes = random_boxes(20)
    corners = pointbox.box_corners(pointbox.convert_boxes(boxes, "open3d_roi", "pointbox"))
    for (*base, height, width, length, angle), got in zip(boxes, corners, strict=True):
        cos, sin = math.cos(angle), math.sin(angle)
        about_y = np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
        local = [(x * length / 2, -(z + 1) * height / 2, y * width / 2) for x, y, z in SIGNS]
        x, y, z = (base + local @ about_y.T).T
        np.testing.assert_allclose(got, np.stack([z, -x, -y], axis=1), atol=1e-12)


def test_conversions_that_only_reorder_do_not_round():
    boxes = random_boxes(50).astype(np.float32)
    for layout in CAR:
        np.testing.assert_array_equal(pointbox.convert_boxes(boxes, layout, layout), boxes)
    reordered = pointbox.convert_boxes(boxes, "open3d_iou", "open3d_roi")
    np.testing.assert_array_equal(reordered, boxes[:, [0, 1, 2, 4, 5, 3, 6]])


@pytest.mark.parametrize("shape", [(3,), (2, 3), (0,), (2, 0), (0, 3)])
@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        *((narrow, "float32") for narrow in ("int16", "float16", "float32")),
        *((wide, "float64") for wide in ("int32", "float64")),
    ],
)
def test_shapes_and_types(shape, given, wanted):
    boxes = random_boxes(*shape).astype(given)
    boxes.flags.writeable = False
    corners = pointbox.box_corners(boxes)
    converted = pointbox.convert_boxes(boxes, "pointbox", "open3d_iou")
    assert (corners.shape, corners.dtype) == ((*shape, 8, 3), wanted)
    assert (converted.shape, converted.dtype) == ((*shape, 7), wanted)


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match=r"`boxes`.*\(2, 5\)"):
        pointbox.box_corners(np.zeros((2, 5)))
    with pytest.raises(ValueError, match=r"`source`.*'bottom_center'.*'kitti'"):
        pointbox.convert_boxes(np.zeros((2, 7)), "kitti", "pointbox")
    with pytest.raises(ValueError, match=r"`target`.*None"):
        pointbox.convert_boxes(np.zeros((2, 7)), "pointbox", None)


@pytest.mark.parametrize(
    "function",
    [pointbox.box_corners, lambda boxes: pointbox.convert_boxes(boxes, "open3d_roi", "pointbox")],
    ids=["corners", "convert"],
)
def test_torch_agrees_and_differentiates(function):
    torch = pytest.importorskip("torch")
    boxes = random_boxes(2, 3, columns=8)
    tensor = torch.tensor(boxes, requires_grad=True)
    np.testing.assert_allclose(function(tensor).detach(), function(boxes), atol=1e-12)
    assert torch.autograd.gradcheck(function, tensor)
