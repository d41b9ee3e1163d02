"""mmcv's sampling and grouping layers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import pointbox

from .._shared import checks, planned, pointnet, search
from .ops.points import furthest_point_sample, furthest_point_sample_with_dist

_SPACES = {"D-FPS": ("xyz",), "F-FPS": ("features",), "FS": ("features", "xyz")}


class PointsSampler(nn.Module):
    """Samples consecutive slices of a cloud, each in its own way.

    Args:
        num_point: Picks for each slice. ``"FS"`` makes twice as many.
        fps_mod_list: ``"D-FPS"`` goes by position, ``"F-FPS"`` by position and features together,
            and ``"FS"`` gives the picks of F-FPS and then those of D-FPS.
        fps_sample_range_list: Where each slice ends and the next starts. -1 takes the rest.
    """

    def __init__(
        self,
        num_point: Sequence[int],
        fps_mod_list: Sequence[str] = ("D-FPS",),
        fps_sample_range_list: Sequence[int] = (-1,),
    ) -> None:
        super().__init__()
        if not len(num_point) == len(fps_mod_list) == len(fps_sample_range_list):
            raise ValueError(
                f"`num_point`, `fps_mod_list` and `fps_sample_range_list` must have one length, "
                f"got {num_point}, {fps_mod_list} and {fps_sample_range_list}."
            )
        self.num_point = num_point
        self.fps_mod_list = [checks.choice("fps_mod_list", m, tuple(_SPACES)) for m in fps_mod_list]
        self.fps_sample_range_list = fps_sample_range_list

    def forward(self, points_xyz: Tensor, features: Tensor | None) -> Tensor:
        """``(B, N, 3)`` and ``(B, C, N)`` give int32 indices, one row for each cloud."""
        parts, start = [], 0
        for count, mode, end in zip(
            self.num_point, self.fps_mod_list, self.fps_sample_range_list, strict=True
        ):
            if end >= points_xyz.shape[1]:
                raise ValueError(
                    f"`fps_sample_range_list` must stay below the number of points, "
                    f"{points_xyz.shape[1]}, got {end}."
                )
            rows = slice(start, None if end == -1 else end)
            xyz = points_xyz if rows == slice(0, None) else points_xyz[:, rows]
            for space in _SPACES[mode]:
                if space == "xyz":
                    picks = furthest_point_sample(xyz, count)
                elif features is None:
                    raise ValueError(f"{mode} needs `features`, got None.")
                else:
                    joined = torch.cat([xyz, features.mT[:, rows]], 2).detach().float()
                    distances = torch.cdist(joined, joined).square_()
                    picks = furthest_point_sample_with_dist(distances, count)
                parts.append(picks + start if start else picks)
            start = end
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class QueryAndGroup(nn.Module):
    """Groups the points around each centre, with their offsets from it and their features.

    Args:
        max_radius: The ball's radius, or None for the nearest points.
        sample_num: Points in each group.
        min_radius: Makes the ball a shell.
        use_xyz: Put the offsets before the features.
        return_grouped_xyz: Also give the groups' coordinates, ``(B, 3, M, S)``.
        normalize_xyz: Divide the offsets by `max_radius`.
        uniform_sample: Fill a ball's spare slots with random ones of its points.
        return_unique_cnt: Also give the groups' numbers of distinct points, ``(B, M)`` on the CPU.
        return_grouped_idx: Also give the groups' int32 indices, ``(B, M, S)``.
    """

    def __init__(
        self,
        max_radius: float | None,
        sample_num: int,
        min_radius: float = 0.0,
        use_xyz: bool = True,
        return_grouped_xyz: bool = False,
        normalize_xyz: bool = False,
        uniform_sample: bool = False,
        return_unique_cnt: bool = False,
        return_grouped_idx: bool = False,
    ) -> None:
        super().__init__()
        if return_unique_cnt and not uniform_sample:
            raise ValueError("`return_unique_cnt` needs `uniform_sample`.")
        if normalize_xyz and max_radius is None:
            raise ValueError("`normalize_xyz` needs a `max_radius`, got None.")
        self.max_radius, self.min_radius, self.sample_num = max_radius, min_radius, sample_num
        self.use_xyz, self.normalize_xyz = use_xyz, normalize_xyz
        self.uniform_sample, self.return_unique_cnt = uniform_sample, return_unique_cnt
        self.return_grouped_xyz, self.return_grouped_idx = return_grouped_xyz, return_grouped_idx

    def forward(
        self, points_xyz: Tensor, center_xyz: Tensor, features: Tensor | None = None
    ) -> Tensor | tuple[Tensor, ...]:
        """``(B, N, 3)``, ``(B, M, 3)`` and ``(B, C, N)`` give ``(B, 3 + C, M, S)``.

        The result is in PyTorch's channels-last memory format, which convolutions read in place.
        """
        if self.max_radius is None:
            pointnet.expect("points_xyz", points_xyz, "B", "N", "C")
            indices = search.nearest(points_xyz, center_xyz, self.sample_num)[0].clamp_min_(0)
        else:
            ball = (self.max_radius, self.sample_num, self.min_radius)
            if not (self.uniform_sample or self.return_grouped_xyz or self.return_grouped_idx):
                return _ball_groups(points_xyz, center_xyz, features, *ball, *self._options())
            pointnet.expect("points_xyz", points_xyz, "B", "N", 3)
            indices = pointnet.ball(points_xyz, center_xyz, *ball, wide=True)
        if self.uniform_sample:
            indices, distinct = _spread_evenly(indices)

        results = [_groups(points_xyz, center_xyz, features, indices, *self._options())]
        if self.return_grouped_xyz:
            results.append(pointnet.gather(points_xyz.mT, indices))
        if self.return_unique_cnt:
            results.append(distinct.float().cpu())
        if self.return_grouped_idx:
            results.append(indices.int())
        return results[0] if len(results) == 1 else tuple(results)

    def _options(self) -> tuple[bool, float]:
        return self.use_xyz, 1 / self.max_radius if self.normalize_xyz and self.max_radius else 1.0


@planned
def _ball_groups(
    xyz: Tensor,
    centres: Tensor,
    features: Tensor | None,
    radius: float,
    count: int,
    inner: float,
    use_xyz: bool,
    scale: float,
) -> Tensor:
    pointnet.expect("points_xyz", xyz, "B", "N", 3)
    indices = pointnet.ball(xyz, centres, radius, count, inner, wide=True)
    return _groups(xyz, centres, features, indices, use_xyz, scale)


def _groups(
    xyz: Tensor,
    centres: Tensor,
    features: Tensor | None,
    indices: Tensor,
    use_xyz: bool,
    scale: float,
) -> Tensor:
    """``(B, 3 + C, M, S)``, with the channels last in memory."""
    rows = None if features is None else features.mT
    if not use_xyz:
        if features is None:
            raise ValueError("Without `use_xyz`, `features` are needed, got None.")
        return pointnet.gather_view(features, indices)
    if xyz.shape[2] != 3:  # DGCNN's points are features
        groups = pointbox.gather_points(xyz, indices) - centres.unsqueeze(2)
        if rows is not None:
            groups = torch.cat([groups, pointbox.gather_points(rows, indices)], 3)
    else:
        groups = pointbox.group_points(xyz, centres, indices, rows, scale=scale)
        dtype = xyz.dtype if rows is None else torch.promote_types(xyz.dtype, rows.dtype)
        groups = pointnet.cast(groups, dtype)
    return groups.movedim(3, 1)


def _spread_evenly(indices: Tensor) -> tuple[Tensor, Tensor]:
    """Each group's distinct indices in rising order, then random ones of them; and their count."""
    indices = indices.sort().values
    repeats = indices.diff(prepend=indices[..., :1] - 1) == 0
    distinct = (~repeats).sum(-1, keepdim=True)
    slots = torch.arange(indices.shape[-1], device=indices.device)
    drawn = (torch.rand(indices.shape, device=indices.device) * distinct).long()
    order = repeats.byte().argsort(stable=True).gather(-1, slots.where(slots < distinct, drawn))
    return indices.gather(-1, order), distinct[..., 0]


class GroupAll(nn.Module):
    """Makes one group of a whole cloud. With `use_xyz`, coordinates come before the features."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        """``(B, N, 3)`` and ``(B, C, N)`` give ``(B, 3 + C, 1, N)``. `new_xyz` is not used."""
        if features is None:
            return xyz.mT.unsqueeze(2)
        return (torch.cat([xyz.mT, features], 1) if self.use_xyz else features).unsqueeze(2)
