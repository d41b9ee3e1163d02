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
    xp, device = namespace(points), device_of(points)
    if points.shape[1] == 0:
        indices[...], count[...] = -1, 0
        return
    slots = xp.arange(k, device=device)
    for chunk, squared in squared_distances(points, queries, lengths, query_lengths, k):
        hits = in_shell(squared, radius, min_radius)
        first, total = first_hits(xp, hits, k), xp.count_nonzero(hits, axis=-1)
        indices[chunk] = xp.where(slots < total[..., None], first, first[..., :1])
        count[chunk] = xp.where(total < k, total, k)


def search_nearest(
    points: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    k: int,
    indices: Array,
    distances: Array,
) -> None:
    search_columns(points[..., :3], queries[..., :3], lengths, query_lengths, k, indices, distances)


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
    indices: Array,
    distances: Array,
) -> None:
    """The nearest neighbours in all columns."""
    xp = namespace(points)
    found, width = min(k, points.shape[1]), points.shape[2]
    indices[..., found:], distances[..., found:] = -1, xp.inf
    for chunk, squared in squared_distances(points, queries, lengths, query_lengths, k, width):
        order = xp.argsort(squared, axis=-1, stable=True)[..., :found]  # NaN comes last
        squared = xp.take_along_axis(squared, order, axis=-1)
        indices[chunk][..., :found] = xp.where(xp.isnan(squared), -1, order)
        distances[chunk][..., :found] = xp.where(xp.isnan(squared), xp.inf, xp.sqrt(squared))


def in_shell(squared: Array, radius: float, min_radius: float) -> Array:
    """Which squared distances count for a ball."""
    xp, dtype = namespace(squared), squared.dtype
    outer, inner = (
        xp.full(
            (), r if r <= xp.finfo(dtype).max else xp.inf, dtype=dtype, device=device_of(squared)
        )
        for r in (radius, min_radius)
    )
    return ((squared >= inner * inner) & (squared < outer * outer)) | (squared == 0)


def squared_distances(
    points: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    k: int,
    width: int = 3,
) -> Iterator[tuple[tuple[slice, ...], Array]]:
    """Chunks of the queries, each with its distances from all points: NaN if either is unusable."""
    xp = namespace(points)
    usable = _usable(points[..., :width], lengths)
    usable_queries = _usable(queries[..., :width], query_lengths)
    for chunk in chunks(points, usable_queries.shape, points.shape[1] + k):
        clouds = chunk[0]
        gaps = (points[clouds, None, :, i] - queries[chunk][..., i, None] for i in range(width))
        paired = usable[clouds, None] & usable_queries[chunk][..., None]
        yield chunk, xp.where(paired, sum(gap * gap for gap in gaps), xp.nan)  # from left to right


def _usable(points: Array, lengths: Array | None) -> Array:
    xp = namespace(points)
    finite = all_finite(xp, points)
    if lengths is None:
        return finite
    return finite & (xp.arange(points.shape[1], device=device_of(points)) < lengths[:, None])
