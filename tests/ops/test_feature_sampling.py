"""Sampling by features, or from a matrix, equals the sequential loop, index for index."""

import neighbour_oracles as oracles
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import sample
from scenes import FLOAT64, NON_FINITE, features, large
from test_sampling import KINDS, cloud_of


def check(ops, clouds, count, lengths=None, start=0):
    got = ops.furthest_feature_sample(clouds, count, lengths=lengths, start=start)
    for b, first in enumerate(np.broadcast_to(start, len(clouds)).tolist()):
        cloud = clouds[b] if lengths is None else clouds[b, : max(lengths[b], 0)]
        assert_array_equal(got[b], oracles.sample_features(cloud, count, first), f"cloud {b}")


def check_matrix(ops, matrices, count, start=0):
    got = ops.furthest_point_sample_with_dist(matrices, count, start=start)
    for b, first in enumerate(np.broadcast_to(start, len(matrices)).tolist()):
        assert_array_equal(got[b], oracles.sample_matrix(matrices[b], count, first), f"cloud {b}")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "count"), [(100, 8), large(3000, 170)])
def test_three_columns_give_furthest_point_sampling(ops, kind, size, count):
    points = cloud_of(kind, size, np.float32)
    assert_array_equal(ops.furthest_feature_sample(points, count), sample(points, count)[0])


@pytest.mark.parametrize(
    ("shape", "count"),
    [
        ((2, 1, 4), 1),
        ((2, 5, 0), 5),
        ((2, 17, 1), 17),
        ((2, 100, 19), 5),
        large((2, 4096, 67), 96),
        large((1, 20000, 6), 40),
        large((40, 65, 259), 9),
    ],
    ids=str,
)
def test_shapes(ops, dtype, shape, count):
    check(ops, features(*shape, dtype=dtype), count)


@pytest.mark.parametrize(("size", "width", "count"), [(100, 9, 4), large(3000, 67, 30)])
def test_columns_are_summed_in_order_and_unfused(ops, dtype, size, width, count):
    """Each row has the same values in another order, so only rounding tells them apart."""
    rows = np.tile(features(width, dtype=dtype), (4, size, 1))
    rows = np.random.default_rng(0).permuted(rows, axis=2)
    rows[:, 0] = 0
    check(ops, rows, count)


@pytest.mark.parametrize("size", [12, large(150)])
def test_repeated_and_non_finite_rows_come_last(ops, size):
    rows = features(4, 5)[np.random.default_rng(0).integers(0, 4, (2, size))]
    rows[0, [0, 4, 9], [4, 3, 0]] = NON_FINITE
    check(ops, rows, size)


@pytest.mark.parametrize(("size", "count"), [(20, 5), large(3000, 40)])
def test_lengths_and_starts_are_clamped(ops, size, count):
    lengths = np.array([size + 9, size // 2, count - 1, 0, -3, size])
    rows = features(6, size, 4)
    rows[np.arange(size) >= lengths[:, None]] = 1e9
    rows[5, [0, 9], 3] = np.nan
    check(ops, rows, count, lengths, start=np.array([size + 5, size - 1, -2, 1, 0, 9]))
    check(ops, rows[1:3], count, lengths[1:3], start=7)


@FLOAT64
@pytest.mark.adapters
def test_lengths_and_starts_beyond_32_bits(ops):
    huge = np.array([2**32 + 2, 5 - 2**32, 2**62])
    check(ops, features(3, 9, 4), 3, lengths=huge, start=huge[::-1].copy())
    check_matrix(ops, features(3, 9, 9), 3, start=huge)


@pytest.mark.parametrize("kind", ["signed", "ties", "non_finite", "all_nan", "all_lowest"])
@pytest.mark.parametrize(("size", "count"), [(1, 1), (13, 13), large(130, 130), large(1100, 60)])
def test_matrices(ops, dtype, kind, size, count):
    matrices = features(2, size, size, dtype=dtype)
    match kind:
        case "ties":  # with zeros of both signs
            matrices = np.round(matrices / 3)
        case "non_finite":
            matrices[matrices > 0.8], matrices[abs(matrices) < 0.2] = np.nan, np.inf
            matrices[matrices < -1.5] = -np.inf
        case "all_nan":
            matrices[:] = np.nan
        case "all_lowest":
            matrices[:] = -np.inf
    check_matrix(ops, matrices, count, start=np.array([size // 2, size + 5]))


def test_a_matrix_of_squared_distances_gives_furthest_point_sampling(ops):
    points = cloud_of("grid", 60, np.float32)
    matrix = ((points[:, None] - points) ** 2).sum(2)
    got = ops.furthest_point_sample_with_dist(matrix, 9, start=4)
    assert_array_equal(got, sample(points, 9, 4)[0])


@pytest.mark.adapters
def test_no_samples(ops):
    assert ops.furthest_feature_sample(features(2, 0, 4), 0).shape == (2, 0)
    assert ops.furthest_point_sample_with_dist(features(2, 0, 0), 0).shape == (2, 0)
