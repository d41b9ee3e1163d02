"""Real scans, against mmcv 2.2.0's recorded CUDA results and published point counts."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scenes import LARGE, TUNED

pytestmark = LARGE

COLUMNS = {"kitti_000008_front": 4, "kitti_000001": 4, "scannet_scene0000_00": 6}


def load(path):
    with np.load(path) as arrays:
        return dict(arrays)


def read_scan(data, name):
    return np.fromfile(data / f"scans/{name}.bin", np.float32).reshape(-1, COLUMNS[name])


@pytest.fixture(scope="module")
def mmcv(data):
    return load(data / "mmcv_outputs.npz")


@pytest.fixture(scope="module")
def proposals(data):
    return load(data / "proposals.npz")


@pytest.fixture(scope="module")
def street(data, proposals):
    """A scan, proposals, and the point, stored twice, that lies within 1e-6 m of a box's face."""
    points, boxes = read_scan(data, "kitti_000008_front"), proposals["kitti_boxes"][:128]
    near = np.nonzero([abs(oracles.clearance(points, box).min(1)) < 1e-6 for box in boxes])
    assert len(near[0]) == 2
    return points, boxes, *near


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("kitti_000008_front", 4096),
        pytest.param("kitti_000001", 4096, marks=TUNED),
        ("scannet_scene0000_00", 2048),
    ],
)
def test_sampling(ops, data, mmcv, name, count):
    got = ops.furthest_point_sample(read_scan(data, name), count)
    assert_array_equal(got, mmcv[f"fps_{name}_{count}"])


def test_sampling_a_scan_with_repeated_points(ops, data):
    points = np.fromfile(data / "scans/nuscenes_lidar_top.pcd.bin", np.float32).reshape(-1, 5)
    assert_array_equal(ops.furthest_point_sample(points, 2048), oracles.sample(points, 2048)[0])


@pytest.mark.parametrize("function", ["nms3d", "nms3d_normal"])
@pytest.mark.parametrize(
    ("name", "size", "threshold"),
    [
        *[("kitti", 100, 0.1), ("kitti", 1024, 0.7)],
        *[("nuscenes", 4096, 0.2), ("nuscenes", 4096, 0.7)],
        pytest.param("kitti", 9000, 0.8, marks=TUNED),
    ],
)
def test_suppression(ops, mmcv, proposals, function, name, size, threshold):
    boxes, scores = proposals[f"{name}_boxes"][:size], proposals[f"{name}_scores"][:size]
    got = getattr(ops, function)(boxes, scores, threshold)
    wanted = mmcv[f"{function}_{name}_{size}_{threshold}"]
    if (function, size) == ("nms3d", 9000):  # mmcv's 1 cm margin swaps three boxes for others
        ours, theirs = np.isin(got, wanted), np.isin(wanted, got)
        assert ((~ours).sum(), (~theirs).sum()) == (3, 3)
        got, wanted = got[ours], wanted[theirs]
    assert_array_equal(got, wanted)


def test_pooling(ops, mmcv, street):
    points, boxes, unsure, _ = street
    index = np.arange(len(points), dtype=np.float32)[:, None]
    got = ops.roipoint_pool3d(points, index, boxes, return_indices=True)
    assert_array_equal(got.empty, mmcv["pool_empty_kitti_128"])
    sure = ~np.isin(np.arange(128), unsure)
    assert_array_equal(got.pooled[sure, :, 3], mmcv["pool_index_kitti_128"][sure])
    assert_array_equal(got.pooled[~got.empty, :, :3], points[got.indices[~got.empty], :3])


def test_points_in_boxes(ops, mmcv, street):
    points, boxes, _, unsure = street
    differ = ops.points_in_boxes(points, boxes) != mmcv["points_in_boxes_kitti_128"]
    assert set(np.flatnonzero(differ)) <= set(unsure)


def test_overlap(ops, mmcv, proposals):
    """mmcv's 1 cm margin puts 252 of its areas off by more than 0.001, so Shapely is the judge."""
    boxes = proposals["kitti_boxes"][:256]
    got = ops.boxes_overlap_bev(boxes, boxes)
    assert_allclose(got, oracles.overlap("area", boxes, boxes), rtol=0, atol=5e-5)
    apart = abs(got - mmcv["overlap_bev_kitti_256"])
    assert apart.max() < 0.023
    assert abs((apart > 0.001).sum() - 252) <= 2


def test_six_cars_hold_their_published_point_counts(ops, data):
    points = read_scan(data, "kitti_000008_front")
    cars = np.loadtxt(data / "scans/kitti_000008_front.boxes.csv", "f4", delimiter=",", skiprows=1)
    counts = [1325, 1900, 881, 659, 55, 162]
    assert ops.points_in_boxes_all(points, cars).sum(0).tolist() == counts
    assert np.bincount(ops.points_in_boxes(points, cars) + 1)[1:].tolist() == counts
    indices = ops.roipoint_pool3d(points, None, cars, 2048, return_indices=True).indices
    assert [len(set(row)) for row in indices] == counts
