"""The Open3D drop-ins, against plain loops and Shapely. tests_clients/ compares with Open3D."""

from importlib import import_module

import neighbour_oracles
import numpy as np
import oracles
import pytest
import scenes
from backends import BACKENDS, fields
from numpy.testing import assert_allclose, assert_array_equal

from pointbox.compat import open3d

pytestmark = pytest.mark.adapters

NAMES = [name for name in ("torch", "cuda", "tensorflow", "tensorflow-graph") if name in BACKENDS]
everywhere = pytest.mark.parametrize("ops", NAMES, indirect=True)


def module(ops):
    return open3d if "torch" in ops.traits else import_module("pointbox.compat.open3d.tf")


def call(ops, name, *arguments):
    """A drop-in on NumPy arrays. Its results must be dense tensors beside its inputs."""
    tensors = [ops.array(a) if isinstance(a, np.ndarray) else a for a in arguments]
    with ops.context():
        result = ops.apply(getattr(module(ops), name), tensors, {})
    for tensor, given in zip(tensors, arguments, strict=True):
        assert not ops.owns(tensor) or ops.numpy(tensor).tobytes() == given.tobytes()
    arrays = [ops.numpy(tensor) for tensor in fields(result)]
    assert all(map(ops.owns, fields(result)))
    assert all(array.flags.c_contiguous for array in arrays)
    return type(result)(*arrays) if isinstance(result, tuple) else arrays[0]


def same(actual, expected, dtype):
    assert_array_equal(actual, np.asarray(expected, dtype), strict=True)


def floats(values):
    return np.array(values, np.float32)


def camera_points(points):
    return points[..., [0, 2, 1]] * floats([1, -1, 1])


def camera_boxes(boxes, sizes):
    """In a camera's frame, with y at the bottom, and these columns as sizes."""
    x, y, z, _, _, height, yaw = np.moveaxis(boxes, -1, 0)
    return np.stack([x, height / 2 - z, y, *(boxes[..., size] for size in sizes), -yaw], -1)


def clouds(size):
    return np.stack([scenes.scan(size, seed=seed) for seed in (0, 1)])


@everywhere
def test_roi_pool(ops):
    points, boxes = scenes.batch([scenes.street(600, 20, seed=seed) for seed in (0, 1)])
    features = scenes.features(2, 600, 5)
    result = call(
        ops, "roi_pool", camera_points(points), camera_boxes(boxes, (5, 4, 3)), features, 16
    )
    pooled, empty, _ = scenes.batch(list(map(oracles.pool, points, features, boxes, (16, 16))))
    pooled[..., :3] = camera_points(pooled)
    assert 0 < empty.sum() < empty.size
    assert result._fields == ("features" if "torch" in ops.traits else "feats", "flags")
    same(result[0], pooled, np.float32)
    same(result[1], empty, np.int32)


@everywhere
def test_roi_pool_holds_points_on_every_face_and_none_beyond(ops):
    length = np.nextafter(floats(32), floats(0))  # beyond Open3D's 10 m, and the last of its binade
    on = floats([[length / 2, -1, 0], [0, -1, 1.5], [0, -2, 0]])
    on = np.vstack([on, on[:2] * floats([-1, 1, -1]), floats([[0, 0, 0]])])
    beyond = np.nextafter(on, on * floats([2, 1, 2]))
    beyond[[2, 5], 1] = -2.000001, 1e-6
    boxes = floats([[0, 0, 0, 2, 3, length, 0], [0, 0, 0, 2, 0, 0, 0], [0, 0, 0, 2, -3, -4, 0]])
    points = np.vstack([beyond, on])[None]
    pooled, flags = call(ops, "roi_pool", points, boxes[None], points[..., :0], 6)
    same(pooled[0, 0], on, np.float32)
    same(flags, [[0, 1, 1]], np.int32)


@everywhere
def test_furthest_point_sampling(ops):
    points = clouds(300)
    points[1] = np.resize(points[1, :7], (300, 3))  # as `roi_pool` fills a box with few points
    expected = [
        oracles.sample(points[0], 40)[0],
        np.pad(oracles.sample(points[1, :7], 7)[0], (0, 33)),
    ]
    same(call(ops, "furthest_point_sampling", points, 40), expected, np.int32)


@pytest.mark.parametrize("ops", NAMES[:-1], indirect=True)
def test_sampling_takes_a_tensor_as_its_size_and_pads_with_zeros(ops):
    points = floats([[[0, 0, 0], [1, 0, 0], [9, 0, 0]]])
    same(call(ops, "furthest_point_sampling", points, np.array(5)), [[0, 2, 1, 0, 0]], np.int32)


@everywhere
def test_ball_query(ops):
    points = clouds(300)
    centres = points[:, ::10] + floats([0.9, 0, 0])
    expected = [
        neighbour_oracles.ball(*pair, 0.8, 4)[0] for pair in zip(points, centres, strict=True)
    ]
    assert np.min(expected) == -1
    same(call(ops, "ball_query", points, centres, 0.8, 4), np.maximum(expected, 0), np.int32)


@everywhere
@pytest.mark.parametrize("size", [2, 40])
def test_three_nn(ops, size):
    queries, points = clouds(100), clouds(size)
    result = call(ops, "three_nn", queries, points)
    indices, distances = scenes.batch(list(map(neighbour_oracles.nearest, points, queries, (3, 3))))
    assert result._fields == (
        ("dist", "idx") if "torch" in ops.traits else ("out_dist2", "out_idx")
    )
    same(np.sqrt(result[0]), distances, np.float32)
    same(result[1], np.maximum(indices, 0), np.int32)


def blending():
    """Features, indices, weights, the matrix that these two stand for, and an upstream gradient."""
    rng = np.random.default_rng(0)
    indices, weights = rng.integers(0, 9, (2, 20, 3), np.int32), rng.random((2, 20, 3), np.float32)
    matrix = (np.eye(9)[indices] * weights[..., None]).sum(2)
    return scenes.features(2, 5, 9), indices, weights, matrix, scenes.features(2, 5, 20)


@everywhere
def test_three_interpolate_and_its_grad(ops):
    features, indices, weights, matrix, upstream = blending()
    result = call(ops, "three_interpolate", features, indices, weights)
    assert_allclose(result, floats(features @ matrix.swapaxes(1, 2)), atol=1e-5, strict=True)
    result = call(ops, "three_interpolate_grad", upstream, indices, weights, 9)
    assert_allclose(result, floats(upstream @ matrix), atol=1e-5, strict=True)


@everywhere
def test_only_interpolated_features_get_a_gradient(ops):
    features, indices, weights, matrix, upstream = blending()
    indices, upstream = ops.array(indices), ops.array(upstream)
    points, boxes = clouds(9), floats([[[0, 99, 0, 200, 200, 200, 0]]] * 2)
    inputs = [*map(ops.array, (features, weights, points, boxes))]

    def forward(features, weights, points, boxes):
        pooled = module(ops).roi_pool(points, boxes, points, 4)[0]
        return module(ops).three_interpolate(features, indices, weights) + pooled[0, 0, 0, 3]

    if "torch" in ops.traits:
        forward(*[tensor.requires_grad_() for tensor in inputs]).backward(upstream)
        gradients = [tensor.grad for tensor in inputs]
    else:

        def backward(*inputs):
            with ops.tf.GradientTape() as tape:
                tape.watch(inputs)
                result = forward(*inputs)
            return tape.gradient(result, inputs, upstream)

        gradients = (ops.tf.function(backward, autograph=False) if ops.traced else backward)(
            *inputs
        )
    assert_allclose(ops.numpy(gradients[0]), ops.numpy(upstream) @ matrix, atol=1e-5)
    assert [*gradients[1:]] == [None] * 3


@everywhere
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_nms(ops, shape):
    boxes, scores = scenes.proposals(120)
    centres, halves = boxes[:, :2], boxes[:, 3:5] / 2
    corners = np.hstack([centres - halves, centres + halves, -boxes[:, 6:]])
    expected = oracles.suppress(boxes, scores, 0.6)
    same(call(ops, "nms", corners, scores.reshape(shape), 0.6), expected, np.int64)


@everywhere
def test_empty_input(ops):
    points, none = clouds(5), clouds(5)[:, :0]
    same(call(ops, "nms", floats([]).reshape(0, 5), floats([]), 0.5), [], np.int64)
    same(call(ops, "ball_query", none, points, 1.0, 2), np.zeros((2, 5, 2)), np.int32)
    pooled, flags = call(ops, "roi_pool", none, np.ones((2, 1, 7), np.float32), none, 4)
    same(pooled, np.zeros((2, 1, 4, 6)), np.float32)
    same(flags, [[1], [1]], np.int32)


@pytest.mark.parametrize("device", ["cpu", "cuda", "sycl"], ids=["host", "nvidia", "intel"])
def test_ious(device):
    boxes = scenes.proposals(60)[0]
    for kind, camera in (
        ("3d", camera_boxes(boxes, (3, 5, 4))),
        ("bev", camera_boxes(boxes, (3, 5, 4))[:, [0, 2, 3, 5, 6]]),
    ):
        camera.flags.writeable = False
        iou = getattr(open3d, f"iou_{kind}_{device}")
        expected = floats(oracles.overlap(kind, boxes[:25], boxes))
        assert_allclose(iou(camera[:25], camera), expected, atol=1e-5, strict=True)
        assert iou(camera[:0], camera).shape == (0, 60)
        with pytest.raises(ValueError, match=r"`boxes_b` must have shape \(N, [57]\), got \(60, 4"):
            iou(camera, camera[:, :4])


@pytest.mark.parametrize("ops", ["torch", "tensorflow"], indirect=True)
@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("roi_pool", [(1, 9, 3), (1, 2, 5), (1, 9, 4), 4], r"`boxes3d` .* \(B, M, 7\), got \(1, 2"),
        ("roi_pool", [(1, 9, 3), (1, 2, 7), (1, 4, 9), 4], "`pts_feature` .* rows as `xyz`, 9"),
        ("furthest_point_sampling", [(9, 3), 4], r"`points` must have shape \(B, N, 3\)"),
        ("three_nn", [(1, 9, 3), (1, 3, 9)], r"`data_pts` must have shape \(B, N, 3\)"),
        ("three_interpolate_grad", [(1, 2, 8), (1, 9, 3), (1, 9, 3), 4], "`idx` .* rows"),
        ("three_interpolate_grad", [(1, 2, 9), (1, 9, 3), (1, 8, 3), 4], "`weights` must have"),
        ("nms", [(9, 7), (9,), 0.5], r"`boxes` must have shape \(N, 5\), got \(9, 7\)"),
    ],
)
def test_wrong_shapes(ops, name, arguments, message):
    with pytest.raises(ValueError, match=message):
        call(ops, name, *[np.zeros(a, np.int32) if type(a) is tuple else a for a in arguments])


@pytest.mark.parametrize("ops", ["tensorflow"], indirect=True)
def test_only_the_tensorflow_forms_convert_arrays(ops):
    points = floats([[[0, 0, 0], [1, 0, 0]]])
    with pytest.raises(TypeError, match="`points` must be a PyTorch or TensorFlow tensor, got nd"):
        open3d.furthest_point_sampling(points, 2)
    picks = module(ops).furthest_point_sampling(points, 2, name="picks")
    same(picks.numpy(), [[0, 1]], np.int32)
