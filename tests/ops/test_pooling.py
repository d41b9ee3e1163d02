"""RoI point pooling and its gradient."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import FLOAT64, LARGE, NON_FINITE, TUNED, batch, features, large, spoiled, street

import pointbox

BOX = np.float32([1, 2, 3, 4, 2, 1, 0])


def check(ops, points, values, boxes, count, lengths=None, **options):
    """Compare a batch, or one scene, with the oracle."""
    if points.ndim == 2:
        points, values, boxes = points[None], values[None], boxes[None]
    got = ops.roipoint_pool3d(
        points, values, boxes, count, lengths=lengths, return_indices=True, **options
    )
    assert got.pooled.dtype == points.dtype
    slack = 50 * np.finfo(points.dtype).eps if options.get("canonical") else 0
    for b in range(len(points)):
        rows = slice(None if lengths is None else max(lengths[b], 0))
        pooled, empty, indices = oracles.pool(
            points[b, rows], values[b, rows], boxes[b], count, **options
        )
        assert_array_equal(got.indices[b], indices)
        assert_array_equal(got.empty[b], empty, strict=True)
        assert_allclose(got.pooled[b, ..., :3], pooled[..., :3], rtol=0, atol=slack)
        assert_array_equal(got.pooled[b, ..., 3:], pooled[..., 3:])
    return got


@pytest.mark.parametrize("canonical", [False, True])
@pytest.mark.parametrize(
    ("size", "boxes", "count", "width"),
    [(300, 6, 16, 2), large(5000, 70, 128, 13), large(16_384, 33, 512, 130)],
)
def test_streets(ops, dtype, size, boxes, count, width, canonical):
    points, boxes = street(size, boxes, dtype)
    values = features(size, width, dtype=dtype)
    got = check(ops, points, values, boxes, count, canonical=canonical)
    assert 0 < got.empty.sum() < len(boxes)


@pytest.mark.parametrize("width", [0, 1, 5, 29, 30, 61, 125, 126, large(300), 1100])
def test_feature_widths(ops, width):
    points, boxes = street(60, 4)
    check(ops, points, features(60, width), boxes, 7)


@pytest.mark.parametrize("count", [1, 2, 31, 32, 33, 129, 1025, large(5000)])
def test_boxes_with_about_as_many_points_as_samples(ops, count):
    """The boxes hold 1, count - 1, count, count + 1 and all points of a shuffled line."""
    size = 2 * count + 3
    points = np.float32(np.random.default_rng(0).permutation(size)[:, None] * [1, 0, 0])
    held = (1, count - 1, count, count + 1, size)
    boxes = np.float32([[0, 0, 0, 2 * number - 1, 1, 1, 0] for number in held])
    check(ops, points, features(size, 1), boxes, count)


@pytest.mark.parametrize("edge", [2**n if n < 12 else large(2**n) for n in range(5, 15)])
def test_the_last_point_is_found(ops, edge):
    for size in (edge - 1, edge, edge + 1):
        points = np.full((size, 3), 50, np.float32)
        points[[size // 2, -1]] = BOX[:3]
        got = ops.roipoint_pool3d(points, None, BOX[None], 3, return_indices=True)
        assert got.indices.tolist() == [[size // 2, size - 1, size // 2]]


def test_defaults(ops):
    points, boxes = street(100, 4)
    got = ops.roipoint_pool3d(points, None, boxes)
    assert got._fields == ("pooled", "empty")
    assert_array_equal(got.pooled, oracles.pool(points, points[:, :0], boxes, 512)[0])


@pytest.mark.parametrize("margin", [0.3, 2, -0.2, -5.0])
def test_margin(ops, dtype, margin):
    points, boxes = street(200, 5, dtype, margin=margin)
    check(ops, points, features(200, 1, dtype=dtype), boxes, 64, margin=margin, canonical=True)


@pytest.mark.parametrize("margin", [0.0, 0.25, 0.1])
def test_sides_are_open_and_top_and_bottom_closed(ops, dtype, margin):
    """Rounded to the geometry's type, these margins move the faces of a speck to themselves."""
    side = 1e-30 if margin else 2
    box = dtype([[0, 0, 0, side, side, side, 0]])
    faces = dtype(np.vstack([np.eye(3), -np.eye(3)]) * (margin or 1))
    points = np.vstack([faces, np.nextafter(faces, 2 * faces), np.nextafter(faces, 0)])
    got = ops.roipoint_pool3d(points, None, box, 9, margin=margin, return_indices=True)
    assert got.indices.tolist() == [[2, 5, 12, 13, 14, 15, 16, 17, 2]]


def test_canonical_frame(ops):
    box = np.float32([[10, 20, 1, 6, 2, 2, np.pi / 2]])
    got = ops.roipoint_pool3d(np.float32([[9.5, 22, 1.25]]), None, box, 1, canonical=True)
    assert_allclose(got.pooled, [[[2, 0.5, 0.25]]], atol=1e-6)


def test_far_from_the_origin(ops, dtype):
    points, boxes = street(200, 5, dtype, offset=10_000)
    check(ops, points, features(200, 1, dtype=dtype), boxes, 16, canonical=True)


@pytest.mark.parametrize("garbage", [None, np.nan, large(np.inf)])
@pytest.mark.parametrize("size", [60, large(5000)])
def test_lengths_are_clamped_and_hide_the_padding(ops, size, garbage):
    lengths = np.array([size, size // 2 + 1, 0, -3, size + 9])
    points, boxes = batch(street(size, 2, seed=seed) for seed in range(5))
    values = features(5, size, 2)
    if garbage is not None:  # otherwise the padding lies in the boxes
        padding = np.arange(size) >= lengths[:, None]
        points[padding] = values[padding] = garbage
    check(ops, points, values, boxes, size // 2, lengths)


@FLOAT64
@pytest.mark.adapters
def test_lengths_beyond_32_bits(ops):
    points, boxes = batch([street(30, 1)] * 2)
    check(ops, points, features(2, 30, 1), boxes, 8, np.array([2**32 + 1, 20 - 2**32]))


@pytest.mark.parametrize(("margin", "canonical"), [(0.0, False), (5.0, True)])
def test_empty_and_non_finite_boxes_give_zeros(ops, margin, canonical):
    boxes, points = np.vstack([spoiled(BOX), BOX]), np.float32([BOX[:3], BOX[:3] + 0.1])
    got = check(ops, points, features(2, 1), boxes, 2, margin=margin, canonical=canonical)
    assert got.empty[0].tolist() == [True] * (len(boxes) - 1) + [False]


@pytest.mark.parametrize("canonical", [False, True])
def test_non_finite_points_stay_out_and_non_finite_features_are_copied(ops, canonical):
    points = np.tile(BOX[:3], (12, 1))
    points[range(9), np.repeat(range(3), 3)] = NON_FINITE * 3
    values = np.float32(NON_FINITE * 4)[:, None]
    got = check(ops, points, values, np.stack([BOX, BOX + 20]), 4, canonical=canonical)
    assert got.indices.tolist() == [[[9, 10, 11, 9], [-1] * 4]]


@pytest.mark.parametrize(
    ("of_points", "of_features", "promoted"),
    [
        ("float16", "float16", "float16"),
        ("bfloat16", "bfloat16", "bfloat16"),
        ("float32", "float16", "float32"),
        ("bfloat16", "float16", "float32"),
        ("int16", "uint8", "float32"),
        pytest.param("float32", "float64", "float64", marks=FLOAT64),
        pytest.param("float64", "bfloat16", "float64", marks=FLOAT64),
    ],
)
@pytest.mark.parametrize("canonical", [False, True])
@pytest.mark.parametrize(  # Triton's interpreter cannot round float64 to bfloat16
    "of_boxes", ["float32", pytest.param("float64", marks=[FLOAT64, LARGE])]
)
@pytest.mark.adapters
def test_pooled_has_the_promoted_type(ops, of_points, of_features, promoted, of_boxes, canonical):
    points, boxes = street(60, 4, of_boxes)
    points, values = ops.array(points, of_points), ops.array(abs(features(60, 3)) * 9, of_features)
    got = ops.call("roipoint_pool3d", points, values, boxes, 8, canonical=canonical).pooled
    assert ops.dtype(got) == promoted
    pooled = oracles.pool(ops.numpy(points), ops.numpy(values), boxes, 8, canonical=canonical)[0]
    assert_array_equal(ops.numpy(got)[..., 3:], pooled[..., 3:])
    step = {"float16": 2**-10, "bfloat16": 2**-7}.get(promoted, 0)
    assert_allclose(ops.numpy(got), pooled, rtol=step * canonical, atol=1e-5 * canonical)


@FLOAT64
@pytest.mark.needs("tuned")
@pytest.mark.parametrize(("canonical", "promoted"), [(False, "float64"), (True, "float32")])
def test_long_integer_points_keep_their_digits(ops, canonical, promoted):
    point, box = np.int32([[2**30 + 1, 0, 0]]), np.int32([[2**30, 0, 0, 4, 4, 4, 0]])
    got = ops.roipoint_pool3d(point, np.uint8([[7]]), box, 1, canonical=canonical).pooled
    assert got.dtype == promoted
    assert got.tolist() == [[[1 if canonical else 2**30 + 1, 0, 0, 7]]]


def expected_gradients(points, values, boxes, upstream, canonical):
    of_points, of_values = np.zeros(points.shape), np.zeros(values.shape)
    indices = oracles.pool(points, values, boxes, upstream.shape[1])[2]
    for box, chosen, rows in zip(boxes, indices, upstream.astype(float), strict=True):
        if chosen[0] >= 0:
            turned = (rows[:, 0] + 1j * rows[:, 1]) * np.exp(1j * float(box[6]) * canonical)
            np.add.at(of_points[:, :3], chosen, np.stack([turned.real, turned.imag, rows[:, 2]], 1))
            np.add.at(of_values, chosen, rows[:, 3:])
    return of_points, of_values


@pytest.mark.needs("torch")
class TestGradient:
    @pytest.mark.parametrize("canonical", [False, True])
    @pytest.mark.parametrize(
        ("size", "count", "samples", "width"), [(50, 5, 12, 2), large(3000, 40, 200, 131)]
    )
    def test_sums_each_points_rows(self, ops, dtype, size, count, samples, width, canonical):
        points, boxes = batch(street(size, count, dtype, seed) for seed in range(2))
        points = np.concatenate([points, features(2, size, 1, dtype=dtype)], 2)
        boxes[:, 1, 6] = np.nan
        values = features(2, size, width, dtype=dtype)
        upstream = features(2, count, samples, 3 + width, dtype=dtype)
        upstream[:, [1, 3]] = np.nan  # these boxes are empty, so this must reach no point
        leaves = [ops.array(array).requires_grad_() for array in (points, values, boxes)]
        with ops.context():
            got = pointbox.roipoint_pool3d(*leaves, samples, canonical=canonical)
            got.pooled.backward(ops.array(upstream))
        assert not got.empty.requires_grad
        assert leaves[2].grad is None
        slack = 1000 * np.finfo(dtype).eps
        for b in range(2):
            wanted = expected_gradients(points[b], values[b], boxes[b], upstream[b], canonical)
            for leaf, gradient in zip(leaves[:2], wanted, strict=True):
                assert_allclose(ops.numpy(leaf.grad[b]), gradient, rtol=slack, atol=slack)

    @pytest.mark.parametrize("canonical", [False, True])
    def test_agrees_with_finite_differences(self, ops, canonical):
        points, boxes = street(20, 4, float, margin=0.5)
        leaves = [ops.array(a).requires_grad_() for a in (points, features(20, 2, dtype=float))]
        options = {"canonical": canonical, "margin": 0.5, "lengths": 17}

        def pooled(points, values):
            return pointbox.roipoint_pool3d(points, values, ops.array(boxes), 5, **options).pooled

        with ops.context():
            assert ops.torch.autograd.gradcheck(
                pooled, leaves, fast_mode=True, nondet_tol=1e-12, check_batched_grad=False
            )

    @pytest.mark.parametrize("half", ["float16", "bfloat16"])
    @pytest.mark.parametrize("samples", [16, large(3000)])
    def test_half_types_are_summed_in_float32(self, ops, half, samples):
        """A running sum of ones would stall at 256 in bfloat16, and at 2,048 in float16."""
        points = ops.array(np.float32([[9, 9, 9], BOX[:3]]), half).requires_grad_()
        values = ops.array(features(2, 2), half).requires_grad_()
        with ops.context():
            pooled, _ = pointbox.roipoint_pool3d(points, values, ops.array(BOX[None]), samples)
            pooled.sum().backward()  # its upstream has strides of 0
        for leaf in (points, values):
            assert_allclose(ops.numpy(leaf.grad).T - [0, samples], 0, atol=samples / 256)

    def test_without_features(self, ops):
        points = ops.array(np.float32([[9, 9, 9], BOX[:3]])).requires_grad_()
        with ops.context():
            pointbox.roipoint_pool3d(points, None, ops.array(BOX[None]), 4)[0].sum().backward()
        assert points.grad.tolist() == [[0, 0, 0], [4, 4, 4]]

    @pytest.mark.parametrize(("size", "count"), [(0, 2), (3, 0)])
    def test_without_points_or_boxes(self, ops, size, count):
        values = ops.array(features(size, 2)).requires_grad_()
        points, boxes = ops.array(features(size, 3)), ops.array(np.tile(BOX, (count, 1)))
        with ops.context():
            pointbox.roipoint_pool3d(points, values, boxes, 4).pooled.sum().backward()
        assert values.grad.tolist() == [[0, 0]] * size


@LARGE
def test_many_boxes(ops):
    points, boxes = batch(street(400, 1100, seed=seed) for seed in range(2))
    check(ops, points, features(2, 400, 1), boxes, 4)


@LARGE
@TUNED
@pytest.mark.parametrize("samples", [3, 200])
def test_many_boxes_give_what_a_few_at_a_time_do(ops, samples):
    """Many boxes are found through tiles. Some here are huge, empty or not finite."""
    points, boxes = street(4000, 100)
    shifts = np.float32([[256 * (i % 4), 256 * (i // 4), 0] for i in range(11)])
    points = (points[None, :, :3] + shifts[:, None]).reshape(-1, 3)
    boxes = (boxes[None] + np.pad(shifts, [(0, 0), (0, 4)])[:, None]).reshape(-1, 7)
    boxes[0, 3:6], boxes[1, 3], boxes[2, 0], points[5] = 900, 0, np.nan, np.inf
    points, boxes = np.stack([points, points[::-1], points] * 2), np.stack([boxes] * 6)
    options = {"lengths": [44_000, 30_001, 0] * 2, "margin": 0.2, "return_indices": True}
    got = ops.roipoint_pool3d(points, None, boxes, samples, **options)
    parts = [
        ops.roipoint_pool3d(points, None, part, samples, **options)
        for part in np.split(boxes, 11, axis=1)
    ]
    for whole, pieces in zip(got, zip(*parts, strict=True), strict=True):
        assert_array_equal(whole, np.concatenate(pieces, axis=1))
