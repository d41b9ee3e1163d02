"""The PointNet++ conventions that many libraries share, on PyTorch tensors.

Features are channels-first, indices are int32, and a missing index is 0. Results are contiguous,
since callers ``view`` them. Each PyTorch call costs about as much as a small kernel, so these
functions are planned as a whole.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

import pointbox

from ..._core.dispatch import planned
from ..._frameworks.torch import adapter
from ..._frameworks.torch.state import is_readable as is_readable
from ..._ops.grouping.spec import group_stacked
from . import search
from .copies import channels_first, first_rows, kernels_for, widened, zeroed
from .gradients import blending_gradient, gathering_gradient


def expect(name: str, tensor: Tensor, *axes: str | int) -> None:
    """Check a tensor's rank, and those of its sizes that are given as numbers."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"`{name}` must be a PyTorch tensor, got {type(tensor).__name__}.")
    shape = tensor.shape
    if len(shape) != len(axes) or any(
        type(axis) is int and axis != size for axis, size in zip(axes, shape, strict=True)
    ):
        wanted = ", ".join(map(str, axes))
        raise ValueError(f"`{name}` must have shape ({wanted}), got {tuple(shape)}.")


def expect_integers(name: str, tensor: Tensor, *axes: str | int) -> None:
    """`expect`, for a tensor of integers."""
    expect(name, tensor, *axes)
    if tensor.dtype.is_floating_point or tensor.dtype == torch.bool:
        raise TypeError(f"`{name}` must hold integers, got {tensor.dtype}.")


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """As ``tensor.to(dtype)``, which takes microseconds to do nothing."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def constant(tensor: Tensor) -> Tensor:
    """The tensor, cut off from autograd."""
    return tensor.detach() if getattr(tensor, "requires_grad", False) else tensor


@planned
def sample(points: Tensor, count: int) -> Tensor:
    """``(B, count)`` furthest points. Past the distinct positions, every pick is 0."""
    picked = min(count, points.shape[-2])
    indices, distances = pointbox.furthest_point_sample(points, picked, return_distances=True)
    return finish_sample(indices, distances, count)


def finish_sample(indices: Tensor, fresh: Tensor, count: int) -> Tensor:
    """`count` picks in all, with 0 past the end and where `fresh` is: for a repeated position."""
    indices = zeroed(indices, torch.int32, fresh)
    return indices if indices.shape[-1] == count else pad(indices, (0, count - indices.shape[-1]))


@planned
def ball(
    points: Tensor, centres: Tensor, radius: float, count: int, inner: float = 0, wide: bool = False
) -> Tensor:
    """``(B, M, count)`` neighbours, as int64 if `wide`."""
    found: Tensor = pointbox.ball_query(points, centres, radius, count, min_radius=inner).indices
    return zeroed(found, torch.int64 if wide else torch.int32)


@planned
def nearest(points: Tensor, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """``(B, M, count)`` distances, not squared, and indices."""
    indices, distances = search.nearest(points, queries, count)
    return cast(distances, queries.dtype), zeroed(indices, torch.int32)


@planned
def gather(features: Tensor, indices: Tensor) -> Tensor:
    """``(B, C, N)`` by ``(B, ...)`` gives ``(B, C, ...)``."""
    if not _pytorch_can_gather(features, indices):
        return channels_first(_gather_rows(features, indices))
    columns = indices.long().flatten(1)[:, None].expand(-1, features.shape[1], -1)
    shape = (*features.shape[:2], *indices.shape[1:])
    # Autograd would not let a caller change a plain view that leaves a custom function.
    return torch.ops.aten._unsafe_view(features.gather(2, columns), shape)  # type: ignore[no-any-return]


def _pytorch_can_gather(features: Tensor, indices: Tensor) -> bool:
    """On a CPU that spares two transpositions, which take longer than the gathering."""
    if kernels_for(features) or not (is_readable(features) and is_readable(indices)):
        return False
    return (
        features.dtype in (torch.float32, torch.float64)
        and indices.dtype in (torch.int32, torch.int64)
        and features.ndim == 3
        and indices.ndim > 1
        and indices.numel() > 0
        and len(features) == len(indices)
        and 0 <= indices.numpy().min() <= indices.numpy().max() < features.shape[2]
    )


@planned
def gather_view(features: Tensor, indices: Tensor) -> Tensor:
    """`gather` with the channels still last in memory, for a caller that copies it anyway."""
    return _gather_rows(features, indices).movedim(-1, 1)


def _gather_rows(features: Tensor, indices: Tensor) -> Tensor:
    rows = features.mT
    if rows.is_cpu and indices.numel() > rows.shape[0] * rows.shape[1]:  # rows are read again
        rows = rows.contiguous()
    return pointbox.gather_points(rows, widened(indices))


@planned
def interpolate(features: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """``(B, C, M)`` by two ``(B, N, 3)`` gives ``(B, C, N)``. The weights get no gradient."""
    rows = features.mT.contiguous() if features.is_cpu else features.mT
    rows = pointbox.interpolate_points(rows, widened(indices), constant(weights))
    return channels_first(cast(rows, features.dtype))


def gather_gradient(upstream: Tensor, indices: Tensor, size: int) -> Tensor:
    """``(B, C, size)``, with the channels last in memory: the gradient of `gather`."""
    gradient: Tensor = gathering_gradient(constant(upstream).movedim(1, -1), indices, size)
    return gradient.mT


def interpolate_gradient(upstream: Tensor, indices: Tensor, weights: Tensor, size: int) -> Tensor:
    """Likewise for `interpolate`."""
    gradient: Tensor = blending_gradient(constant(upstream).mT, indices, weights, size)
    return gradient.mT


def offsets_of(*sizes: Tensor) -> Tensor:
    """A row of offsets for each list of the sizes of clouds laid end to end."""
    return pad(torch.stack(sizes).cumsum(1), (1, 0))


def stacked_ball(
    points: Tensor, sizes: Tensor, centres: Tensor, centre_sizes: Tensor, radius: float, count: int
) -> Tensor:
    """`ball` on clouds laid end to end. Indices are local, and an empty ball is -1, then zeros."""
    own, other = offsets_of(sizes, centre_sizes).to(points.device)
    found = pointbox.ball_query(points, centres, radius, count, offsets=own, query_offsets=other)[0]
    found = found.sub_(first_rows(own, other, centres.shape[0])).int().clamp_min_(-1)
    found[:, 1:].clamp_min_(0)
    return found


def stacked_group(features: Tensor, sizes: Tensor, indices: Tensor, index_sizes: Tensor) -> Tensor:
    """``(N, C)`` by local ``(M, S)`` gives ``(M, C, S)``, and zeros for an index past its cloud."""
    return adapter.run(group_stacked, *stacked_arguments(features, sizes, indices, index_sizes))[0]


def stacked_arguments(
    features: Tensor, sizes: Tensor, indices: Tensor, index_sizes: Tensor
) -> list[Tensor]:
    """Check the arguments of `group_stacked`, whose kernels trust them."""
    expect("features", features, "N", "C")
    expect("indices", indices, "M", "S")
    expect("features_batch_cnt", sizes, "B")
    expect("indices_batch_cnt", index_sizes, len(sizes))
    if indices.device != features.device:
        raise ValueError(f"`indices` must be on {features.device}, got one on {indices.device}.")
    if sizes.device != indices.device or index_sizes.device != indices.device:
        sizes, index_sizes = sizes.to(indices.device), index_sizes.to(indices.device)
    return [features, *(cast(each, torch.int32) for each in (sizes, indices, index_sizes))]
