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
CONVOLUTION = "pointbox._ops.sparse_conv.gpu"


def kernel_names():
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        module = module.removesuffix(".__init__")
        for node in ast.parse(path.read_text()).body:
            if any(
                ast.unparse(d).startswith("Kernel") for d in getattr(node, "decorator_list", ())
            ):
                yield f"{module} {node.name}"


def cross_compile(target, *options):
    require("triton")
    environment = {**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, Path(__file__).parents[1] / "support/cross_compile.py", target]
    done = subprocess.run([*command, *options], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [*map(json.loads, done.stdout.splitlines())]


@pytest.mark.long
@pytest.mark.parametrize("target", ["sm_80", pytest.param("gfx942", marks=pytest.mark.devices)])
def test_every_kernel_compiles_and_polls_past_the_cache(target):
    compiled = cross_compile(target)
    for_tf32 = {f"{CONVOLUTION}.products {each}split_weight" for each in ("", "copy_and_")}
    unused = for_tf32 if target == "gfx942" else set()
    assert {each["kernel"] for each in compiled} == set(kernel_names()) - unused
    assert_polls_pass_the_cache(compiled)
    assert [each for each in compiled if not each["fits"]] == []


@pytest.mark.long
@pytest.mark.devices
def test_every_operator_compiles_in_float64_with_its_other_options():
    assert_polls_pass_the_cache(cross_compile("sm_90", "--float64"))


@pytest.mark.devices
def test_convolution_compiles_for_hoppers_matrix_units():
    compiled = cross_compile("sm_90", "--only", "sparse")
    assert f"{CONVOLUTION}.products split_weight" in {each["kernel"] for each in compiled}


@pytest.mark.devices
@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_120"])
def test_the_widest_convolutions_fit_common_cards_and_do_not_spill(target):
    compiled = cross_compile(target, "--only", "widest_tiles")
    assert sum(each["kernel"].endswith((" convolve", " _correlate")) for each in compiled) == 8
    assert [each for each in compiled if not each["fits"]] == []
    if target != "sm_90":  # its tiles were chosen by their times
        assert [each for each in compiled if each["spilled"]] == []


def assert_polls_pass_the_cache(compiled):
    """A spin loop on a cached load may never end."""
    assert sum(each["polls"] > 0 for each in compiled) >= 3
    assert [each for each in compiled if each["uncached"] < each["polls"]] == []


@pytest.mark.devices
def test_amd_holds_all_the_warps_that_sample_together():
    compiled = cross_compile("gfx942", "--only", "largest_tiles")
    from pointbox._ops.sampling.gpu.parallel import _WARPS_PER_PROCESSOR

    resident = [each["resident"] for each in compiled if each["cooperative"]]
    assert min(resident) >= _WARPS_PER_PROCESSOR


def test_amd_does_not_reuse_32_bit_offsets_on_a_tensor_past_2_gb(monkeypatch):
    torch, _ = require("torch"), require("triton")
    from triton.backends.amd.compiler import HIPBackend

    from pointbox._runtime.gpu import jit

    def compile_and_launch(kernel, programs, arguments, options):
        fits = HIPBackend.is_within_2gb(arguments[0])
        narrow.append(fits)
        return jit._Compiled(lambda *_: narrow.append(fits), ())

    def nothing(tensor):
        pass

    monkeypatch.setattr(torch.version, "hip", "6")
    monkeypatch.setattr(jit.Kernel, "_launch_through_triton", compile_and_launch)
    monkeypatch.setattr(jit, "current_device", lambda: -1)
    monkeypatch.setattr(jit, "current_stream", lambda device: 0)
    kernel, narrow = jit.Kernel.aligning(1)(nothing), []
    for size in (4, 2**29, 2**29 - 1, 2**30):
        kernel(1, torch.empty(size, device="meta"))
    assert narrow == [True, False, True, False]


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


@pytest.mark.parametrize("sampled", [False, True], ids=["unseen", "seen"])
def test_wide_balls_need_no_tiles_and_a_stray_query_is_still_answered(
    triton_ops, monkeypatch, sampled
):
    """The first cloud's last queries are far from its first points. The probe may miss them."""
    monkeypatch.setattr("pointbox._ops.neighbours.gpu._FEW_POINTS", 0)
    rng = np.random.default_rng(0)
    points, queries = rng.random((3, 300, 3), "f4"), rng.random((3, 1 if sampled else 300, 3), "f4")
    points[0, 250:] += 9
    points[1, 1], points[2, 40:] = np.nan, 50
    queries[0, -1] += 9
    lengths = [298, 300, 3] if sampled else [298]
    points, queries = points[: len(lengths)], queries[: len(lengths)]
    indices, count = triton_ops.ball_query(points, queries, 2.0, 5, lengths=lengths)
    for at, length in enumerate(lengths):
        wanted = neighbour_oracles.ball(points[at, :length], queries[at], 2.0, 5)
        assert_array_equal(indices[at], wanted[0])
        assert_array_equal(count[at], wanted[1])


def test_sorting_in_runs_leaves_padding_in_its_place(triton_ops, monkeypatch):
    from pointbox._primitives.gpu import sort

    monkeypatch.setattr(sort, "_PAIRS", 0)
    monkeypatch.setattr(sort, "_RUN_BITS", 10)
    keys = np.random.default_rng(0).integers(0, 99, (3, 1100)).astype("f4")
    keys[:, ::50], lengths = np.nan, np.array([1100, 601, 0])
    with triton_ops.context():
        order = sort.highest_first(triton_ops.array(keys), triton_ops.array(lengths))
    keys[np.arange(1100) >= lengths[:, None]] = np.nan
    assert_array_equal(triton_ops.numpy(order), (-keys).argsort(1, "stable"))


def test_warps_share_the_boxes_of_few_points(triton_ops, monkeypatch):
    monkeypatch.setattr("pointbox._ops.membership.gpu._SHARE", 32)
    points, boxes = batch(street(70, 40, seed=seed) for seed in range(2))
    boxes = np.concatenate([boxes[:, :9] + np.float32(99), boxes, boxes[:, ::-1], boxes], 1)
    wanted = [*map(oracles.first_box, points, boxes)]
    assert np.min(wanted) == -1 < 32 < np.max(wanted)
    assert_array_equal(triton_ops.points_in_boxes(points, boxes), wanted)


def test_crowded_voxels_keep_their_first_points_however_late_those_come(triton_ops, monkeypatch):
    """One voxel's first point is alone, and all its others come at the end."""
    monkeypatch.setattr("pointbox._ops.voxels.gpu._HUGE", 99)
    points = np.random.default_rng(0).random((900, 3), "f4")
    points[[0, *range(600, 900)], 0] += 1
    voxels, _, counts = triton_ops.hard_voxelize(points, 1, (0, 0, 0, 2, 1, 1), 4, 9)
    assert_array_equal(voxels, points[[[0, 600, 601, 602], [1, 2, 3, 4]]])
    assert_array_equal(counts, [4, 4])


def test_channels_first_features_are_turned_before_many_reads(triton_ops, monkeypatch):
    monkeypatch.setattr("pointbox._primitives.gpu.copies._IN_PLACE", 0)
    rng = np.random.default_rng(0)
    columns, indices = rng.random((2, 35, 40), "f4"), rng.integers(-1, 40, (2, 90))
    with triton_ops.context():
        got = pointbox.gather_points(triton_ops.array(columns).mT, triton_ops.array(indices))
    wanted = [*map(neighbour_oracles.gather, columns.swapaxes(1, 2), indices)]
    assert_array_equal(triton_ops.numpy(got), wanted)


def test_pooling_lists_a_cloud_in_several_blocks_of_words(triton_ops):
    points = np.full((17_000, 3), 50, np.float32)
    points[[5, 16_383, 16_384, 16_999]] = 0
    box = np.float32([[0, 0, 0, 1, 1, 1, 0]])
    indices = triton_ops.roipoint_pool3d(points, None, box, 5, return_indices=True).indices
    assert indices.tolist() == [[5, 16_383, 16_384, 16_999, 5]]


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
    from pointbox._ops.kernel_maps import gpu

    monkeypatch.setattr("pointbox._primitives.gpu.ranks._ROOT", 4)
    for plan in ("_plan_link", "_plan_reach"):  # these keep the number of levels
        monkeypatch.setattr(gpu, plan, getattr(gpu, plan).__wrapped__)
    cells = np.random.default_rng(0).integers(0, [1, 5, 12, 12], (300, 4))
    cells += [0, 9, 500, 20]
    wanted = pointbox.kernel_map(cells, (40, 600, 50), 3, **options)
    with triton_ops.context():
        got = pointbox.kernel_map(triton_ops.array(cells), (40, 600, 50), 3, **options)
    assert_array_equal(triton_ops.numpy(got.cells), wanted.cells)
    assert_array_equal(triton_ops.numpy(got.table), wanted.table)


@pytest.mark.parametrize(
    ("channels", "dtype"), [((96, 96), "float32"), ((40, 192), "float16"), ((128, 64), "float16")]
)
@pytest.mark.parametrize(("stride", "processors"), [(1, 1), (1, 12), (2, 1), (2, 12)])
def test_convolution_with_ordered_rows_or_split_sums(
    triton_ops, monkeypatch, channels, dtype, stride, processors
):
    torch = require("torch")
    from pointbox import nn
    from pointbox._ops.sparse_conv import gpu
    from pointbox.nn import _launches

    if triton_ops.device == "cpu":
        monkeypatch.setattr(gpu.tiles, "_class_of", lambda card: 0)
    card = gpu.tiles.card(0 if triton_ops.device == "cuda" else -1)._replace(processors=processors)
    monkeypatch.setattr(gpu.tables, "time_to_order", lambda rows: 0)
    monkeypatch.setattr(gpu.tiles, "card", lambda device: card)
    monkeypatch.setattr(gpu.correlation, "_LEAST_SHARE", 50)
    for name, value in {"_LONG_TILE": 0, "_LEAST_STEPS": 2}.items():
        monkeypatch.setattr(gpu.convolution, name, value)
    monkeypatch.setattr(_launches, "convolution_of", gpu.convolution.Convolution)
    monkeypatch.setattr(_launches, "correlation_of", gpu.correlation.Correlation)
    torch.manual_seed(0)
    cells, dtype = (torch.rand(1, 20, 20) < 0.4).nonzero(), getattr(torch, dtype)
    conv = nn.Conv(*channels, (2, 3), stride=stride, padding=(0, 1), ndim=2)
    block = nn.ConvBlock(conv, nn.BatchNorm(channels[1]), nn.ReLU()).eval().to(dtype)
    features = torch.randn(len(cells), channels[0], dtype=dtype)
    if stride == 2:  # as libraries that store the taps first give it
        conv.weight.data = conv.weight.data.movedim(0, -1).contiguous().movedim(-1, 0)

    def results(device):
        x = nn.SparseTensor(features.to(device).requires_grad_(), nn.Coordinates(cells.to(device)))
        out = conv.to(device)(x)
        gradients = torch.autograd.grad(out.features.sin().sum(), [x.features, conv.weight])
        with torch.no_grad():
            return out.features, *gradients, block.to(device)(x, out).features

    wanted = results("cpu")
    with triton_ops.context():
        got = results(triton_ops.device)
    for ours, other in zip(got, wanted, strict=True):
        error = (ours.cpu().float() - other.float()).norm() / other.float().norm()
        assert error < 4 * max(torch.finfo(dtype).eps, 1e-6)
