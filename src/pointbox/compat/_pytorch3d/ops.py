"""The point operators of ``pytorch3d.ops``.

Clouds are padded, ``(N, P, D)``, with any D. Queries come first, and indices are int64.
"""

from collections.abc import Sequence
from operator import index
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

import pointbox

from .._shared import planned, search
from .._shared.copies import without_repeats, zeroed
from .._shared.pointnet import cast, constant, expect, expect_integers, is_readable

__all__ = ["ball_query", "knn_gather", "knn_points", "sample_farthest_points"]


class _KNN(NamedTuple):
    dists: Tensor
    idx: Tensor
    knn: Tensor | None


def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> _KNN:
    """The `K` nearest in `p2` for each of `p1`: squared or L1 distances, indices, and the points.

    They are always sorted. Spare slots and rows hold zeros. The distances have gradients.
    """
    dists, idx = _nearest(p1, p2, lengths1, lengths2, norm, index(K))
    return _KNN(dists, idx, knn_gather(p2, idx, lengths2) if return_nn else None)


@planned
def _nearest(
    p1: Tensor, p2: Tensor, lengths1: Tensor | None, lengths2: Tensor | None, norm: int, K: int
) -> tuple[Tensor, Tensor]:
    check_clouds(p1, p2, lengths1, lengths2)
    idx = search.nearest(p2, p1, K, norm, lengths=lengths2, query_lengths=lengths1).indices
    dists = pointbox.gather_distances(p2, p1, idx, norm=norm, query_lengths=lengths1)
    return dists, idx.clamp_min(0) if dists.requires_grad else zeroed(idx, torch.int64)


def knn_gather(x: Tensor, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """``(N, M, U)`` by ``(N, L, K)`` gives ``(N, L, K, U)``, with zeros past the length."""
    expect("x", x, "N", "M", "U")
    expect("idx", idx, x.shape[0], "L", "K")
    if lengths is not None:
        check_lengths("lengths", lengths, x)
        idx = idx.where(torch.arange(idx.shape[2], device=idx.device) < lengths[:, None, None], -1)
    elif idx.shape[2] > x.shape[1]:
        idx = pad(idx[..., : x.shape[1]], (0, idx.shape[2] - x.shape[1]), value=-1)
    return pointbox.gather_points(x, idx)


def masked_gather(points: Tensor, idx: Tensor) -> Tensor:
    """``(N, P, D)`` by ``(N, ...)`` gives ``(N, ..., D)``, with zeros for -1."""
    expect("points", points, "N", "P", "D")
    return pointbox.gather_points(points, idx)


def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
    skip_points_outside_cube: bool = False,
) -> _KNN:
    """As `knn_points`, for the first `K` in index order within `radius`. Spare indices are -1."""
    dists, idx = _ball(p1, p2, lengths1, lengths2, index(K), radius)
    return _KNN(dists, idx, pointbox.gather_points(p2, idx) if return_nn else None)


@planned
def _ball(
    p1: Tensor, p2: Tensor, lengths1: Tensor | None, lengths2: Tensor | None, K: int, radius: float
) -> tuple[Tensor, Tensor]:
    check_clouds(p1, p2, lengths1, lengths2)
    idx = without_repeats(search.ball(p2, p1, radius, K, lengths=lengths2, query_lengths=lengths1))
    return pointbox.gather_distances(p2, p1, idx, query_lengths=lengths1), idx


def sample_farthest_points(
    points: Tensor,
    lengths: Tensor | None = None,
    K: int | Sequence[int] | Tensor = 50,
    random_start_point: bool = False,
) -> tuple[Tensor, Tensor]:
    """The furthest points over all columns, and their indices, padded with zeros and -1."""
    expect("points", points, "N", "P", "D")
    check_lengths("lengths", lengths, points)
    start: Tensor | int = 0
    if random_start_point:
        sizes = points.shape[1] if lengths is None else lengths
        start = (torch.rand(len(points), device=points.device) * sizes).long()
    if isinstance(K, Sequence) or getattr(K, "shape", None):
        counts = torch.as_tensor(K)
        expect_integers("K", counts, len(points))
        idx = sample(points, lengths, max(counts.tolist(), default=0), start, counts)
    else:
        idx = sample(points, lengths, index(K), start)
    return pointbox.gather_points(points, idx), idx


def sample(
    points: Tensor,
    lengths: Tensor | None,
    width: int,
    start: Tensor | int,
    counts: Tensor | None = None,
) -> Tensor:
    """``(N, width)`` picks, of which each cloud keeps its `counts`. It measures in float32."""
    picked = min(width, points.shape[1])
    idx = search.furthest(cast(constant(points), torch.float32), picked, lengths, start)
    idx = idx if picked == width else pad(idx, (0, width - picked), value=-1)
    if counts is None:
        return idx
    return idx.where(torch.arange(width, device=idx.device) < counts.to(idx.device)[:, None], -1)


def check_clouds(p1: Tensor, p2: Tensor, lengths1: Tensor | None, lengths2: Tensor | None) -> None:
    """Check two batches that are to be compared."""
    expect("p1", p1, "N", "P1", "D")
    expect("p2", p2, p1.shape[0], "P2", p1.shape[2])
    check_lengths("lengths1", lengths1, p1)
    check_lengths("lengths2", lengths2, p2)


def check_lengths(name: str, lengths: Tensor | None, points: Tensor) -> None:
    """Their values are checked only where that needs no wait. The kernels clamp the others."""
    if lengths is not None:
        batch, size = points.shape[:2]
        expect_integers(name, lengths, batch)
        values = lengths.tolist() if batch and is_readable(lengths) else [0]
        if min(values) < 0 or max(values) > size:
            raise ValueError(f"`{name}` must be from 0 to {size}, got {lengths}.")
