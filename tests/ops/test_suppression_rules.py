"""Suppression with a score threshold, with a threshold for each label, and by distance."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_array_equal
from scenes import LARGE, TUNED, batch, large, proposals

import pointbox

THRESHOLDS = (0.1, 0.7, 1.0, 0.4, 0.0, 0.3, 0.3, 0.5, 0.2)
RADII = (0.3, 4.0, 0.0, 1.0, np.inf, 2.0, 0.5, 0.1, 9.0)


def scene(size, dtype=np.float32, seed=0):
    labels = np.random.default_rng(seed).choice([0, 1, 1, 2, 4, 8], size)
    return *proposals(size, dtype, seed, crowd=15), labels


def by_circle(boxes, scores, radius):
    kept, centres = [], boxes[:, :2]
    for box in np.argsort(-scores, kind="stable"):
        with np.errstate(invalid="ignore"):
            squares = ((centres[kept] - centres[box]) ** 2).sum(1)
        if not (squares < boxes.dtype.type(radius) ** 2).any():
            kept.append(box)
    return np.array(kept, int)


def label_by_label(suppress, boxes, scores, labels, thresholds, least, **options):
    kept = []
    for label, threshold in enumerate(thresholds):
        if len(rows := np.flatnonzero((labels == label) & (scores > least))):
            kept += [*rows[suppress(boxes[rows], scores[rows], threshold, **options)]]
    return sorted(kept, key=lambda box: (-scores[box], box))


@pytest.mark.parametrize(("size", "iou"), [(40, "3d"), large(700, "bev"), large(700, "normal")])
def test_a_threshold_for_each_label(ops, size, iou):
    boxes, scores, labels = scene(size)
    got = ops.nms3d(boxes, scores, THRESHOLDS, iou=iou, labels=labels, score_threshold=0.2)
    wanted = label_by_label(oracles.suppress, boxes, scores, labels, THRESHOLDS, 0.2, iou=iou)
    assert len(wanted) < (scores > 0.2).sum()
    assert_array_equal(got, wanted)


def test_scores_at_the_threshold_and_nan_are_dropped(ops):
    boxes = np.float32([[9 * i, 0, 0, 4, 2, 2, 0] for i in range(5)])
    scores = np.float32([0.3, np.nan, 0.31, -np.inf, np.inf])
    assert ops.nms3d_normal(boxes, scores, 0.5, score_threshold=0.3).tolist() == [4, 2]
    assert ops.circle_nms(boxes, scores, 1, score_threshold=np.inf).tolist() == []
    assert ops.circle_nms(boxes, scores, 1).tolist() == [4, 2, 0, 3, 1]


@pytest.mark.parametrize("size", [40, large(0), large(700)])
def test_circles(ops, dtype, size):
    boxes, scores, _ = scene(size, dtype)
    boxes[::3, 2:] = np.resize([0, np.nan, -1], 5)  # only x and y count
    boxes[1::9, 0], boxes[2::9, 1] = np.nan, np.inf
    assert_array_equal(ops.circle_nms(boxes, scores, 0.4), by_circle(boxes, scores, 0.4))


@LARGE
@TUNED
def test_circles_across_chunks_and_far_away(ops):
    boxes, scores, labels = scene(4500)
    boxes[::50, 0] = 1e30
    got = ops.circle_nms(boxes, scores, RADII, labels=labels)
    with np.errstate(over="ignore"):
        assert_array_equal(got, label_by_label(by_circle, boxes, scores, labels, RADII, -1))


@LARGE
def test_a_box_at_the_radius_is_kept(ops):
    boxes = np.float32([[x, y, 0, 1, 1, 1, 0] for x, y in [(0, 0), (3, 4), (-3, -3.99)]])
    assert ops.circle_nms(boxes, np.float32([3, 2, 1]), 5).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "oracle", "thresholds"),
    [large("nms3d_padded", oracles.suppress, THRESHOLDS), ("circle_nms_padded", by_circle, RADII)],
)
def test_padded(ops, name, oracle, thresholds):
    boxes, scores, labels = batch(scene(30, seed=seed) for seed in range(2))
    options = {"labels": labels, "lengths": np.array([30, 9]), "score_threshold": 0.3}
    keep, count = getattr(ops, name)(boxes, scores, dict(enumerate(thresholds)), 10, **options)
    for b, length in enumerate(options["lengths"]):
        arrays = (array[b, :length] for array in (boxes, scores, labels))
        wanted = label_by_label(oracle, *arrays, thresholds, 0.3)[:10]
        assert (keep[b].tolist(), count[b]) == ([*wanted, *[-1] * 10][:10], len(wanted))


@pytest.mark.needs("torch")
def test_labels_in_a_tensor_that_have_no_threshold_suppress_nothing(ops):
    boxes, labels = np.ones((8, 7), "f"), np.repeat([-1, 0, 1, 2], 2)
    got = ops.nms3d(boxes, -np.arange(8, dtype="f"), {1: 0.5}, labels=labels)
    assert got.tolist() == [0, 1, 2, 3, 4, 6, 7]


def test_names():
    boxes, scores, labels = scene(60)
    names = np.array([*"zyxwvutsr"])
    each = dict(zip(names.tolist(), RADII, strict=True))
    got = pointbox.circle_nms(boxes, scores, each, labels=names[labels].tolist())
    assert_array_equal(got, label_by_label(by_circle, boxes, scores, labels, RADII, -1))


@pytest.mark.parametrize(
    ("threshold", "options", "message"),
    [
        ([0.5, 0.5], {}, "One for each label needs `labels`"),
        ([0.5, 0.5], {"labels": [0, 2]}, "no value for the label 2"),
        ({"car": 0.5}, {"labels": ["car", "bus"]}, "no value for the label 'bus'"),
        ({0: 0.5, 10**9: 0.5}, {"labels": [0, 0]}, "labels from 0 to 4,095"),
        ([0.5, 1.5], {"labels": [0, 1]}, "from 0 to 1, got 1.5"),
        (0.5, {"score_threshold": np.nan}, "`score_threshold` must be a number"),
    ],
)
def test_errors(threshold, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pointbox.nms3d(np.ones((2, 7)), [1, 2], threshold, **options)
