"""The Open3D drop-ins against Open3D's own operators, alone and inside Open3D-ML's PointRCNN.

Nothing activates the drop-in in this process, where Open3D is the reference.
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import open3d.ml.contrib
import open3d.ml.torch.ops
import pytest
import torch
from numpy.testing import assert_allclose

import pointbox
from pointbox.compat import open3d as drop_in

open3d.utility.set_max_threads(1)  # on more, their timing breaks the ties in its sampling


def compare(name, *arguments, rtol=0.0, atol=0.0):
    """Open3D's result, once the drop-in has given the same values, types and fields."""
    theirs = getattr(open3d.ml.contrib if "iou" in name else open3d.ml.torch.ops, name)
    assert theirs.__module__.startswith("open3d.")
    expected, actual = theirs(*arguments), getattr(drop_in, name)(*arguments)
    assert getattr(actual, "_fields", None) == getattr(expected, "_fields", None)
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, check_stride=True)
    return expected


@pytest.fixture
def points(scans):
    """Two clouds of 16,384 points from a KITTI scan, in a camera's axes."""
    x, y, z, _ = np.fromfile(scans / "kitti_000008_front.bin", np.float32).reshape(-1, 4).T
    cloud = torch.tensor(np.stack([-y, -z, x], 1))
    return torch.stack([cloud[:16384], cloud[-16384:]])


@pytest.fixture
def proposals(scans):
    """Boxes around that scan's cars, as a function of their layout, and their scores."""
    file = np.load(scans.parent / "proposals.npz")
    boxes = file["kitti_boxes"]
    return lambda layout: pointbox.convert_boxes(boxes, "pointbox", layout), file["kitti_scores"]


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_sampling_neighbours_and_interpolation(points):
    picks = compare("furthest_point_sampling", points, 4096)
    centres = points.take_along_dim(picks.long()[..., None], 1)
    compare("ball_query", points, centres, 0.5, 32)
    assert not compare("ball_query", points, centres + 0.2, 0.1, 16).any(-1).all()  # empty balls
    squares, indices = compare("three_nn", points, centres, rtol=2e-7)
    weights = torch.nn.functional.normalize(1 / (squares.sqrt() + 1e-8), p=1, dim=-1)
    blended = compare("three_interpolate", noise(2, 64, 4096), indices, weights, atol=1e-6)
    compare("three_interpolate_grad", blended, indices, weights, 4096, rtol=1e-5, atol=1e-5)


def test_pooling_and_sampling_of_its_repeated_points(points, proposals):
    boxes = torch.tensor(proposals[0]("open3d_roi")[:200]).reshape(2, 100, 7)
    pooled, flags = compare("roi_pool", points, boxes, noise(2, 16384, 130), 512)
    assert flags.any()
    clouds = pooled[0, flags[0] == 0, :, :3].contiguous()
    picks = compare("furthest_point_sampling", clouds, 128)
    assert (picks[:, -1] == 0).any()  # some ran out of distinct points


@pytest.mark.parametrize("threshold", [0.1, 0.8])
def test_nms(proposals, threshold):
    x, _, z, length, _, width, angle = proposals[0]("open3d_iou")[:3000].T
    boxes = np.stack([x - length / 2, z - width / 2, x + length / 2, z + width / 2, angle], 1)
    compare("nms", torch.tensor(boxes), torch.tensor(proposals[1][:3000]), threshold)


def test_ious(proposals):
    boxes = proposals[0]("open3d_iou")[:512]
    assert compare("iou_3d_cpu", *np.split(boxes, 2), atol=1e-5).max() > 0.8
    compare("iou_bev_cpu", *np.split(boxes.take([0, 2, 3, 5, 6], 1), 2), atol=1e-5)


def test_pointrcnn_predicts_and_trains_as_on_open3d(scans, tmp_path):
    script = Path(__file__).with_name("open3d_pointrcnn.py")
    results = {}
    for name, prefix in ("open3d", []), ("pointbox", ["-m", "pointbox", "run"]):
        subprocess.run([sys.executable, *prefix, script, scans, tmp_path / name], check=True)
        results[name] = np.load(tmp_path / f"{name}.npz")
        assert {module.split(".")[0] for module in results[name]["operators"]} == {name}
    expected, actual = results.values()
    assert len(expected["boxes"]) > 10
    assert_allclose(actual["boxes"], expected["boxes"], atol=1e-4)
    for stage in ("RPN", "RCNN"):
        assert_allclose(actual[f"{stage}_losses"], expected[f"{stage}_losses"], rtol=1e-4)
        gradient = expected[f"{stage}_gradient"]
        error = np.linalg.norm(actual[f"{stage}_gradient"] - gradient)
        assert error < 1e-3 * np.linalg.norm(gradient)
        assert actual[f"{stage}_step"] > 0


ANOTHER_PYTORCH = """
import pytest, torch
import pointbox.compat

torch.__version__ = "2.99.0"
pointbox.compat.activate("open3d")
import open3d.ml.torch as ml3d

assert not any("open3d" in path for path in torch.ops.loaded_libraries)
assert ml3d.models.PointRCNN and not hasattr(ml3d, "nonsense")
from open3d._ml3d.torch.utils.pointnet import pointnet2_utils as wrappers
assert wrappers.furthest_point_sample(torch.eye(3)[None], 4).tolist() == [[0, 1, 2, 0]]
with pytest.raises(NotImplementedError, match=r"ops.voxelize`.* built for torch 2.13.*not 2.99"):
    ml3d.ops.voxelize()
"""


def test_open3d_ml_runs_beside_a_pytorch_that_its_library_refuses():
    subprocess.run([sys.executable, "-c", ANOTHER_PYTORCH], check=True)


def test_pointrcnn_runs_and_trains_in_tensorflow(scans):
    """Open3D has no reference for this: its TensorFlow operators need CUDA."""
    if not find_spec("tensorflow"):
        pytest.skip("tensorflow is not installed")
    script = Path(__file__).with_name("open3d_pointrcnn_tf.py")
    subprocess.run([sys.executable, "-m", "pointbox", "run", script, scans], check=True)
