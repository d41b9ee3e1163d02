"""Neighbour search in array code: brute force, on a bounded number of pairs at a time."""

from collections.abc import Iterator

from ..._core.operator import Array
from ..._primitives.portable.arrays import all_finite, chunks, device_of, namespace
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
    outer, inner = (
        xp.full(
            (), r if r <= xp.finfo(points.dtype).max else xp.inf, dtype=points.dtype, device=device
        )
        for r in (radius, min_radius)
    )
    slots = xp.arange(k, device=device)
    for chunk, squared in _squared_distances(points, queries, lengths, query_lengths, k):
        hits = ((squared >= inner * inner) & (squared < outer * outer)) | (squared == 0)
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
    xp = namespace(points)
    found = min(k, points.shape[1])
    indices[..., found:], distances[..., found:] = -1, xp.inf
    for chunk, squared in _squared_distances(points, queries, lengths, query_lengths, k):
        order = xp.argsort(squared, axis=-1, stable=True)[..., :found]  # NaN comes last
        squared = xp.take_along_axis(squared, order, axis=-1)
        indices[chunk][..., :found] = xp.where(xp.isnan(squared), -1, order)
        distances[chunk][..., :found] = xp.where(xp.isnan(squared), xp.inf, xp.sqrt(squared))


def _squared_distances(
    points: Array, queries: Array, lengths: Array | None, query_lengths: Array | None, k: int
) -> Iterator[tuple[tuple[slice, ...], Array]]:
    """Chunks of the queries, each with its distances from all points: NaN if either is unusable."""
    xp = namespace(points)
    usable, usable_queries = _usable(points, lengths), _usable(queries, query_lengths)
    for chunk in chunks(points, usable_queries.shape, points.shape[1] + k):
        clouds = chunk[0]
        x, y, z = (points[clouds, None, :, i] - queries[chunk][..., i, None] for i in range(3))
        paired = usable[clouds, None] & usable_queries[chunk][..., None]
        yield chunk, xp.where(paired, (x * x + y * y) + z * z, xp.nan)


def _usable(points: Array, lengths: Array | None) -> Array:
    xp = namespace(points)
    finite = all_finite(xp, points[..., :3])
    if lengths is None:
        return finite
    return finite & (xp.arange(points.shape[1], device=device_of(points)) < lengths[:, None])
