"""Furthest point sampling equals the sequential loop, index for index."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import FLOAT64, LARGE, NON_FINITE, TUNED, large, scan


def check(ops, clouds, count, lengths=None, start=0):
    """Compare a batch, or one cloud, with the oracle."""
    clouds = clouds if clouds.ndim == 3 else clouds[None]
    got = ops.furthest_point_sample(
        clouds, count, lengths=lengths, start=start, return_distances=True
    )
    assert got.indices.shape == got.distances.shape == (len(clouds), count)
    assert got.distances.dtype == clouds.dtype
    for b, first in enumerate(np.broadcast_to(start, len(clouds)).tolist()):
        cloud = clouds[b] if lengths is None else clouds[b, : max(lengths[b], 0)]
        indices, distances = oracles.sample(cloud, count, first)
        assert_array_equal(got.indices[b], indices, f"cloud {b}")
        assert_allclose(got.distances[b], distances, rtol=2 * np.finfo(clouds.dtype).eps)


def cloud_of(kind, size, dtype):
    rng = np.random.default_rng(size)
    points, index, limits = scan(size, dtype), np.arange(size), np.finfo(dtype)
    side = int(np.ceil(size ** (1 / 3)))
    grid = np.stack(np.unravel_index(index, (side, side, side)), 1)
    match kind:
        case "grid":
            points[:] = grid
        case "shuffled_grid":  # a tenth is not exact, so rounding breaks some of the ties
            points[:] = rng.permutation(grid) * 0.1
        case "line":
            points[:] = index[:, None] * [0, 1, 0]
        case "circle":
            points[:] = np.stack([np.cos(index), np.sin(index), 0 * index], 1)
        case "repeats":  # fewer distinct points than samples
            points = points[rng.integers(0, size // 20, size)]
        case "all_equal":
            points[:] = points[0]
        case "outlier":
            points[size // 3] = 3e7
        case "10km_away":
            points += [10_000, -10_000, 100]
        case "some_overflow":
            points[5::17] *= np.sqrt(limits.max)
        case "all_overflow":  # so do some differences
            points[:] = rng.uniform(-1, 1, (size, 3)) * limits.max
        case "underflow":  # squares are subnormal, or 0 between distinct points
            points *= np.sqrt(limits.smallest_subnormal)
        case "some_non_finite":
            points[index[::7], index[::7] % 3] = rng.choice(NON_FINITE, len(index[::7]))
        case "few_finite":
            points[index % 30 != 7, 1] = np.nan
            points[37] = points[7]
        case "none_finite":
            points[index, index % 3] = rng.choice(NON_FINITE, size)
        case _:
            assert kind == "scan"
    return points


KINDS = [
    "scan",
    "grid",
    "shuffled_grid",
    "line",
    "circle",
    "repeats",
    "all_equal",
    "outlier",
    "10km_away",
    "some_overflow",
    "all_overflow",
    "underflow",
    "some_non_finite",
    "few_finite",
    "none_finite",
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "count"), [(200, 16), large(1500, 200), large(9000, 600)])
def test_hard_clouds(ops, dtype, kind, size, count):
    check(ops, cloud_of(kind, size, dtype), count)


@LARGE
@TUNED
@pytest.mark.parametrize("kind", KINDS)
def test_every_point_of_a_hard_cloud(ops, kind):
    check(ops, cloud_of(kind, 4500, np.float32), 4500)


@LARGE
@TUNED
def test_hard_clouds_side_by_side(ops):
    check(ops, np.stack([cloud_of(kind, 9000, np.float32) for kind in KINDS]), 600)


@pytest.mark.parametrize("edge", [2**n if n < 12 else large(2**n) for n in range(5, 16)])
def test_sizes_around_block_edges(ops, dtype, edge):
    """A GPU makes a few picks one by one, and many picks from a large cloud in parallel."""
    counts = (40, 700) if {"large", "tuned"} <= ops.traits else (5,)
    for size in (edge - 1, edge, edge + 1):
        points = scan(size, dtype, seed=size)
        points[-1] = 200  # the last point must be seen
        for count in counts:
            check(ops, points, min(size, count))


@pytest.mark.parametrize("size", [1, 2, 3, 33, large(700)])
def test_all_points(ops, size):
    check(ops, scan(size), size)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("size", [50, large(40_000)])
def test_few_samples(ops, size, count):
    check(ops, scan(size), count, start=size - 1)


@LARGE
@TUNED
@pytest.mark.parametrize(
    ("batch", "size", "count"), [(1, 300_000, 500), (8, 40_000, 500), (300, 2500, 40)]
)
def test_large_batches(ops, batch, size, count):
    check(ops, scan(batch * size).reshape(batch, size, 3), count)


@pytest.mark.parametrize("garbage", [np.nan, large(np.inf), large(1e30), 500])
@pytest.mark.parametrize(("size", "count"), [(40, 8), large(5000, 450)])
def test_lengths_are_clamped_and_hide_the_padding(ops, size, count, garbage):
    lengths = np.array([size, size // 2 + 1, count - 1, 1, 0, -3, size + 9])
    clouds = scan(len(lengths) * size).reshape(-1, size, 3)
    clouds[np.arange(size) >= lengths[:, None]] = garbage
    check(ops, clouds, count, lengths)


@pytest.mark.parametrize(("size", "count"), [(40, 6), large(5000, 450)])
def test_starts_are_clamped_to_their_cloud(ops, size, count):
    clouds = scan(5 * size).reshape(5, size, 3)
    clouds[4, [0, 1, 9], 2] = np.nan
    lengths = np.array([size, size, size, 20, size])
    check(ops, clouds, count, lengths, start=np.array([17, -2, size + 5, 30, 9]))
    check(ops, clouds[3:], count, lengths[3:], start=30)


@FLOAT64
@pytest.mark.adapters
def test_lengths_and_starts_beyond_32_bits(ops):
    huge = np.array([2**32 + 2, 5 - 2**32, 2**62])
    check(ops, scan(60).reshape(3, 20, 3), 4, lengths=huge)
    check(ops, scan(60).reshape(3, 20, 3), 4, start=huge)


def test_order_of_distinct_repeated_and_non_finite_points(ops):
    x = [np.nan, 0, 0, 3, np.inf, 3, 4, 0, 99]
    points = np.float32([[value, 0, 0] for value in x])
    points = np.vstack([points, points[-1:]])
    got = ops.furthest_point_sample(points, 10, lengths=8, return_distances=True)
    assert got.indices.tolist() == [1, 6, 3, 2, 5, 7, 0, 4, -1, -1]
    assert got.distances.tolist() == [np.inf, 4, 1, 0, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(("size", "count"), [(600, 8), large(6000, 450)])
def test_squares_are_summed_in_order_and_unfused(ops, dtype, size, count):
    """Around the start lies a sphere, on which only rounding tells the points apart."""
    points = np.random.default_rng(0).normal(size=(4, size, 3))
    points /= np.linalg.norm(points, axis=2, keepdims=True)
    points[:, 0] = 0
    check(ops, points.astype(dtype), count)


@pytest.mark.adapters
def test_indices_alone_are_the_default(ops):
    points = scan(50)
    assert_array_equal(ops.furthest_point_sample(points, 5), oracles.sample(points, 5)[0])
