"""Reducing rows by index, and its gradient, in array code."""

from ..._core.operator import Array
from ..._primitives.portable.arrays import at_least, chunks, device_of, namespace
from ..._primitives.portable.segments import reduce_rows


def scatter_rows(
    features: Array,
    indices: Array,
    size: int,
    reduce: str,
    reduced: Array,
    winners: Array,
    counts: Array,
) -> None:
    xp = namespace(features)
    batch, height, channels = features.shape
    firsts = xp.arange(batch, device=device_of(features))[:, None] * size
    keys = xp.where((indices >= 0) & (indices < size), firsts + indices, -1)
    rows = xp.reshape(winners, (batch * size, channels)) if reduce in ("max", "min") else None
    values = xp.reshape(features, (batch * height, channels))
    flat = xp.reshape(reduced, (batch * size, channels))
    groups = reduce_rows(xp, values, xp.reshape(keys, (-1,)), reduce, flat, rows)
    counts[...] = xp.reshape(groups.counts, counts.shape)
    winners[...] = xp.where(winners < 0, winners, winners % max(height, 1))


def scatter_rows_backward(
    upstream: Array, indices: Array, winners: Array, counts: Array, reduce: str, gradient: Array
) -> None:
    xp, device = namespace(upstream), device_of(upstream)
    _, size, channels = upstream.shape
    if size == 0:
        gradient[...] = 0
        return
    entries, rows = (xp.arange(length, device=device) for length in indices.shape)
    wide = xp.float64 if upstream.dtype == xp.float64 else xp.float32
    for chunk in chunks(upstream, indices.shape, channels):
        named = (indices[chunk] >= 0) & (indices[chunk] < size)
        source = entries[chunk[0], None], xp.where(named, indices[chunk], 0)
        values, reached = xp.astype(upstream[source], wide), named[..., None]
        if reduce == "mean":
            values = values / xp.astype(at_least(xp, counts[source], 1), wide)[..., None]
        elif reduce != "sum":
            reached = reached & (winners[source] == rows[chunk[1], None])
        gradient[chunk] = xp.where(reached, values, 0.0)
