"""Rows grouped by a key, in their own order, and reduced in an order that never changes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._core.operator import Array
from .arrays import at_least, chunks, device_of


class Segments(NamedTuple):
    """Group k is the elements ``order[starts[k] : starts[k] + counts[k]]``, which rise."""

    order: Array
    starts: Array
    counts: Array


def segments(xp: Any, keys: Array, size: int) -> Segments:
    """Group elements by their keys from 0 to `size`. Others are in no group. This never waits."""
    order = xp.argsort(keys, stable=True)
    edges = xp.searchsorted(keys[order], xp.arange(size + 1, device=device_of(keys)))
    return Segments(order, edges[:-1], edges[1:] - edges[:-1])


def lexical_order(xp: Any, columns: Sequence[Array]) -> Array:
    """The stable order by the first column, then by the second, and so on."""
    order = xp.argsort(columns[-1], stable=True)
    for column in columns[-2::-1]:
        order = order[xp.argsort(column[order], stable=True)]
    return order


def inverse(xp: Any, order: Array) -> Array:
    """Each element's place in a permutation."""
    places = xp.empty_like(order)
    places[order] = xp.arange(order.shape[0], device=device_of(order))
    return places


def ranks(xp: Any, keys: Array) -> Array:
    """How many earlier elements have each element's key."""
    order = xp.argsort(keys, stable=True)
    return inverse(xp, order) - xp.searchsorted(keys[order], keys)


def reduce_rows(
    xp: Any, values: Array, keys: Array, reduce: str, reduced: Array, winners: Array | None = None
) -> Segments:
    """Fill ``reduced[k]`` from the ``(N, C)`` values whose key is k, or with zeros.

    For "max" and "min", `winners` gets the row that gave each value, or -1. The first of equal
    values wins, and NaN beats any number.
    """
    order, starts, counts = groups = segments(xp, keys, reduced.shape[0])
    reduced[...] = 0
    if winners is not None:
        winners[...] = -1
    if 0 in (*values.shape, *reduced.shape):
        return groups
    keys, longest = keys[order], int(xp.max(counts))
    filled, last = counts[:, None] > 0, at_least(xp, starts + counts - 1, 0)
    wide = values.dtype if values.dtype in (xp.float64, xp.int64) else xp.float32
    for (columns,) in chunks(values, values.shape[1:], values.shape[0]):
        best = xp.astype(values[:, columns][order], wide)
        rows = order[:, None] + xp.zeros_like(best, dtype=order.dtype)
        step = 1
        while step < longest:  # each element then holds its own and up to 2 * step - 1 before it
            earlier, later, same = best[:-step], best[step:], (keys[step:] == keys[:-step])[:, None]
            if winners is None:
                best[step:] = xp.where(same, earlier + later, later)
            else:
                holds = earlier >= later if reduce == "max" else earlier <= later
                holds = same & (holds | xp.isnan(earlier))
                best[step:] = xp.where(holds, earlier, later)
                rows[step:] = xp.where(holds, rows[:-step], rows[step:])
            step *= 2
        best = best[last]
        if reduce == "mean":
            best = best / xp.astype(at_least(xp, counts, 1), wide)[:, None]
        reduced[:, columns] = xp.where(filled, best, xp.zeros_like(best))
        if winners is not None:
            winners[:, columns] = xp.where(filled, rows[last], -1)
    return groups
