"""PyTorch Geometric, unmodified and without pyg-lib. It runs on a GPU where there is one."""

import runpy
from importlib import import_module
from pathlib import Path

import pytest
import torch

import pointbox.compat

pointbox.compat.activate("pyg")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES, QUERY_SIZES = [40, 0, 3, 90], [5, 2, 0, 30]
every_width = pytest.mark.parametrize("width", [1, 2, 3, 8])


@pytest.fixture(scope="module")
def pyg():
    return import_module("torch_geometric.nn")


def clouds(sizes, width):
    generator = torch.Generator().manual_seed(sum(sizes))
    batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return torch.randn(len(batch), width, generator=generator).to(DEVICE), batch.to(DEVICE)


def distances(x, y, batch_x, batch_y):
    """From each of `y` to each of `x`, and inf between clouds."""
    return (y[:, None] - x).norm(dim=2).where(batch_y[:, None] == batch_x, torch.inf)


def nearest_edges(table, k):
    rows = enumerate(zip(*table.sort(), strict=True))
    return [[q, int(i)] for q, (gaps, order) in rows for i in order[gaps.isfinite()][:k]]


@every_width
def test_nearest_neighbours(pyg, width):
    (x, batch_x), (y, batch_y) = clouds(SIZES, width), clouds(QUERY_SIZES, width)
    table = distances(x, y, batch_x, batch_y)
    assert pyg.knn(x, y, 4, batch_x, batch_y).T.tolist() == nearest_edges(table, 4)
    assert pyg.knn(x, y, 4).T.tolist() == nearest_edges(torch.cdist(y.double(), x.double()), 4)
    gap, index = table.min(1)
    assert torch.equal(pyg.nearest(y, x, batch_y, batch_x), index.where(gap.isfinite(), -1))
    own = distances(x, x, batch_x, batch_x).fill_diagonal_(torch.inf)
    assert pyg.knn_graph(x, 4, batch_x).flip(0).T.tolist() == nearest_edges(own, 4)


def test_nearest_by_angle(pyg):
    (x, _), (y, _) = clouds([50], 5), clouds([9], 5)
    angles = 1 - torch.cosine_similarity(y[:, None], x, dim=2)
    assert pyg.knn(x, y, 3, cosine=True).T.tolist() == nearest_edges(angles, 3)


@every_width
def test_radius(pyg, width):
    (x, batch_x), (y, batch_y) = clouds(SIZES, width), clouds(QUERY_SIZES, width)
    reach, table = width**0.5, distances(x, y, batch_x, batch_y)
    edges = pyg.radius(x, y, reach, batch_x, batch_y, 10**9)
    assert sorted(edges.T.tolist()) == (table < reach).nonzero().tolist()
    within = distances(x, x, batch_x, batch_x).fill_diagonal_(torch.inf) < reach
    source, target = pyg.radius_graph(x, reach, batch_x, max_num_neighbors=5)
    assert within[target, source].all()
    assert torch.equal(target.bincount(minlength=len(x)), within.sum(1).clamp(max=5))


@every_width
@pytest.mark.parametrize("random_start", [False, True])
def test_sampling(pyg, width, random_start):
    x, batch = clouds(SIZES, width)
    picks = pyg.fps(x, batch, 0.25, random_start)
    assert batch[picks].tolist() == [0] * 10 + [2] + [3] * 23
    assert random_start or picks[[0, 10, 11]].tolist() == [0, 40, 43]
    table = distances(x, x, batch, batch)
    for at in (*range(1, 10), *range(12, 34)):
        assert (
            table[picks[:at]]
            .amin(0)
            .nan_to_num(posinf=0)
            .where(batch == batch[picks[at]], 0)
            .argmax()
            == picks[at]
        )


def test_voxel_grid(pyg):
    pos = torch.tensor([[0, 0], [11, 9], [2, 8], [2, 2], [8, 3.0]], device=DEVICE)
    assert pyg.voxel_grid(pos, 5).tolist() == [0, 5, 3, 0, 1]
    batch = torch.tensor([0, 0, 0, 1, 1], device=DEVICE)
    assert pyg.voxel_grid(pos, 5, batch, start=-1, end=[18, 14]).tolist() == [0, 10, 4, 16, 17]


def test_a_layer_that_calls_the_operator_itself(pyg):
    x, batch = clouds([20, 30], 6)
    layer = pyg.DynamicEdgeConv(torch.nn.Linear(12, 4), k=3).to(DEVICE)
    layer(x.requires_grad_(), batch).sum().backward()
    assert x.grad.abs().sum(1).all()


def test_pointnet2_learns(capsys):
    runpy.run_path(Path(__file__).parents[1] / "examples/pointnet2_pyg.py", run_name="__main__")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < 0.5 * losses[0]
