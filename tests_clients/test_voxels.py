"""Hard voxels beside spconv's."""

import pytest
import torch

import pointbox
from benchmarks import data

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.usefixtures("scans")
@pytest.mark.parametrize("scan", ["front", "kitti", "nuscenes", "scannet", "ten sweeps"])
@pytest.mark.parametrize(
    ("grid", "limits"),
    [(data.PILLARS, (32, 3000)), (data.SECOND, (5, 40_000)), (data.CENTERPOINT, (10, 160_000))],
)
def test_hard_voxels_equal_spconvs(scan, grid, limits):
    from spconv.pytorch.utils import PointToVoxel

    points = torch.tensor(data.ten_sweeps() if scan == "ten sweeps" else data.recorded(scan))
    voxels, cells, counts = PointToVoxel(*grid, points.shape[1], *limits[::-1])(points)
    got = pointbox.hard_voxelize(points.to(DEVICE), *grid, *limits)
    assert got.points.cpu().numpy().tobytes() == voxels.numpy().tobytes()
    assert (got.cells.tolist(), got.counts.tolist()) == (cells.flip(1).tolist(), counts.tolist())
