"""Exported graphs in ONNX Runtime, against pointbox itself, on inputs of other sizes.

Exporting is slow, so each family's calls share one model.
"""

import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scenes import batch, features, proposals, scan, spoiled, street
from torch import nn
from torch.utils._pytree import tree_leaves

import pointbox as pb
import pointbox.compat.spconv as spconv
from pointbox._core.operator import OPERATORS
from pointbox._scene import street_scene
from pointbox.onnx._table import TRANSLATIONS

EXAMPLES = Path(__file__).parents[2] / "examples"
DYNAMIC, BOUNDS, GRID = torch.export.Dim.DYNAMIC, (-20, -20, -3, 20, 20, 3), (9, 8, 7)
ops = torch.ops.pointbox


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arrays):
        return self.function(*arrays)


def export(model, arrays, dynamic, **options):
    """The program, and a function that runs it in ONNX Runtime."""
    program = torch.onnx.export(
        model.eval(),
        tuple(arrays),
        dynamic_shapes=dynamic,
        custom_translation_table=pb.onnx.translations(),
        verbose=False,
        **options,
    )
    return program, runner(program.model_proto)


def runner(model):
    onnx.checker.check_model(model)
    assert [each.domain for each in model.opset_import] == [""]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [each.name for each in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))


def assert_agree(got, wanted, name="", tolerance=2e-5):
    wanted = wanted.detach().numpy()
    if wanted.dtype.kind == "f":
        assert_allclose(got, wanted, tolerance, tolerance, err_msg=name, strict=True)
    else:
        assert_array_equal(got, wanted, name, strict=True)


def inputs(size, count, kind="street"):
    """Two scenes of `size` points and `count` boxes, and all that the calls need beside them."""
    rng = np.random.default_rng(size)
    points, boxes = batch(street(size + 1, count + 1, seed=seed) for seed in range(2))
    points, boxes, rows = points[:, :size], boxes[:, :count], features(2, size, 5)
    scores = np.stack([proposals(count, seed=seed)[1] for seed in range(2)])
    queries, matrix = boxes[..., :3].copy(), features(2, count + 4, count + 4)
    if kind != "street":
        points, queries, rows = points.round(), queries.round(), rows.round()
        scores, matrix = scores.round(1), matrix.round()
    if kind == "spoiled":
        for array in (points, queries, rows, scores, matrix):
            faults = [np.nan, np.inf, -np.inf]
            array.flat[rng.choice(array.size, array.size // 20)] = rng.choice(
                faults, array.size // 20
            )
        faulty = spoiled(boxes[0, 0])
        boxes[0, 1 : 1 + len(faulty)] = faulty
    edges = np.array([2, 9, 4, size // 2, size - 3] if kind == "spoiled" else [0, size // 3, size])
    arrays = {
        "points": (points, 1),
        "rows": (rows, 1),
        "keys": (rng.integers(-1, count + 1, (2, size)), 1),
        "cells": (rng.integers(-1, [3, 10, 9, 8], (size, 4), dtype=np.int32), 0),
        "boxes": (boxes, 1),
        "scores": (scores, 1),
        "labels": (rng.integers(0, 3, (2, count)), 1),
        "queries": (queries, 1),
        "indices": (rng.integers(-2, size + 2, (2, count, 3)), 1),
        "matrix": (matrix, 1, 2),
        "lengths": (np.array([size + 5, -1 if kind == "spoiled" else size // 2]),),
        "counts": (np.array([count - 1, count // 2]),),
        "offsets": (edges, 0),
        "query_offsets": (edges * count // max(size, 1), 0),
    }
    tensors = {name: torch.tensor(array) for name, (array, *_) in arrays.items()}
    return tensors, tuple(dict.fromkeys(axes, DYNAMIC) for _, *axes in arrays.values())


def voxels(x):
    cloud, count = x.points[0], x.boxes.shape[1]
    finite = cloud.nan_to_num(0, 0, 0)
    return {
        "hard": pb.hard_voxelize(cloud, (2, 3, 1.1), BOUNDS, 3, 91),
        "hard padded": pb.hard_voxelize_padded(x.points, 2.5, BOUNDS, 2, 40, lengths=x.lengths),
        "endless": pb.voxelize(finite, 0.7, order="sorted", offsets=x.offsets, max_voxels=70),
        "runs": pb.reduce_segments(x.rows[0], x.offsets, reduce="max", return_indices=True),
        "softmax": pb.scatter_softmax(x.rows, x.keys, count),
        "padded": pb.voxelize_padded(x.points, 1.5, BOUNDS, 50, order="sorted"),
        "majority": pb.majority_labels(x.keys.flip(1) % 4, x.keys, count, ignore=2),
        **{
            how: ops.scatter_rows(x.rows, x.keys, count, how)
            for how in ("sum", "mean", "max", "min")
        },
        "integers": pb.scatter_points(x.keys[..., None] + 2**60, x.keys // 2, count, reduce="min"),
    }


def sparse(x):
    rows, weight = x.rows[0].nan_to_num(0, 0, 0), torch.arange(540.0).sin().reshape(4, 3, 3, 3, 5)
    inside = (x.cells >= 0).all(1) & (x.cells < torch.tensor([2, *GRID])).all(1)
    cells = x.cells.where(inside[:, None], -1)
    same = pb.kernel_map(cells, GRID, 3, batch_size=2, dilation=(1, 2, 1), mode="submanifold")
    halved = pb.kernel_map(cells, GRID, 3, batch_size=2, stride=2, padding=1)
    doubled = pb.kernel_map(x.cells[:, :3], GRID[:2], 2, stride=2, mode="transposed", max_cells=99)
    down, each = pb.sparse_conv(rows, weight, halved), torch.arange(1.0, 5)
    norm = each, False, each, each, None, each
    # Four axes around an origin, in mixed order, with targets that are repeated or off the grid.
    wide = torch.cat([x.cells, x.cells[:, 1:2] % 3], 1) - torch.tensor([0, 4, 0, 2, 0]).int()
    steps = (2, 1, 3, 2), (2, 1, 2, 1), (0, 0, 1, 0), (1, 1, 1, 2), (-2, 0, -1, 0)
    window = (3, (9, 9, 8, 3), (5, 9, 4, 3), *steps)
    off_centre = (2, GRID, GRID, (3, 2, 1), (1, 1, 1), (1, 1, 0), (2, 1, 1))
    return {
        "submanifold": (same.table, pb.sparse_conv(rows, weight, same, bias=each)),
        "regular": (halved.cells, halved.table, down),
        "transposed": (doubled.cells, doubled.table, doubled.overflow),
        "inverse": pb.sparse_conv(down, weight.transpose(0, 4) / 9, halved, inverse=True),
        "mixed": ops.reach_cells(wide, "regular", 150, *window, True),
        "any target": ops.link_cells(wide.flip(0), wide, "regular", *window),
        "off centre": ops.link_cells(x.cells, x.cells, "submanifold", *off_centre),
        "lookup": ops.link_cells(x.cells.flip(0), x.cells, "lookup", *off_centre),
        "fused": ops.convolve_rows(rows, weight, same.table, *norm, -9 * rows[:, :4], 1e-3, True),
        "grouped": pb.sparse_conv(rows[:, :4], weight[..., :2], halved, groups=2),
        "depthwise": pb.sparse_conv(rows[:, :4], weight[..., :1], same, bias=each, groups=4),
        "pool": ops.pool_rows(x.rows[0], halved.table),
        "average": pb.sparse_avg_pool(rows, halved),
        "batch norm": ops.normalize_rows(rows[:, :4], each, None, rows[:, 1:], cells, 0.1, True),
    }


def boxes(x):
    scene, other = (x.boxes[0], x.scores[0]), x.boxes.flip(1)
    rules = {"labels": x.labels, "lengths": x.counts, "score_threshold": 0.2}
    return {
        "nms": pb.nms3d(*scene, 0.3),
        "rules": pb.nms3d_padded(x.boxes, x.scores, [0.1, 0.5], 70, iou="normal", **rules),
        "fused": pb.fuse_boxes(*scene, 0.3, labels=x.labels[0]),
        "circle": pb.circle_nms(*scene, 0.7, max_keep=50),
        "retired": ops.suppress_by_rules(
            x.boxes, x.scores, None, None, 1, [], True, 0.5, "circle", 9
        ),
        "table": pb.boxes_iou3d(x.boxes, x.boxes[:, 1:]),
        "giou": pb.boxes_iou3d(x.boxes[0], other[0], variant="giou"),
        "diou": pb.boxes_iou_bev(x.boxes, other, aligned=True, variant="diou"),
    }


def points(x):
    padded = {"lengths": x.lengths, "query_lengths": x.counts}
    flat = {"offsets": x.offsets, "query_offsets": x.query_offsets}
    like_rows, sizes = torch.cat([x.queries, x.queries[..., :2]], 2), x.counts.int()
    return {
        "ball": pb.ball_query(x.points, x.queries, 2.0, 5, min_radius=1.0, **padded),
        "knn": pb.knn(x.points, x.queries, 4, **padded),
        "features": pb.feature_knn(x.rows, like_rows, 3),
        "flat ball": pb.ball_query(x.points[0], x.queries[0], 2.0, 5, **flat),
        "flat knn": pb.knn(x.points[0].double(), x.queries[0], 4, **flat),
        "flat features": pb.feature_knn(x.rows[0], like_rows[0], 3, norm=1, **flat),
        "feature ball": pb.feature_ball_query(x.rows, x.rows[:, :9], 2.0, 4, **padded),
        "flat feature ball": pb.feature_ball_query(x.rows[0], like_rows[0], 30.0, 4, **flat),
        "cylinder": pb.cylinder_query(
            x.points,
            x.queries,
            x.indices[..., None].expand(-1, -1, 3, 3).mT.cos().round().tril(),
            2.0,
            (-1, 3),
            4,
            lengths=x.lengths,
        ),
        "distances": pb.gather_distances(x.rows, like_rows, x.indices, query_lengths=x.counts),
        "chamfer": ops.match_clouds(x.points, x.queries, x.lengths, None),
        "gather": (
            pb.gather_points(x.rows.half(), x.indices),
            pb.gather_points(x.keys[..., None], x.indices),
        ),
        "blend": pb.interpolate_points(x.rows, x.indices, x.queries),
        "group": pb.group_points(x.points, x.queries, x.indices, x.rows, scale=0.5),
        "stacked": ops.group_stacked(x.rows[0], sizes, x.indices[0].int(), sizes // 2),
    }


def sampling(x):
    more, rows = (
        torch.cat([each, each.new_zeros(2, 40, each.shape[2])], 1) for each in (x.points, x.rows)
    )
    own = {"lengths": x.lengths, "start": x.counts}
    return {
        "padded": pb.furthest_point_sample(more, 40, return_distances=True, **own),
        "dynamic": pb.furthest_point_sample(more[0], more.shape[1] // 4, start=1),
        "flat": pb.furthest_point_sample(x.points[0], 9, offsets=x.offsets, return_distances=True),
        "counts": pb.furthest_point_sample(
            x.points[0], [3, 9], offsets=x.offsets[:3], start=x.counts
        ),
        "features": pb.furthest_feature_sample(rows, 40, **own),
        "matrix": pb.furthest_point_sample_with_dist(x.matrix, 4, start=x.counts),
    }


def pooling(x):
    scenes, grown = (x.points, x.rows, x.boxes), {"lengths": x.lengths, "margin": 0.25}
    return {
        "first": pb.points_in_boxes(x.points[0], x.boxes[0]),
        "all": pb.points_in_boxes_all(x.points, x.boxes),
        "retired": ops.first_grown_box(x.points, x.boxes, x.lengths, 0.25),
        "all grown": pb.points_in_boxes_all(x.points, x.boxes, **grown),
        "points": pb.roipoint_pool3d(*scenes, 6, canonical=True, return_indices=True, **grown),
        "max": ops.pool_cells(*scenes, x.lengths, (3, 2, 2), "max", 2**30),
        "mean": ops.pool_cells(*scenes, None, (2, 1, 2), "mean", 3),
    }


FAMILIES = [voxels, sparse, boxes, points, sampling, pooling]


@cache
def exported(family):
    tensors, dynamic = inputs(100, 20)
    model = Calls(
        lambda *arrays: family(SimpleNamespace(**dict(zip(tensors, arrays, strict=True))))
    )
    return export(model, tensors.values(), (dynamic,))


@pytest.mark.parametrize(
    "scene",
    [(1500, 600), (700, 90, "ties"), (500, 70, "spoiled"), (1, 1), (0, 5), (30, 0)],
    ids=str,
)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_graph_gives_pointboxs_results(family, scene):
    tensors, _ = inputs(*scene)
    got = iter(exported(family)[1](*tensors.values()))
    for name, results in family(SimpleNamespace(**tensors)).items():
        for at, wanted in enumerate(tree_leaves(results)):
            assert_agree(next(got), wanted, f"{name}, result {at}")


def test_every_forward_operator_is_translated_and_tested():
    wanted = {name for name in OPERATORS if not name.endswith(("_backward", "_pairs"))}
    assert set(TRANSLATIONS) == wanted
    graphs = [exported(family)[0].exported_program.graph for family in FAMILIES]
    assert {getattr(ops, n).default for n in wanted} <= {n.target for g in graphs for n in g.nodes}


def test_spconv_layers_down_to_a_dense_grid():
    class Backbone(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = spconv.SparseSequential(
                spconv.SubMConv3d(3, 8, 3),
                nn.BatchNorm1d(8),
                nn.ReLU(),
                spconv.SparseConv3d(8, 8, 3, 2, 1, indice_key="down"),
                spconv.SparseInverseConv3d(8, 4, 3, "down"),
                spconv.SparseMaxPool3d(2),
            )

        def forward(self, points):
            cells, _, voxel = pb.voxelize(points[None], 1.0, BOUNDS)
            means = pb.scatter_points(points, voxel[0], cells.shape[0], reduce="mean")
            return self.layers(spconv.SparseConvTensor(means, cells, (40, 40, 6), 1)).dense()

    model, other = Backbone(), torch.tensor(scan(3000, seed=1))
    _, run = export(model, [torch.tensor(scan(500))], ({0: DYNAMIC},))
    for points in (other, other[:1], other[:0]):
        assert_agree(*run(points), model(points))


def test_pointnet2_on_a_batch_and_a_scan_of_other_sizes():
    example = runpy.run_path(EXAMPLES / "pointnet2.py")
    down, up = example["SetAbstraction"](64, 3.0, 8, 1, 8), example["FeaturePropagation"](9, 4)
    model = Calls(lambda points, rows: up(points, rows, *down(points, rows)))
    model.layers = nn.ModuleList([down, up])

    def clouds(batch, size):
        points = torch.tensor(np.stack([scan(size, seed=seed) for seed in range(batch)]))
        return points, torch.tensor(features(batch, size, 1))

    _, run = export(model, clouds(2, 300), (({0: DYNAMIC, 1: DYNAMIC},) * 2,))
    assert_agree(*run(*clouds(3, 2000)), model(*clouds(3, 2000)))


def test_the_detector_from_raw_points_to_kept_boxes(tmp_path):
    example, path = runpy.run_path(EXAMPLES / "detector.py"), tmp_path / "detector.onnx"
    torch.manual_seed(0)
    model, points = example["Detector"](), torch.tensor(street_scene(1).points)
    for layer in model.modules():  # untrained, it would give all cells about the same low score
        layer.momentum = 1.0
    model(points)
    model.head.bias.data[:3] += 2
    example["export"](model.eval().requires_grad_(False), points[::7], path)
    run = runner(onnx.load(path))
    assert len(model(points)[0]) > 10
    for other in (points, points[:0]):
        for got, wanted in zip(run(other), model(other), strict=True):
            assert_agree(got, wanted, tolerance=1e-3)


_PEAK = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
points, boxes = numpy.split(numpy.random.default_rng(0).random((20_000, 7), "f") * 99, [12_000])
boxes[:, 3:6] /= 30
session.run(None, dict(zip([each.name for each in session.get_inputs()], (points, boxes))))
assert not {"pointbox", "torch"} & {*sys.modules}
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak memory from /proc")
def test_a_file_runs_without_pointbox_and_without_a_table_of_all_pairs(tmp_path):
    def search(points, boxes):
        return pb.knn(points, boxes, 3), pb.ball_query(points, boxes, 5.0, 8)

    example = torch.rand(30, 7), torch.rand(20, 7)
    program, _ = export(Calls(search), example, (({0: DYNAMIC},) * 2,))
    program.save(path := tmp_path / "search.onnx")
    peak = subprocess.check_output([sys.executable, "-c", _PEAK, path])
    assert int(peak) * 1024 < 12_000 * 8_000 * 4 / 2


def test_a_cell_beyond_int32_fails_the_run():
    tensors, _ = inputs(30, 5)
    tensors["points"][0, 3] = 1e12
    with pytest.raises(Exception, match="does not fit in int32"):
        exported(voxels)[1](*tensors.values())


def test_too_few_points_fail_the_run():
    model = Calls(lambda cloud: pb.furthest_point_sample(cloud, 8))
    _, run = export(model, [torch.tensor(scan(20))], (({0: DYNAMIC},),))
    assert_agree(*run(scan(8)), model(torch.tensor(scan(8))))
    with pytest.raises(Exception, match="too few points for `num_samples`"):
        run(scan(7))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_constants_near_0_and_1_are_kept(dtype):
    def near(cloud):
        distances = pb.knn(cloud, cloud, 1).distances
        sums = 1 / (distances + 1e-8), 1 / (1e-12 + distances), 1 / (distances - 1e-10)
        return *sums, cloud * (1 + 2**-17), cloud / (1 - 2**-17)

    cloud = torch.tensor(scan(20), dtype=dtype)
    for got, wanted in zip(export(Calls(near), [cloud], None)[1](cloud), near(cloud), strict=True):
        assert_agree(got, wanted, tolerance=1e-6)


def test_a_missing_table_or_translation_names_the_cure():
    cloud = torch.tensor(scan(20))
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"table=pointbox\.onnx\.translations"):
        torch.onnx.export(Calls(lambda x: pb.knn(x, x, 2)).eval(), (cloud,), verbose=False)
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"Use `pointbox\.ball_query`"):
        export(Calls(lambda x: pb.radius_pairs(x, x, 1.0)), [cloud], None)


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "pointbox.onnx._table")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs onnxscript.*`onnx` extra"):
        pb.onnx.translations()
