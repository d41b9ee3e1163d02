"""The sampling, grouping and interpolation of OpenPCDet's ``pointnet2_stack_cuda``.

Clouds lie end to end, and come with their sizes.
"""

from typing import Any

from torch import Tensor

import pointbox

from ..._shared import pointnet, stacked
from ..._shared.buffers import add_gradient, fill, fill_stacked_group
from ..._shared.copies import first_rows
from ..._shared.pointnet_buffers import farthest_point_sampling_wrapper

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "stack_farthest_point_sampling_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
]


def ball_query_wrapper(*arguments: Any) -> None:
    *_, radius, count, centres, centre_sizes, xyz, sizes, out = arguments
    fill(out, pointnet.stacked_ball(xyz, sizes, centres, centre_sizes, radius, count))


def group_points_wrapper(*arguments: Any) -> None:
    *_, features, sizes, indices, index_sizes, out = arguments
    fill_stacked_group(out, features, sizes, indices, index_sizes)


def group_points_grad_wrapper(*arguments: Any) -> None:
    *_, upstream, indices, index_sizes, sizes, out = arguments
    add_gradient(out, upstream, lambda f: pointnet.stacked_group(f, sizes, indices, index_sizes))


def stack_farthest_point_sampling_wrapper(
    xyz: Tensor, scratch: Tensor, sizes: Tensor, out: Tensor, counts: Tensor
) -> None:
    """Indices count from the top. Past a cloud's distinct positions, each pick is its first row."""
    offsets, slots = pointnet.offsets_of(sizes, counts)
    fill(out, stacked.sample(xyz, offsets, slots, int(slots[-1])))


def three_nn_wrapper(
    target: Tensor,
    target_sizes: Tensor,
    source: Tensor,
    sizes: Tensor,
    squares: Tensor,
    out: Tensor,
) -> None:
    """Indices count from the top. Spare slots hold the cloud's first row."""
    own, other = pointnet.offsets_of(sizes, target_sizes)
    indices, distances = pointbox.knn(source, target, 3, offsets=own, query_offsets=other)
    fill(squares, distances.square_())
    fill(out, indices.maximum(first_rows(own, other, len(target))))


def three_interpolate_wrapper(
    features: Tensor, indices: Tensor, weights: Tensor, out: Tensor
) -> None:
    fill(out, pointbox.interpolate_points(features, indices, weights))


def three_interpolate_grad_wrapper(
    upstream: Tensor, indices: Tensor, weights: Tensor, out: Tensor
) -> None:
    add_gradient(out, upstream, lambda f: pointbox.interpolate_points(f, indices, weights.detach()))
