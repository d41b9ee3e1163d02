"""The point operators of ``pytorch3d._C``, for use under the library's own Python files."""

import torch
from torch import Tensor

from .._shared.gradients import distance_gradients
from . import ops

__all__ = ["ball_query", "knn_points_backward", "knn_points_idx", "sample_farthest_points"]


def knn_points_idx(
    p1: Tensor, p2: Tensor, lengths1: Tensor, lengths2: Tensor, norm: int, K: int, version: int
) -> tuple[Tensor, Tensor]:
    found = ops.knn_points(p1, p2, lengths1, lengths2, norm, K)
    return found.idx, found.dists


def knn_points_backward(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor,
    lengths2: Tensor,
    idx: Tensor,
    norm: int,
    grad_dists: Tensor,
) -> tuple[Tensor, Tensor]:
    idx = idx.where(torch.arange(idx.shape[2], device=idx.device) < lengths2[:, None, None], -1)
    of_p2, of_p1 = distance_gradients(grad_dists, p2, p1, idx, lengths1, norm)
    return of_p1, of_p2


def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor,
    lengths2: Tensor,
    K: int,
    radius: float,
    skip_points_outside_cube: bool = False,
) -> tuple[Tensor, Tensor]:
    found = ops.ball_query(p1, p2, lengths1, lengths2, K, radius, return_nn=False)
    return found.idx, found.dists


def sample_farthest_points(
    points: Tensor, lengths: Tensor, K: Tensor, start_idxs: Tensor, max_K_known: int = -1
) -> Tensor:
    width = max_K_known if max_K_known > 0 else max(K.tolist(), default=0)
    return ops.sample(points, lengths, width, start_idxs, K)
