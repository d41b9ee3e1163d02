"""A flat batch gives what its clouds give one by one, with indices counted from the top."""

import tracemalloc

import neighbour_oracles
import numpy as np
import oracles
import pytest
from backends import BACKENDS
from numpy.testing import assert_allclose, assert_array_equal
from scenes import FLOAT64, LARGE, TUNED, features, large, scan

import pointbox

BATCHES = [
    ([33, 0, 2, 70, 5], [3, 2, 4, 0, 1]),
    large([64, 64, 64], [8, 8, 8]),
    large([0, 2100, 40, 1500, 1, 0, 1025], [1, 90, 0, 70, 3, 0, 60]),
]
LARGER = [([9000, 31, 0, 20_000, 4097], [90, 5, 1, 200, 64]), ([70] * 2000 + [9000], [1] * 2001)]
BATCHES += [pytest.param(*sizes, marks=[LARGE, TUNED]) for sizes in LARGER]


def stack(sizes, dtype=np.float32):
    """Clouds that overlap, so that a search which strays finds something."""
    points = scan(sum(sizes) + 1, dtype)[1:]
    points[7::19, 1] = np.nan
    return points, np.cumsum([0, *sizes])


def expected(oracle, points, queries, edges, query_edges, *options):
    indices, other = oracle(points[:0], queries, *options)
    indices, other = indices.copy(), other.copy()
    for b in range(len(edges) - 1):
        rows = slice(*query_edges[b : b + 2])
        found, other[rows] = oracle(points[edges[b] : edges[b + 1]], queries[rows], *options)
        indices[rows] = np.where(found < 0, -1, found + edges[b])
    return indices, other


def check_searches(ops, points, queries, edges, query_edges, k=4, given=None):
    layout = given or {"offsets": edges, "query_offsets": query_edges}
    clouds = (points, queries, edges, query_edges)
    wanted = expected(neighbour_oracles.nearest, *clouds, k)
    for got in (
        ops.knn(points, queries, k, **layout),
        ops.feature_knn(points, queries, k, **layout),
    ):
        assert_array_equal(got.indices, wanted[0])
        assert_allclose(got.distances, wanted[1], 1e-6)
    got = ops.ball_query(points, queries, 9.0, k, **layout)
    assert_array_equal(
        got.indices, (wanted := expected(neighbour_oracles.ball, *clouds, 9.0, k))[0]
    )
    assert_array_equal(got.count, wanted[1])
    indices, count = expected(
        neighbour_oracles.ball, *clouds, 9.0, max(np.diff(edges), default=0) + 1
    )
    query, slot = np.nonzero(np.arange(indices.shape[1]) < count[:, None])
    if "sized" in ops.traits or len(points):
        assert_array_equal(
            ops.radius_pairs(points, queries, 9.0, **layout), [query, indices[query, slot]]
        )


def check_sampling(ops, points, edges, counts, start, offsets=None):
    offsets = edges if offsets is None else offsets
    got = ops.furthest_point_sample(
        points, counts, offsets=offsets, start=start, return_distances=True
    )
    each, starts = (np.broadcast_to(v, len(edges) - 1).tolist() for v in (counts, start))
    assert got.indices.shape == ((sum(each),) if np.ndim(counts) else (len(each), counts))
    parts = (np.split(array.ravel(), np.cumsum(each)[:-1]) for array in got)
    for b, (indices, distances) in enumerate(zip(*parts, strict=True)):
        picks, gaps = oracles.sample(points[edges[b] : edges[b + 1]], each[b], starts[b])
        assert_array_equal(indices, np.where(picks < 0, -1, picks + edges[b]), f"cloud {b}")
        assert_allclose(distances, gaps, 1e-6)


@pytest.mark.parametrize(("sizes", "counts"), BATCHES)
def test_searches(ops, sizes, counts):
    (points, edges), (queries, query_edges) = stack(sizes), stack(counts)
    check_searches(ops, points, queries, edges, query_edges)


@pytest.mark.parametrize(("sizes", "counts"), BATCHES)
def test_sampling(ops, sizes, counts):
    points, edges = stack(sizes)
    check_sampling(ops, points, edges, 4, 1)
    check_sampling(ops, points, edges, counts, np.arange(len(sizes)) * 7 - 1)


@FLOAT64
@LARGE
def test_float64(ops):
    points, edges = stack([9000, 50, 3000], np.float64)
    check_sampling(ops, points, edges, [60, 9, 30], 0)
    check_searches(ops, points, points[::150], edges, np.array([0, 40, 45, 81]))


@pytest.mark.parametrize(("edges", "count"), [([0], 0), ([0, 0], 0), ([0, 0, 0], 2), ([0, 5], 0)])
@pytest.mark.adapters
def test_nothing(ops, edges, count):
    points, queries = np.ones((edges[-1], 3), np.float32), np.ones((count, 3), np.float32)
    check_searches(ops, points, queries, edges, [0] * (len(edges) - 1) + [count])
    got = ops.furthest_point_sample(points[:0], 2, offsets=[0] * len(edges))
    assert got.tolist() == [[-1, -1]] * (len(edges) - 1)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("size", [40, large(9000)])
@pytest.mark.adapters
def test_offsets_in_arrays_are_clamped_and_made_to_rise(ops, size):
    points, queries = scan(size), scan(9, seed=1)
    given = {"offsets": np.array([3, 20, 10, 2**40]), "query_offsets": np.array([-5, 3, 5, 7])}
    check_searches(ops, points, queries, [3, 20, 20, size], [0, 3, 5, 7], given=given)
    check_sampling(ops, points, [3, 20, 20, size], 3, 0, given["offsets"])
    assert ops.furthest_point_sample(
        points, np.array([1, 0, 1]), offsets=given["offsets"]
    ).tolist() == [3, 20]


@pytest.fixture(params=[name for name in ("interpreter", "cuda") if name in BACKENDS])
def triton_ops(request):
    BACKENDS[request.param].prepare()
    return BACKENDS[request.param]


@pytest.mark.parametrize("limit", ["_RUN_BITS", "_MOST_KEYS"])
def test_searches_through_tiles_after_each_kind_of_sort(triton_ops, monkeypatch, limit):
    monkeypatch.setattr("pointbox._ops.neighbours.gpu._FEW_POINTS", 0)
    monkeypatch.setattr("pointbox._primitives.gpu.sort._PAIRS", 0)
    monkeypatch.setattr("pointbox._primitives.gpu.sort._RUN_BITS", 9)
    monkeypatch.setattr("pointbox._primitives.gpu.sort._SHORT", 0)
    if limit == "_MOST_KEYS":
        monkeypatch.setattr("pointbox._primitives.gpu.sort._MOST_KEYS", 0)
    points, edges, query_edges = scan(640), [5, 40, 40, 630], [1, 3, 4, 6]
    layout = {"offsets": np.array(edges), "query_offsets": np.array(query_edges)}
    clouds = (points, points[:7], edges, query_edges)
    got = triton_ops.knn(*clouds[:2], 3, **layout)
    assert_array_equal(got[0], expected(neighbour_oracles.nearest, *clouds, 3)[0])
    got = triton_ops.ball_query(*clouds[:2], 20.0, 3, **layout)
    assert_array_equal(got[0], expected(neighbour_oracles.ball, *clouds, 20.0, 3)[0])


def test_sampling_shares_clouds_between_its_two_kernels(triton_ops):
    points, edges = stack([4, 140, 0, 9, 3])
    check_sampling(triton_ops, points, edges, [6, 7, 1, 0, 2], 2)


def test_a_lane_for_each_query(triton_ops, monkeypatch):
    monkeypatch.setattr("pointbox._ops.neighbours.gpu._FEW_POINTS", 0)
    monkeypatch.setattr("pointbox._ops.neighbours.gpu.suits_sweep", lambda clouds: True)
    (points, edges), (queries, query_edges) = stack([50, 0, 30]), stack([20, 3, 20])
    got = triton_ops.ball_query(points, queries, 15.0, 18, offsets=edges, query_offsets=query_edges)
    wanted = expected(neighbour_oracles.ball, points, queries, edges, query_edges, 15.0, 18)
    assert_array_equal(got.indices, wanted[0])
    assert_array_equal(got.count, wanted[1])
    got = triton_ops.ball_query(points, queries, 15.0, 2, min_radius=5, lengths=40, query_lengths=9)
    assert_array_equal(
        got.indices[:9], neighbour_oracles.ball(points[:40], queries[:9], 15.0, 2, 5)[0]
    )
    assert (got.indices[9:] == -1).all()


@pytest.mark.needs("torch")
@pytest.mark.parametrize(("width", "k"), [(64, 16), (70, 37), large(0, 2)])
def test_stacked_grouping_stays_within_each_cloud(ops, width, k):
    from pointbox.compat._openpcdet.extension.stack import group_points_wrapper
    from pointbox.compat.mmcv import grouping_operation

    rows, sizes, counts = features(9, width), np.int32([4, 0, 5]), np.int32([2, 1, 2])
    indices = np.int32(np.random.default_rng(0).integers(-1, 7, (6, k)))  # one is in no cloud
    clouds = [rows[:4]] * 2 + [rows[:0]] + [rows[4:]] * 2 + [rows[:0]]
    wanted = [neighbour_oracles.gather(*pair).T for pair in zip(clouds, indices, strict=True)]
    wanted = np.stack(wanted)
    rows, sizes, indices, counts, out = map(ops.array, (rows, sizes, indices, counts, wanted))
    with ops.context():
        assert_array_equal(ops.numpy(grouping_operation(rows, indices, sizes, counts)), wanted)
        group_points_wrapper(rows, sizes, indices, counts, out.fill_(7))
    assert_array_equal(ops.numpy(out), wanted)


@LARGE
@TUNED
def test_many_balls_in_small_clouds(ops):
    points, edges = stack([3000, 0, 2000])
    queries, query_edges = scan(40_000, seed=2), [0, 30_001, 30_008, 40_000]
    got = ops.ball_query(points, queries, 1.5, 16, offsets=edges, query_offsets=query_edges)
    some = [0, 1035, 1035, 1380]
    wanted = expected(neighbour_oracles.ball, points, queries[::29], edges, some, 1.5, 16)
    assert_array_equal(got.indices[::29], wanted[0])
    assert_array_equal(got.count[::29], wanted[1])


def test_memory_follows_the_total():
    points, edges = stack([50_000] + [10] * 2000)
    flat = {"offsets": edges, "query_offsets": edges}
    pointbox.knn(points[:99], points[:99], 1), pointbox.furthest_point_sample(points[:99], 1)
    tracemalloc.start()
    pointbox.knn(points, points, 1, **flat)
    pointbox.furthest_point_sample(points, (np.diff(edges) // 2).tolist(), offsets=edges)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * len(points)  # padded, the points alone would take 17,000 bytes each


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offsets": [0, 4, 8]}, "`offsets` must rise from 0 to the number of rows, 9"),
        ({"query_offsets": [0, 9, 3]}, "`query_offsets` must rise"),
        ({"query_offsets": [0, 9]}, "`query_offsets` must have as many rows as `offsets`, 3"),
        ({"query_offsets": None}, "go together"),
        ({"offsets": None}, "go together"),
        ({"query_lengths": [1, 2]}, "not both"),
        ({"points": np.ones((1, 9, 3))}, r"`points` must have shape \(N, 3\), got"),
    ],
)
def test_wrong_searches(options, message):
    given = {
        "points": scan(9),
        "queries": scan(9),
        "offsets": [0, 4, 9],
        "query_offsets": [0, 4, 9],
    }
    with pytest.raises(ValueError, match=message):
        pointbox.knn(k=1, **given | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_samples": [1, 2, 3]}, "`num_samples` .* each of the 2 clouds, got 3"),
        ({"num_samples": [1, -2]}, "`num_samples` must be at least 0"),
        ({"num_samples": 2**31}, "`num_samples` .* at most"),
        ({"start": [1]}, "`start` .* each of the 2 clouds, got 1"),
        ({"lengths": [1, 2]}, "not both"),
    ],
)
def test_wrong_sampling(options, message):
    with pytest.raises(ValueError, match=message):
        pointbox.furthest_point_sample(
            scan(9), **{"num_samples": 1, "offsets": [0, 4, 9]} | options
        )
