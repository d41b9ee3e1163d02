"""The softmax by index in array code, around the scatter and the gather of any back end."""

from collections.abc import Callable

from ..._core.operator import Array
from ..._primitives.portable.arrays import device_of, namespace
from ..gathering.portable import gather_rows
from ..scatter.portable import scatter_rows


def softmax_rows(
    features: Array,
    indices: Array,
    size: int,
    weights: Array,
    scatter: Callable[..., None] = scatter_rows,
    gather: Callable[..., None] = gather_rows,
) -> None:
    xp, device, (batch, _, channels) = namespace(features), device_of(features), features.shape
    if size == 0:
        weights[...] = 0
        return
    reduced = xp.empty((batch, size, channels), dtype=features.dtype, device=device)
    winners = xp.empty(reduced.shape, dtype=xp.int32, device=device)
    counts = xp.empty((batch, size), dtype=xp.int32, device=device)
    scatter(features, indices, size, "max", reduced, winners, counts)
    gather(reduced, indices, weights)
    powers = xp.exp(features - weights)
    no_winners = xp.empty((batch, size, 0), dtype=xp.int32, device=device)
    scatter(powers, indices, size, "sum", reduced, no_winners, counts)
    gather(reduced, indices, weights)
    weights[...] = xp.where(((indices >= 0) & (indices < size))[..., None], powers / weights, 0.0)
