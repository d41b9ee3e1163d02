"""pytorch3d's point operators, against a table of all distances."""

import neighbour_oracles as oracles
import numpy as np
import pytest
from backends import require

torch = require("torch")

from torch.testing import assert_close  # noqa: E402

from pointbox.compat._pytorch3d import extension, ops  # noqa: E402
from pointbox.compat._pytorch3d.loss import chamfer_distance  # noqa: E402
from pointbox.compat._pytorch3d.structures import Pointclouds  # noqa: E402


def clouds(tensor, width):
    rng = np.random.default_rng(width)
    arrays = (tensor(rng.normal(size=(2, n, width)), requires_grad=True) for n in (5, 9))
    return *arrays, tensor([5, 3]), tensor([9, 2])


def table(p1, p2, norm=2):
    return (p1[:, None] - p2).abs().pow(norm).sum(2)


@pytest.mark.parametrize(("width", "norm"), [(3, 2), (2, 2), (3, 1), (6, 2)])
def test_knn_points(tensor, width, norm):
    p1, p2, *lengths = clouds(tensor, width)
    got = ops.knn_points(p1, p2, *lengths, norm=norm, K=4, return_nn=True)
    dists, idx = p1.new_zeros(2, 5, 4), torch.zeros_like(got.idx)
    for b, (rows, columns) in enumerate([(5, 9), (3, 2)]):
        k = min(4, columns)
        dists[b, :rows, :k], idx[b, :rows, :k] = table(p1[b, :rows], p2[b, :columns], norm).topk(
            k, largest=False
        )
    neighbours = torch.stack([p2[0, idx[0]], p2[1, idx[1]] * tensor([1, 1, 0, 0])[:, None]])
    assert_close([*got], [dists, idx, neighbours])
    upstream = dists.detach().cos()
    wanted = torch.autograd.grad(dists, (p1, p2), upstream)
    assert_close(torch.autograd.grad(got.dists, (p1, p2), upstream), wanted)
    with torch.no_grad():
        assert_close(extension.knn_points_idx(p1, p2, *lengths, norm, 4, -1), (idx, dists))
        assert_close(extension.knn_points_backward(p1, p2, *lengths, idx, norm, upstream), wanted)


@pytest.mark.parametrize("width", [3, 4])
def test_ball_query(tensor, width):
    p1, p2, *lengths = clouds(tensor, width)
    got = ops.ball_query(p1, p2, *lengths, K=3, radius=2.2)
    for b, (rows, columns) in enumerate([(5, 9), (3, 2)]):
        for at, squares in enumerate(table(p1[b], p2[b, :columns])):
            hits = (squares < 2.2**2).nonzero().flatten().tolist()[: 3 * (at < rows)]
            spare = 3 - len(hits)
            assert got.idx[b, at].tolist() == hits + [-1] * spare
            assert_close(got.dists[b, at], torch.cat([squares[hits], p1.new_zeros(spare)]))
            assert_close(got.knn[b, at], torch.cat([p2[b, hits], p1.new_zeros(spare, width)]))
    assert got.dists.requires_grad


@pytest.mark.parametrize("width", [2, 6])
@pytest.mark.parametrize("counts", [11, [4, 1]])
def test_sample_farthest_points(tensor, width, counts):
    _, points, _, lengths = clouds(tensor, width)
    picked, idx = ops.sample_farthest_points(points, lengths, counts)
    for b, count in enumerate(np.broadcast_to(counts, 2)):
        own = points[b, : lengths[b]].detach().float().cpu().numpy()
        wanted = [*oracles.sample_features(own, count), *[-1] * 9][: np.max(counts)]
        assert idx[b].tolist() == wanted
        assert_close(picked[b], points[b, wanted] * (idx[b, :, None] >= 0))
    assert picked.requires_grad
    torch.manual_seed(0)
    _, first = ops.sample_farthest_points(points.repeat(9, 1, 1), lengths.repeat(9), 1, True)
    assert len(first.unique()) > 2
    assert first.min() >= 0
    assert first[1::2].max() < 2


@pytest.mark.parametrize(
    ("points", "batch", "norm", "normals"),
    [
        ("mean", "mean", 2, False),
        ("sum", "sum", 1, True),
        ("mean", None, 2, True),
        ("max", "mean", 2, False),
    ],
)
def test_chamfer_distance(tensor, points, batch, norm, normals):
    x, y, *lengths = clouds(tensor, 3)
    weights, facing = tensor([0.5, 2.0]), [x.cos(), y.sin()] if normals else [None, None]
    reduce, losses = getattr(torch, points), []
    for b, (rows, columns) in enumerate([(5, 9), (3, 2)]):
        gaps = table(x[b, :rows], y[b, :columns], norm)
        (forth, in_y), (back, in_x) = gaps.min(1), gaps.min(0)
        turns = 1 - torch.cosine_similarity(x[b, :rows, None].cos(), y[b, :columns].sin(), 2).abs()
        join = torch.maximum if points == "max" else torch.add
        of_normals = reduce(turns[range(rows), in_y]) + reduce(turns[in_x, range(columns)])
        losses.append(torch.stack([join(reduce(forth), reduce(back)), of_normals]) * weights[b])
    wanted = torch.stack(losses, 1)
    wanted = wanted if batch is None else wanted.sum(1) / (2.5 if batch == "mean" else 1)
    got = chamfer_distance(x, y, *lengths, *facing, weights, batch, points, norm)
    assert_close(got, (wanted[0], wanted[1] if normals else None))
    assert_close(*(torch.autograd.grad(each[0].sum(), (x, y)) for each in (got, wanted)))


def test_chamfer_distance_by_point_and_in_one_direction(tensor):
    x, y, *_ = clouds(tensor, 3)
    listed = Pointclouds([x[0], x[1, :3]])
    (forth, back), normals = chamfer_distance(listed, y, batch_reduction=None, point_reduction=None)
    assert normals is None
    assert forth[1, 3:].tolist() == [0, 0]
    assert_close(back[1], table(x[1, :3], y[1]).amin(0))
    loss, _ = chamfer_distance(listed, y, single_directional=True)
    assert_close(loss, (forth[0].mean() + forth[1, :3].mean()) / 2)


def test_wrong_arguments_are_named():
    p1, p2, lengths1, lengths2 = clouds(torch.tensor, 3)
    with pytest.raises(ValueError, match="`lengths1` must be from 0 to 5"):
        ops.knn_points(p1, p2, lengths2, lengths1)
    with pytest.raises(ValueError, match=r"`p2` must have shape \(2, P2, 3\)"):
        ops.ball_query(p1, p2[..., :2])
    with pytest.raises(ValueError, match="`batch_reduction` must be None"):
        chamfer_distance(p1, p2, point_reduction=None)
