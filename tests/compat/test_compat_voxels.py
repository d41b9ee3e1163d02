"""The drop-ins for voxels, dynamic scatter and RoI-aware pooling, against the oracles."""
# ruff: noqa: E402

from functools import partial

import numpy as np
import pytest
import voxel_oracles as oracles
from backends import require
from numpy.testing import assert_allclose

torch = require("torch")

from pointbox.compat import mmcv as ops
from pointbox.compat._mmcv.extension import native
from pointbox.compat._openpcdet.extension import roiaware

SIZE, BOUNDS = [1, 0.5, 2], [0, 0, 0, 3, 2, 4]
POINTS = [[2.5, 0.7, 1, 7], [9, 0, 0, 8], [0.5, 1.7, 3, 9], [2.1, 0.6, 0, 10], [2.2, 0.9, 0, 11]]


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def put(request):
    return partial(torch.tensor, device=request.param)


def test_hard_voxels(put):
    layer, points = ops.Voxelization(SIZE, BOUNDS, 2, (1, 5)), put(POINTS)
    assert (layer.grid_size.tolist(), len(layer(points)[0])) == ([3, 4, 2], 1)
    outs = put(np.zeros((5, 2, 4), "f")), put(np.zeros((5, 3), "i")), put(np.zeros(5, "i"))
    count, grid = torch.tensor(0), map(torch.FloatTensor, (SIZE, BOUNDS))
    native.hard_voxelize_forward(points, *grid, *outs, count, max_points=2, max_voxels=5, NDim=3)
    for voxels, cells, counts in (layer.eval()(points), [out[:count] for out in outs]):
        assert voxels[..., 3].tolist() == [[7, 10], [9, 0]]
        assert (cells.tolist(), counts.tolist()) == ([[0, 1, 2], [1, 3, 0]], [2, 1])
        assert cells.dtype == counts.dtype == torch.int32


def test_dynamic_voxels(put):
    cells, out = ops.voxelization(put(POINTS), SIZE, BOUNDS, -1), put(np.zeros((5, 3), "i"))
    native.dynamic_voxelize_forward(put(POINTS), *map(torch.FloatTensor, (SIZE, BOUNDS)), out)
    assert cells.tolist() == out.tolist() == [[0, 1, 2], [-1] * 3, [1, 3, 0], [0, 1, 2], [0, 1, 2]]
    assert cells.dtype == torch.int32
    assert ops.voxelization(put(POINTS)[:0], SIZE, BOUNDS, -1).shape == (0, 3)


@pytest.mark.parametrize("reduce", ["max", "mean", "sum"])
@pytest.mark.parametrize(("columns", "least"), [(3, 0), (3, -1), (4, -1), (2, -1)])
def test_dynamic_scatter(put, reduce, columns, least):
    rng = np.random.default_rng(0)
    cells, values = rng.integers(least, 3, (90, columns), "i"), rng.integers(-4, 2, (90, 17)) / 2
    unique = np.unique(cells[(cells >= 0).all(1)], axis=0)
    members = [np.flatnonzero((cells == cell).all(1)) for cell in unique]
    wanted, weights = oracles.reduce_rows(values, members, reduce)
    upstream, leaf = rng.random(wanted.shape), put(values).requires_grad_()

    reduced, found = ops.dynamic_scatter(leaf, put(cells), reduce)
    reduced.backward(put(upstream))
    again, same, voxel, counts = native.dynamic_point_to_voxel_forward(leaf, put(cells), reduce)
    out = torch.ones_like(leaf)
    native.dynamic_point_to_voxel_backward(out, put(upstream), leaf, again, voxel, counts, reduce)
    assert found.tolist() == same.tolist() == unique.tolist()
    assert found.dtype == voxel.dtype == counts.dtype == torch.int32
    for result, gradient in ((reduced, leaf.grad), (again, out)):
        assert_allclose(result.tolist(), wanted)
        assert_allclose(gradient.tolist(), (weights * upstream[:, None]).sum(0))


def test_dynamic_scatter_skips_nan_and_takes_no_points(put):
    layer, values = ops.DynamicScatter(SIZE, BOUNDS, False), put([[np.nan], [-2.0]])
    cells = put(np.zeros((2, 4), "i"))
    assert layer(values, cells)[0].tolist() == [[-2]]
    for results in (layer(values[:0], cells[:0]), layer(values, cells - 1)):
        assert [result.shape for result in results] == [(0, 1), (0, 4)]


@pytest.mark.parametrize(("method", "reduce"), [(0, "max"), (1, "mean")])
@pytest.mark.parametrize("client", ["mmcv", "mmcv._ext", "openpcdet"])
def test_roi_aware_pooling(put, client, method, reduce):
    rng, grid = np.random.default_rng(0), (2, 3, 1)
    points, values = rng.normal(0, 1, (80, 3)), rng.integers(-4, 2, (80, 3)) / 2
    boxes = np.array([[0, 0, 0, 3, 2, 2, 0.3], [9, 9, 9, 1, 1, 1, 0], [0.5, 0, 0.5, 2, 3, 1, 2]])
    members = oracles.box_cells(points, boxes, grid, 3)
    wanted, weights = oracles.reduce_rows(values, members, reduce)
    if client != "openpcdet":
        boxes[:, 2] -= boxes[:, 5] / 2
    given = put(boxes), put(points), put(values).requires_grad_()
    upstream = put(rng.random((3, *grid, 3)))
    if client == "mmcv":
        pooled = ops.RoIAwarePool3d(grid, 4, ("max", "avg")[method])(*given)
        (gradient,) = torch.autograd.grad(pooled, given[2], upstream)
    else:
        forward, backward = roiaware.forward, roiaware.backward
        if client == "mmcv._ext":
            forward, backward = native.roiaware_pool3d_forward, native.roiaware_pool3d_backward
        pooled, gradient = torch.zeros_like(upstream), torch.zeros_like(given[2])
        argmax, lists = pooled.int(), put(np.zeros((3, *grid, 4), "i"))
        forward(*given, argmax, lists, pooled, method)
        backward(lists, argmax, upstream, gradient, method)
        assert [row[1 : 1 + row[0]] for row in lists.view(-1, 4).tolist()] == members
        assert argmax[1].unique().tolist() == [-1 if reduce == "max" else 0]
    assert_allclose(pooled.view(-1, 3).tolist(), wanted)
    assert_allclose(gradient.tolist(), (weights * upstream.view(-1, 1, 3).cpu().numpy()).sum(0))
