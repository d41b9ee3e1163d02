"""The sampling and grouping of OpenPCDet's ``pointnet2_stack_cuda``, on clouds laid end to end."""

from typing import Any

from .. import _pointnet
from .._buffers import add_gradient, fill
from .batch import farthest_point_sampling_wrapper

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
]


def ball_query_wrapper(*arguments: Any) -> None:
    *_, radius, count, centres, centre_sizes, xyz, sizes, out = arguments
    fill(out, _pointnet.stacked_ball(xyz, sizes, centres, centre_sizes, radius, count))


def group_points_wrapper(*arguments: Any) -> None:
    *_, features, sizes, indices, index_sizes, out = arguments
    fill(out, _pointnet.stacked_group(features, sizes, indices, index_sizes))


def group_points_grad_wrapper(*arguments: Any) -> None:
    *_, upstream, indices, index_sizes, sizes, out = arguments
    add_gradient(out, upstream, lambda f: _pointnet.stacked_group(f, sizes, indices, index_sizes))
