"""``mmcv._ext``'s blend of PAConv's weight bank. Like mmcv's, it sums whatever `aggregate` says."""

import torch
from torch import Tensor

import pointbox

from ..._shared.buffers import add_gradients, fill

__all__ = ["assign_score_withk_backward", "assign_score_withk_forward"]

T = Tensor


def assign_score_withk_forward(
    points: T, centres: T, scores: T, indices: T, out: T, **sizes: int
) -> None:
    fill(out, _assign(points, centres, scores, indices))


def assign_score_withk_backward(
    upstream: T, points: T, centres: T, scores: T, indices: T, *outs: T, **sizes: int
) -> None:
    add_gradients(
        outs, upstream, lambda p, c, s: _assign(p, c, s, indices), [points, centres, scores]
    )


def _assign(points: T, centres: T, scores: T, indices: T) -> T:
    """``(B, O, Q, K)``. A query's first neighbour is its centre, and one out of range gives 0."""
    _, size, banks, _ = points.shape
    scores = scores.where(((indices >= 0) & (indices < size))[..., None], 0).flatten(1, 2)

    def blend(features: T, rows: T) -> T:
        entries = rows.flatten(1)[..., None] * banks + torch.arange(banks, device=rows.device)
        return pointbox.interpolate_points(features.flatten(1, 2), entries, scores)

    blended = blend(points, indices) - blend(centres, indices[..., :1].expand_as(indices))
    return blended.mT.reshape(len(points), -1, *indices.shape[1:])
