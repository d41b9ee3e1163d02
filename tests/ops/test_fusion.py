"""Box fusion, against Shapely's overlaps and a loop over the groups."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import FLOAT64, large, proposals, spoiled

import pointbox


def expected(boxes, scores, threshold, iou="bev", labels=None):
    keep = oracles.suppress(boxes[:, :7], scores, threshold, iou, labels)
    clash = oracles.overlap(iou, boxes[keep, :7], boxes[:, :7]) > threshold
    if labels is not None:
        clash &= labels[keep, None] == labels
    group, fused = clash.argmax(axis=0), []
    for row, kept in enumerate(boxes[keep].astype(float)):
        members = boxes[group == row].astype(float)
        members[:, 6] = kept[6] + np.arctan(np.tan(members[:, 6] - kept[6]))
        fused.append(np.average(members, axis=0, weights=scores[group == row]))
    return np.array(fused), scores[keep], keep, group


def assert_fused(got, wanted):
    assert_allclose(got.boxes, wanted[0], atol=2e-5)
    for array, other in zip(got[1:], wanted[1:], strict=True):
        assert_array_equal(array, other)


@pytest.mark.parametrize(
    ("size", "crowd", "threshold", "iou"),
    [(1, 5, 0.5, "bev"), (70, 20, 0.3, "3d"), large(700, 60, 0.1, "bev"), large(600, 4, 0.5, "3d")],
)
def test_groups_become_their_weighted_means(ops, size, crowd, threshold, iou):
    boxes, scores = proposals(size, crowd=crowd)
    rng = np.random.default_rng(0)
    boxes, labels = np.hstack([boxes, rng.random((size, 2), np.float32)]), rng.integers(0, 2, size)
    got = ops.fuse_boxes(boxes, scores, threshold, labels=labels, iou=iou)
    assert got.boxes.dtype == np.float32
    assert_fused(got, expected(boxes, scores, threshold, iou, labels))


def test_groups_across_chunks_and_after_a_sort(ops, monkeypatch):
    """On a GPU, small limits take 100 boxes down the paths of many thousands."""
    if "torch" in ops.traits and "tuned" in ops.traits:
        pytest.importorskip("triton")
        monkeypatch.setattr("pointbox._ops.suppression.gpu._WORDS", 2)
        monkeypatch.setattr("pointbox._ops.fusion.gpu._MOST_SEARCHED", 0)
    boxes, scores = proposals(100, crowd=3, seed=1)
    assert_fused(ops.fuse_boxes(boxes, scores, 0.4), expected(boxes, scores, 0.4))


@FLOAT64
def test_a_backward_box_does_not_skew_the_heading_and_map_coordinates_stay_exact(ops):
    boxes = np.array([[5e6, 0, 0, 4, 2, 2, 3.1], [5e6 + 0.004, 0, 0, 4, 2, 2, -3.1]] * 2)
    boxes[2:, 6] -= np.pi
    fused = ops.fuse_boxes(boxes, np.full(4, 0.5), 0.5)
    assert_allclose(fused.boxes, [[5e6 + 0.002, 0, 0, 4, 2, 2, np.pi]], rtol=0, atol=1e-9)


def test_boxes_that_are_alone_or_have_no_weight_stay_as_they_are(ops):
    boxes = spoiled(proposals(1)[0][0])
    fused = ops.fuse_boxes(boxes, np.ones(len(boxes), np.float32), 0.1, iou="3d")
    assert_array_equal(fused.boxes, boxes)
    assert_array_equal(fused.group, np.arange(len(boxes)))

    boxes = np.float32([[0.1 * step, 0, 0, 4, 2, 2, 0] for step in range(4)])
    for scores in ([0.5, 0, -1, np.nan], [0, 0, -1, np.nan]):
        fused = ops.fuse_boxes(boxes, np.float32(scores), 0.5)
        assert_array_equal(fused.boxes, boxes[:1])
        assert not fused.group.any()
    assert [a.shape for a in ops.fuse_boxes(boxes[:0], boxes[:0, 0], 0.5)] == [(0, 7), *[(0,)] * 3]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"boxes": np.ones((2, 3, 7))}, "one scene"),
        ({"scores": [1]}, "as many rows"),
        ({"labels": ["car"]}, "as many rows"),
        ({"iou_threshold": 50}, "from 0 to 1"),
    ],
)
def test_errors(wrong, message):
    with pytest.raises(ValueError, match=message):
        pointbox.fuse_boxes(
            **{"boxes": np.ones((2, 7)), "scores": [1, 1], "iou_threshold": 0.5} | wrong
        )
