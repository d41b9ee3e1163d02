"""``simple_knn._C``, with which Gaussian splatting sets its first scales."""

from torch import Tensor

import pointbox

from .._shared.pointnet import expect


def distCUDA2(points: Tensor) -> Tensor:
    """``(N,)``: the mean squared distance to the three nearest other rows, or to all there are."""
    expect("points", points, "N", 3)
    others = min(max(len(points) - 1, 0), 3)
    distances = pointbox.knn(points, points, others + 1).distances  # the first is 0
    return distances.square_().sum(1).div_(max(others, 1))
