"""OpenPCDet's voxel query, vector pooling and groups, beside loops over every point.

Coordinates are multiples of a quarter, so many points lie exactly on a bound or tie.
"""

import itertools

import numpy as np
import pytest
from backends import require

torch = require("torch")

from pointbox.compat._openpcdet.extension import groups, vector_pool, voxel_query  # noqa: E402

SIZES, COUNTS = np.int32([70, 0, 50]), np.int32([6, 1, 5])


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def call(request, monkeypatch):
    """Calls a function on tensors, and copies back what it wrote. Queries come in blocks."""
    monkeypatch.setattr(vector_pool, "_PAIRS_AT_ONCE", 350)
    monkeypatch.setattr(voxel_query, "_CELLS_AT_ONCE", 1000)

    def call(function, *arguments):
        given = [
            torch.tensor(a, device=request.param) if isinstance(a, np.ndarray) else a
            for a in arguments
        ]
        result = function(*given)
        for array, tensor in zip(arguments, given, strict=True):
            if isinstance(array, np.ndarray):
                array[...] = tensor.cpu().numpy()
        return result.cpu().numpy() if torch.is_tensor(result) else result

    return call


def clouds():
    rng = np.random.default_rng(0)
    xyz, centres = (np.float32(rng.integers(0, 10, (n.sum(), 3)) / 4) for n in (SIZES, COUNTS))
    centres[:3] += np.float32([[3, 0, 0], [1, 1, 0], [0.5, 0.5, 0.5]])  # with few neighbours
    return xyz, centres


def neighbours(xyz, centres, distance, ball):
    owners = np.repeat(range(3), SIZES)
    for centre, cloud in zip(centres, np.repeat(range(3), COUNTS), strict=True):
        gaps = np.linalg.norm(np.float64(xyz - centre), 2 if ball else np.inf, axis=1)
        yield np.flatnonzero((gaps <= distance) & (owners == cloud))


@pytest.mark.parametrize("count", [1, 4, 40])
def test_voxel_query(call, count):
    rng = np.random.default_rng(0)
    occupied = rng.random((2, 4, 6, 7)) < 0.4
    table = np.full(occupied.shape, -1, np.int32)
    table[occupied] = order = rng.permutation(occupied.sum())
    xyz = np.float32(np.argwhere(occupied)[order.argsort(), :0:-1] / 2)
    cells = np.int32(rng.integers((0, -2, -2, -2), (2, 6, 8, 9), (60, 4)))
    centres, expected = np.float32(cells[:, :0:-1] / 2), []
    for (b, *home), centre in zip(cells, centres, strict=True):
        window = home + np.array([*itertools.product(range(-1, 2), range(-2, 3), range(-3, 4))])
        rows = [table[b, z, y, x] for z, y, x in window if 0 <= z < 4 and 0 <= y < 6 and 0 <= x < 7]
        hits = [row for row in rows if row >= 0 and np.linalg.norm(xyz[row] - centre) <= 1]
        expected.append((hits + hits[:1] * count)[:count] or [-1] + [0] * (count - 1))
    out = np.zeros((60, count), np.int32)
    arguments = (60, 4, 6, 7, count, 1.0, 1, 2, 3, centres, xyz, cells, table, out)
    call(voxel_query.voxel_query_wrapper, *arguments)
    assert out.tolist() == expected
    assert 0 < (out[:, 0] < 0).sum() < 50


@pytest.mark.parametrize("ball", [0, 1])
@pytest.mark.parametrize("count", [-1, 2])
def test_lists_and_the_nearest_three_in_them(call, ball, count):
    xyz, centres = clouds()
    wanted = [rows[: count if count > 0 else None] for rows in neighbours(xyz, centres, 0.75, ball)]
    spans, total = np.zeros((12, 2), np.int32), np.zeros(1, np.int32)
    for room in (1, 70):
        lists = np.zeros(12 * room, np.int32)
        arguments = (xyz, SIZES, centres, COUNTS, lists, spans, total, room, 0.75, count, ball)
        call(vector_pool.query_stacked_local_neighbor_idxs_wrapper_stack, *arguments)
        assert total == sum(map(len, wanted))
    assert [lists[start:][:n].tolist() for start, n in spans] == [w.tolist() for w in wanted]

    grid = centres[:, None] + np.float32([[0, 0, 0], [0.25, -0.5, 0]])
    near, squares = np.full((12, 2, 3), 7, np.int32), np.zeros((12, 2, 3), "f")
    arguments = (xyz, centres, grid, near, squares, lists, spans, 12, 2)
    call(vector_pool.query_three_nn_by_stacked_local_idxs_wrapper_stack, *arguments)
    for query, cell in np.ndindex(12, 2):
        best = sorted((((xyz[i] - grid[query, cell]) ** 2).sum(), i) for i in wanted[query])
        gaps, rows = zip(*((best + best[:1] * 2)[:3] or [(np.inf, -1)] * 3), strict=True)
        assert near[query, cell].tolist() == list(rows)
        np.testing.assert_allclose(squares[query, cell], gaps, rtol=1e-6)


def test_a_list_ends_at_a_thousand_and_may_be_the_only_one_or_empty(call):
    xyz, lists = np.zeros((1200, 3), "f"), np.zeros(2000, np.int32)
    spans, total = np.zeros((1, 2), np.int32), np.zeros(1, np.int32)
    for centre, length in (xyz[:1], 1000), (xyz[:1] + 9, 0):
        arguments = (xyz, np.int32([1200]), centre, np.int32([1]), lists, spans, total)
        call(
            vector_pool.query_stacked_local_neighbor_idxs_wrapper_stack, *arguments, 2000, 1, -1, 0
        )
        assert spans.tolist() == [[0, length]]
    near, squares = np.zeros((1, 1, 3), np.int32), np.zeros((1, 1, 3), "f")
    arguments = (xyz, centre, centre[None], near, squares, lists[:0], spans, 1, 1)
    call(vector_pool.query_three_nn_by_stacked_local_idxs_wrapper_stack, *arguments)
    assert (near.tolist(), squares.tolist()) == ([[[-1] * 3]], [[[np.inf] * 3]])


@pytest.mark.parametrize(("ball", "first", "count"), [*itertools.product((0, 1), (0, 1), (-1, 3))])
def test_vector_pooling_and_its_gradient(call, ball, first, count):
    rng, (xyz, centres) = np.random.default_rng(1), clouds()
    features, upstream = rng.random((120, 6), "f"), rng.random((12, 24, 2), "f")
    sums, steps, counts = np.zeros((12, 24, 2)), np.zeros((12, 24, 3)), np.zeros((12, 24))
    triples = []
    for query, rows in enumerate(neighbours(xyz, centres, 0.75, ball)):
        for row in rows:
            step = xyz[row] - centres[query]
            cell = min(int((step + 0.75) // (1.5 / np.array([2, 3, 4])) @ [12, 4, 1]), 23)
            if counts[query].sum() != count and not (first and counts[query, cell]):
                sums[query, cell] += (
                    features[row, 4:] if first else features[row].reshape(3, 2).sum(0)
                )
                steps[query, cell] += step
                counts[query, cell] += 1
                triples.append([row, query, cell])

    for room in (1, 999):
        outs = [np.zeros((12, 48), "f"), np.zeros((12, 72), "f"), np.zeros((12, 24), np.int32)]
        listed = np.zeros((room, 3), np.int32)
        arguments = (xyz, SIZES, features, centres, COUNTS, *outs, listed, 2, 3, 4, 0.75, True)
        taken = call(vector_pool.vector_pool_wrapper, *arguments, room, count, ball, first)
        assert taken == len(triples)
    assert listed[:taken].tolist() == triples
    for out, expected in zip(outs, (sums, steps, counts), strict=True):
        np.testing.assert_allclose(out, expected.reshape(12, -1), rtol=1e-5)

    gradient, expected = np.zeros((120, 6), "f"), np.zeros((120, 6))
    for row, query, cell in triples:
        expected[row] += np.tile(upstream[query, cell], 3) / counts[query, cell]
    arguments = (upstream.reshape(12, -1), outs[2], listed[:taken], gradient)
    call(vector_pool.vector_pool_grad_wrapper, *arguments)
    np.testing.assert_allclose(gradient, expected, rtol=1e-5)


@pytest.mark.parametrize("size", [0, 200])
def test_ranks_within_groups(call, size):
    numbers, out = np.random.default_rng(0).integers(0, 9, size) ** 9, np.full(size, -1)
    call(groups.forward, numbers, out)
    assert out.tolist() == [(numbers[:i] == numbers[i]).sum() for i in range(size)]


def test_bev_pooling_and_its_gradient(call):
    rng, shape = np.random.default_rng(0), (2, 3, 4, 5)
    cells, lengths = np.unique(rng.integers(0, (4, 5, 3, 2), (150, 4)), axis=0, return_counts=True)
    coords, features = np.int32(cells.repeat(lengths, 0)), rng.random((150, 3), "f")
    runs = coords, np.int32(lengths), np.int32(lengths.cumsum() - lengths)
    (h, w, d, b), expected = coords.T, np.zeros((*shape, 3), "f")
    np.add.at(expected, (b, d, h, w), features)
    pooled = call(groups.bev_pool_forward, features, *runs, *shape)
    np.testing.assert_allclose(pooled, expected, rtol=1e-5)
    assert (call(groups.bev_pool_backward, expected, *runs, *shape) == expected[b, d, h, w]).all()
