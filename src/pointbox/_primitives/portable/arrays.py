"""What all portable code needs: the array namespace, clamps, and chunks of bounded size."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from array_api_compat import array_namespace, device

from ..._core.operator import Array

# Elements in one temporary array. A CPU likes them in its cache; a device likes few launches.
_HOST_BUDGET = 2**18
_DEVICE_BUDGET = 2**23


def namespace(array: Array) -> Any:
    """The Array API namespace of a NumPy array or a torch tensor."""
    return array_namespace(array)


def device_of(array: Array) -> Any:
    """``array.device``, which the arrays of NumPy 1.26 lack."""
    return device(array)


def chunks(like: Array, shape: Sequence[int], cost: int = 1) -> Iterator[tuple[slice, ...]]:
    """Cut a grid into blocks whose temporaries, of `cost` elements a cell, suit `like`'s device."""
    budget = _HOST_BUDGET if str(device_of(like)) == "cpu" else _DEVICE_BUDGET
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
