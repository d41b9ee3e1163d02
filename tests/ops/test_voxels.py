"""Voxelisation, against a dictionary that is filled point by point."""

import numpy as np
import pytest
import voxel_oracles as oracles
from numpy.testing import assert_array_equal
from scenes import FLOAT64, LARGE, TUNED

import pointbox

SIZE, BOUNDS = (0.7, 0.9, 2.5), (-2, -3, -2.5, 3, 2.4, 2.5)
UNIT = (0, 0, 0, 4, 4, 4)
both_orders = pytest.mark.parametrize("order", ["first", "sorted"])


def cloud(size, seed=0, dtype=np.float32, width=4):
    """Crowded in the middle, with some points outside `BOUNDS` and some that are not finite."""
    points = np.random.default_rng(seed).normal(0, 1.5, (size, width)).astype(dtype)
    points[3::17, 0], points[5::19, 2] = np.nan, -np.inf
    return points


def rows_of(wanted, clouds, run):
    """The row of each voxel. Padded clouds have a `run` of rows each."""
    owners = [key[0] for key in wanted]
    if run is None:
        return range(len(wanted)), len(wanted)
    return [b * run + at - owners.index(b) for at, b in enumerate(owners)], clouds * run


def check(got, wanted, clouds, starts=None, run=None, depth=None):
    """`starts` has the place of each cloud among all points, or is None if there is no batch."""
    rows, total = rows_of(wanted, len(clouds), run)
    cells, counts = np.full((total, 4), -1), np.zeros(total, int)
    for row, (key, members) in zip(rows, wanted.items(), strict=True):
        cells[row], counts[row] = key, len(members[:depth])
    assert_array_equal(got.cells, cells[:, 1:] if starts is None else cells)
    assert_array_equal(got.counts, counts)
    if run:
        count = [sum(key[0] == b for key in wanted) for b in range(len(clouds))]
        assert got.count.tolist() == (count[0] if starts is None else count)
    if depth:
        points = np.zeros((total, depth, got.points.shape[2]), got.points.dtype)
        for row, (key, members) in zip(rows, wanted.items(), strict=True):
            points[row, : counts[row]] = clouds[key[0]][members[:depth]]
        assert_array_equal(got.points, points, strict=True)
    else:
        voxel = np.full(got.voxel.size, -1)
        for row, (key, members) in zip(rows, wanted.items(), strict=True):
            voxel[np.add(members, starts[key[0]] if starts else 0)] = row
        assert_array_equal(got.voxel.ravel(), voxel)


@both_orders
@pytest.mark.parametrize(("bounds", "limit"), [(BOUNDS, None), (None, 25)])
def test_voxelize(ops, dtype, order, bounds, limit):
    points = cloud(120, dtype=dtype)
    got = ops.voxelize(points, SIZE, bounds, order=order, max_voxels=limit)
    assert got.voxel.shape == (120,)
    check(got, oracles.voxelize([points], SIZE, bounds, limit, order), [points])


@pytest.mark.parametrize(("depth", "limit", "width"), [(3, 20, 5), (1, 999, 3), (130, 9, 19)])
def test_hard_voxelize(ops, depth, limit, width):
    points = cloud(140, width=width)
    got = ops.hard_voxelize(points, SIZE, BOUNDS, depth, limit)
    assert got.points.shape[2] == width
    check(got, oracles.voxelize([points], SIZE, BOUNDS, limit), [points], depth=depth)


@pytest.mark.parametrize("layout", ["single", "lengths", "offsets"])
def test_batches_and_padded_forms(ops, layout):
    points, clouds, options, starts = cloud(120), None, {}, None
    if layout == "single":
        clouds = [points]
    elif layout == "lengths":
        points, options, starts = points.reshape(3, 40, 4), {"lengths": [99, -1, 7]}, [0, 40, 80]
        clouds = [points[0], points[1, :0], points[2, :7]]
    else:
        options, starts = {"offsets": [0, 0, 70, 70, 77, 120]}, [0, 0, 70, 70, 77]
        clouds = np.split(points, starts[1:])
    given = (points, SIZE, BOUNDS)
    wanted = oracles.voxelize(clouds, SIZE, BOUNDS, 12)
    check(ops.hard_voxelize(*given, 2, 12, **options), wanted, clouds, starts, depth=2)
    check(ops.hard_voxelize_padded(*given, 2, 12, **options), wanted, clouds, starts, 12, 2)
    check(ops.voxelize_padded(*given, 12, **options), wanted, clouds, starts, 12)
    options["order"] = "sorted"
    wanted = oracles.voxelize(clouds, SIZE, BOUNDS, 12, "sorted")
    check(ops.voxelize_padded(*given, 12, **options), wanted, clouds, starts, 12)
    check(ops.voxelize(*given, max_voxels=12, **options), wanted, clouds, starts)
    got = ops.voxelize(*given, **options)
    assert got.voxel.shape == points.shape[:-1]
    check(got, oracles.voxelize(clouds, SIZE, BOUNDS, order="sorted"), clouds, starts)


@TUNED
def test_more_points_than_one_block(ops):
    points = cloud(1100) * np.float32([0.6, 0.3, 0.2, 1])
    clouds, offsets = np.split(points, [1024]), [0, 1024, 1100]
    got = ops.hard_voxelize(points, 2.5, BOUNDS, 4, 9, offsets=offsets)
    check(got, oracles.voxelize(clouds, 2.5, BOUNDS, 9), clouds, offsets, depth=4)


@LARGE
@pytest.mark.parametrize("seed", range(6))
def test_random_batches(ops, seed):
    rng = np.random.default_rng(seed)
    total, count = [(255, 2), (1024, 1), (2049, 1500), (5000, 3), (9000, 7), (257, 40)][seed]
    points, size = cloud(total, seed), rng.choice([0.05, 0.4, 2.0])
    offsets = [0, *np.sort(rng.integers(0, total, count - 1)).tolist(), total]
    clouds, depth, limit = (
        np.split(points, offsets[1:-1]),
        int(rng.integers(1, 40)),
        10 ** (seed % 4),
    )
    got = ops.hard_voxelize(points, size, BOUNDS, depth, limit, offsets=offsets)
    check(got, oracles.voxelize(clouds, size, BOUNDS, limit), clouds, offsets, depth=depth)
    for bounds in (BOUNDS, None):
        got = ops.voxelize(points, size, bounds, order="sorted", offsets=offsets)
        check(got, oracles.voxelize(clouds, size, bounds, order="sorted"), clouds, offsets)


@LARGE
@TUNED
def test_a_real_scan_is_divided_and_not_multiplied(ops, data):
    points = np.fromfile(data / "scans/kitti_000001.bin", np.float32).reshape(-1, 4)
    size, bounds = (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1)
    got = ops.hard_voxelize(points, size, bounds, 5, 40_000)
    check(got, oracles.voxelize([points], size, bounds, 40_000), [points], depth=5)


def test_the_cell_is_tested_and_not_the_coordinate(ops):
    """In float32 the first x is below 76.8, and its cell is 480 of 480."""
    points = np.float32([[76.799995, 0, 0], [76.7, 0, 0], [-76.8, 0, 0], [-76.80001, 0, 0]])
    got = ops.voxelize(points, 0.32, (-76.8, 0, 0, 76.8, 1, 1))
    assert (got.cells[:, 0].tolist(), got.voxel.tolist()) == ([479, 0], [-1, 0, 1, -1])


@pytest.mark.parametrize(("high", "cells"), [(1.0, 3), (1.1, 4)])
def test_a_range_that_is_no_multiple_of_the_size(ops, high, cells):
    points = np.float32([[x, 0, 0] for x in (0.85, 0.95, 1.15, 1.25)])
    got = ops.voxelize(points, 0.3, (0, 0, 0, high, 1, 1))
    assert got.cells[:, 0].tolist() == [*range(2, cells)]


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.adapters
def test_half_points_are_placed_in_float32_and_keep_their_type(ops, half):
    points = ops.array(cloud(100) * 20, half)
    wide, bounds = np.float32(ops.numpy(points)), (-50, -50, -50, 50, 50, 50)
    got = ops.hard_voxelize(points, 0.01, bounds, 2, 99)
    check(got, oracles.voxelize([wide], 0.01, bounds, 99), [wide], depth=2)
    assert ops.dtype(ops.call("hard_voxelize", points, 1, bounds, 2, 9).points) == half


def test_a_full_voxel_a_full_grid_or_a_bad_point_skips_no_later_point(ops):
    xs = [0.1, 0.2, 0.3, np.nan, 1.1, 9, 2.1, np.inf, 0.4, 1.2, 3.1, 1.3]
    got = ops.hard_voxelize(np.float32([[x, 0, 0] for x in xs]), 1, UNIT, 2, 2)
    assert_array_equal(got.points[..., 0], np.float32([[0.1, 0.2], [1.1, 1.2]]))
    assert got.counts.tolist() == [2, 2]


@pytest.mark.parametrize("shape", [(0, 3), (2, 0, 3), (0, 5, 3)])
@pytest.mark.adapters
def test_no_points(ops, shape):
    points, columns = np.zeros(shape, np.float32), len(shape) + 1
    clouds = shape[0] if len(shape) == 3 else 1
    got = ops.voxelize(points, 1, order="sorted")
    assert [array.shape for array in got] == [(0, columns), (0,), shape[:-1]]
    got = ops.hard_voxelize(points, 1, UNIT, 2, 3)
    assert [array.shape for array in got] == [(0, 2, 3), (0, columns), (0,)]
    got = ops.hard_voxelize_padded(points, 1, UNIT, 2, 3)
    assert got.cells.tolist() == [[-1] * columns] * 3 * clouds
    assert not any(array.any() for array in (got.points, got.counts, got.count))


@pytest.mark.adapters
def test_no_point_in_range_and_no_clouds(ops):
    got = ops.voxelize(np.full((3, 3), 9, np.float32), 1, UNIT, order="sorted")
    assert (got.cells.shape, got.voxel.tolist()) == ((0, 3), [-1] * 3)
    assert ops.voxelize(np.zeros((0, 3), np.float32), 1, offsets=[0]).cells.shape == (0, 4)


@both_orders
def test_memory_follows_the_occupied_cells(ops, order):
    points = np.float32([[9999.5, 9999.5, 9999.5], [0, 0, 0], [9999.1, 9999.2, 9999.3]])
    got = ops.voxelize(points, 1, (0, 0, 0, 10_000, 10_000, 10_000), order=order)
    assert got.cells[got.voxel].tolist() == [[9999] * 3, [0] * 3, [9999] * 3]


@FLOAT64
@both_orders
@pytest.mark.adapters
def test_cells_at_the_ends_of_int32(ops, order):
    cells = np.array([[2**31 - 1, -(2**31), -1], [-(2**31), 2**31 - 1, 0], [-1, -1, -1]])
    got = ops.voxelize(cells + 0.5, 1, order=order)
    assert_array_equal(got.cells[got.voxel], cells)
    assert got.voxel.tolist() == ([0, 1, 2] if order == "first" else [2, 0, 1])


@pytest.mark.adapters
def test_a_tiny_negative_coordinate_is_in_cell_minus_one(ops):
    got = ops.voxelize(np.float32([[-1e-42, -0.0, 1e-42]]), 1)
    assert got.cells.tolist() == [[-1, 0, 0]]


@pytest.mark.adapters
def test_a_cell_beyond_int32(ops):
    points = np.float32([[0, 0, 0], [0, 2**31, 0]])
    sized = "sized" in ops.traits
    with pytest.raises(ValueError if sized else Exception, match="int32" if sized else "refused"):
        ops.voxelize(points, 1)
    assert ops.voxelize(points, 1, (0, 0, 0, 1, 1e12, 1)).voxel.tolist() == [0, -1]
    assert ops.voxelize(points[None], 1, lengths=[1]).voxel.tolist() == [[0, -1]]


@pytest.mark.needs("torch")
@pytest.mark.adapters
def test_offsets_on_a_device_are_clamped(ops):
    points = np.zeros((6, 3), np.float32)
    got = ops.voxelize(points, 1, offsets=np.array([-5, 2, 1, 4, 99]))
    assert (got.cells[:, 0].tolist(), got.counts.tolist()) == ([0, 2, 3], [2, 2, 2])
    assert ops.voxelize(points, 1, offsets=np.array([1, 3])).voxel.tolist() == [-1, 0, 0, *[-1] * 3]


@LARGE
@TUNED
@pytest.mark.parametrize("depth", [32, 10**6])
def test_a_million_points_in_one_voxel(ops, depth):
    points = np.random.default_rng(0).random((10**6, 3), np.float32)
    got = ops.hard_voxelize(points, 1, UNIT, depth, 1)
    assert_array_equal(got.points, points[None, :depth])
    assert ops.voxelize(points, 1).counts.tolist() == [10**6]


@pytest.mark.needs("views")
@pytest.mark.adapters
def test_strided_points_and_options_as_arrays(ops):
    points = cloud(60)
    turned = ops.array(points.T).swapaxes(0, 1)
    with ops.context():
        got = pointbox.hard_voxelize(turned, np.array(SIZE), np.array(BOUNDS), np.int32(2), 2**70)
    got = type(got)(*map(ops.numpy, got))
    check(got, oracles.voxelize([points], SIZE, BOUNDS), [points], depth=2)


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"voxel_size": 0}, ValueError, "positive"),
        ({"voxel_size": (1, -1, 1)}, ValueError, "positive"),
        ({"voxel_size": np.nan}, ValueError, "finite"),
        ({"voxel_size": (1, 1)}, ValueError, "1 number or 3, got 2"),
        ({"voxel_size": "1"}, TypeError, "number, got str"),
        ({"bounds": (0, 4, 0, 4, 0, 4)}, ValueError, "lows and then three greater highs"),
        ({"bounds": (0, 0, 0, 4, np.inf, 4)}, ValueError, "finite"),
        ({"bounds": (0, 0, 0, 4, 4, 0.1)}, ValueError, "at least one voxel"),
        ({"bounds": (0, 0, 4, 4)}, ValueError, "6 numbers, got 4"),
        ({"bounds": None}, TypeError, "6 numbers, got None"),
        ({"max_points": 0}, ValueError, "at least 1, got 0"),
        ({"max_points": 2**31}, ValueError, "at most"),
        ({"max_voxels": -1}, ValueError, "at least 1, got -1"),
        ({"max_voxels": 2**31}, ValueError, "rows in all"),
        ({"offsets": [0, 3]}, ValueError, r"rise from 0 to the number of rows, 5, got \[0, 3\]"),
        ({"offsets": np.array([0, 4, 2, 5])}, ValueError, "rise from 0"),
        ({"offsets": [0, 5], "lengths": [5]}, ValueError, "not both"),
        ({"points": np.ones((5, 2))}, ValueError, r"at least 3 columns, got shape \(5, 2\)"),
        ({"points": np.ones((1, 5, 3)), "offsets": [0, 5]}, ValueError, r"\(N, F\), got"),
    ],
)
def test_errors(wrong, error, message):
    given = {"points": np.ones((5, 3)), "voxel_size": 1, "bounds": UNIT, "max_points": 2}
    with pytest.raises(error, match=f"`{next(iter(wrong))}`.*{message}"):
        pointbox.hard_voxelize_padded(**{**given, "max_voxels": 2, **wrong})
