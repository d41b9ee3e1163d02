"""KPConv's subsampling and neighbours, against a dictionary of voxels and a table of distances."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from backends import require
from numpy.testing import assert_allclose, assert_array_equal

from pointbox.compat._kpconv import extension

RNG = np.random.default_rng(0)
POINTS = np.float32(RNG.uniform(-0.5, 0.5, (300, 3)).round(2))  # many lie on a voxel's face
FEATURES, CLASSES = RNG.normal(size=(300, 2)), RNG.integers(-1, 3, (300, 2))


def voxels(top, end, size):
    size, members = np.float32(size), defaultdict(list)
    corner = np.floor(POINTS[top:end].min(0) * (1 / size)) * size
    for row in range(top, end):
        members[tuple(np.floor((POINTS[row] - corner) / size).clip(0))].append(row)
    return [*members.values()]


def commonest(values):
    counts = Counter(values.tolist())
    return max(sorted(counts), key=counts.get)


@pytest.mark.parametrize("most", [0, 20])
def test_subsampling(most):
    first, second = (voxels(*rows, 0.3)[: most or None] for rows in [(0, 200), (200, 300)])
    options = {"features": FEATURES, "classes": CLASSES, "sampleDl": 0.3, "max_p": most}
    points, sizes, features, classes = extension.subsample_batch(POINTS, [200, 0, 100], **options)
    assert_array_equal(sizes, np.int32([len(first), 0, len(second)]), strict=True)
    assert_allclose(points, [POINTS[rows].mean(0) for rows in first + second], atol=1e-6)
    assert_allclose(features, [FEATURES[rows].mean(0) for rows in first + second], atol=1e-6)
    assert classes.tolist() == [[*map(commonest, CLASSES[rows].T)] for rows in first + second]
    assert (points.dtype, features.dtype, classes.dtype) == (np.float32, np.float32, np.int32)


def test_one_cloud():
    count = len(voxels(0, 300, 0.1))
    assert extension.subsample(POINTS).shape == (count, 3)
    assert extension.subsample(POINTS, classes=CLASSES[:, 0])[1].shape == (count, 1)
    spoiled = np.vstack([POINTS, [[np.nan, 0, 0], [0, -np.inf, 0], [0, 0, np.inf]]])
    assert_array_equal(extension.subsample(spoiled), extension.subsample(POINTS))


def test_neighbours_come_nearest_first_and_are_padded_with_the_number_of_points():
    queries = POINTS[::10] + np.float32(0.003)
    got = extension.batch_query(queries, POINTS, [20, 10], [200, 100], radius=0.25)
    gaps = (queries[:, None] - POINTS) ** 2
    squares = gaps[..., 0] + gaps[..., 1] + gaps[..., 2]
    squares[:20, 200:] = squares[20:, :200] = np.inf
    order = squares.argsort(1, "stable")[:, : (squares < 0.0625).sum(1).max()]
    wanted = np.where(np.take_along_axis(squares, order, 1) < 0.0625, order, 300)
    assert_array_equal(got, np.int32(wanted), strict=True)


def test_geotransformer_takes_tensors():
    torch = require("torch")
    from pointbox.compat._kpconv import geotransformer

    points, sizes = torch.tensor(POINTS), torch.tensor([200, 100])
    means, counts = geotransformer.grid_subsampling(points, sizes, 0.3)
    found = geotransformer.radius_neighbors(means, points, counts, sizes, 0.2)
    assert counts.dtype == found.dtype == torch.int64
    assert_array_equal(found, extension.batch_query(means, POINTS, counts, sizes, radius=0.2))


def test_wrong_arguments_are_named():
    with pytest.raises(
        ValueError, match="`batches` must hold the clouds' sizes, which add up to 300"
    ):
        extension.subsample_batch(POINTS, [200, 300])
    with pytest.raises(ValueError, match=r"`supports` must have shape \(N, 3\)"):
        extension.batch_query(POINTS, FEATURES, [300], [300])
