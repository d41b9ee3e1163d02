"""The three pointops libraries, against their rules written out for one cloud at a time."""

from itertools import pairwise

import neighbour_oracles as oracles
import numpy as np
import pytest
from backends import require
from numpy.testing import assert_allclose, assert_array_equal
from scenes import features

torch = require("torch")

from pointbox.compat._pointops import ops  # noqa: E402
from pointbox.compat._pointops.extension import either, pointcept  # noqa: E402

RNG = np.random.default_rng(0)
POINTS, QUERIES = np.float32(RNG.random((30, 3))), np.float32(RNG.random((7, 3)))
ENDS, QUERY_ENDS = [20, 22, 30], [3, 5, 7]
INDICES = np.int32(RNG.integers(0, 30, (30, 4)))


@pytest.fixture
def clouds(tensor):
    return tensor(POINTS), tensor(ENDS), tensor(QUERIES), tensor(QUERY_ENDS, dtype=torch.int32)


def each_query():
    """Its cloud's rows, and its distances from them."""
    for rows, own in zip(pairwise([0, *ENDS]), pairwise([0, *QUERY_ENDS]), strict=True):
        for query in QUERIES[slice(*own)]:
            yield np.arange(*rows), np.linalg.norm(POINTS[slice(*rows)] - query, axis=1)


def padded(values, k, spare):
    return [*values, *[spare] * k][:k]


def test_knn_query_pads_with_minus_one_and_point_transformers_with_the_first_row(tensor, clouds):
    indices, distances = ops.knn_query(4, *clouds)
    filled, squares = tensor(np.zeros((7, 4), np.int32)), tensor(np.zeros((7, 4), np.float32))
    xyz, offset, new_xyz, new_offset = clouds
    either.knnquery_cuda(7, 4, xyz, new_xyz, offset, new_offset, filled, squares)
    assert indices.dtype == torch.int32
    for at, (rows, gaps) in enumerate(each_query()):
        assert indices[at].tolist() == padded(rows[gaps.argsort()], 4, -1)
        assert filled[at].tolist() == padded(rows[gaps.argsort()], 4, rows[0])
        assert_allclose(distances[at].cpu(), padded(np.sort(gaps), 4, 1e5), 1e-6)
        assert_allclose(squares[at].cpu(), padded(np.sort(gaps) ** 2, 4, 1e10), 1e-6)
    pointcept.knn_query_cuda(7, 4, xyz, new_xyz, offset, new_offset, filled, squares)
    assert torch.equal(filled, indices)
    assert ops.knn_query(1, xyz, offset, new_xyz)[0].flatten().tolist() == [*range(30)]


def test_sampling_starts_at_each_first_row_and_returns_to_it(tensor):
    picks = ops.farthest_point_sampling(tensor(POINTS), tensor(ENDS), tensor([5, 8, 8]))
    assert picks.dtype == torch.int32
    assert picks.tolist() == [*oracles.sample_features(POINTS[:20], 5), 20, 21, 20]
    out = torch.zeros_like(picks)
    either.furthestsampling_cuda(
        3, tensor(20), tensor(POINTS), tensor(ENDS), tensor([5, 8, 8]), None, out
    )
    assert torch.equal(out, picks)


@pytest.mark.parametrize("inner", [0, 0.3])
def test_balls(tensor, clouds, inner):
    indices, distances = ops.ball_query(3, 0.6, inner, *clouds)
    shuffled, _ = ops.random_ball_query(30, 0.6, inner, *clouds)
    for at, (rows, gaps) in enumerate(each_query()):
        hits = np.flatnonzero((inner <= gaps) & (gaps < 0.6))
        first = sorted(hits[:3], key=gaps.__getitem__)
        assert indices[at].tolist() == padded(rows[first], 3, -1)
        assert_allclose(distances[at].cpu(), padded(gaps[first], 3, 1e5), 1e-6)
        assert sorted(shuffled[at].tolist()) == sorted(padded(rows[hits], 30, -1))


def test_a_shell_holds_the_points_that_touch_its_query(tensor):
    points = tensor([[0.002, 0, 0], [0, 0, 0], [0.1, 0, 0], [0.7, 0, 0]])
    found, _ = ops.ball_query(4, 1.0, 0.5, points, tensor([4]), points[1:2], tensor([1]))
    assert found.tolist() == [[1, 0, 3, -1]]


def test_an_empty_ball_of_openpoints_holds_row_zero(tensor, clouds):
    xyz, offset, new_xyz, new_offset = clouds
    out = tensor(np.ones((7, 3), np.int32))
    either.ballquery_cuda(7, 0.3, 3, xyz, new_xyz, offset, new_offset, out)
    hits = [rows[gaps < 0.3].tolist() for rows, gaps in each_query()]
    assert [] in hits
    assert out.tolist() == [padded(each, 3, [*each, 0][0]) for each in hits]


def test_grouping_and_interpolation(tensor, clouds):
    xyz, offset, new_xyz, new_offset = clouds
    values = features(30, 5).astype(np.float16)
    grouped, indices = ops.knn_query_and_group(tensor(values), *clouds, nsample=4, with_xyz=True)
    indices = indices.cpu().numpy()
    wanted = np.dstack([POINTS[indices] - QUERIES[:, None], values[indices]])
    wanted[indices < 0] = 0
    assert_array_equal(grouped.cpu(), wanted, strict=True)
    assert_array_equal(
        ops.grouping(tensor(indices), tensor(values), xyz).cpu(), wanted[..., 3:], strict=True
    )
    blended = ops.interpolation(xyz, new_xyz, tensor(values), offset, new_offset)
    for at, (rows, gaps) in enumerate(each_query()):
        weights = 1 / (np.array(padded(np.sort(gaps), 3, 1e5)) + 1e-8)
        mean = weights / weights.sum() @ values[padded(rows[gaps.argsort()], 3, -1)]
        assert_allclose(blended[at].cpu(), mean, atol=1e-6)


def test_dilation_shrinks_in_a_small_cloud(clouds):
    xyz, offset, new_xyz, new_offset = clouds
    indices = ops.query_and_group(3, xyz, new_xyz, xyz, None, offset, new_offset, 4, False)
    steps = {20: [0, 5, 10], 2: [0, 0, 1], 8: [0, 3, 7]}
    assert indices.tolist() == [
        rows[gaps.argsort()[steps[len(rows)]]].tolist() for rows, gaps in each_query()
    ]


def gradients_of(function, inputs, upstream):
    leaves = [each.clone().requires_grad_() for each in inputs]
    result = function(*leaves)
    return result.detach(), [*torch.autograd.grad(result, leaves, upstream)]


@pytest.mark.parametrize("name", ["grouping", "interpolation", "subtraction", "aggregation"])
def test_compiled_functions_and_their_gradients(tensor, name):
    rows, other, indices = tensor(features(30, 6)), tensor(features(30, 6) ** 2), tensor(INDICES)
    positions, weights = tensor(features(30, 4, 6)), tensor(features(30, 4, 2))
    blend, columns = weights[..., 0], [0, 1, 0, 1, 0, 1]
    plain, inputs, forward, backward = {
        "grouping": (lambda x: x[indices], [rows], [rows, indices], [..., indices]),
        "interpolation": (
            lambda x: (x[indices] * blend[..., None]).sum(1),
            [rows],
            [rows, indices, blend],
            [..., indices, blend],
        ),
        "subtraction": (
            lambda x, y: x[:, None] - y[indices],
            [rows, other],
            [rows, other, indices],
            [indices, ...],
        ),
        "aggregation": (
            lambda x, p, w: ((x[indices] + p) * w[..., columns]).sum(1),
            [rows, positions, weights],
            [rows, positions, weights, indices],
            [rows, positions, weights, indices, ...],
        ),
    }[name]
    upstream = plain(*inputs).cos()
    wanted, gradients = gradients_of(plain, inputs, upstream)
    out, outs = torch.zeros_like(wanted), [*map(torch.zeros_like, inputs)]
    sizes = [0] * (4 if name == "aggregation" else 3)
    getattr(either, f"{name}_forward_cuda")(*sizes, *forward, out)
    getattr(either, f"{name}_backward_cuda")(
        *sizes, *(upstream if each is ... else each for each in backward), *outs
    )
    torch.testing.assert_close([out, outs], [wanted, gradients])


def test_attention_over_pairs(tensor):
    queries, keys, weight = (
        tensor(features(9, 2, 3)),
        tensor(features(9, 2, 3) ** 2),
        tensor(features(3)),
    )
    pairs = targets, sources = tensor(INDICES[:, 0] % 9), tensor(INDICES[:, 1] % 9)
    relation = (queries[targets] * keys[sources] * weight).sum(2)
    fused = torch.zeros_like(keys).index_add(0, targets, relation[..., None] * keys[sources])
    torch.testing.assert_close(ops.attention_relation_step(queries, keys, weight, *pairs), relation)
    torch.testing.assert_close(ops.attention_fusion_step(relation, keys, *pairs), fused)
    first, second = torch.zeros_like(relation), torch.zeros_like(keys)
    pointcept.attention_fusion_step_backward_cuda(
        30, 2, 3, relation, first, keys, second, *pairs, queries
    )
    torch.testing.assert_close(first, (queries[targets] * keys[sources]).sum(2))


def test_the_batched_library_of_the_same_name(tensor):
    xyz, new_xyz = tensor(POINTS[None]), tensor(QUERIES[None])
    picks, indices = tensor(np.zeros((1, 5), np.int32)), tensor(np.zeros((1, 7, 4), np.int32))
    squares, grouped = indices.float(), tensor(np.zeros((1, 3, 7, 4), np.float32))
    either.furthestsampling_cuda(1, 30, 5, xyz, None, picks)
    either.knnquery_cuda(1, 30, 7, 4, xyz, new_xyz, indices, squares)
    either.grouping_forward_cuda(1, 3, 30, 7, 4, xyz.mT, indices, grouped)
    nearest, gaps = oracles.nearest(POINTS, QUERIES, 4)
    assert picks[0].tolist() == oracles.sample_features(POINTS, 5).tolist()
    assert_allclose(squares[0].cpu(), gaps**2, 1e-6)
    assert_array_equal(grouped[0].cpu(), POINTS[nearest].transpose(2, 0, 1))
    either.ballquery_cuda(1, 30, 7, 0.5, 4, new_xyz, xyz, indices)
    assert_array_equal(indices[0].cpu(), oracles.ball(POINTS, QUERIES, 0.5, 4)[0].clip(0))


def test_offsets_and_batch_vectors(tensor):
    assert ops.offset2batch(tensor([2, 2, 3])).tolist() == [0, 0, 2]
    assert ops.batch2offset(tensor([0, 0, 2])).tolist() == [2, 2, 3]


@pytest.mark.parametrize(
    ("points", "offset", "error", "message"),
    [
        (POINTS, [20, 10], ValueError, "`offset` must hold each cloud's end.* 30, got"),
        (POINTS, [20, 40], ValueError, "`offset` must hold each cloud's end"),
        (POINTS, [20.0, 30.0], TypeError, "`offset` must hold integers"),
        (POINTS, [[20, 30]], ValueError, r"`offset` must have shape \(B\)"),
        (POINTS.T, [3], ValueError, r"xyz` must have shape \(., 3\), got \(3, 30\)"),
    ],
)
def test_wrong_arguments_are_named(points, offset, error, message):
    given = torch.tensor(points), torch.tensor(offset)
    with pytest.raises(error, match=message):
        ops.knn_query(3, *given)
    with pytest.raises(error, match=message):
        ops.farthest_point_sampling(*given, torch.ones(len(offset), dtype=torch.int32))
