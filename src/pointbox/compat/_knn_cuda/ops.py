"""Nearest neighbours in any number of columns, in float32 and with no gradient."""

import torch
from torch import Tensor, nn

from .._shared import planned, search
from .._shared.buffers import fill
from .._shared.copies import channels_first
from .._shared.pointnet import cast, constant, expect


class KNN(nn.Module):
    """``(B, D, N)`` and ``(B, D, M)`` give ``(B, k, M)`` distances, not squared, and int64 indices.

    With `transpose_mode`, the last two axes of all four are swapped.
    """

    def __init__(self, k: int, transpose_mode: bool = False) -> None:
        super().__init__()
        self.k, self._t = k, transpose_mode

    def forward(self, ref: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        return _nearest(constant(ref), constant(query), self.k, self._t)


def knn(ref: Tensor, query: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`KNN` on one cloud."""
    distances, indices = _nearest(constant(ref)[None], constant(query)[None], k, False)
    return distances[0], indices[0]


def fill_from_one(ref: Tensor, query: Tensor, out: Tensor) -> None:
    """GraspNet's ``knn``. It fills ``(B, k, M)`` with indices that count from 1."""
    expect("idx", out, "B", "k", "M")
    fill(out, _nearest(constant(ref), constant(query), out.shape[1], False)[1].add_(1))


@planned
def _nearest(ref: Tensor, query: Tensor, k: int, channels_last: bool) -> tuple[Tensor, Tensor]:
    expect("ref", ref, "B", *("ND" if channels_last else "DN"))
    expect("query", query, "B", *("MD" if channels_last else "DM"))
    if not channels_last:
        ref, query = ref.mT, query.mT
    if k > ref.shape[1]:
        raise ValueError(f"`k` must be at most the number of points, {ref.shape[1]}, got {k}.")
    indices, distances = search.nearest(cast(ref, torch.float32), cast(query, torch.float32), k)
    if channels_last:
        return distances, indices
    return channels_first(distances), channels_first(indices)
