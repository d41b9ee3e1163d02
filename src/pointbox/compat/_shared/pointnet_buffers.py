"""The compiled PointNet++ of OpenPCDet, openpoints and others, which fills its caller's tensors.

Calls start with sizes that the tensors tell anyway.
"""

from typing import Any

from . import pointnet
from .buffers import add, fill, fill_nearest
from .pointnet import expect

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "furthest_point_sampling_wrapper",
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
    expect("xyz", xyz, "B", "N", 3)
    fill(out, pointnet.sample(xyz, count))


furthest_point_sampling_wrapper = farthest_point_sampling_wrapper


def ball_query_wrapper(*arguments: Any) -> None:
    *_, radius, count, centres, xyz, out = arguments
    fill(out, pointnet.ball(xyz, centres, radius, count))


def gather_points_wrapper(*arguments: Any) -> None:
    *_, features, indices, out = arguments
    fill(out, pointnet.gather_view(features, indices))


def gather_points_grad_wrapper(*arguments: Any) -> None:
    *_, upstream, indices, out = arguments
    add(out, pointnet.gather_gradient(upstream, indices, out.shape[-1]))


group_points_wrapper, group_points_grad_wrapper = gather_points_wrapper, gather_points_grad_wrapper


def three_nn_wrapper(*arguments: Any) -> None:
    *_, target, source, squares, out = arguments
    fill_nearest(source, target, squares, out)


def three_interpolate_wrapper(*arguments: Any) -> None:
    *_, features, indices, weights, out = arguments
    fill(out, pointnet.interpolate(features, indices, weights))


def three_interpolate_grad_wrapper(*arguments: Any) -> None:
    *_, upstream, indices, weights, out = arguments
    add(out, pointnet.interpolate_gradient(upstream, indices, weights, out.shape[-1]))
