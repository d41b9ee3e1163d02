"""Neighbour search in array code: brute force, on a bounded number of pairs at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import all_finite, chunks, device_of, namespace
from ..._primitives.portable.flat import pairs_of_groups
from ..._primitives.portable.scan import first_hits


def search_ball(
    points: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    radius: float,
    min_radius: float,
    k: int,
    indices: Array,
    count: Array,
) -> None:
    clouds = (points[..., :3], queries[..., :3], lengths, query_lengths)
    search_shell(*clouds, radius, k, indices, count, min_radius)


def search_shell(
    points: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    radius: float,
    k: int,
    indices: Array,
    count: Array,
    min_radius: float = 0.0,
) -> None:
    """The first neighbours between two radii, in all columns."""
    width = points.shape[2]
    for chunk, squared in squared_distances(points, queries, lengths, query_lengths, k, width):
        indices[chunk], count[chunk] = list_hits(in_shell(squared, radius, min_radius), k)


def list_hits(hits: Array, k: int) -> tuple[Array, Array]:
    """The indices and counts of a `Ball`, from flags along the last axis."""
    if hits.shape[-1] == 0:
        return -1, 0
    xp = namespace(hits)
    first, total = first_hits(xp, hits, k), xp.count_nonzero(hits, axis=-1)
    slots = xp.arange(k, device=device_of(hits))
    return xp.where(slots < total[..., None], first, first[..., :1]), xp.where(total < k, total, k)


def search_nearest(
    points: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    k: int,
    indices: Array,
    distances: Array,
) -> None:
    clouds = (points[..., :3], queries[..., :3], lengths, query_lengths)
    search_columns(*clouds, k, 2, indices, distances)


def search_flat(
    search: Any, points: Array, queries: Array, offsets: Array, query_offsets: Array, *rest: Any
) -> None:
    """Serve a flat batch with any back end's `search` of padded ones."""
    xp, (*options, indices, extras) = namespace(points), rest
    groups = [*pairs_of_groups(points, queries, offsets, query_offsets)]
    if sum(own.total for _, own in groups) < queries.shape[0]:
        indices[...], extras[...] = -1, xp.inf if extras.ndim == 2 else 0
    for clouds, own in groups:
        results = own.room(indices), own.room(extras)
        search(
            clouds.pad(points), own.pad(queries), clouds.lengths, own.lengths, *options, *results
        )
        clouds.shift(results[0])
        own.put(results, (indices, extras))


search_flat_ball = partial(search_flat, search_ball)
search_flat_nearest = partial(search_flat, search_nearest)


def search_columns(
    points: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    k: int,
    norm: int,
    indices: Array,
    distances: Array,
) -> None:
    """The nearest neighbours in all columns."""
    xp = namespace(points)
    found, width = min(k, points.shape[1]), points.shape[2]
    indices[..., found:], distances[..., found:] = -1, xp.inf
    for chunk, sums in squared_distances(points, queries, lengths, query_lengths, k, width, norm):
        order = xp.argsort(sums, axis=-1, stable=True)[..., :found]  # NaN comes last
        sums = xp.take_along_axis(sums, order, axis=-1)
        indices[chunk][..., :found] = xp.where(xp.isnan(sums), -1, order)
        gaps = xp.sqrt(sums) if norm == 2 else sums
        distances[chunk][..., :found] = xp.where(xp.isnan(sums), xp.inf, gaps)


def scalar_like(like: Array, value: float) -> Array:
    """A number in an array's type and on its device. It is infinite if it is too large."""
    xp = namespace(like)
    value = value if abs(value) <= float(xp.finfo(like.dtype).max) else value * xp.inf
    return xp.full((), value, dtype=like.dtype, device=device_of(like))


def in_shell(squared: Array, radius: float, min_radius: float) -> Array:
    """Which squared distances count for a ball."""
    outer, inner = scalar_like(squared, radius), scalar_like(squared, min_radius)
    return ((squared >= inner * inner) & (squared < outer * outer)) | (squared == 0)


def squared_distances(
    points: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    k: int,
    width: int = 3,
    norm: int = 2,
) -> Iterator[tuple[tuple[slice, ...], Array]]:
    """Chunks of the queries, each with its distances from all points: NaN if either is unusable.

    With a `norm` of 1 they are sums of absolute differences.
    """
    xp = namespace(points)
    usable = _usable(points[..., :width], lengths)
    usable_queries = _usable(queries[..., :width], query_lengths)
    for chunk in chunks(points, usable_queries.shape, points.shape[1] + k):
        clouds = chunk[0]
        gaps = (points[clouds, None, :, i] - queries[chunk][..., i, None] for i in range(width))
        paired = usable[clouds, None] & usable_queries[chunk][..., None]
        terms = (gap * gap if norm == 2 else xp.abs(gap) for gap in gaps)
        yield chunk, xp.where(paired, sum(terms), xp.nan)  # from left to right


def _usable(points: Array, lengths: Array | None) -> Array:
    xp = namespace(points)
    finite = all_finite(xp, points)
    if lengths is None:
        return finite
    return finite & (xp.arange(points.shape[1], device=device_of(points)) < lengths[:, None])
