"""knn_cuda, the Chamfer modules and simple_knn, against a table of all distances."""

from types import ModuleType

import numpy as np
import pytest
from backends import require

torch = require("torch")

from torch.testing import assert_close  # noqa: E402

from pointbox.compat._chamfer import extension as chamfer  # noqa: E402
from pointbox.compat._knn_cuda import ops as knn_cuda  # noqa: E402
from pointbox.compat._simple_knn.extension import distCUDA2  # noqa: E402


def clouds(tensor, width=3):
    rng = np.random.default_rng(0)
    a, b = (tensor(np.float32(rng.normal(size=(2, n, width))), requires_grad=True) for n in (6, 9))
    return a, b, (a[:, :, None] - b[:, None]).square().sum(3)


@pytest.mark.parametrize("width", [3, 7])
def test_knn_cuda(tensor, width):
    queries, points, squares = clouds(tensor, width)
    distances, indices = squares.sqrt().topk(4, largest=False)
    got = knn_cuda.KNN(4, transpose_mode=True)(points.double(), queries)
    assert_close(got, (distances, indices))
    assert not got[0].requires_grad
    got = knn_cuda.KNN(4)(points.mT, queries.mT)
    assert_close(got, (distances.mT, indices.mT))
    assert got[1].is_contiguous()
    knn_cuda.fill_from_one(points.mT, queries.mT, got[1])
    assert_close(got[1], indices.mT + 1)
    with pytest.raises(ValueError, match="`k` must be at most the number of points, 9, got 10"):
        knn_cuda.KNN(10, True)(points, queries)


@pytest.mark.parametrize("width", [3, 5])
def test_chamfer_in_both_forms(tensor, width):
    a, b, squares = clouds(tensor, width)
    (forth, in_b), (back, in_a) = squares.min(2), squares.min(1)
    wanted, upstream = [forth, back, in_b.int(), in_a.int()], [forth.cos(), back.sin()]
    gradients = [*torch.autograd.grad([forth, back], [a, b], upstream)]
    chamfer.offer_both(module := ModuleType("chamfer"))
    outs, sums = [*map(torch.zeros_like, wanted)], [*map(torch.zeros_like, gradients)]
    with torch.no_grad():
        assert_close(module.forward(a, b), wanted)
        assert_close(module.backward(a, b, *wanted[2:], *upstream), gradients)
        module.forward(a, b, *outs)
        module.backward(a, b, *sums, *upstream, *wanted[2:])
    assert_close([outs, sums], [wanted, gradients])
    with pytest.raises(ValueError, match=r"The output must have shape \(2, 6\), got \(2, 9\)"):
        module.forward(a, b, *outs[::-1])


def test_simple_knn_counts_duplicates_and_makes_do_with_few_points(tensor):
    points = tensor([[0.0, 0, 0], [0, 0, 0], [3, 0, 0], [0, 6, 0], [0, 0, 30]])
    assert_close(distCUDA2(points), tensor([15.0, 15, 21, 39, 903]))
    assert distCUDA2(points[1:3]).tolist() == [9, 9]
    assert distCUDA2(points[:1]).tolist() == [0]
