"""Running sums, and what they find."""

from typing import Any

from ..._core.operator import Array
from .arrays import at_least, device_of


def first_hits(xp: Any, hits: Array, count: int) -> Array:
    """Where the first `count` hits along the last axis are, repeated to fill, or -1 if none."""
    size = hits.shape[-1]
    seen = xp.cumulative_sum(xp.astype(hits, xp.int32), axis=-1, dtype=xp.int32)
    total = seen[..., -1:]
    rank = xp.arange(count, device=device_of(hits)) % at_least(xp, total, 1)

    # Find the first position that has seen more than `rank` hits. The standard's `searchsorted`
    # takes one row only, so bisect all rows at once.
    position = xp.zeros_like(rank)
    while size > 1:
        half = size // 2
        before = xp.take_along_axis(seen, position + (half - 1), axis=-1) <= rank
        position = xp.where(before, position + half, position)
        size -= half
    return xp.where(total > 0, position, -1)
