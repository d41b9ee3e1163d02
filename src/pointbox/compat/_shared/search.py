"""Searches in any number of columns. Up to three get the operators that sort points into tiles."""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad

import pointbox


def nearest(
    points: Tensor, queries: Tensor, k: int, norm: int = 2, **layout: Any
) -> pointbox.Nearest[Tensor]:
    """`pointbox.feature_knn`. `layout` has its lengths or offsets."""
    if norm == 2 and 0 < points.shape[-1] == queries.shape[-1] <= 3:
        return pointbox.knn(in_space(points), in_space(queries), k, **layout)
    return pointbox.feature_knn(points, queries, k, norm=norm, **layout)


def ball(
    points: Tensor, queries: Tensor, radius: float, k: int, **layout: Any
) -> pointbox.Ball[Tensor]:
    """`pointbox.feature_ball_query`. `layout` has its lengths or offsets."""
    if 0 < points.shape[-1] == queries.shape[-1] <= 3:
        return pointbox.ball_query(in_space(points), in_space(queries), radius, k, **layout)
    return pointbox.feature_ball_query(points, queries, radius, k, **layout)


def furthest(points: Tensor, count: int, lengths: Tensor | None, start: Tensor | int) -> Tensor:
    """`pointbox.furthest_feature_sample`."""
    if points.shape[-1] <= 3:
        return pointbox.furthest_point_sample(in_space(points), count, lengths=lengths, start=start)
    return pointbox.furthest_feature_sample(points, count, lengths=lengths, start=start)


def in_space(points: Tensor) -> Tensor:
    """Points on a line or in a plane get zeros for their other coordinates."""
    return pad(points, (0, 3 - points.shape[-1])) if points.shape[-1] < 3 else points
