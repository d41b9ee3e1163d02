"""Writes results into tensors that the caller allocated, as compiled functions do."""

from collections.abc import Callable

import torch
from torch import Tensor

import pointbox

from . import _pointnet


def fill(out: Tensor, result: Tensor) -> None:
    """Copy a result, unseen by autograd."""
    out.copy_(_pointnet.constant(result))


def fill_nearest(points: Tensor, queries: Tensor, squares: Tensor, out: Tensor) -> None:
    """The squared distances and the indices of as many neighbours as `out` has room for."""
    indices, distances = pointbox.knn(points, queries, out.shape[-1])
    squares.copy_(distances.square_())
    out.copy_(indices.clamp_min_(0))


def fill_kept(boxes: Tensor, out: Tensor, threshold: float, iou: str) -> int:
    """Suppress boxes that come best first. Gives the number of indices written."""
    equal = boxes.new_zeros(len(boxes))  # equal scores keep their order
    keep = pointbox.nms3d(boxes, equal, min(float(threshold), 1), iou=iou)
    out[: len(keep)] = keep
    return len(keep)


def add_gradient(out: Tensor, upstream: Tensor, linear: Callable[[Tensor], Tensor]) -> None:
    """Add the gradient that `upstream` gives the input of a linear function."""
    with torch.enable_grad():
        features = torch.zeros_like(out, requires_grad=True)
        (gradient,) = torch.autograd.grad(linear(features), features, upstream)
    out.add_(gradient)
