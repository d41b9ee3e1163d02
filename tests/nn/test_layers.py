"""Random sparse layers and their gradients, against PyTorch's dense ones."""
# ruff: noqa: E402

import numpy as np
import pytest
from backends import require
from sparse_oracles import normal, pick, random_cells, spread

torch = require("torch")

from sparse_models import SHAPE, UNet, batch_norm, block, dense_conv, inputs, tensor
from torch.testing import assert_close

from pointbox import nn
from pointbox.nn import functional

KINDS = ["submanifold", "regular", "targeted", "transposed", "generative"]


def random_case(seed):
    """A layer, with its dense options, on cells that are far enough from the grid's edges."""
    rng, kind, ndim = np.random.default_rng(seed), KINDS[seed % 5], 1 + seed % 4
    most = 2 if ndim == 4 else 3

    def sizes(low, high):
        return tuple(rng.integers(low, high + 1, ndim).tolist())

    size, stride, padding, dilation = sizes(1, most + 1), sizes(1, most), sizes(0, 1), sizes(1, 2)
    groups, cin, cout = [(1, 3, 5), (2, 4, 6), (4, 4, 4)][seed % 3]
    options = {"dilation": dilation, "groups": groups, "ndim": ndim, "dtype": torch.float64}
    torch.manual_seed(seed)
    if kind == "submanifold":
        layer = nn.SubmanifoldConv(cin, cout, [min(k | 1, 5 - ndim | 1) for k in size], **options)
    else:
        make = {"transposed": nn.ConvTranspose, "generative": nn.GenerativeConvTranspose}
        layer = make.get(kind, nn.Conv)(cin, cout, size, stride=stride, padding=padding, **options)
    side = (30, 7, 4, 3)[ndim - 1]
    margins = [1 if layer.transposed else d * k for k, d in zip(size, dilation, strict=True)]
    cells = random_cells((side,) * ndim, 25, seed) + np.int32([0, *margins])
    return kind, layer, cells, tuple(side + 2 * margin for margin in margins)


def check_layer(ops, seed, bounded):
    kind, layer, cells, shape = random_case(seed)
    dtype = torch.float64 if "float64" in ops.traits else torch.float32
    steps = (layer.stride, layer.padding, layer.dilation)
    features = torch.tensor(normal(25, layer.in_channels), dtype=torch.float64, requires_grad=True)
    grid = dense_conv(
        spread(cells, features, shape), layer.weight, *steps, layer.groups, layer.transposed
    )
    occupied = spread(cells, torch.ones(25, 1), shape)
    reached = dense_conv(
        occupied, torch.ones(1, *layer.kernel_size, 1), *steps, 1, layer.transposed
    )
    wanted_cells = cells if kind == "submanifold" else np.argwhere(reached[:, 0].numpy() > 0.5)
    if kind in ("targeted", "transposed"):  # half of what is reached, and some cells that are not
        others = np.concatenate([wanted_cells[::2], random_cells(grid.shape[2:], 4, seed)])
        wanted_cells = np.random.default_rng(0).permutation(np.unique(others, axis=0))
    wanted = pick(grid, wanted_cells) + layer.bias
    upstream = torch.randn_like(wanted)
    wanted = [wanted, *torch.autograd.grad(wanted, [features, *layer.parameters()], upstream)]

    # Without a shape, moving the coarse cells moves the fine ones by the stride.
    coarse = np.int32([0, *([-7, 1000, -3, 0][: layer.ndim] * (not bounded) or [0] * layer.ndim)])
    fine = coarse * np.int32([0, *layer.stride])
    moved, new_moved = (coarse, fine) if layer.transposed else (fine, coarse)
    shapes = (shape, grid.shape[2:]) if bounded else (None, None)
    layer, leaf = layer.to(ops.device, dtype), features.detach().to(ops.device, dtype)
    with ops.context():
        source = nn.Coordinates(ops.array(cells + moved), shape=shapes[0])
        target = nn.Coordinates(ops.array(wanted_cells + new_moved), shape=shapes[1])
        given = [target] * (kind in ("targeted", "transposed"))
        out = layer(nn.SparseTensor(leaf.requires_grad_(), source), *given)
        leaves = [leaf, *layer.parameters()]
        got = [out.features, *torch.autograd.grad(out.features, leaves, upstream.to(leaf))]
    assert out.cells.tolist() == target.cells.tolist()
    assert out.coordinates.shape == shapes[1]
    tolerance = 300 * torch.finfo(dtype).eps
    assert_close(got, wanted, atol=tolerance, rtol=tolerance, check_device=False, check_dtype=False)


@pytest.mark.needs("torch", "large")
@pytest.mark.parametrize("seed", range(60))
def test_random_layers_equal_dense_ones(ops, seed):
    check_layer(ops, seed, bounded=seed // 20 == 1)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("seed", [0, 1, 4, 7, 13, 17])
def test_a_few_of_them_on_every_back_end(ops, seed):
    check_layer(ops, seed, bounded=False)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("reduce", ["max", "mean", "sum"])
def test_pools_equal_dense_ones(ops, reduce):
    x = tensor(ops.device, 40)
    cells, leaf = x.cells.cpu().numpy(), x.features.requires_grad_()
    with ops.context():
        out = functional.pool(x, 3, reduce=reduce, stride=2, padding=1)
        got = [out.features, *torch.autograd.grad(out.features.sin().sum(), leaf)]
        module = {"max": nn.MaxPool, "mean": nn.AvgPool}.get(reduce)
        assert module is None or torch.equal(module(3, 2, padding=1)(x).features, out.features)
    dense = torch.nn.functional
    grid = dense.max_pool3d(spread(cells, leaf.cpu(), SHAPE, -np.inf), 3, 2, 1)
    if reduce != "max":
        sums, counts = (
            dense.avg_pool3d(spread(cells, values, SHAPE), 3, 2, 1, divisor_override=1)
            for values in (leaf.cpu(), torch.ones(40, 1))
        )
        grid = sums / counts.clamp_min(1) if reduce == "mean" else sums
    wanted = pick(grid, out.cells.cpu().numpy())
    assert_close(got, [wanted, *torch.autograd.grad(wanted.sin().sum(), leaf)], check_device=False)


@pytest.mark.needs("torch")
@pytest.mark.parametrize(("channels", "rows"), [(5, 70), (64, 40), (96, 150)])
@pytest.mark.parametrize("padded", [False, True])
def test_a_norm_a_residual_and_a_relu_in_training_equal_pytorchs(ops, channels, rows, padded):
    torch.manual_seed(0)
    norm, exact = batch_norm(channels), torch.nn.BatchNorm1d(channels, eps=1e-3).double()
    exact.load_state_dict(norm.state_dict())
    features, skip, upstream = torch.randn(3, rows, channels, dtype=torch.float64)
    features, real = (features + 100).float().double(), torch.arange(rows) % 7 >= padded
    leaves = [features.requires_grad_(), skip.requires_grad_(), *exact.parameters()]
    wanted = torch.zeros_like(features).index_put(
        (real,), (exact(features[real]) + skip[real]).relu()
    )
    wanted = [wanted, *torch.autograd.grad(wanted, leaves, upstream), *exact.buffers()]
    leaves = [each.detach().to(ops.device, torch.float32).requires_grad_() for each in leaves[:2]]
    cells = (real.int()[:, None] - 1).repeat(1, 2).to(ops.device) if padded else None
    with ops.context():
        out = nn.norm.normalize(leaves[0], norm.to(ops.device), leaves[1], True, cells)
        gradients = torch.autograd.grad(out, [*leaves, *norm.parameters()], upstream.to(out))
    got = [out, *gradients, *norm.buffers()]
    assert_close(got, wanted, atol=3e-4, rtol=1e-4, check_device=False, check_dtype=False)


@pytest.mark.parametrize(
    "options", [{"momentum": None}, {"affine": False}, {"track_running_stats": False}], ids=str
)
def test_batch_norms_options(device, options):
    ours, theirs = (
        kind(4, device=device, **options) for kind in (nn.BatchNorm, torch.nn.BatchNorm1d)
    )
    for seed, training in enumerate([True, True, False]):
        x = tensor(device, seed=seed)
        assert_close(ours.train(training)(x).features, theirs.train(training)(x.features))
    assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("count", [0, 1])
def test_a_tiny_batch_gives_gradients_and_keeps_the_statistics(device, count):
    model = UNet().to(device)
    before = model.stem[1].running_var.clone()
    model(*inputs(device, count)).sum().backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert torch.equal(model.stem[1].running_var, before)


def test_prune_add_and_cat(device):
    a, b = tensor(device), tensor(device, seed=1)
    leaves = [a.features.requires_grad_(), b.features.requires_grad_()]
    total = functional.add(a, b)
    assert total.cells.tolist() == sorted(total.cells.tolist())
    assert_close(total.dense(), a.dense() + b.dense())
    assert all(each.eq(1).all() for each in torch.autograd.grad(total.features.sum(), leaves))
    assert functional.add(a, a, a).coordinates is a.coordinates
    assert functional.cat(a, tensor(device, channels=2)).features.shape == (60, 6)
    mask = a.features[:, 0] > 0
    kept = functional.prune(a, mask)
    assert_close(kept.dense(), a.dense() * (a.dense()[:, :1] > 0))
    nothing = functional.prune(a, mask & ~mask)
    assert nn.SubmanifoldConv(4, 2, 3).to(device)(nothing).features.shape == (0, 2)
    assert functional.add(nothing, kept).cells.tolist() == sorted(kept.cells.tolist())
    means = torch.stack([a.features[a.cells[:, 0] == sample].mean(0) for sample in range(2)])
    assert_close(functional.global_pool(a), means)


@pytest.mark.needs("torch")
def test_interpolation_equals_sampling_the_dense_grid(ops):
    x, sizes = tensor(ops.device, 200), torch.tensor(SHAPE, device=ops.device)
    places = torch.rand(2, 20, 3, generator=torch.manual_seed(0)).to(ops.device) * (sizes + 3) - 2
    leaves = [x.features.requires_grad_(), places.requires_grad_()]
    samples = torch.arange(2.0, device=ops.device).repeat_interleave(20)[:, None]
    with ops.context():
        got = functional.interpolate(x, torch.cat([samples, places.flatten(0, 1)], 1))
        got = [got, *torch.autograd.grad(got.sin().sum(), leaves)]
    grid = (places / (sizes - 1) * 2 - 1).flip(-1)[:, :, None, None]
    wanted = torch.nn.functional.grid_sample(x.dense(), grid, align_corners=True)
    wanted = wanted.movedim(1, -1).reshape(40, 4)
    assert_close(got, [wanted, *torch.autograd.grad(wanted.sin().sum(), leaves)], atol=1e-4, rtol=0)


def test_normalized_interpolation_leaves_out_empty_cells():
    x = nn.SparseTensor(torch.tensor([[4.0], [8.0]]), nn.Coordinates([[0, -1], [0, 0]]))
    points = torch.tensor([[0, -0.25], [0, 0.75], [0, 3], [1, 0], [0, 1e20], [0, np.nan]])
    assert functional.interpolate(x, points)[:, 0].tolist() == [7, 2, 0, 0, 0, 0]
    assert functional.interpolate(x, points, normalize=True)[:, 0].tolist() == [7, 8, 0, 0, 0, 0]


def test_points_become_voxels_and_get_their_features_back(device):
    points = torch.tensor([[2.5, 0, 0], [-0.5, 0, 1], [2.1, 0.9, 0], [2.2, 0, 0]], device=device)
    features = torch.tensor([[1.0], [5], [3], [9]], device=device)
    x, rows = nn.SparseTensor.from_points(points, features, 1, offsets=[0, 3, 4, 4])
    assert x.cells.tolist() == [[0, -1, 0, 1], [0, 2, 0, 0], [1, 2, 0, 0]]
    assert (x.features[rows, 0].tolist(), x.coordinates.batch_size) == ([2, 5, 2, 9], 3)
    x, rows = nn.SparseTensor.from_points(
        points, features, 1, bounds=(0, 0, 0, 4, 1, 1), reduce="max"
    )
    assert (rows.tolist(), x.dense().flatten().tolist()) == ([0, -1, 0, 0], [0, 0, 9, 0])


X, FLAT = tensor(), tensor(shape=(9, 9))
COARSE = nn.MaxPool(2)(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.SubmanifoldConv(5, 4, 3)(X), r"5 input channels.*shape \(60, 4\)"),
        (lambda: nn.SubmanifoldConv(4, 4, 3)(FLAT), "SubmanifoldConv has 3 axes, got cells with 2"),
        (lambda: nn.SubmanifoldConv(4, 4, 3)(X.features), "takes a SparseTensor, got Tensor"),
        (lambda: nn.SubmanifoldConv(4, 4, 2), "must be odd"),
        (lambda: nn.SubmanifoldConv(4, 4, 3).double()(X), "must be torch.float64 like the layer"),
        (lambda: nn.Conv(4, 6, 3, groups=4), "`groups`, 4, must divide"),
        (lambda: nn.Conv(4, 4, 3, ndim=5), "`ndim` must be from 1 to 4"),
        (lambda: nn.Conv(4, 4, 7)(X), "does not fit a grid"),
        (lambda: nn.Conv(4, 4, 3)(X, FLAT), "`target` must have 3 axes like the input, got 2"),
        (lambda: nn.Conv(4, 4, 3)(X, X.cells), "`target` must be a SparseTensor or Coordinates"),
        (lambda: nn.Conv(4, 4, 3)(X, nn.Coordinates(X.cells, batch_size=3)), "`batch_size` of 2"),
        (lambda: nn.ConvTranspose(4, 4, 2, stride=2)(COARSE), "needs a `target`"),
        (lambda: nn.ConvTranspose(4, 4, 2, stride=2)(COARSE, COARSE), "`target` has a grid of"),
        (lambda: block(nn.SubmanifoldConv(4, 4, 3))(X, COARSE), "`residual` has .* cells, which"),
        (lambda: block(nn.SubmanifoldConv(4, 5, 3))(X, X), r"`residual` must have shape \(60, 5\)"),
        (lambda: nn.BatchNorm(5)(X), "The batch norm has 5 channels, got 4"),
        (lambda: functional.cat(X, tensor(seed=1)), "which are not the 60"),
        (lambda: functional.add(X, tensor(channels=2)), "the same channels, got 4 and 2"),
        (lambda: functional.prune(X, torch.ones(60)), "`mask` must be a boolean tensor"),
        (lambda: functional.prune(X, torch.ones(9).bool()), r"`mask` must have shape \(60,\)"),
        (lambda: functional.interpolate(X, torch.ones(9, 3)), r"must have shape \(P, 4\)"),
        (lambda: functional.conv(X, torch.ones(4, 3, 3, 4)), "each of the cells' 3 axes"),
        (lambda: X.with_features(torch.ones(9, 4)), r"`features` must have shape \(60, C\)"),
        (lambda: nn.SparseTensor(X.features, X.cells), r"Wrap the cells in `Coordinates\(cells\)`"),
        (lambda: nn.SparseTensor(X.features, nn.Coordinates(X.cells)).dense(), "with a `shape`"),
    ],
)
def test_a_wrong_call_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
