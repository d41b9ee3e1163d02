"""What all portable code needs: the array namespace, clamps, and chunks of bounded size."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from array_api_compat import array_namespace

from .._core.operator import Array

# Elements in one temporary array. A CPU likes them in its cache; a device likes few launches.
_HOST_BUDGET = 2**18
_DEVICE_BUDGET = 2**23


def namespace(array: Array) -> Any:
    """The Array API namespace of a NumPy array or a torch tensor."""
    return array_namespace(array)


def chunks(like: Array, shape: Sequence[int], cost: int = 1) -> Iterator[tuple[slice, ...]]:
    """Cut a grid into blocks whose temporaries, of `cost` elements a cell, suit `like`'s device."""
    budget = _HOST_BUDGET if str(like.device) == "cpu" else _DEVICE_BUDGET
    room = budget // max(cost, 1)
    axes: list[list[slice]] = []
    for size in reversed(shape):
        step = max(min(size, room), 1)
        axes.insert(0, [slice(first, min(first + step, size)) for first in range(0, size, step)])
        room //= step
    return product(*axes)


def clamp(xp: Any, values: Array, least: Array, most: Array) -> Array:
    """`values` between two arrays of bounds. The standard's ``clip`` is far slower in NumPy."""
    return xp.minimum(xp.maximum(values, least), most)


def at_least(xp: Any, values: Array, least: float) -> Array:
    """`values` raised to a number, which ``maximum`` would copy to the device and wait for."""
    return xp.where(values < least, least, values)


def all_finite(xp: Any, values: Array) -> Array:
    """Whether each row along the last axis is finite."""
    return xp.all(xp.isfinite(values), axis=-1)


def first_hits(xp: Any, hits: Array, count: int) -> Array:
    """Where the first `count` hits along the last axis are, repeated to fill, or -1 if none."""
    size = hits.shape[-1]
    seen = xp.cumulative_sum(xp.astype(hits, xp.int32), axis=-1, dtype=xp.int32)
    total = seen[..., -1:]
    rank = xp.arange(count, device=hits.device) % at_least(xp, total, 1)

    # Find the first position that has seen more than `rank` hits. The standard's `searchsorted`
    # takes one row only, so bisect all rows at once.
    position = xp.zeros_like(rank)
    while size > 1:
        half = size // 2
        before = xp.take_along_axis(seen, position + (half - 1), axis=-1) <= rank
        position = xp.where(before, position + half, position)
        size -= half
    return xp.where(total > 0, position, -1)
