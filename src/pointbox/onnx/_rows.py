"""Reading, finding, counting and reducing rows. None of it knows any geometry."""

from collections.abc import Callable

from .._core.operator import Array
from . import _xp as xp
from ._loops import loop


def head(rows: Array, length: Array | None) -> Array:
    """A padded cloud's own rows."""
    return rows if length is None else rows[: xp.maximum(length, 0)]


def padded(rows: Array, size: Array, value: float) -> Array:
    """`size` rows, of which the spare ones hold `value`."""
    spare = xp.maximum(size - rows.shape[0], 0)
    return xp.concat([rows, xp.full((spare, *rows.shape[1:]), value, rows.dtype)])[:size]


def with_spare(rows: Array, value: float = 0) -> Array:
    """The rows and one more, which an index of -1 reads."""
    return xp.concat([rows, xp.full((1, *rows.shape[1:]), value, rows.dtype)])


def within(indices: Array, size: Array) -> Array:
    return (indices >= 0) & (indices < size)


def read(rows: Array, indices: Array) -> Array:
    """The rows at `indices`, and zeros for an index out of range."""
    return with_spare(rows)[xp.clip(indices, -1, rows.shape[0])]


def count_keys(keys: Array, size: Array) -> Array:
    """How often each key below `size` occurs."""
    return xp.put(xp.full((size,), 0), keys, 1, "add")


def ranks(keys: Array, counts: Array) -> Array:
    """How many earlier elements have each element's key, given `count_keys`."""
    order = xp.argsort(keys)
    places = xp.put(order, order, xp.arange(keys.shape[0]))
    return places - xp.cumulative_sum(counts, exclusive=True)[keys]


def rising(offsets: Array, size: Array) -> Array:
    """A flat batch's offsets, made to rise within `size`."""
    offsets = xp.clip(offsets, 0, size)
    return loop(offsets.shape[0], lambda at, most: [xp.maximum(most, offsets[at])] * 2, 0)[1]


def clouds_of(edges: Array, size: Array) -> Array:
    """For each of `size` rows, the last of the `rising` edges that is not past it, or -1."""
    return xp.cumulative_sum(count_keys(edges, size + 1))[:size] - 1


def find(keys: Array, wanted: Array) -> Array:
    """The first row of `keys` that has each wanted key, or -1. Keys are not negative.

    Each round hashes the keys into a table, where the first row wins a slot. Keys that lost theirs,
    and look-ups that met another key, go on to the next round, which has a far smaller table.
    """
    size, known = keys.shape[0], with_spare(keys, -1)

    def probe(_: Array, found: Array, rows: Array, asking: Array) -> list[Array]:
        own, sought, slots = keys[rows], wanted[asking], 8 * rows.shape[0] + 1
        table = xp.put(xp.full((slots,), size), own % slots, rows, "min")
        met = table[sought % slots]
        (taken,) = xp.nonzero(met < size)
        asking, met = asking[taken], met[taken]
        same = known[met] == sought[taken]
        (hits,), (others,) = xp.nonzero(same), xp.nonzero(~same)
        (losers,) = xp.nonzero(known[table[own % slots]] != own)
        return [xp.put(found, asking[hits], met[hits]), rows[losers], asking[others]]

    state = xp.full(wanted.shape, -1), xp.arange(size), xp.arange(wanted.shape[0])
    return loop(None, probe, *state, more=lambda _, __, asking: asking.shape[0] > 0)[0]


def first_hits(hits: Array, places: Callable[[Array], Array]) -> tuple[Array, Array]:
    """The columns of each row's hits, numbered by ``places(counts)``, and those counts.

    A row without hits gets -1.
    """
    rows, columns = xp.nonzero(hits)
    counts = count_keys(rows, hits.shape[0])
    at = xp.cumulative_sum(counts, exclusive=True)[:, None] + places(counts[:, None])
    return with_spare(columns, -1)[xp.where(counts[:, None] > 0, at, -1)], counts


def reduce_rows(values: Array, keys: Array, size: Array, reduce: str) -> tuple[Array, Array, Array]:
    """Each key's reduced ``(N, C)`` values or zeros, the row of each extreme or -1, and counts.

    The first of equal values wins, and NaN beats any number. Sums have no columns of rows.
    """
    height, shape, counts = keys.shape[0], (size, values.shape[1]), count_keys(keys, size)
    if reduce in ("sum", "mean"):
        sums = xp.put(xp.full(shape, 0, values.dtype), keys, values, "add")
        if reduce == "mean":
            sums = sums / xp.astype(xp.maximum(counts, 1), sums.dtype)[:, None]
        return sums, xp.full((size, 0), -1), counts
    low, high = (-xp.inf, xp.inf) if values.dtype.kind == "f" else (-(2**63), 2**63 - 1)
    worst = xp.full(shape, low if reduce == "max" else high, values.dtype)
    best, rows = xp.put(worst, keys, values, reduce), xp.arange(height)[:, None]
    claims = xp.where(values != values, rows - height, xp.where(values == best[keys], rows, height))
    winners = xp.put(xp.full(shape, height), keys, claims, "min")
    winners = xp.where(counts[:, None] > 0, winners % xp.maximum(height, 1), -1)
    return xp.take_along_axis(with_spare(values), winners, 0), winners, counts
