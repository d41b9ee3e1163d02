"""torch_cluster's geometric functions, against a table of all distances."""

import neighbour_oracles as oracles
import numpy as np
import pytest
from backends import require

torch = require("torch")

from pointbox.compat._pyg import operators as pyg  # noqa: E402
from pointbox.compat._torch_cluster import ops  # noqa: E402

BATCH = np.repeat([0, 1, 3], [11, 2, 7])
every_width = pytest.mark.parametrize("width", [1, 3, 5])


def points(width):
    return np.float32(np.random.default_rng(width).random((20, width)))


def distances(x):
    gaps = np.linalg.norm(x[:, None] - x, axis=2)
    return np.where(BATCH[:, None] == BATCH, gaps, np.inf)


@every_width
def test_fps(tensor, width):
    x = points(width)
    picks = ops.fps(tensor(x), tensor(BATCH), 0.3, random_start=False)
    wanted = [
        top + oracles.sample_features(x[top:end], n)
        for top, end, n in [(0, 11, 4), (11, 13, 1), (13, 20, 3)]
    ]
    assert picks.tolist() == np.concatenate(wanted).tolist()
    torch.manual_seed(0)
    starts = ops.fps(tensor(np.tile(x[:4], (8, 1))), ratio=0.25, ptr=[*range(0, 33, 4)])
    assert (starts // 4).tolist() == [*range(8)]
    assert len((starts % 4).unique()) > 1
    assert ops.fps(tensor(x[:4]), ratio=2.0, ptr=[0, 3, 4])[6:].tolist() == [3, 3]


def test_the_number_of_picks_is_computed_in_the_type_of_the_points():
    x = torch.rand(100, 3)
    assert [len(ops.fps(each, ratio=0.07)) for each in (x, x.double())] == [7, 8]


@every_width
def test_graphs(tensor, width):
    x, batch = tensor(points(width)), tensor(BATCH)
    gaps = distances(points(width))
    nearest = [[i, j] for i in range(20) for j in gaps[i].argsort()[:3] if gaps[i, j] < np.inf]
    assert ops.knn(x, x, 3, batch, batch).T.tolist() == nearest
    assert ops.knn_graph(x, 2, batch, batch_size=4).T.tolist() == [
        [j, i] for i, j in nearest if i != j
    ]
    hits = [np.flatnonzero(row < 0.7) for row in gaps]
    assert ops.radius(x, x, 0.7, batch, batch, 3).T.tolist() == [
        [i, j] for i in range(20) for j in hits[i][:3]
    ]
    edges = ops.radius_graph(x, 0.7, batch, max_num_neighbors=3, flow="target_to_source")
    assert edges.T.tolist() == [[i, j] for i in range(20) for j in hits[i][hits[i] != i][:3]]
    assert ops.radius(x, x, 0.0).shape == ops.knn(x[:0], x, 2).shape == (2, 0)
    assert ops.nearest(x, x[::2], batch, batch[::2]).tolist() == gaps[:, ::2].argmin(1).tolist()


@pytest.mark.parametrize("function", [ops.grid_cluster, pyg.grid_cluster])
def test_grid_cluster(function):
    pos = torch.tensor([[0.0, 0], [11, 9], [2, 8], [2, 2]])
    assert function(pos, torch.tensor([5.0, 5])).tolist() == [0, 5, 3, 0]
    assert function(pos[:, 0], torch.tensor([5.0]), torch.tensor([-4.0])).tolist() == [0, 3, 1, 1]


def test_wrong_batches_are_named():
    x, batch = torch.tensor(points(3)), torch.tensor(BATCH)
    with pytest.raises(ValueError, match="`batch` must be sorted"):
        ops.knn_graph(x, 2, batch.flip(0))
    with pytest.raises(ValueError, match=r"`batch` must have shape \(20\)"):
        ops.fps(x, batch[1:])
    with pytest.raises(ValueError, match="`batch_size` must be at least 4"):
        ops.radius_graph(x, 1.0, batch, batch_size=2)
    with pytest.raises(ValueError, match="must name the same clouds"):
        ops.nearest(x, x, batch, batch // 2)
    with pytest.raises(ValueError, match="`ptr` must rise from 0 to the number of rows, 20"):
        ops.fps(x, ptr=[0, 30])
