"""Ball query and nearest neighbours equal brute force, index for index."""

import neighbour_oracles as oracles
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import FLOAT64, LARGE, TUNED, large, scan
from test_sampling import KINDS, cloud_of


def tuned(*values):
    """A test's parameters that only real kernels are fast enough for."""
    return pytest.param(*values, marks=[LARGE, TUNED])


def check(ops, name, points, queries, *options, lengths=None, query_lengths=None, **more):
    """Compare a batch, or one cloud, with the oracle."""
    if points.ndim == 2:
        points, queries = points[None], queries[None]
    got = getattr(ops, name)(
        points, queries, *options, lengths=lengths, query_lengths=query_lengths, **more
    )
    assert got.indices.shape == (*queries.shape[:2], options[-1])
    for b, (cloud, centres) in enumerate(zip(points, queries.copy(), strict=True)):
        if lengths is not None:
            cloud = cloud[: max(lengths[b], 0)]
        if query_lengths is not None:
            centres[max(query_lengths[b], 0) :] = np.nan
        oracle = oracles.nearest if name == "knn" else oracles.ball
        indices, other = oracle(cloud, centres, *options, **more)
        assert_array_equal(got.indices[b], indices, f"cloud {b}")
        if name == "knn":
            assert_allclose(got.distances[b], other, 2 * np.finfo(points.dtype).eps)
            assert (got.distances[b].shape, got.distances.dtype) == (other.shape, other.dtype)
        else:
            assert_array_equal(got.count[b], other)


def check_both(ops, points, queries, radius, k, **lengths):
    check(ops, "knn", points, queries, k, **lengths)
    check(ops, "ball_query", points, queries, radius, k, **lengths)


def queries_for(points, count):
    """Some on points of the cloud, some beside them, two far away and two that are not finite."""
    rng = np.random.default_rng(count)
    queries = points[rng.integers(0, len(points), count)]
    queries[1::3] += rng.normal(0, 0.3, queries[1::3].shape).astype(points.dtype)
    queries[2::9, 0] += 0.5  # as far from one point of a grid as from the next
    queries[3:7] = [[1e3, 0, 0], [np.nan, 0, 0], [-3e9, 2e9, 1e9], [0, 0, np.inf]]
    return queries


# Points and queries: brute force serves the smallest, and tiles the largest.
SIZES = [(100, 12), large(3000, 70), tuned(20_000, 300)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "count"), SIZES)
def test_hard_clouds(ops, kind, size, count):
    points = cloud_of(kind, size, np.float32)
    check_both(ops, points, queries_for(points, count), 2.0, 5 if size == 100 else 16)


@FLOAT64
@pytest.mark.parametrize("kind", ["scan", "shuffled_grid", "some_overflow", "underflow"])
@pytest.mark.parametrize(("size", "count"), SIZES)
def test_float64(ops, kind, size, count):
    points = cloud_of(kind, size, np.float64)
    check_both(ops, points, queries_for(points, count), 0.3, 3)


@pytest.mark.parametrize("k", [1, 3, large(16), large(33), large(128), large(1024)])
@pytest.mark.parametrize(("size", "count"), SIZES)
@pytest.mark.parametrize("kind", ["scan", "grid"])
def test_numbers_of_neighbours(ops, kind, size, count, k):
    points = cloud_of(kind, size, np.float32)
    check_both(ops, points, queries_for(points, count), 3.0, k)


@pytest.mark.parametrize("size", [1, 2, 15, large(17), large(65)])
def test_more_neighbours_than_points(ops, size):
    check_both(ops, scan(size), queries_for(scan(size), 8), 1e3, size + 3)


@LARGE
@pytest.mark.parametrize(("radius", "k"), [(4.0, 2500), (1e3, 2500), (1e3, 3100)])
def test_a_ball_takes_any_number_of_neighbours(ops, radius, k):
    check(ops, "ball_query", scan(3000), queries_for(scan(3000), 70), radius, k)


@pytest.mark.parametrize(
    ("min_radius", "radius"),
    [
        (0, 0),
        (0, 1e-30),
        (0, 0.4),
        (0, 6),
        (0, 500),
        (0, 1e30),
        (0, 1e300),
        (0, np.inf),
        (0.4, 0.8),
        (1, 1),
        (3, 5),
        (30, 30.01),
        (60, np.inf),
    ],
)
@pytest.mark.parametrize(("size", "count"), SIZES)
@pytest.mark.parametrize("order", ["shuffled", large("outside_in")])
def test_radii(ops, order, size, count, min_radius, radius):
    points = scan(size)
    points[5::11], points[7] = points[size // 2], np.inf
    if order == "outside_in":  # as a lidar lists them: most queries find nothing at first
        points = points[np.argsort(-np.hypot(points[:, 0], points[:, 1]))]
    check(ops, "ball_query", points, queries_for(points, count), radius, 8, min_radius=min_radius)


@pytest.mark.parametrize("size", [200, large(3000), tuned(20_000)])
def test_squares_are_summed_in_order_and_unfused(ops, dtype, size):
    """The points lie on a sphere around the queries, so only rounding tells them apart."""
    points = np.random.default_rng(0).normal(size=(size, 3))
    points = (0.7 * points / np.linalg.norm(points, axis=1, keepdims=True)).astype(dtype)
    queries = np.zeros((2 + size // 100, 3), dtype)
    check_both(ops, points, queries, 0.7, 16)
    check(ops, "ball_query", points, queries, 9.0, 16, min_radius=0.7)


def test_the_edges_of_a_shell(ops):
    points = np.float32([[x, 0, 0] for x in (2, 1, 0.5, 0, 1.5)])
    got = ops.ball_query(points, points[3:4], 2, 4, min_radius=1)
    assert (got.indices.tolist(), got.count.tolist()) == ([[1, 3, 4, 1]], [3])


def test_a_point_too_far_to_measure_is_still_a_neighbour(ops):
    points = np.float32([[np.inf, 0, 0], [3e38, 0, 0], [2e38, 0, 0], [0, 2, 0]])
    got = ops.knn(points, np.zeros((1, 3), np.float32), 4)
    assert got.indices.tolist() == [[3, 1, 2, -1]]
    assert got.distances.tolist() == [[2, np.inf, np.inf, np.inf]]


@pytest.mark.parametrize("garbage", [np.nan, 0])
@pytest.mark.parametrize(("size", "count"), [(40, 8), *SIZES[1:]])
def test_lengths_are_clamped_and_hide_the_padding(ops, size, count, garbage):
    lengths = np.array([size + 9, size // 2 + 1, 2, 0, -3, size])
    query_lengths = np.array([count - 1, count + 9, count // 2, count, 1, -2])
    points = scan(6 * size).reshape(6, size, 3)
    queries = np.stack([queries_for(cloud, count) for cloud in points])
    points[np.arange(size) >= lengths[:, None]] = garbage
    check_both(ops, points, queries, 5.0, 3, lengths=lengths, query_lengths=query_lengths)


@FLOAT64
@pytest.mark.adapters
def test_lengths_beyond_32_bits(ops):
    huge, points = np.array([2**32 + 2, 5 - 2**32, 2**62]), scan(30).reshape(3, 10, 3)
    check_both(ops, points, points, 9.0, 3, lengths=huge, query_lengths=huge[::-1].copy())


@pytest.mark.parametrize("edge", [64, *(tuned(2**n) for n in range(7, 15))])
def test_sizes_around_block_edges(ops, edge):
    for size in (edge - 1, edge, edge + 1):
        points = scan(size, seed=size)
        points[-1] = 200  # the last point must be seen, and only once
        check_both(ops, points, points[-min(size // 8, 257) :], 1.0, 3)


@LARGE
@TUNED
@pytest.mark.parametrize(
    ("batch", "size", "count"), [(1, 300_000, 150), (2, 200, 5000), (70, 60, 9)]
)
def test_large_batches(ops, batch, size, count):
    points = scan(batch * size).reshape(batch, size, 3)
    check_both(ops, points, np.stack([queries_for(cloud, count) for cloud in points]), 0.5, 16)


@LARGE
@TUNED
@pytest.mark.parametrize("k", [1, 16, 100])
def test_one_query_says_little_of_the_next(ops, k):
    """Clumps of any width, piles of one point, and clouds of other scales and lengths."""
    rng = np.random.default_rng(k)
    widths = 10 ** rng.uniform(-4, 1, (4, 20, 1, 1)) * (rng.random((4, 20, 1, 1)) < 0.8)
    clumps = rng.normal(0, 5, (4, 20, 1, 3)) + widths * rng.normal(size=(4, 20, 300, 3))
    points = clumps.reshape(4, -1, 3) * np.reshape([1, 1e3, 1, 1e-3], (4, 1, 1))
    points = points[:, rng.permutation(6000)].astype(np.float32)
    queries = np.stack([queries_for(cloud, 200) for cloud in points])
    check_both(ops, points, queries, 0.5, k, lengths=np.array([6000, 6000, 0, 5000]))


@pytest.mark.parametrize(("size", "count"), [(0, 0), (0, 2), (5, 0)])
@pytest.mark.adapters
def test_no_points_or_no_queries(ops, size, count):
    check_both(ops, np.ones((size, 3), np.float32), np.ones((count, 3), np.float32), 1.0, 2)


@LARGE
def test_a_real_scan(ops, data):
    points = np.fromfile(data / "scans/kitti_000008_front.bin", np.float32).reshape(-1, 4)
    with np.load(data / "mmcv_outputs.npz") as mmcv:
        recorded = mmcv["ball_query_kitti_000008_front"].reshape(-1, 32)
    assert_array_equal(ops.ball_query(points, points[::16], 0.5, 32).indices, recorded)
    check(ops, "knn", points, points[::64], 16)


@LARGE
@TUNED
@pytest.mark.parametrize("k", [130, 257, 700, 5000])
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_large_balls_in_a_large_cloud(ops, k, order):
    points = scan(70_000)
    points = points[np.argsort(points[:, 0])] if order == "sorted" else points
    check(ops, "ball_query", points, points[::500], 2.5, k)
