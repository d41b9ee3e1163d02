"""The OpenPCDet drop-in's compiled modules, called as OpenPCDet's wrappers call them."""

import neighbour_oracles
import numpy as np
import oracles
import pytest
import scenes
from backends import require

torch = require("torch")

from pointbox.compat._openpcdet.extension import ioubev_nms, membership, stack  # noqa: E402
from pointbox.compat._shared import iou3d_nms  # noqa: E402
from pointbox.compat._shared import pointnet_buffers as batch  # noqa: E402


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def put(request):
    return lambda values: torch.tensor(values, device=request.param)


@pytest.fixture
def fills(put):
    """Checks what a function leaves in outputs that arrive holding `initial`."""

    def check(function, arguments, *expected, initial=7):
        types = [np.float32 if np.asarray(e).dtype.kind == "f" else np.int32 for e in expected]
        outs = [
            put(np.full_like(e, initial, kind)) for e, kind in zip(expected, types, strict=True)
        ]
        with torch.no_grad():
            function(*[put(a) if isinstance(a, np.ndarray) else a for a in arguments], *outs)
        for out, values in zip(outs, expected, strict=True):
            np.testing.assert_allclose(out.cpu(), values, atol=1e-4)

    return check


def test_point_operators(fills):
    rng = np.random.default_rng(0)
    points, centres = rng.random((1, 40, 3), "f"), rng.random((1, 6, 3), "f")
    picks = [[*oracles.sample(points[0], 40)[0], 0]]
    fills(batch.farthest_point_sampling_wrapper, (1, 40, 41, points, None), picks)
    ball = neighbour_oracles.ball(points[0], centres[0], 0.15, 4)[0]
    assert (ball < 0).any()
    fills(batch.ball_query_wrapper, (1, 40, 6, 0.15, 4, centres, points), [ball.clip(0)])
    near, distances = neighbour_oracles.nearest(points[0], centres[0], 3)
    fills(batch.three_nn_wrapper, (1, 6, 40, centres, points), [distances**2], [near])

    features, weights = rng.random((1, 2, 40), "f"), rng.random((1, 6, 3), "f")
    indices, table = near[None].astype(np.int32), np.eye(40)[near]
    for name, matrix, arguments in [
        ("gather_points", table[:, 0], [indices[..., 0]]),
        ("group_points", table, [indices]),
        ("three_interpolate", (table * weights[0, ..., None]).sum(1), [indices, weights]),
    ]:
        result = np.inner(features, matrix)
        fills(getattr(batch, f"{name}_wrapper"), (1, 2, 40, 6, features, *arguments), result)
        upstream = rng.random(result.shape, "f")
        gradient = np.tensordot(upstream, matrix, matrix.ndim - 1)
        backward = getattr(batch, f"{name}_grad_wrapper")
        fills(backward, (1, 2, 6, 40, upstream, *arguments), gradient, initial=0)


def test_stacked_point_operators(fills):
    points, sizes = np.float32([[0, 0, 0], [5, 0, 0], [0, 0, 0]]), np.int32([1, 2])
    centres, counts = np.float32([[0, 0, 0], [5, 0, 0], [0, 0, 0]]), np.int32([2, 1])
    ball = [[0, 0], [-1, 0], [1, 1]]
    fills(stack.ball_query_wrapper, (2, 3, 1.0, 2, centres, counts, points, sizes), ball)
    features, indices = np.float32([[1], [2], [3]]), np.int32(ball).clip(0)
    groups = np.float32([[[1, 1]], [[1, 1]], [[3, 3]]])
    fills(stack.group_points_wrapper, (2, 3, 1, 2, features, sizes, indices, counts), groups)
    arguments = (2, 3, 1, 3, 2, groups, indices, counts, sizes)
    fills(stack.group_points_grad_wrapper, arguments, [[4.0], [0], [6]], initial=0)


def test_stacked_sampling_and_interpolation(fills):
    points, sizes = np.float32([[x, 0, 0] for x in (0, 1, 4, 7, 7, 9)]), np.int32([3, 3])

    def for_sampling(xyz, scratch, sizes, counts, out):
        stack.stack_farthest_point_sampling_wrapper(xyz, scratch, sizes, out, counts)

    fills(for_sampling, (points, points[:, 0], sizes, np.int32([2, 4])), [0, 2, 3, 5, 3, 3])
    squares, indices = [[0, 1, 9], [1, 9, np.inf]], [[1, 0, 2], [5, 4, 4]]
    targets = np.float32([[1, 0, 0], [10, 0, 0]])
    arguments = (targets, np.int32([1, 1]), points, np.int32([4, 2]))
    fills(stack.three_nn_wrapper, arguments, squares, indices)
    blend = (np.int32(indices), np.float32([[1, 2, 3], [1, 1, 0]]))
    fills(stack.three_interpolate_wrapper, (points[:, :1], *blend), [[13.0], [16]])
    gradient = [[2.0], [1], [3], [0], [10], [10]]
    fills(stack.three_interpolate_grad_wrapper, (targets[:, :1], *blend), gradient, initial=0)


def test_overlap_and_suppression(fills, put):
    boxes, _ = scenes.proposals(40)
    a, b = boxes[:20], boxes[20:]
    area, iou = oracles.overlap("area", a, b), oracles.overlap("bev", a, b)
    fills(iou3d_nms.boxes_overlap_bev_gpu, (a, b), area)
    fills(iou3d_nms.boxes_iou_bev_cpu, (a, b), iou)
    fills(iou3d_nms.paired_boxes_overlap_bev_gpu, (a, a), a[:, 3:4] * a[:, 4:5])
    fills(iou3d_nms.boxes_aligned_iou_bev_cpu, (a, a), np.ones((20, 1)))
    for function, kind in [(iou3d_nms.nms_gpu, "bev"), (iou3d_nms.nms_normal_gpu, "normal")]:
        keep = torch.empty(40, dtype=torch.int64)  # on the CPU, wherever the boxes are
        expected = oracles.suppress(boxes, -np.arange(40.0), 0.3, kind)
        assert keep[: function(put(boxes), keep, 0.3)].tolist() == list(expected)
        assert function(put(boxes[:0]), keep[:0], 0.3) == 0


def test_sides_have_a_margin_but_top_and_bottom_have_none(fills):
    boxes = np.float32([[0] * 7, [0, 0, 0, 2, 4, 2, 0]])  # the first is padding
    points = np.float32(
        [[0, 0, 0], [1, 2, -1], [1.000005, 0, 0], [0, 2.009, 0], [1.011, 0, 0], [0, 0, 1.000005]]
    )
    fills(membership.points_in_boxes_gpu, (boxes[None], points[None]), [[1, 1, 1, -1, -1, -1]])
    fills(membership.points_in_boxes_cpu, (boxes, points), [[0] * 6, [1, 1, 1, 1, 0, 0]])
    rows = np.tile(points[[0, 1, 2, 0]], 2)
    arguments = points[None], boxes[None], points[None]
    fills(membership.forward, arguments, [[rows * 0, rows]], [[1, 0]])


def test_dsvts_boxes_are_corners_that_turn_clockwise():
    slanted, square = [-2, -0.1, 2, 0.1, np.pi / 4], [0.5, -1.5, 1.5, -0.5, 0]
    boxes, areas = torch.tensor([slanted, square, [0.5, 0.5, 1.5, 1.5, 0]]), torch.zeros(1, 2)
    ioubev_nms.boxes_overlap_bev_gpu(boxes[:1], boxes[1:], areas)
    assert areas[0].tolist() == pytest.approx([0.2 * (2 - 0.5**0.5) - 0.01, 0], abs=1e-5)
    keep = torch.zeros(3, dtype=torch.int64)
    assert keep[: ioubev_nms.nms_gpu(boxes, keep, 0.1, None)].tolist() == [0, 2]
