"""mmdetection3d's pillar detectors on the drop-ins, and hard voxels beside spconv's."""

import numpy as np
import pytest
import torch

import pointbox.compat
from benchmarks import data
from benchmarks.detectors import VOXEL_CONFIGS, Detector, make_batch

pointbox.compat.activate("mmcv")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("name", VOXEL_CONFIGS)
def test_predicts_and_takes_a_training_step(scans, name):
    nuscenes = name == "CenterPillars"
    file = scans / f"{'nuscenes_lidar_top' if nuscenes else 'kitti_000008_front'}.boxes.csv"
    boxes = np.loadtxt(file, "f", delimiter=",", skiprows=1, usecols=range(7))
    boxes = np.pad(boxes, [(0, 0), (0, 2 * nuscenes)])  # velocities
    batch = make_batch(data.recorded("nuscenes" if nuscenes else "front")[None], boxes, 0)
    detector = Detector(name, DEVICE)
    model = detector.model
    (model.pts_bbox_head if nuscenes else model.bbox_head).test_cfg.score_thr = 0  # it is untrained

    (found,) = detector.predict(batch)
    assert len(found.bboxes_3d) == len(found.scores_3d) > 0
    assert found.bboxes_3d.tensor.isfinite().all()

    first = next((model.pts_voxel_encoder if nuscenes else model.voxel_encoder).parameters())
    gradients, before = [], first.detach().clone()
    first.register_hook(gradients.append)
    assert all(loss.isfinite() for loss in detector.train(batch).values())
    assert gradients[0].abs().max() > 0
    assert not torch.equal(first, before)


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
