"""``pointnet2_ops._ext`` and ``pointnet2._ext``. They return results, and take queries first."""

import torch
from torch import Tensor

import pointbox

from .._shared import planned, pointnet
from .._shared.copies import channels_first, zeroed
from .._shared.pointnet import constant, expect
from . import ops
from .ops import furthest_point_sample as furthest_point_sampling

__all__ = [
    "ball_query",
    "cylinder_query",
    "furthest_point_sampling",
    "gather_points",
    "gather_points_grad",
    "group_points",
    "group_points_grad",
    "three_interpolate",
    "three_interpolate_grad",
    "three_nn",
]


def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int) -> Tensor:
    return ops.ball_query(radius, nsample, xyz, new_xyz)


@planned
def cylinder_query(
    new_xyz: Tensor, xyz: Tensor, rot: Tensor, radius: float, hmin: float, hmax: float, nsample: int
) -> Tensor:
    """GraspNet's query, padded as a ball is. `rot` is ``(B, M, 9)``, a row at a time."""
    expect("xyz", xyz, "B", "N", 3)
    expect("new_xyz", new_xyz, "B", "M", 3)
    expect("rot", rot, *new_xyz.shape[:2], *((3, 3) if rot.ndim == 4 else (9,)))
    rotations = rot.reshape(*rot.shape[:2], 3, 3)
    found = pointbox.cylinder_query(xyz, new_xyz, rotations, radius, (hmin, hmax), nsample)
    return zeroed(found.indices, torch.int32)


def _whole(result: Tensor) -> Tensor:
    """A view could not be changed in place, once an autograd function has returned it."""
    return result if result._base is None else result.detach()


def gather_points(points: Tensor, idx: Tensor) -> Tensor:
    return _whole(ops.gather_operation(points, idx))


def group_points(points: Tensor, idx: Tensor) -> Tensor:
    return _whole(ops.grouping_operation(points, idx))


def three_interpolate(points: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return _whole(ops.three_interpolate(points, idx, weight))


def gather_points_grad(grad_out: Tensor, idx: Tensor, n: int) -> Tensor:
    return channels_first(pointnet.gather_gradient(grad_out, idx, n).mT)


group_points_grad = gather_points_grad


def three_interpolate_grad(grad_out: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    return channels_first(pointnet.interpolate_gradient(grad_out, idx, constant(weight), m).mT)


def three_nn(unknowns: Tensor, knows: Tensor) -> list[Tensor]:
    """Squared distances, and indices."""
    distances, indices = ops.three_nn(unknowns, knows)
    return [distances.square_(), indices]
