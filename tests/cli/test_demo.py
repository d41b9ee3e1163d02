"""The demo command and the simulated street."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely
import torch
from PIL import Image

import pointbox
from pointbox._scene import CLASSES, scatter_proposals, street_scene
from pointbox.cli import main

HEADER = "x,y,z,dx,dy,dz,yaw\n"
STAGES = [
    "voxelize",
    "furthest_point_sample",
    "nms3d",
    "nms3d_normal",
    "boxes_overlap_bev",
    "roipoint_pool3d",
]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(scope="module")
def scene():
    return street_scene()


@pytest.fixture
def folder(scene, tmp_path, monkeypatch):
    """The working directory, with a small scan and its boxes."""
    monkeypatch.chdir(tmp_path)
    scene.points[::100].tofile("scan.bin")
    np.savetxt("boxes.csv", scene.boxes[:5], delimiter=",", header=HEADER.strip(), comments="")
    return tmp_path


@pytest.fixture
def demo(capsys):
    """Runs the demo, and gives each operator's back end and result."""

    def run(*arguments):
        assert main(["demo", *map(str, arguments)]) == 0
        output = capsys.readouterr().out
        assert "No detector is involved." in output
        rows = re.findall(r"^(\w+) +(\w+) +[\d,.]+ ms +[\d.]+ s  (.*)", output, re.MULTILINE)
        assert set(STAGES) <= {name for name, _, _ in rows}
        return {back_end for _, back_end, _ in rows}, {name: result for name, _, result in rows}

    return run


@pytest.fixture
def refusal(folder, capsys):
    """Runs the demo, and gives the one line with which it refuses."""

    def run(*arguments):
        assert main(["demo", *arguments]) == 1
        output, error = capsys.readouterr()
        assert (output, error.count("\n")) == ("", 1)
        return error

    return run


def test_scene_follows_its_seed(scene):
    for first, second in zip(scene, street_scene(0), strict=True):
        np.testing.assert_array_equal(first, second)
    assert not np.array_equal(scene.boxes[:3], street_scene(1).boxes[:3])


def test_scene_has_rings_and_shadows(scene):
    x, y, z, _ = scene.points.T
    assert 110_000 < len(x) < 130_000
    elevations = np.sort(np.degrees(np.arctan2(z, np.hypot(x, y))))
    assert np.sum(np.diff(elevations) > 0.1) + 1 == 64
    # No ray passes through the body of a car.
    bodies = scene.boxes[scene.labels == CLASSES.index("car")].copy()
    bodies[:, 2] -= 0.15 * bodies[:, 5]
    bodies[:, 3:6] *= (0.8, 0.7, 0.3)
    rays = scene.points[::20, None, :3] * np.linspace(0, 1, 50, dtype=np.float32)[:, None]
    assert (pointbox.points_in_boxes(rays.reshape(-1, 3), bodies) == -1).all()


@pytest.mark.parametrize("seed", range(4))
def test_labelled_objects_hold_points_and_stand_apart(seed):
    points, boxes, labels = street_scene(seed)
    assert len(labels) == len(boxes) > 15
    assert pointbox.points_in_boxes_all(points, boxes).sum(axis=0).min() >= 5
    footprints = shapely.polygons(pointbox.box_corners(boxes)[:, :4, :2])
    assert shapely.intersects(footprints[:, None], footprints).sum() == len(boxes)


def test_better_proposals_score_higher(scene):
    proposals, scores = scatter_proposals(scene.boxes, 1000)
    iou = pointbox.boxes_iou3d(proposals, np.resize(scene.boxes, (1000, 7)), aligned=True)
    assert iou.min() > 0
    assert np.corrcoef(iou, scores)[0, 1] > 0.7


def test_default_demo_keeps_one_box_an_object(demo, scene, tmp_path):
    back_ends, results = demo("--picture", tmp_path / "view.png")
    count = len(scene.boxes)
    assert back_ends == {"Triton" if torch.cuda.is_available() else "Numba"}
    assert results["nms3d"].startswith(f"keeps {count} of")
    assert results["boxes_iou3d"].startswith(f"{count} of {count} labels")
    assert results["roipoint_pool3d"] == f"{count} x 512 x 4 values; empty boxes: 0"
    pixels = np.asarray(Image.open(tmp_path / "view.png").convert("RGB"))[:-100]  # less the legend
    for colour in (0x4C, 0xC9, 0xF0), (0x5C, 0xF2, 0xA0), (0xFF, 0xD4, 0x3B):
        assert (pixels == colour).all(axis=-1).sum() > 100


@pytest.mark.parametrize("boxes", [[], ["--boxes", "boxes.csv"]])
def test_tensors_give_the_same_results(demo, folder, boxes):
    arguments = ["--scan", "scan.bin", *boxes, "--device"]
    assert demo(*arguments, "cpu:0") == demo(*arguments, "cpu")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(
    ("scan", "boxes", "kept"),
    [
        ("kitti_000008_front.bin", "kitti_000008_front.boxes.csv", "6 x 512 x 4 "),
        ("kitti_000001.bin", None, "32 x 512 x 4 "),
        ("nuscenes_lidar_top.pcd.bin", "nuscenes_lidar_top.boxes.csv", " x 512 x 5 "),
    ],
)
def test_real_scans(demo, data, device, scan, boxes, kept):
    scans = data / "scans"
    labelled = ["--boxes", scans / boxes] if boxes else []
    back_ends, results = demo("--scan", scans / scan, *labelled, "--device", device)
    assert back_ends == {"Numba" if device == "cpu" else "Triton"}
    assert kept in results["roipoint_pool3d"]


def test_one_finite_point_is_enough(demo, folder):
    np.float32([[np.nan] * 5, [1, 2, 3, 0, 0], [np.inf] * 5]).tofile("$a^$.PCD.BIN")
    _, results = demo("--scan", "$a^$.PCD.BIN", "--picture", "view.svg")
    assert results["roipoint_pool3d"] == "1 x 512 x 5 values; empty boxes: 0"
    assert "<svg" in Path("view.svg").read_text(encoding="utf-8")


def test_runs_as_a_module_with_no_extras(folder):
    program = (
        "import runpy, sys; sys.modules.update(torch=None, triton=None, matplotlib=None);"
        "sys.modules.update(laspy=None, lzf=None, pyarrow=None, pye57=None, ray=None);"
        "runpy.run_module('pointbox', run_name='__main__')"
    )
    command = [sys.executable, "-c", program, "demo", "--scan", "scan.bin", "--boxes", "boxes.csv"]
    environment = {**os.environ, "PYTHONPATH": str(Path(pointbox.__file__).parents[1])}
    assert b"CPU, through NumPy" in subprocess.check_output(command, env=environment)


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [("matplotlib", ["--picture", "view.png"], "plot"), ("torch", ["--device", "cuda"], "torch")],
)
def test_a_missing_extra_is_named(refusal, monkeypatch, module, arguments, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"`{extra}` extra" in refusal(*arguments)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--scan missing.bin", "missing.bin: No such file"),
        ("--scan /", "not a regular file"),
        ("--scan scan.bin --boxes scan.bin", "scan.bin"),
        ("--scan scan.bin --boxes .", "has no scan that ends in"),
        ("--boxes boxes.csv", "needs --scan"),
        ("--picture scan.bin", "must end in one of .png"),
        ("--picture missing/view.png", "no folder missing"),
        ("--device abacus", "cannot use the device 'abacus'"),
        ("--device meta", "cannot use the device 'meta'"),
    ],
)
def test_wrong_options(refusal, arguments, cause):
    assert cause in refusal(*arguments.split())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (bytes(20), "cut off, or needs another --columns"),
        (b"\xff" * 16, "no finite point"),
    ],
)
def test_wrong_scans(refusal, content, cause):
    Path("scan.bin").write_bytes(content)
    assert cause in refusal("--scan", "scan.bin")


@pytest.mark.parametrize(
    ("row", "cause"), [("", "no boxes"), ("1,2,3,1e99,5,6,7", "not finite in float32")]
)
def test_wrong_boxes(refusal, row, cause):
    Path("boxes.csv").write_text(HEADER + row)
    assert cause in refusal("--scan", "scan.bin", "--boxes", "boxes.csv")


def test_map_coordinates_give_the_same_results(demo, folder, scene):
    origin = np.array([500_000, 5_400_000, 0, 0, 0, 0, 0], np.float64)
    np.save("map.npy", scene.points[::100] + origin[:4])
    np.save("map.boxes.npy", scene.boxes[:5] + origin)
    near = demo("--scan", "scan.bin", "--boxes", "boxes.csv")
    assert demo("--scan", "map.npy", "--boxes", "map.boxes.npy") == near
