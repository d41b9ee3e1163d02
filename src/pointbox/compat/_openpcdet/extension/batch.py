"""OpenPCDet's ``pointnet2_batch_cuda``. Calls start with sizes that the tensors tell anyway."""

from typing import Any

from ..._shared import pointnet
from ..._shared.buffers import add_gradient, fill, fill_nearest

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "gather_points_grad_wrapper",
    "gather_points_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
]


def farthest_point_sampling_wrapper(*arguments: Any) -> None:
    *_, count, xyz, _scratch, out = arguments
    fill(out, pointnet.sample(xyz, count))


def ball_query_wrapper(*arguments: Any) -> None:
    *_, radius, count, centres, xyz, out = arguments
    fill(out, pointnet.ball(xyz, centres, radius, count))


def gather_points_wrapper(*arguments: Any) -> None:
    *_, features, indices, out = arguments
    fill(out, pointnet.gather_view(features, indices))


def gather_points_grad_wrapper(*arguments: Any) -> None:
    *_, upstream, indices, out = arguments
    add_gradient(out, upstream, lambda features: pointnet.gather_view(features, indices))


group_points_wrapper, group_points_grad_wrapper = gather_points_wrapper, gather_points_grad_wrapper


def three_nn_wrapper(*arguments: Any) -> None:
    *_, target, source, squares, out = arguments
    fill_nearest(source, target, squares, out)


def three_interpolate_wrapper(*arguments: Any) -> None:
    *_, features, indices, weights, out = arguments
    fill(out, pointnet.interpolate(features, indices, weights))


def three_interpolate_grad_wrapper(*arguments: Any) -> None:
    *_, upstream, indices, weights, out = arguments
    add_gradient(out, upstream, lambda features: pointnet.interpolate(features, indices, weights))
