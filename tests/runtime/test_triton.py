"""The Triton kernels compile for GPUs that are not here, and their large paths work when small."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import neighbour_oracles
import numpy as np
import oracles
import pytest
from backends import BACKENDS, require
from numpy.testing import assert_array_equal
from scenes import batch, scan, street

import pointbox

PACKAGE = Path(pointbox.__file__).parent


def kernel_names():
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.parse(path.read_text()).body:
            if any(
                ast.unparse(d).startswith("Kernel") for d in getattr(node, "decorator_list", ())
            ):
                yield f"{module} {node.name}"


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "gfx942"])
def test_every_kernel_compiles_and_polls_past_the_cache(target):
    require("triton")
    environment = {**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, Path(__file__).parents[1] / "support/cross_compile.py", target]
    command += ["--float64"] * (target == "sm_90")
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    compiled = [*map(json.loads, done.stdout.splitlines())]
    unused = {"pointbox._ops.sparse_conv.gpu _split"} if target == "gfx942" else set()  # for TF32
    assert {each["kernel"] for each in compiled} == set(kernel_names()) - unused
    # A spin loop on a cached load may never end.
    assert sum(each["polls"] > 0 for each in compiled) >= 3
    assert [each for each in compiled if each["uncached"] < each["polls"]] == []


@pytest.fixture(params=[name for name in ("interpreter", "cuda") if name in BACKENDS])
def triton_ops(request):
    BACKENDS[request.param].prepare()
    return BACKENDS[request.param]


@pytest.mark.parametrize("kind", ["scan", "grid", "few_distinct"])
def test_parallel_sampling_of_small_clouds(triton_ops, monkeypatch, kind):
    monkeypatch.setattr("pointbox._ops.sampling.gpu._ONE_BY_ONE", {})
    cloud = scan(150, np.float32)
    if kind == "grid":
        cloud[:] = np.indices((6, 5, 5)).reshape(3, -1).T
    elif kind == "few_distinct":
        cloud = cloud[np.arange(150) % 9]
        cloud[4::11] = np.nan
    clouds, lengths = np.stack([cloud, cloud[::-1]]), [150, 20]
    got = triton_ops.furthest_point_sample(clouds, 24, lengths=lengths, start=4)
    for picks, points, length in zip(got, clouds, lengths, strict=True):
        assert_array_equal(picks, oracles.sample(points[:length], 24, 4)[0])


def test_suppression_in_small_chunks(triton_ops, monkeypatch):
    monkeypatch.setattr("pointbox._ops.suppression.gpu._WORDS", 1)
    rng = np.random.default_rng(0)
    boxes = (rng.random((90, 7)) * [20, 20, 1, 4, 4, 4, 3] + [0, 0, 0, 1, 1, 1, 0]).astype("f4")
    scores = rng.random(90).astype("f4")
    assert_array_equal(triton_ops.nms3d(boxes, scores, 0.1), oracles.suppress(boxes, scores, 0.1))


def test_tiled_search_of_a_small_cloud(triton_ops, monkeypatch):
    monkeypatch.setattr("pointbox._ops.neighbours.gpu._FEW_POINTS", 0)
    points = np.random.default_rng(0).integers(0, 8, (200, 3)).astype("f4")
    squared = ((points[:6, None] - points) ** 2).sum(-1)
    assert_array_equal(
        triton_ops.knn(points, points[:6], 5)[0], squared.argsort(1, "stable")[:, :5]
    )
    in_ball = (squared >= 16).argsort(1, "stable")[:, :5]
    assert_array_equal(triton_ops.ball_query(points, points[:6], 4.0, 5)[0], in_ball)


def test_a_large_ball_is_listed_in_rounds(triton_ops, monkeypatch):
    """The ball's points come last, so that the walk before the rounds finds only some."""
    monkeypatch.setattr("pointbox._ops.neighbours.gpu._FEW_POINTS", 0)
    points = np.random.default_rng(0).random((2600, 3)).astype("f4")
    points[20:2320, 0] += 50
    points[2400] = np.nan
    queries = np.float32([[0.5, 0.5, 0.5], [0, 0, 0], [9, 9, 9]])
    indices, count = triton_ops.ball_query(points, queries, 0.9, 290, lengths=2599)
    wanted = neighbour_oracles.ball(points[:2599], queries, 0.9, 290)
    assert_array_equal(indices, wanted[0])
    assert_array_equal(count, wanted[1])
    assert count[0] == 290


def test_pooling_through_tiles(triton_ops, monkeypatch):
    monkeypatch.setattr("pointbox._ops.pooling.gpu._MANY_BOXES", 0)
    monkeypatch.setattr("pointbox._ops.pooling.gpu._MANY_PAIRS", 0)
    points, boxes = batch(street(700, 6, seed=seed, margin=0.1) for seed in range(2))
    boxes[0, 1, 0], lengths = np.nan, [700, 650]
    options = {"lengths": lengths, "margin": 0.1, "return_indices": True}
    indices = triton_ops.roipoint_pool3d(points, None, boxes, 40, **options)[2]
    for got, cloud, scene, length in zip(indices, points, boxes, lengths, strict=True):
        assert_array_equal(got, oracles.pool(cloud[:length], cloud[:length], scene, 40, 0.1)[2])


@pytest.mark.parametrize("options", [{"mode": "submanifold"}, {"stride": 2, "padding": 1}])
def test_kernel_maps_in_several_levels_and_blocks(triton_ops, monkeypatch, options):
    monkeypatch.setattr("pointbox._primitives.gpu.ranks._ROOT", 4)
    cells = np.random.default_rng(0).integers(0, [1, 5, 12, 12], (300, 4))
    cells += [0, 9, 500, 20]
    wanted = pointbox.kernel_map(cells, (40, 600, 50), 3, **options)
    with triton_ops.context():
        got = pointbox.kernel_map(triton_ops.array(cells), (40, 600, 50), 3, **options)
    assert_array_equal(triton_ops.numpy(got.cells), wanted.cells)
    assert_array_equal(triton_ops.numpy(got.table), wanted.table)
