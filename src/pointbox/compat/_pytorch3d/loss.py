"""``pytorch3d.loss.chamfer_distance``."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

import pointbox

from .._shared.pointnet import expect, is_readable
from .ops import check_clouds, knn_gather, knn_points
from .structures import Pointclouds


def chamfer_distance(
    x: Tensor | Pointclouds,
    y: Tensor | Pointclouds,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_normals: Tensor | None = None,
    y_normals: Tensor | None = None,
    weights: Tensor | None = None,
    batch_reduction: str | None = "mean",
    point_reduction: str | None = "mean",
    norm: int = 2,
    single_directional: bool = False,
    abs_cosine: bool = True,
) -> tuple[Any, Any]:
    """The loss between points, and that between normals or None.

    The two directions are added. With `point_reduction` "max" the larger counts, and with None each
    loss is a pair of ``(N, P)`` tensors.
    """
    if batch_reduction not in ("mean", "sum", None):
        raise ValueError('batch_reduction must be one of ["mean", "sum"] or None.')
    if point_reduction not in ("mean", "sum", "max", None):
        raise ValueError('point_reduction must be one of ["mean", "sum", "max"] or None.')
    if point_reduction is None and batch_reduction is not None:
        raise ValueError("`batch_reduction` must be None if `point_reduction` is.")
    if point_reduction == "max" and (x_normals is not None or y_normals is not None):
        raise ValueError('The normals must be None if `point_reduction` is "max".')
    x, x_lengths, x_normals = own = _unpack(x, x_lengths, x_normals)
    y, y_lengths, y_normals = other = _unpack(y, y_lengths, y_normals)
    check_clouds(x, y, x_lengths, y_lengths)
    if weights is not None:
        expect("weights", weights, len(x))
        if is_readable(weights) and (weights < 0).any():
            raise ValueError(f"`weights` must not be negative, got {weights}.")

    plain = point_reduction == "mean" and norm == 2 and not single_directional and x.shape[2] == 3
    if plain and (x_normals is None or y_normals is None):
        loss = pointbox.chamfer_distance(x, y, lengths=x_lengths, other_lengths=y_lengths)
        return _over_batch([loss], weights, batch_reduction, point_reduction), None
    directions = [(own, other), (other, own)][: 1 if single_directional else 2]
    terms = [_one_way(*pair, point_reduction, norm, abs_cosine) for pair in directions]
    losses = [
        _over_batch([*sides], weights, batch_reduction, point_reduction)
        for sides in zip(*terms, strict=True)
    ]
    return losses[0], losses[1] if len(losses) > 1 else None


_Cloud = tuple[Tensor, Tensor | None, Tensor | None]
"""Points, lengths and normals."""


def _unpack(points: Tensor | Pointclouds, lengths: Tensor | None, normals: Tensor | None) -> _Cloud:
    if isinstance(points, Pointclouds):
        return points.points_padded(), points.num_points_per_cloud(), points.normals_padded()
    return points, lengths, normals


def _one_way(
    own: _Cloud, other: _Cloud, reduction: str | None, norm: int, abs_cosine: bool
) -> list[Tensor]:
    """The distances from `own` to `other`, and any loss of their normals, reduced over points."""
    (points, lengths, normals), (targets, target_lengths, target_normals) = own, other
    found = knn_points(points, targets, lengths, target_lengths, norm)
    terms = [found.dists[..., 0]]
    if normals is not None and target_normals is not None:
        facing = knn_gather(target_normals, found.idx, target_lengths)[:, :, 0]
        cosines = cosine_similarity(normals, facing, dim=2, eps=1e-6)
        terms.append(1 - (cosines.abs() if abs_cosine else cosines))
        if lengths is not None:
            real = torch.arange(points.shape[1], device=points.device) < lengths[:, None]
            terms[1] = terms[1].where(real, 0)
    if reduction is None:
        return terms
    if reduction == "max":
        return [terms[0].max(1).values]
    count = max(points.shape[1], 1) if lengths is None else lengths.clamp_min(1)
    return [term.sum(1) / count if reduction == "mean" else term.sum(1) for term in terms]


def _over_batch(
    sides: list[Tensor], weights: Tensor | None, reduction: str | None, point_reduction: str | None
) -> Tensor | tuple[Tensor, ...]:
    """Join the one or two directions of a loss, weigh its clouds, and reduce them."""
    if point_reduction is None:
        sides = sides if weights is None else [side * weights[:, None] for side in sides]
        return sides[0] if len(sides) == 1 else tuple(sides)
    join = torch.maximum if point_reduction == "max" else torch.add
    loss = sides[0] if len(sides) == 1 else join(sides[0], sides[1])
    loss = loss if weights is None else loss * weights
    if reduction != "mean":
        return loss.sum() if reduction else loss
    if weights is None:
        return loss.mean() if len(loss) else loss.sum()
    total = weights.sum()
    return loss.sum() / total.where(total != 0, 1)
