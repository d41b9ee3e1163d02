"""RoI-aware pooling, against a loop over boxes and points."""

import numpy as np
import pytest
import voxel_oracles as oracles
from numpy.testing import assert_allclose, assert_array_equal
from scenes import LARGE, TUNED, large

import pointbox

both_reductions = pytest.mark.parametrize("reduce", ["max", "mean"])
CUBE = np.float32([[0, 0, 0, 2, 2, 2, 0]])


def scene(size, count, channels, seed=0, dtype=np.float32):
    """Overlapping boxes, and few distinct features, so that maxima tie."""
    rng = np.random.default_rng(seed)
    boxes = rng.random((count, 7)) * [1, 1, 1, 3, 2, 1, 7] + [0, 0, 0, 2, 2, 2, 0]
    arrays = rng.normal(0.5, 1, (size, 3)), rng.integers(-9, 3, (size, channels)), boxes
    return [array.astype(dtype) for array in arrays]


def expected(points, features, boxes, grid, reduce, max_points=None):
    members = oracles.box_cells(points, boxes, grid, max_points)
    pooled, weights = oracles.reduce_rows(features, members, reduce)
    return pooled.reshape(len(boxes), *grid, -1), weights


@both_reductions
@pytest.mark.parametrize(
    ("sizes", "grid", "max_points"),
    [((200, 1, 3), (3, 2, 1), 15), large((6000, 3, 17), (2, 3, 4), None)],
)
def test_pooling(ops, reduce, sizes, grid, max_points):
    scenes, lengths = [scene(*sizes, seed) for seed in range(2)], [sizes[0], 33]
    arrays = map(np.stack, zip(*scenes, strict=True))
    got = ops.roiaware_pool3d(*arrays, grid, reduce=reduce, max_points=max_points, lengths=lengths)
    assert got.dtype == np.float32
    for pooled, (points, features, boxes), length in zip(got, scenes, lengths, strict=True):
        wanted, _ = expected(points[:length], features, boxes, grid, reduce, max_points)
        assert_allclose(pooled, wanted, rtol=1e-6)


@both_reductions
@pytest.mark.needs("torch")
def test_gradients(ops, reduce):
    points, features, boxes = scene(60, 2, 17, dtype=np.float64)
    wanted, weights = expected(points[:50], features, boxes, (2, 2, 1), reduce, 4)
    leaf, upstream = ops.array(features).requires_grad_(), np.arange(8 * 17.0).reshape(8, 1, 17)
    options = {"reduce": reduce, "max_points": 4, "lengths": 50}
    with ops.context():
        got = pointbox.roiaware_pool3d(
            ops.array(points), leaf, ops.array(boxes), (2, 2, 1), **options
        )
        got.backward(ops.array(upstream.reshape(got.shape)))
    assert_allclose(ops.numpy(got), wanted)
    assert_allclose(ops.numpy(leaf.grad), (weights * upstream).sum(0))


@TUNED
@pytest.mark.needs("torch")
def test_small_queues_and_boxes_that_take_turns(ops, monkeypatch):
    pytest.importorskip("triton")
    for name, value in {"_CHUNK": 64, "_SCAN": 16, "_SHARES": 2, "_BOXES": 1}.items():
        monkeypatch.setattr(f"pointbox._ops.roiaware.gpu.{name}", value)
    given = scene(140, 2, 2)
    got = ops.roiaware_pool3d(*given, 2, reduce="mean")
    assert_allclose(got, expected(*given, (2, 2, 2), "mean")[0], rtol=1e-6)


def test_faces_and_values_that_are_not_finite(ops):
    points = np.float32([[0, 0, 1], [0, 0, -1], [1, 0, 0], [np.nan, 0, 0], [-0.5, 0, -0.5]] * 2)
    features = np.float32([[-3], [-np.inf], [9], [9], [1], [-4], [-np.inf], [9], [9], [np.nan]])
    boxes = np.float32([CUBE[0], [0, 0, 0, 2, 2, 0, 0], [0, 0, 0, np.inf, 2, 2, 0]])
    got = ops.roiaware_pool3d(points, features, boxes, (2, 1, 2))
    assert_array_equal(got.reshape(3, 4), [[np.nan, 0, -np.inf, -3], [0] * 4, [0] * 4])


@pytest.mark.parametrize(("size", "count", "channels"), [(0, 2, 3), (5, 0, 3), (5, 2, 0)])
@pytest.mark.adapters
def test_empty_input(ops, size, count, channels):
    got = ops.roiaware_pool3d(*scene(size, count, channels), 2, reduce="mean")
    assert_array_equal(got, np.zeros((count, 2, 2, 2, channels), np.float32), strict=True)


@LARGE
@pytest.mark.adapters
def test_a_grid_of_more_than_256_along_an_axis_and_half_features(ops):
    features = ops.array(np.full((5000, 1), 48.0), "float16")
    got = ops.roiaware_pool3d(np.zeros((5000, 3), "f4"), features, CUBE, (601, 1, 1), reduce="mean")
    assert (got.dtype, np.flatnonzero(got).tolist(), got.max()) == (np.float16, [300], 48)


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"grid": 0}, ValueError, "at least 1"),
        ({"grid": (2, 2)}, ValueError, "1 number or 3"),
        ({"grid": 2.0}, TypeError, "integer"),
        ({"grid": 300}, ValueError, "cells at most"),
        ({"reduce": "avg"}, ValueError, "'mean'"),
        ({"max_points": 0}, ValueError, "at least 1"),
        ({"features": np.ones((4, 2))}, ValueError, "as many rows"),
    ],
)
def test_errors(wrong, error, message):
    given = {"points": np.ones((3, 3)), "features": np.ones((3, 2)), "boxes": CUBE, "grid": 2}
    with pytest.raises(error, match=f"`{next(iter(wrong))}`.*{message}"):
        pointbox.roiaware_pool3d(**given | wrong)
