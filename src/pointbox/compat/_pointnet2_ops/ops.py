"""The functions of ``pointnet2_ops.pointnet2_utils``.

Positions are ``(B, N, 3)``, features ``(B, C, N)``, and indices int32.
"""

from operator import index
from types import SimpleNamespace

from torch import Tensor

from .._shared import planned, pointnet
from .._shared.copies import off_origin
from .._shared.pointnet import constant, expect

__all__ = [
    "BallQuery",
    "FurthestPointSampling",
    "GatherOperation",
    "GroupingOperation",
    "ThreeInterpolate",
    "ThreeNN",
    "ball_query",
    "furthest_point_sample",
    "gather_operation",
    "grouping_operation",
    "three_interpolate",
    "three_nn",
]


def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """``(B, npoint)`` picks from 0 on. No later one has a squared norm of 1e-3 or less.

    Past the distinct positions, every pick is 0.
    """
    return _sample(constant(xyz), index(npoint))


@planned
def _sample(xyz: Tensor, npoint: int) -> Tensor:
    expect("xyz", xyz, "B", "N", 3)
    return pointnet.sample(off_origin(xyz, 1e-3), npoint)


@planned
def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """``(B, C, N)`` by ``(B, M)`` gives ``(B, C, M)``."""
    expect("features", features, "B", "C", "N")
    expect("idx", idx, "B", "M")
    return pointnet.gather(features, idx)


@planned
def grouping_operation(features: Tensor, idx: Tensor) -> Tensor:
    """``(B, C, N)`` by ``(B, M, K)`` gives ``(B, C, M, K)``."""
    expect("features", features, "B", "C", "N")
    expect("idx", idx, "B", "M", "K")
    return pointnet.gather(features, idx)


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """``(B, M, nsample)``: the first points in each ball, padded with the first, or zeros."""
    expect("xyz", xyz, "B", "N", 3)
    expect("new_xyz", new_xyz, "B", "M", 3)
    return pointnet.ball(constant(xyz), constant(new_xyz), radius, index(nsample))


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """``(B, N, 3)`` distances, not squared, and indices. A spare slot has inf and 0."""
    expect("unknown", unknown, "B", "N", 3)
    expect("known", known, "B", "M", 3)
    return pointnet.nearest(constant(known), constant(unknown), 3)


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """``(B, C, M)`` and two ``(B, N, 3)`` give ``(B, C, N)``. Only `features` get a gradient."""
    expect("features", features, "B", "C", "M")
    return pointnet.interpolate(features, idx, weight)


# The library's autograd functions, which callers use only through `apply`.
BallQuery = SimpleNamespace(apply=ball_query)
FurthestPointSampling = SimpleNamespace(apply=furthest_point_sample)
GatherOperation = SimpleNamespace(apply=gather_operation)
GroupingOperation = SimpleNamespace(apply=grouping_operation)
ThreeInterpolate = SimpleNamespace(apply=three_interpolate)
ThreeNN = SimpleNamespace(apply=three_nn)
