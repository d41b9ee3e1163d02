"""Grouping, pairs, neighbours by features and the Chamfer distance, beside plain NumPy."""

import neighbour_oracles as oracles
import numpy as np
import pytest
from backends import require
from numpy.testing import assert_allclose, assert_array_equal
from scenes import LARGE, features, large, scan
from test_neighbours import queries_for, tuned
from test_sampling import cloud_of

import pointbox


@pytest.mark.parametrize("kind", ["scan", *map(large, ["grid", "some_overflow", "underflow"])])
@pytest.mark.parametrize(("size", "count"), [(70, 8), tuned(5000, 70)])
@pytest.mark.parametrize("radius", [large(0), 3.0, large(np.inf)])
def test_pairs(ops, kind, size, count, radius):
    points = cloud_of(kind, size, np.float32)
    queries = queries_for(points, count)
    indices, found = oracles.ball(points, queries, radius, size)
    query, slot = np.nonzero(np.arange(size) < found[:, None])
    assert_array_equal(ops.radius_pairs(points, queries, radius), [query, indices[query, slot]])


@np.errstate(all="ignore")
def sums_of_gaps(rows, queries, norm=2):
    squared = np.zeros((len(queries), len(rows)), rows.dtype)
    for theirs, own in zip(rows.T, queries.T, strict=True):
        squared += abs(theirs - own[:, None]) ** norm
    squared[~np.isfinite(queries).all(1)] = squared[:, ~np.isfinite(rows).all(1)] = np.nan
    return squared


def nearest_rows(rows, queries, k, norm=2):
    squared = np.pad(sums_of_gaps(rows, queries, norm), [(0, 0), (0, k)], constant_values=np.nan)
    order = squared.argsort(1, "stable")[:, :k]
    gaps = np.take_along_axis(squared, order, 1) ** (1 / norm)
    return np.where(np.isnan(gaps), -1, order), np.where(np.isnan(gaps), np.inf, gaps)


@pytest.mark.parametrize(
    ("size", "count", "width", "k"),
    [(20, 6, 5, 3), large(9, 37, 1, 12), large(700, 70, 64, 20), large(1100, 9, 7, 1024)],
)
@pytest.mark.parametrize(("kind", "norm"), [("smooth", 2), large("tied", 2), ("tied", 1)])
def test_nearest_by_features(ops, dtype, kind, norm, size, count, width, k):
    values = np.random.default_rng(0).normal(size=(2, size + count, width)).astype(dtype)
    values = values.round() * 0.1 if kind == "tied" else values
    rows, queries = values[:, :size].copy(), values[:, size:].copy()
    rows[0, 1, -1], rows[0, 2, 0], queries[0, 1, -1] = np.inf, np.finfo(dtype).max, -np.inf
    lengths = {"lengths": np.array([size + 1, size - 3]), "query_lengths": np.array([count, 2])}
    got = ops.feature_knn(rows, queries, k, norm=norm, **lengths)
    rows[1, -3:] = queries[1, 2:] = np.nan
    for b in range(2):
        indices, distances = nearest_rows(rows[b], queries[b], k, norm)
        assert_array_equal(got.indices[b], indices)
        assert_allclose(got.distances[b], distances, 2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["knn", "feature_knn"])
@pytest.mark.parametrize("layout", [{}, {"offsets": [0, 1500], "query_offsets": [0, 4]}])
def test_more_neighbours_than_fit_in_a_gpus_registers(ops, name, layout):
    points, queries = scan(1500), scan(4, seed=1)
    got = getattr(ops, name)(points, queries, 1600, **layout)
    assert_array_equal(got.indices, nearest_rows(points, queries, 1600)[0])


def assert_lists(got, hits):
    """`got` is a `Ball` of the first flags in each row."""
    for indices, count, row in zip(*got, hits, strict=True):
        found = np.flatnonzero(row)[: len(indices)].tolist()
        assert count == len(found)
        assert indices.tolist() == found + (found[:1] or [-1]) * (len(indices) - count)


@pytest.mark.parametrize(
    ("size", "count", "width", "k"), [(20, 6, 5, 3), large(9, 37, 1, 12), large(700, 70, 9, 150)]
)
def test_balls_by_features(ops, dtype, size, count, width, k):
    values = np.random.default_rng(0).normal(size=(2, size + count, width)).round().astype(dtype)
    rows, queries = values[:, :size].copy(), values[:, size:].copy()
    rows[0, 1, -1], queries[0, 1, -1], radius = np.inf, np.nan, width // 2 + 1
    lengths = {"lengths": np.array([size + 1, size - 3]), "query_lengths": np.array([count, 2])}
    got = ops.feature_ball_query(rows, queries, radius, k, **lengths)
    edges = {"offsets": [0, 4, size], "query_offsets": [0, 2, count]}
    flat = ops.feature_ball_query(rows[0], queries[0], radius, k, **edges)
    rows[1, -3:] = queries[1, 2:] = np.nan
    hits = [sums_of_gaps(rows[b], queries[b]) < radius**2 for b in range(2)]
    for b in range(2):
        assert_lists([each[b] for each in got], hits[b])
    assert_lists(flat, hits[0] & ((np.arange(count) < 2)[:, None] == (np.arange(size) < 4)))


@pytest.mark.parametrize(("size", "count", "k"), [(40, 5, 3), large(0, 2, 1), large(900, 33, 140)])
def test_cylinders(ops, dtype, size, count, k):
    rng = np.random.default_rng(0)
    points, queries = (rng.uniform(-1, 1, (2, n, 3)).astype(dtype) for n in (size, count))
    rotations = np.linalg.qr(rng.normal(size=(2, count, 3, 3)))[0].astype(dtype)
    points[0, :1], queries[0, 1] = np.nan, np.nan
    lengths = np.array([size, size // 2])
    got = ops.cylinder_query(points, queries, rotations, 0.7, (-0.2, 0.9), k, lengths=lengths)
    for b, length in enumerate(lengths):
        x, y, z = np.einsum("qnc,qca->aqn", points[b, :length] - queries[b, :, None], rotations[b])
        assert_lists([each[b] for each in got], (np.hypot(y, z) < 0.7) & (x > -0.2) & (x < 0.9))


@pytest.mark.needs("torch")
@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize(("count", "width"), [(5, 3), large(300, 9)])
def test_distances_and_their_gradients(ops, norm, count, width):
    rng, torch = np.random.default_rng(0), ops.torch
    leaves = [ops.array(rng.normal(size=(2, n, width))).requires_grad_() for n in (7, count)]
    indices = ops.array(rng.integers(-1, 8, (2, count, 4)))
    upstream, cloud = ops.array(rng.normal(size=indices.shape)), ops.array(np.arange(2))
    gaps = leaves[0][cloud[:, None, None], indices % 7] - leaves[1][:, :, None]
    real = (indices >= 0) & (indices < 7)
    real[1, 3:] = False
    plain = gaps.abs().pow(norm).sum(3) * real
    with ops.context():
        got = pointbox.gather_distances(*leaves, indices, norm=norm, query_lengths=[count, 3])
        gradients = torch.autograd.grad(got, leaves, upstream)
    torch.testing.assert_close(got, plain)
    torch.testing.assert_close(gradients, torch.autograd.grad(plain, leaves, upstream))


def test_features_must_have_the_same_columns():
    with pytest.raises(ValueError, match=r"`queries` .* as many columns .* 4, got shape \(2, 5\)"):
        pointbox.feature_knn(features(3, 4), features(2, 5), 1)
    with pytest.raises(ValueError, match="`features` must have a column"):
        pointbox.feature_knn(features(3, 0), features(2, 0), 1)


def grouped(points, centres, indices, values, scale):
    valid = ((indices >= 0) & (indices < len(points)))[..., None]
    offsets = (oracles.gather(points[:, :3], indices) - centres[:, None, :3]) * scale
    return np.concatenate([np.where(valid, offsets, 0), oracles.gather(values, indices)], 2)


@pytest.mark.parametrize(
    ("size", "count", "k", "width"),
    [(9, 5, 3, 0), (9, 5, 3, 40), large(0, 2, 1, 2), large(50, 33, 7, 1), tuned(99, 500, 16, 131)],
)
@pytest.mark.parametrize("order", ["last", pytest.param("first", marks=pytest.mark.needs("views"))])
def test_groups(ops, order, size, count, k, width):
    points, centres, values = features(2, size, 4), features(2, count, 5), features(2, size, width)
    indices = np.random.default_rng(0).integers(-2, size + 2, (2, count, k))
    centres[0, 0, 0], indices[0, 0] = np.nan, -1
    given = values if order == "last" else ops.array(values.swapaxes(1, 2)).swapaxes(1, 2)
    got = ops.group_points(points, centres, indices, given if width else None, scale=0.3)
    for b in range(2):
        wanted = grouped(points[b], centres[b], indices[b], values[b], np.float32(0.3))
        assert_array_equal(got[b], wanted, strict=True)


@LARGE
@pytest.mark.parametrize("kind", ["float16", "bfloat16", "int16", "float64"])
@pytest.mark.adapters
def test_groups_are_float32_or_float64(ops, kind):
    points, values = features(4, 3), np.arange(8.0).reshape(4, 2)
    if kind == "float64" and "float64" not in ops.traits:
        kind = "float32"
    got = ops.group_points(points, points[:1], [[3, 1]], ops.array(values, kind))
    assert got.dtype == ("float64" if kind == "float64" else "float32")
    assert_array_equal(got[0, :, 3:], values[[3, 1]])


@pytest.mark.needs("torch")
@pytest.mark.parametrize("moving", [(0, 1, 2), (2,), large((1,))])
def test_the_gradients_of_groups(ops, moving):
    torch, arrays = ops.torch, [features(2, 9, 4), features(2, 5, 3), features(2, 9, 6)]
    leaves = [ops.array(a).requires_grad_(at in moving) for at, a in enumerate(arrays)]
    points, centres, values = leaves
    indices = ops.array(np.random.default_rng(0).integers(-1, 9, (2, 5, 3)))
    upstream, cloud = ops.array(features(2, 5, 3, 9)), ops.array(np.arange(2))[:, None, None]
    offsets = (points[cloud, indices, :3] - centres[:, :, None]) * 0.5
    plain = torch.cat([offsets, values[cloud, indices]], 3) * (indices >= 0)[..., None]
    leaves = [leaves[at] for at in moving]
    with ops.context():
        groups = pointbox.group_points(points, centres, indices, values, scale=0.5)
        got = torch.autograd.grad(groups, leaves, upstream)
    torch.testing.assert_close(got, torch.autograd.grad(plain, leaves, upstream))


def chamfer(a, b):
    """Takes NumPy arrays or tensors."""
    squared = ((a[:, None, :3] - b[:, :3]) ** 2).sum(2)
    least = np.amin if isinstance(a, np.ndarray) else require("torch").amin
    return least(squared, 1).mean() + least(squared, 0).mean()


@pytest.mark.parametrize(("size", "count"), [(6, 4), large(2500, 300)])
def test_chamfer_distance(ops, size, count):
    a, b = scan(4 * size).reshape(4, size, 3), scan(4 * count, seed=1).reshape(4, count, 3)
    a[1, 3:], b[3, 2, 1] = np.nan, np.inf
    lengths = {
        "lengths": np.array([size + 5, 3, 0, size]),
        "other_lengths": np.array([2, 9999, 3, 3]),
    }
    wanted = [chamfer(a[0], b[0, :2]), chamfer(a[1, :3], b[1]), 0, np.nan]
    assert_allclose(ops.chamfer_distance(a, b, **lengths), wanted, 1e-5)
    assert ops.chamfer_distance(a[0], b[0, :0]) == ops.chamfer_distance(a[0, :0], b[0]) == 0


@pytest.mark.needs("torch")
def test_the_gradients_of_the_chamfer_distance(ops):
    leaves = a, b = [
        ops.array(scan(2 * n, seed=n).reshape(2, n, 3)).requires_grad_() for n in (7, 4)
    ]
    with ops.context():
        first, second = pointbox.chamfer_distance(a, b, lengths=[7, 5])
        got = ops.torch.autograd.grad(first - 3 * second, leaves)
    wanted = ops.torch.autograd.grad(chamfer(a[0], b[0]) - 3 * chamfer(a[1, :5], b[1]), leaves)
    ops.torch.testing.assert_close(got, wanted)
