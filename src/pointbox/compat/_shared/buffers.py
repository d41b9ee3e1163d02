"""Writes results into tensors that the caller allocated, as compiled functions do."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

import pointbox

from ..._frameworks.torch import execution
from ..._ops.grouping.spec import group_stacked
from . import pointnet, search


def fill(out: Tensor, result: Tensor) -> None:
    """Copy a result, unseen by autograd."""
    out.copy_(_fitted(result, out))


def add(out: Tensor, result: Tensor) -> None:
    """Add a result, unseen by autograd."""
    out.add_(_fitted(result, out))


def _fitted(result: Tensor, out: Tensor) -> Tensor:
    if result.shape != out.shape and result.squeeze().shape != out.squeeze().shape:
        raise ValueError(
            f"The output must have shape {tuple(result.shape)}, got {tuple(out.shape)}."
        )
    return pointnet.constant(result if result.shape == out.shape else result.reshape(out.shape))


def fill_nearest(points: Tensor, queries: Tensor, squares: Tensor, out: Tensor) -> None:
    """The squared distances and the indices of as many neighbours as `out` has room for."""
    indices, distances = search.nearest(points, queries, out.shape[-1])
    fill(squares, distances.square_())
    fill(out, indices.clamp_min_(0))


def fill_stacked_group(out: Tensor, *arguments: Tensor) -> None:
    """`pointnet.stacked_group`, with no copy if `out` suits: it may hold a gigabyte."""
    features, _, indices, _ = given = pointnet.stacked_arguments(*arguments)
    shape = (len(indices), features.shape[1], indices.shape[1])
    alike = (out.shape, out.dtype, out.device) == (shape, features.dtype, features.device)
    if alike and out.is_contiguous() and out.numel() and out.data_ptr() % 16 == 0:
        execution.fill(
            group_stacked, given, [out, indices.new_empty(indices.shape, dtype=torch.int64)]
        )
    else:
        fill(out, pointnet.stacked_group(*given))


def fill_kept(boxes: Tensor, out: Tensor, threshold: float, iou: str) -> int:
    """Suppress boxes that come best first. Gives the number of indices written."""
    equal = boxes.new_zeros(len(boxes))  # equal scores keep their order
    keep = pointbox.nms3d(boxes, equal, min(float(threshold), 1), iou=iou)
    out[: len(keep)] = keep
    return len(keep)


def add_gradient(out: Tensor, upstream: Tensor, linear: Callable[[Tensor], Tensor]) -> None:
    """Add the gradient that `upstream` gives the input of a linear function."""
    add_gradients([out], upstream, linear, [torch.zeros_like(out)])


def add_gradients(
    outs: Sequence[Tensor],
    upstream: Tensor,
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
) -> None:
    """Add the gradients that `upstream` gives the inputs of a function, which is run again."""
    with torch.enable_grad():
        leaves = [each.detach().requires_grad_() for each in inputs]
        gradients = torch.autograd.grad(function(*leaves), leaves, upstream)
    for out, gradient in zip(outs, gradients, strict=True):
        out.add_(gradient)
