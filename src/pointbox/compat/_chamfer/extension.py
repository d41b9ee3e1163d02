"""Each point's squared distance from its nearest in the other cloud, and that one's int32 index.

``chamfer`` returns its results. ``chamfer_3D`` and its siblings fill their caller's tensors.
"""

from types import ModuleType

import torch
from torch import Tensor

import pointbox

from .._shared import planned, search
from .._shared.buffers import add, fill
from .._shared.copies import zeroed
from .._shared.gradients import distance_gradients
from .._shared.pointnet import constant, expect


def forward(xyz1: Tensor, xyz2: Tensor) -> list[Tensor]:
    """``(B, N, D)`` and ``(B, M, D)`` give both clouds' distances, and then their indices."""
    return _match(constant(xyz1), constant(xyz2))


@planned
def _match(xyz1: Tensor, xyz2: Tensor) -> list[Tensor]:
    expect("xyz1", xyz1, "B", "N", "D")
    expect("xyz2", xyz2, xyz1.shape[0], "M", xyz1.shape[2])
    distances, indices = [], []
    for own, other in (xyz1, xyz2), (xyz2, xyz1):
        nearest = search.nearest(other, own, 1).indices
        distances.append(pointbox.gather_distances(other, own, nearest).squeeze(2))
        indices.append(zeroed(nearest, torch.int32).squeeze(2))
    return distances + indices


def backward(
    xyz1: Tensor, xyz2: Tensor, idx1: Tensor, idx2: Tensor, grad_dist1: Tensor, grad_dist2: Tensor
) -> list[Tensor]:
    """The gradients of both clouds."""
    pulled2, own1 = distance_gradients(grad_dist1[..., None], xyz2, xyz1, idx1[..., None], None, 2)
    pulled1, own2 = distance_gradients(grad_dist2[..., None], xyz1, xyz2, idx2[..., None], None, 2)
    return [own1.add_(pulled1), own2.add_(pulled2)]


def fill_forward(
    xyz1: Tensor, xyz2: Tensor, dist1: Tensor, dist2: Tensor, idx1: Tensor, idx2: Tensor
) -> int:
    for out, result in zip((dist1, dist2, idx1, idx2), forward(xyz1, xyz2), strict=True):
        fill(out, result)
    return 1


def fill_backward(
    xyz1: Tensor,
    xyz2: Tensor,
    gradxyz1: Tensor,
    gradxyz2: Tensor,
    graddist1: Tensor,
    graddist2: Tensor,
    idx1: Tensor,
    idx2: Tensor,
) -> int:
    first, second = backward(xyz1, xyz2, idx1, idx2, graddist1, graddist2)
    add(gradxyz1, first)
    add(gradxyz2, second)
    return 1


def offer_filling(module: ModuleType) -> None:
    """The hook for ``chamfer_3D``."""
    vars(module).update(forward=fill_forward, backward=fill_backward)


def offer_both(module: ModuleType) -> None:
    """The hook for ``chamfer``, which is also what AtlasNet and its heirs call ``chamfer_3D``."""
    vars(module).update(
        forward=lambda *given: forward(*given) if len(given) == 2 else fill_forward(*given),
        backward=lambda *given: backward(*given) if len(given) == 6 else fill_backward(*given),
    )
