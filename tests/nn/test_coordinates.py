"""Sets of cells: their checks, what derives from them, and what they keep."""
# ruff: noqa: E402

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from backends import require
from sparse_oracles import random_cells

import pointbox

torch = require("torch")

from sparse_models import UNet, inputs, operators_run, tensor
from torch.testing import assert_close

from pointbox import nn


def as_set(cells):
    return {*map(tuple, cells.tolist())}


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ([[0, 1], [0, 4]], {"shape": (4,)}, r"Row 1 of `cells`, \[0, 4\], is off the grid"),
        ([[-1, -1], [0, -1]], {"shape": (4,)}, r"Row 1 of `cells`, \[0, -1\], is off the grid"),
        ([[0, 1], [2, 1]], {"batch_size": 2}, "has the batch index 2, but `batch_size` is 2"),
        ([[0, 2**32 + 1]], {}, r"within 2\^30 of zero"),
        ([[0, 1.5]], {}, "must hold integers"),
        ([[0] * 6], {}, "one to four coordinates"),
        ([[1, 2, 3]], {"shape": (4, 4, 4)}, "put a column of zeros in front"),
    ],
)
def test_wrong_cells_are_named(device, cells, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.Coordinates(torch.tensor(cells, device=device), **options)


def test_without_waiting_a_cell_off_the_grid_spoils_the_results(device):
    cells = torch.tensor([[0, 1], [0, 4]], device=device)
    x = nn.SparseTensor(cells.float(), nn.Coordinates(cells, batch_size=1, shape=[4], wait=False))
    assert x.overflow
    for size in (1, 3):
        assert nn.SubmanifoldConv(2, 1, size, ndim=1).to(device)(x).features.isnan().all()
    assert x.dense().isnan().all()


def test_the_cells_are_copied(device):
    cells = torch.tensor([[0, 1], [0, 2]], dtype=torch.int32, device=device)
    coordinates = nn.Coordinates(cells)
    cells += 5
    assert coordinates.cells.tolist() == [[0, 1], [0, 2]]


@pytest.mark.needs("torch")
@pytest.mark.parametrize("ndim", [1, 4])
def test_floor_find_and_union_of_negative_and_repeated_cells(ops, ndim):
    rng = np.random.default_rng(ndim)
    cells, others = rng.integers([-1, *[-3] * ndim], [2, *[2] * ndim], (2, 90, 1 + ndim))
    others[0, 1], others[1, -1] = 2**31 - 1, -(2**40)
    first = {tuple(cell): row for row, cell in reversed([*enumerate(cells.tolist())])}
    first = {cell: row for cell, row in first.items() if cell[0] >= 0}
    with ops.context():
        coordinates = nn.Coordinates(ops.array(cells))
        rows = coordinates.find(ops.array(others))
        floored = coordinates.downsample(3, 2, floor=True).cells
        union = coordinates.union(nn.Coordinates(ops.array(others[2:] * 2))).cells
    assert rows.tolist() == [first.get(tuple(cell), -1) for cell in others.tolist()]
    assert [*map(tuple, floored.tolist())] == sorted({(b, *np.array(at) // 2) for b, *at in first})
    assert [*map(tuple, union.tolist())] == sorted(
        c for c in {*first, *as_set(others[2:] * 2)} if c[0] >= 0
    )


@pytest.mark.needs("torch")
@pytest.mark.parametrize("side", [12, 100_000])
def test_mixed_cells_are_the_same_on_every_back_end_and_follow_no_axis(ops, side):
    cells = torch.tensor(random_cells((12, 12, 12), 600))
    wanted = nn.Coordinates(cells, shape=(side,) * 3).downsample(2, 2, mixed=True).cells
    with ops.context():
        coordinates = nn.Coordinates(cells.to(ops.device), shape=(side,) * 3)
        got = coordinates.downsample(2, 2, mixed=True).cells.cpu()
    assert torch.equal(got, wanted)
    assert as_set(got) == as_set(coordinates.downsample(2, 2).cells)
    assert got[:, 0].diff().min() == 0
    assert_close(got[:50, 1:].float().mean(0), torch.full((3,), 2.5), atol=0.6, rtol=0)


def test_a_later_repeat_in_a_target_reads_nothing(device):
    x = nn.SparseTensor(torch.ones(1, 1, device=device), nn.Coordinates([[0, 0]]).to(device))
    target = nn.Coordinates([[0, 0], [0, 0]]).to(device)
    assert x.coordinates.kernel_map(1, target).table.tolist() == [[0, -1]]


def test_the_operators_take_its_maps(device):
    x, layer = tensor(device), nn.SubmanifoldConv(4, 5, 3, bias=False).to(device)
    got = pointbox.sparse_conv(x.features, layer.weight, x.coordinates.kernel_map(3))
    assert_close(got, layer(x).features)


def test_a_unet_builds_each_map_once(device):
    _, names = operators_run(lambda: UNet().to(device)(*inputs(device)))
    names = " ".join(names).replace("reach_and_link", "reach_cells link_cells").split()
    counts = [names.count(name) for name in ("reach_cells", "link_cells", "reverse_table")]
    assert counts == [2, 5, 1]


def test_a_map_is_not_reused_for_another_target():
    x, layer = tensor(), nn.Conv(4, 4, 3, padding=1)
    for seed in range(1, 4):  # a freed target's address may come again
        assert_close(
            layer(x, tensor(seed=seed)).dense(), layer(tensor(), tensor(seed=seed)).dense()
        )


def test_reference_counts_alone_free_every_set():
    gc.disable()
    try:
        x = tensor()
        coarse = nn.Conv(4, 4, 2, stride=2)(x)
        nn.SubmanifoldConv(4, 4, 3)(nn.ConvTranspose(4, 4, 2, stride=2)(coarse, x))
        fine, halved = weakref.ref(x.coordinates), weakref.ref(coarse.coordinates)
        del x
        assert fine() is None
        del coarse
        assert halved() is None
    finally:
        gc.enable()


def test_maps_from_inference_mode_serve_in_training(device):
    x, layer = tensor(device), nn.Conv(4, 4, 3, stride=2).to(device)
    with torch.inference_mode():
        wanted = layer(x).features
    got = layer(x).features
    got.sum().backward()
    assert_close(got, wanted.clone())


def test_a_tensor_can_be_pickled_and_copied():
    x, layer = tensor(), nn.SubmanifoldConv(4, 4, 3)
    wanted = layer(x).features
    for other in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert_close(layer(other).features, wanted)


def test_reversed_axes_give_a_map_whose_first_axis_is_fastest():
    cells = np.unique(np.random.default_rng(0).integers([0, -4, 2], [2, 1, 9], (40, 3)), axis=0)
    coordinates = nn.Coordinates(cells)
    turned = coordinates.reverse_axes()
    assert turned is coordinates.reverse_axes()
    assert turned.cells.tolist() == cells[:, [0, 2, 1]].tolist()
    wanted = coordinates.kernel_map((3, 5)).table.view(3, 5, -1).transpose(0, 1)
    assert torch.equal(turned.kernel_map((5, 3)).table, wanted.flatten(0, 1))
