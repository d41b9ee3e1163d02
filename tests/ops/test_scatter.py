"""Reducing rows by index, against a loop over the result's rows."""

import numpy as np
import pytest
import voxel_oracles as oracles
from numpy.testing import assert_allclose, assert_array_equal
from scenes import LARGE, TUNED, large

import pointbox

every_reduction = pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])


def case(height, size, channels, seed=0, dtype=np.float32):
    """Few distinct values, so that extremes tie. Row 2 is crowded, and row 1 is empty."""
    rng = np.random.default_rng(seed)
    indices = np.where(rng.random(height) < 0.6, 2, rng.integers(-2, size + 2, height))
    indices[indices == 1] = 0
    return (rng.integers(-9, 9, (height, channels)) / 4).astype(dtype), indices


def expected(features, indices, size, reduce):
    members = [np.flatnonzero(indices == row) for row in range(size)]
    return oracles.reduce_rows(features, members, reduce)


@every_reduction
@pytest.mark.parametrize("sizes", [(130, 9, 3), large((700, 90, 17)), large((1500, 5, 130))])
def test_reductions(ops, reduce, sizes):
    (a, first), (b, second) = case(*sizes), case(*sizes, seed=1)
    got = ops.scatter_points(np.stack([a, b]), np.stack([first, second]), sizes[1], reduce=reduce)
    assert got.dtype == np.float32
    assert_allclose(got[0], expected(a, first, sizes[1], reduce)[0], rtol=1e-6)
    assert_allclose(got[1], expected(b, second, sizes[1], reduce)[0], rtol=1e-6)


@every_reduction
@pytest.mark.needs("torch")
def test_gradients(ops, reduce):
    features, indices = case(70, 6, 17, dtype=np.float64)
    leaf, upstream = ops.array(features).requires_grad_(), np.arange(102.0).reshape(6, 17)
    with ops.context():
        got = pointbox.scatter_points(leaf, ops.array(indices), 6, reduce=reduce)
        got.backward(ops.array(upstream))
    wanted, weights = expected(features, indices, 6, reduce)
    assert_allclose(ops.numpy(got), wanted)
    assert_allclose(ops.numpy(leaf.grad), (weights * upstream[:, None]).sum(0))


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_extremes_go_to_the_lowest_row_and_nan_wins(ops, reduce):
    features, indices = case(100, 4, 4)
    features[:, 1], features[:, 2], features[[50, 51, 90, 91], 3] = -np.inf, np.inf, np.nan
    got = ops.scatter_points(features, indices, 4, reduce=reduce, return_indices=True)
    wanted, weights = expected(features, indices, 4, reduce)
    assert_array_equal(got.reduced, wanted)
    assert_array_equal(got.indices, np.where(weights.any(1), weights.argmax(1), -1))


@pytest.mark.parametrize("reduce", ["sum", "max", "min"])
@pytest.mark.parametrize("kind", ["int32", "int64", "uint8", "uint32", "uint64", "bool"])
@pytest.mark.adapters
def test_integers_are_exact(ops, reduce, kind):
    if "64" in kind and "float64" not in ops.traits:
        kind = kind.replace("64", "16")
    rng, (_, indices) = np.random.default_rng(0), case(130, 5, 1)
    low, high = (0, 1) if kind == "bool" else (np.iinfo(kind).min, np.iinfo(kind).max)
    if reduce == "sum" and high > 2**16:
        low, high = low // 260, high // 260
    features = rng.integers(low, high, (130, 3), kind, endpoint=True)
    features[:, 1], features[:, 2] = low, high
    features[::2, 2] = high - 1
    function = {"sum": sum, "max": max, "min": min}[reduce]
    groups = [features[indices == row].T.tolist() for row in range(5)]
    got = ops.scatter_points(features, indices, 5, reduce=reduce)
    assert got.tolist() == [[function(column or [0]) for column in group] for group in groups]
    assert got.dtype == kind or reduce == "sum"


def test_the_first_voxel_stays_when_no_point_is_out_of_range(ops):
    points = np.float32([[2.5, 0, 0], [0.5, 0, 0], [2.25, 0, 0]])
    cells, _, voxel = ops.voxelize(points, 1, (0, 0, 0, 4, 4, 4), order="sorted")
    assert ops.scatter_points(points, voxel, len(cells), reduce="max")[:, 0].tolist() == [0.5, 2.5]


def test_rows_that_are_left_out_may_hold_anything(ops):
    features = np.float32([[np.nan], [1], [np.inf]])
    assert ops.scatter_points(features, [-1, 0, 1], 1).tolist() == [[1]]


@pytest.mark.parametrize(
    ("height", "size", "channels"), [(0, 0, 2), (0, 3, 2), (4, 0, 2), (4, 3, 0)]
)
@pytest.mark.adapters
def test_empty_input(ops, height, size, channels):
    features, indices = np.ones((height, channels), np.float32), np.zeros(height, int)
    got = ops.scatter_points(features, indices, size, reduce="max")
    assert_array_equal(got, np.zeros((size, channels), np.float32), strict=True)


@LARGE
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.adapters
def test_half_types_are_summed_wider(ops, half):
    features = ops.array(np.full((5000, 2), 48.0), half)
    got = ops.call("scatter_points", features, np.zeros(5000, int), 1, reduce="mean")
    assert (ops.dtype(got), ops.numpy(got).tolist()) == (half, [[48, 48]])


@LARGE
@TUNED
@pytest.mark.parametrize("rows", [1, 1000])
def test_a_million_rows_sum_alike_on_every_run_with_no_table_as_wide(ops, rows):
    features = np.random.default_rng(0).random((10**6, 2), np.float32) + 50
    indices = np.arange(10**6) // (10**6 // rows)
    first, again = (ops.scatter_points(features, indices, 10**6, reduce="mean") for _ in range(2))
    assert_array_equal(first, again)
    assert_allclose(first[:rows], features.reshape(rows, -1, 2).mean(1, float), rtol=1e-5)


@TUNED
@pytest.mark.needs("torch")
def test_grouping_by_radix_sort(ops, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr("pointbox._primitives.gpu.segments._MOST", 0)
    features, indices = case(50, 6, 2)
    assert_array_equal(
        ops.scatter_points(features, indices, 6), expected(features, indices, 6, "sum")[0]
    )


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"indices": [0, 1]}, ValueError, "as many rows"),
        ({"indices": [0.5] * 3}, TypeError, "integers"),
        ({"size": -1}, ValueError, "at least 0"),
        ({"size": 2**31}, ValueError, "rows in all"),
        ({"reduce": "avg"}, ValueError, "'mean'"),
        ({"return_indices": True}, ValueError, "'max' or 'min'"),
    ],
)
def test_errors(wrong, error, message):
    given = {"features": np.ones((3, 2)), "indices": [0, 1, 1], "size": 2}
    with pytest.raises(error, match=f"`{next(iter(wrong))}`.*{message}"):
        pointbox.scatter_points(**given | wrong)


@every_reduction
@pytest.mark.needs("torch", "large")
def test_second_derivatives(ops, reduce):
    leaf = ops.array(np.random.default_rng(0).normal(size=(6, 2))).requires_grad_()

    def energy(x):
        scattered = pointbox.scatter_points(x, [2, 0, 2, -1, 2, 0], 3, reduce=reduce)
        return scattered * pointbox.reduce_segments(x, [0, 2, 2, 6], reduce=reduce)

    with ops.context():
        assert ops.torch.autograd.gradgradcheck(energy, leaf)


@every_reduction
@pytest.mark.parametrize("edges", [[0, 3, 3, 70, 71], [2, 9, 5, 60], large([0, 1, 900, 1500]), [0]])
def test_segments(ops, reduce, edges):
    features, _ = case(max(edges[-1], 71), 1, 5)
    runs = np.searchsorted(np.maximum.accumulate(edges), np.arange(len(features)), "right") - 1
    if edges[0] or edges[-1] != len(features):  # only a device's arrays may leave rows out
        if "numpy" in ops.traits:
            with pytest.raises(ValueError, match="`offsets` must rise from 0"):
                ops.reduce_segments(features, edges, reduce=reduce)
            return
        edges = np.array(edges)
    got = ops.reduce_segments(features, edges, reduce=reduce)
    assert got.shape == (len(edges) - 1, 5)
    if len(got):
        assert_allclose(got, expected(features, runs, len(got), reduce)[0], rtol=1e-6)


def test_the_rows_of_a_segments_extremes_count_from_the_top(ops):
    features = np.float32([[1, 5], [1, 7], [4, 0], [3, 0]])
    got = ops.reduce_segments(features, [0, 2, 2, 4], reduce="min", return_indices=True)
    assert got.indices.tolist() == [[0, 0], [-1, -1], [3, 2]]


@pytest.mark.parametrize("sizes", [(70, 9, 3), large((1500, 5, 70)), large((9, 0, 2))])
def test_softmax(ops, dtype, sizes):
    features, indices = case(*sizes, dtype=dtype)
    features[indices == 2] += 1000
    wanted = np.zeros(features.shape)
    for group in range(sizes[1]):
        own = np.float64(features[indices == group])
        wanted[indices == group] = np.exp(own - np.logaddexp.reduce(own, 0))
    got = ops.scatter_softmax(np.stack([features] * 2), np.stack([indices] * 2), sizes[1])
    assert got.dtype == dtype
    assert_allclose(got, [wanted] * 2, rtol=1e-5)


@pytest.mark.needs("torch", "large")
def test_the_gradient_of_the_softmax(ops):
    leaf = ops.array(np.random.default_rng(0).normal(size=(5, 2))).requires_grad_()
    with ops.context():
        assert ops.torch.autograd.gradcheck(
            lambda x: pointbox.scatter_softmax(x, [2, 0, 2, -1, 2], 3), leaf
        )
