"""The modules of ``pointnet2_ops``, whose attributes' names are the keys of saved weights."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

import pointbox

from .._shared.copies import channels_first
from . import ops

__all__ = [
    "PointnetFPModule",
    "PointnetSAModule",
    "PointnetSAModuleMSG",
    "build_shared_mlp",
]


class QueryAndGroup(nn.Module):
    """Groups the features in each ball, after their offsets from its centre if `use_xyz`."""

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = radius, nsample, use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        """``(B, N, 3)``, ``(B, M, 3)`` and ``(B, C, N)`` give ``(B, 3 + C, M, nsample)``."""
        indices = ops.ball_query(self.radius, self.nsample, xyz, new_xyz)
        if self.use_xyz:
            rows = None if features is None else features.mT
            return channels_first(pointbox.group_points(xyz, new_xyz, indices, rows))
        if features is None:
            raise ValueError("Without `use_xyz` there must be `features`, got None.")
        return ops.grouping_operation(features, indices)


class GroupAll(nn.Module):
    """Makes one group of the whole cloud. Its positions are not centred."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        """Gives ``(B, 3 + C, 1, N)``."""
        if features is None:
            return xyz.mT[:, :, None]
        return (torch.cat([xyz.mT, features], 1) if self.use_xyz else features)[:, :, None]


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    """Pointwise convolutions between these widths, each with a norm or a bias, and a ReLU."""
    mlp = nn.Sequential()
    for before, after in pairwise(mlp_spec):
        norm = [nn.BatchNorm2d(after)] if bn else []
        mlp.extend([nn.Conv2d(before, after, 1, bias=not bn), *norm, nn.ReLU(inplace=True)])
    return mlp


class PointnetSAModuleMSG(nn.Module):
    """Set abstraction at several scales. With `npoint` None, it pools the whole cloud.

    `use_xyz` adds 3 to the first width in each of the caller's own lists, as the library does.
    """

    def __init__(
        self,
        npoint: int | None,
        radii: Sequence[float],
        nsamples: Sequence[int],
        mlps: Sequence[list[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        self.npoint, self.groupers, self.mlps = npoint, nn.ModuleList(), nn.ModuleList()
        for radius, count, widths in zip(radii, nsamples, mlps, strict=True):
            whole = npoint is None
            self.groupers.append(
                GroupAll(use_xyz) if whole else QueryAndGroup(radius, count, use_xyz)
            )
            if use_xyz:
                widths[0] += 3
            self.mlps.append(build_shared_mlp(widths, bn))

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        """The ``(B, npoint, 3)`` centres, and their ``(B, C, npoint)`` features."""
        centres = None
        if self.npoint is not None:
            centres = pointbox.gather_points(xyz, ops.furthest_point_sample(xyz, self.npoint))
        scales = zip(self.groupers, self.mlps, strict=True)
        pooled = [mlp(group(xyz, centres, features)).max(3).values for group, mlp in scales]
        return centres, torch.cat(pooled, 1)


class PointnetSAModule(PointnetSAModuleMSG):
    """Set abstraction at one scale."""

    def __init__(
        self,
        mlp: list[int],
        npoint: int | None = None,
        radius: float = 0.0,
        nsample: int = 0,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Feature propagation, from the three nearest known points by inverse distance."""

    def __init__(self, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self,
        unknown: Tensor,
        known: Tensor | None,
        unknow_feats: Tensor | None,
        known_feats: Tensor,
    ) -> Tensor:
        """Gives ``(B, C, N)``. With `known` None, one column of features serves every point."""
        if known is None:
            features = known_feats.expand(-1, -1, unknown.shape[1])
        else:
            distances, indices = ops.three_nn(unknown, known)
            weights = (distances + 1e-8).reciprocal()
            features = ops.three_interpolate(known_feats, indices, weights / weights.sum(2, True))
        if unknow_feats is not None:
            features = torch.cat([features, unknow_feats], 1)
        propagated: Tensor = self.mlp(features[..., None])
        return propagated[..., 0]
