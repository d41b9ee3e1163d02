"""Points in boxes."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_array_equal
from scenes import LARGE, NON_FINITE, batch, large, spoiled, street

BOX = np.float32([1, 2, 3, 4, 2, 1, 0])


def check(ops, points, boxes):
    table = ops.points_in_boxes_all(points, boxes)
    assert_array_equal(table, oracles.inside(points, boxes), strict=True)
    assert table.view(np.uint8).max(initial=0) <= 1
    assert_array_equal(ops.points_in_boxes(points, boxes), oracles.first_box(points, boxes))
    return table


@pytest.mark.parametrize(
    ("size", "count"),
    [
        *[(1, 1), (31, 33), (64, 32), (257, 7), (129, 65)],
        *[large(1023, 129), large(4097, 256), large(20_000, 100), large(300, 2049)],
    ],
)
def test_streets(ops, dtype, size, count):
    check(ops, *street(size, count, dtype))


def test_far_from_the_origin(ops, dtype):
    assert check(ops, *street(300, 12, dtype, offset=10_000)).any()


def test_many_turns(ops, dtype):
    points, boxes = street(200, 12, dtype)
    boxes[:, 6] += 2 * np.pi * np.arange(-6, 6) * 3
    assert check(ops, points, boxes).any()


@pytest.mark.parametrize("margin", [0, 2.5, -0.25])
def test_lengths_and_a_margin(ops, margin):
    points, boxes = batch(street(100, 9, seed=seed, margin=margin) for seed in range(3))
    boxes[0, 0, 3], options = 0, {"lengths": np.array([105, 70, -1]), "margin": margin}
    wanted = np.stack([oracles.inside(*scene, margin) for scene in zip(points, boxes, strict=True)])
    wanted[1, 70:] = wanted[2] = False
    assert wanted.any()
    assert_array_equal(ops.points_in_boxes_all(points, boxes, **options), wanted)
    first = np.where(wanted.any(2), wanted.argmax(2), -1)
    assert_array_equal(ops.points_in_boxes(points, boxes, **options), first)


def test_batch(ops):
    scenes = [street(100, 9, seed=seed) for seed in range(3)]
    points, boxes = batch(scenes)
    assert_array_equal(ops.points_in_boxes(points, boxes), [oracles.first_box(*s) for s in scenes])
    assert_array_equal(ops.points_in_boxes_all(points, boxes), [oracles.inside(*s) for s in scenes])


def test_sides_are_open_and_top_and_bottom_closed(ops, dtype):
    box = dtype([[0, 0, 0, 4, 2, 1, 0]])
    faces = np.vstack([np.diag(box[0, 3:6] / 2), np.diag(box[0, 3:6] / -2)])
    within, beyond = np.nextafter(faces, 0), np.nextafter(faces, 2 * faces)
    held = check(ops, np.vstack([faces, within, beyond]), box).reshape(3, 6)
    assert held.tolist() == [[False, False, True] * 2, [True] * 6, [False] * 6]


def test_yaw_is_counter_clockwise_and_z_is_the_centre(ops):
    box = np.float32([[0, 0, 0, 6, 1, 2, np.pi / 4]])
    points = np.float32([[1, 1, 0], [1, -1, 0], [0, 0, -0.9], [0, 0, 1.1]])
    assert ops.points_in_boxes(points, box).tolist() == [0, -1, 0, -1]


def test_empty_and_non_finite_boxes_hold_nothing(ops, dtype):
    boxes = np.vstack([spoiled(BOX), BOX]).astype(dtype)
    table = check(ops, dtype([BOX[:3], BOX[:3] + 0.1]), boxes)
    assert table.sum(0).tolist() == [0] * (len(boxes) - 1) + [2]


def test_non_finite_points_are_in_no_box(ops, dtype):
    points = np.zeros((10, 3), dtype)
    points[range(9), np.repeat(range(3), 3)] = NON_FINITE * 3
    vast = np.finfo(dtype).max
    boxes = dtype([[0, 0, 0, vast, vast, vast, 0], [0, 0, 0, 1, 1, 1, 0.5]])
    assert check(ops, points, boxes).sum(1).tolist() == [0] * 9 + [2]


@LARGE
def test_boxes_of_very_different_sizes(ops):
    points, boxes = street(5000, 300)
    boxes[150], boxes[20, 0] = [0, 0, 0, 1e5, 1e5, 1e5, 1], 1e30
    boxes[40] = [*points[0], 1e-6, 1e-6, 1e-6, 2]
    assert check(ops, points, boxes)[0, 40]
