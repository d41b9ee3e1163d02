"""Runs code for padded batches on flat ones, in groups of clouds of about one size.

Only tiny clouds are padded to over twice their size, so time and memory follow the total. Reading
the offsets waits for the device.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ..._core.operator import Array
from .arrays import device_of, namespace

_TINY = 32  # clouds up to this size all count as equal


def edges_of(offsets: Array | None, size: int) -> Array:
    """The offsets in NumPy, made to rise within `size`. None stands for one cloud."""
    if offsets is None:
        return np.array([0, size])
    on_host = offsets if isinstance(offsets, np.ndarray) else offsets.tolist()
    return np.maximum.accumulate(np.clip(on_host, 0, size))


def similar(*sizes: Array) -> list[Array]:
    """The clouds' numbers in groups alike in each of `sizes`. A size of 0 drops a cloud."""
    (chosen,) = np.all(sizes, axis=0).nonzero()
    kinds = np.zeros(len(chosen))
    for each in sizes:
        each = np.maximum(each[chosen], _TINY)
        kinds = 64 * kinds + np.floor(np.log2(each.max(initial=1) / each))
    return [chosen[kinds == kind] for kind in np.unique(kinds)]


class Group:
    """Some clouds of a flat batch, by their first rows and sizes, for arrays beside `like`."""

    def __init__(self, like: Array, firsts: Array, sizes: Array) -> None:
        self._xp, self._device = namespace(like), device_of(like)
        self.total, self.height = int(sizes.sum()), int(sizes.max())
        self.firsts, self.lengths = (
            self._xp.asarray(values, device=self._device) for values in (firsts, sizes)
        )
        self._shape, self._top = (len(sizes), self.height), int(firsts[0])
        # Equal clouds that follow each other are a padded batch as they lie.
        self._in_place = (
            self.total == len(sizes) * self.height == firsts[-1] + sizes[-1] - firsts[0]
        )

    @cached_property
    def _rows(self) -> Array:
        return self.firsts[:, None] + self._xp.arange(self.height, device=self._device)

    @cached_property
    def _real(self) -> Array:
        return self._xp.arange(self.height, device=self._device) < self.lengths[:, None]

    def pad(self, flat: Array) -> Array:
        """The group's rows as a padded batch."""
        xp = self._xp
        if self._in_place:
            rows = flat[self._top : self._top + self.total]
        else:
            rows = xp.take(flat, xp.reshape(xp.where(self._real, self._rows, 0), (-1,)), axis=0)
        return xp.reshape(rows, (*self._shape, *flat.shape[1:]))

    def room(self, flat: Array) -> Array:
        """A padded batch for the group's part of a contiguous result, to fill and then `put`."""
        if self._in_place:
            return self.pad(flat)
        shape = (*self._shape, *flat.shape[1:])
        return self._xp.empty(shape, dtype=flat.dtype, device=self._device)

    def put(self, rooms: Sequence[Array], results: Sequence[Array]) -> None:
        """Move what was written in each room to its result."""
        if not self._in_place:
            rows = self._rows[self._real]
            for room, result in zip(rooms, results, strict=True):
                result[rows] = room[self._real]

    def shift(self, indices: Array) -> None:
        """Make indices within these clouds count from the top of the batch. -1 stays."""
        missing = indices < 0
        indices += self._xp.reshape(self.firsts, (-1,) + (1,) * (indices.ndim - 1))
        indices[missing] = -1


def pairs_of_groups(
    points: Array, queries: Array, offsets: Array | None, query_offsets: Array | None
) -> Iterator[tuple[Group, Group]]:
    """Groups of the clouds that have both points and queries: their points, and their queries."""
    own, other = edges_of(offsets, points.shape[0]), edges_of(query_offsets, queries.shape[0])
    sizes, counts = np.diff(own), np.diff(other)
    for at in similar(sizes, counts):
        yield Group(points, own[at], sizes[at]), Group(points, other[at], counts[at])
