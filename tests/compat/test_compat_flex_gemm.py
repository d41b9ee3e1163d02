"""flex_gemm, against PyTorch's dense convolution and grid sampling."""

import numpy as np
import pytest
from backends import require

torch = require("torch")

from torch.nn.functional import conv3d, grid_sample  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from pointbox.compat._flex_gemm import ops  # noqa: E402

SHAPE, RNG = torch.Size([2, 3, 4, 5, 6]), np.random.default_rng(0)
CELLS = np.int32(RNG.permutation(np.argwhere(RNG.random((2, 4, 5, 6)) < 0.2)))


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def sparse(request):
    features = torch.tensor(RNG.normal(size=(len(CELLS), 3)), device=request.param)
    return features.requires_grad_(), torch.tensor(CELLS, device=request.param)


def dense(features, cells):
    grid = features.new_zeros(2, 4, 5, 6, features.shape[1])
    return grid.index_put(tuple(cells.long().T), features).movedim(4, 1)


def at(grid, cells):
    return grid.movedim(1, 4)[tuple(cells.long().T)]


def assert_same_with_gradients(got, wanted, leaves):
    assert_close(got, wanted, atol=1e-5, rtol=1e-5)
    gradients = (torch.autograd.grad(each.sin().sum(), leaves) for each in (got, wanted))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "dilation", "padding"),
    [
        ((3, 3, 3), (1, 2, 1), (1, 2, 1)),
        ((1, 1, 1), (1, 1, 1), 0),
        ((2, 3, 1), (1, 1, 1), (1, 1, 0)),
    ],
)
def test_submanifold_convolution(sparse, kernel, dilation, padding):
    features, cells = sparse
    weight, bias = (
        features.new_tensor(RNG.normal(size=s)).requires_grad_() for s in ((4, *kernel, 3), 4)
    )
    _, cache = ops.sparse_submanifold_conv3d(features, cells, SHAPE, weight, None, None, dilation)
    got, again = ops.sparse_submanifold_conv3d(
        features, cells, SHAPE, weight, bias, cache, dilation
    )
    assert again is cache
    wanted = conv3d(dense(*sparse), weight.movedim(4, 1), bias, 1, padding, dilation)
    assert_same_with_gradients(got, at(wanted, cells), [features, weight, bias])


def test_strided_convolution(sparse):
    features, _ = sparse
    weight, window = features.new_tensor(RNG.normal(size=(4, 3, 3, 3, 3))), ((2, 2, 2), (1, 1, 0))
    wanted = conv3d(dense(*sparse), weight.movedim(4, 1), None, *window)
    got, reached, cache = ops.sparse_conv3d(*sparse, SHAPE, weight, None, None, None, *window)
    assert reached.tolist() == wanted[:, 0].nonzero().tolist()
    assert_close(got, at(wanted, reached))
    assert_close(ops.sparse_conv3d(*sparse, SHAPE, weight, None, cache, None, *window)[0], got)
    some = reached.flip(0)[::2]
    got, _, _ = ops.sparse_conv3d(*sparse, SHAPE, weight, None, None, some, *window)
    assert_same_with_gradients(got, at(wanted, some), [features])


def test_grid_sampling_counts_only_occupied_cells(sparse):
    features, cells = sparse
    points = features.new_tensor(np.float32(RNG.uniform(-2, 7, (2, 300, 3))))
    scaled = (2 * points / points.new_tensor(SHAPE[2:]) - 1).flip(2)[:, :, None, None]
    sums, weights = (
        grid_sample(dense(rows, cells), scaled, align_corners=False)[..., 0, 0].mT
        for rows in (features, torch.ones_like(features))
    )
    got = ops.grid_sample_3d(features, cells, SHAPE, points.float())
    assert_same_with_gradients(got, sums / weights.clamp_min(1e-12), [features])
    rows = {tuple(cell): row for row, cell in enumerate(CELLS.tolist())}
    nearest = [
        [rows.get((b, *map(int, p)), -1) for p in own] for b, own in enumerate(points.tolist())
    ]
    wanted = torch.cat([features, features[:1] * 0])[torch.tensor(nearest)]
    assert_close(ops.grid_sample_3d(features, cells, SHAPE, points, "nearest"), wanted)


def test_a_cell_off_the_grid_is_named():
    with pytest.raises(ValueError, match=r"4, 0, 0"):
        ops.sparse_submanifold_conv3d(
            torch.ones(1, 3), torch.tensor([[0, 4, 0, 0]]), SHAPE, torch.ones(1, 3, 3, 3, 3)
        )
