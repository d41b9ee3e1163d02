"""pointnet2_ops and its compiled module, against NumPy and plain PyTorch."""

import neighbour_oracles as oracles
import numpy as np
import pytest
from backends import require
from numpy.testing import assert_allclose, assert_array_equal
from scenes import features

torch = require("torch")

from pointbox.compat._pointnet2_ops import extension, layers, ops  # noqa: E402

RNG = np.random.default_rng(0)
POINTS, QUERIES = (np.float32(RNG.uniform(-1, 1, (2, n, 3))) for n in (30, 6))


def test_points_near_the_origin_are_not_picked_except_as_the_first(tensor):
    clouds = [
        [[5, 0, 0], [0.03, 0, 0], [0.04, 0, 0], [4, 0, 0]],
        [[0, 0, 0], [0, 0.03, 0], [0, 1, 0], [0, 3, 0]],
    ]
    picks = ops.furthest_point_sample(tensor(clouds, requires_grad=True), 5)
    assert (picks.tolist(), picks.dtype) == ([[0, 2, 3, 0, 0], [0, 3, 2, 0, 0]], torch.int32)


def test_searches(tensor):
    points, queries = tensor(POINTS), tensor(QUERIES)
    balls, (squares, nearest) = (
        extension.ball_query(queries, points, 0.4, 3),
        extension.three_nn(queries, points[:, :2]),
    )
    for b in range(2):
        assert_array_equal(balls[b].cpu(), oracles.ball(POINTS[b], QUERIES[b], 0.4, 3)[0].clip(0))
        indices, gaps = oracles.nearest(POINTS[b, :2], QUERIES[b], 3)
        assert_array_equal(nearest[b].cpu(), indices.clip(0))
        assert_allclose(squares[b].cpu(), gaps**2, 1e-6)


def test_a_cylinder_lies_along_the_first_column_of_its_rotation(tensor):
    points = tensor([[[2.0, 0, 0], [0, 2, 0], [0, 0, 2], [0, -2, 0], [0.1, 1, 0]]])
    rotations = tensor([[[0.0, 0, 1, 1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, 1, -1, 0, 0]]])
    found = extension.cylinder_query(points[:, :2] * 0, points, rotations, 0.5, -1, 3, 3)
    assert (found.tolist(), found.dtype) == ([[[1, 4, 1], [0, 0, 0]]], torch.int32)


def test_the_compiled_gradients(tensor):
    values, indices = (
        tensor(features(2, 5, 9), requires_grad=True),
        tensor(np.int32(RNG.integers(0, 9, (2, 4, 3)))),
    )
    weights = tensor(features(2, 4, 3))
    grouped = torch.stack([cloud[:, own] for cloud, own in zip(values, indices, strict=True)])
    cases = [
        (grouped, extension.group_points, extension.group_points_grad, [indices]),
        (grouped[..., 0], extension.gather_points, extension.gather_points_grad, [indices[..., 0]]),
        (
            (grouped * weights[:, None]).sum(3),
            extension.three_interpolate,
            extension.three_interpolate_grad,
            [indices, weights],
        ),
    ]
    for plain, forward, backward, given in cases:
        (wanted,) = torch.autograd.grad(plain, values, plain.cos(), retain_graph=True)
        results = [forward(values, *given), backward(plain.cos(), *given, 9)]
        torch.testing.assert_close(results, [plain, wanted])
        assert all(each.is_contiguous() for each in results)


def test_set_abstraction_and_propagation(tensor):
    points, values, widths = tensor(POINTS), tensor(features(2, 4, 30)), [4, 8]
    down = layers.PointnetSAModule(widths, 5, 0.8, 3, bn=False).to(points.device)
    up, whole = layers.PointnetFPModule([12, 2]), layers.PointnetSAModule([8, 6])
    assert widths == [7, 8]
    assert [*down.state_dict()] == ["mlps.0.0.weight", "mlps.0.0.bias"]
    assert [*up.state_dict()][:2] == ["mlp.0.weight", "mlp.1.weight"]
    centres, pooled = down(points, values)
    weight, bias = (each.detach().cpu().numpy().squeeze() for each in down.parameters())
    for cloud, rows, own, got in zip(
        POINTS, features(2, 4, 30), centres.cpu().numpy(), pooled, strict=True
    ):
        assert_array_equal(own, cloud[oracles.sample_features(cloud, 5)])
        groups, _ = oracles.ball(cloud, own, 0.8, 3)
        joined = np.dstack([cloud[groups] - own[:, None], rows.T[groups]])
        assert_allclose(got.detach().cpu().T, (joined @ weight.T + bias).max(1).clip(0), atol=2e-3)
    assert up.to(points.device)(points, centres, values, pooled).shape == (2, 2, 30)
    none, summary = whole.to(points.device)(centres, pooled)
    assert none is None
    assert up(points, None, values, torch.cat([summary, summary[:, :2]], 1)).shape == (2, 2, 30)


def test_wrong_arguments_are_named():
    points = torch.tensor(POINTS)
    with pytest.raises(ValueError, match=r"`xyz` must have shape \(B, N, 3\), got \(2, 3, 30\)"):
        ops.furthest_point_sample(points.mT, 2)
    with pytest.raises(TypeError, match="must hold integers"):
        ops.gather_operation(points, points[..., 0])
    with pytest.raises(ValueError, match="must have a row for each index"):
        extension.gather_points_grad(points, torch.zeros(2, 4).int(), 9)


@pytest.mark.parametrize(("low", "high"), [(0, 50), (-1, 50), (0, 51)])
def test_large_groups_are_contiguous_and_have_gradients(low, high):
    values = torch.rand(2, 33, 50, requires_grad=True)
    indices = torch.tensor(RNG.integers(low, high, (2, 70, 9)))
    padded = torch.nn.functional.pad(values, (0, 1))  # an index out of range gives zeros
    plain = torch.stack([cloud[:, own] for cloud, own in zip(padded, indices, strict=True)])
    got = ops.grouping_operation(values, indices)
    assert got.is_contiguous()
    gradients = [torch.autograd.grad(each.sin().sum(), values) for each in (got, plain)]
    torch.testing.assert_close([got, gradients[0]], [plain, gradients[1]])
