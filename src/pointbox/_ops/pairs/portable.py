"""Pairs within a radius in array code: brute force, on a bounded number of pairs at a time."""

from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import device_of, namespace
from ..._primitives.portable.flat import Group, pairs_of_groups
from ..neighbours.portable import in_shell, squared_distances


def _count(
    points: Array, queries: Array, clouds: Group, own: Group, radius: float, counts: Array
) -> None:
    for chunk, squared in squared_distances(points, queries, clouds.lengths, own.lengths, 0):
        counts[chunk] = namespace(points).count_nonzero(in_shell(squared, radius, 0), axis=-1)


def _list(
    points: Array,
    queries: Array,
    clouds: Group,
    own: Group,
    radius: float,
    starts: Array,
    pairs: Array,
) -> None:
    xp = namespace(points)
    for chunk, squared in squared_distances(points, queries, clouds.lengths, own.lengths, 0):
        hits = in_shell(squared, radius, 0)
        places = (starts[chunk][..., None] + xp.cumulative_sum(hits * 1, axis=-1) - 1)[hits]
        cloud, query, point = xp.nonzero(hits)
        pairs[0, places] = own.firsts[chunk[0]][cloud] + query + chunk[1].start
        pairs[1, places] = clouds.firsts[chunk[0]][cloud] + point


def count_pairs(
    points: Array,
    queries: Array,
    offsets: Array | None,
    query_offsets: Array | None,
    radius: float,
    edges: Array,
    count: Any = _count,
) -> None:
    """`count` may be another back end's, for a padded batch."""
    xp = namespace(points)
    counts = xp.zeros(queries.shape[0], dtype=xp.int64, device=device_of(points))
    for clouds, own in pairs_of_groups(points, queries, offsets, query_offsets):
        room = own.room(counts)
        count(clouds.pad(points), own.pad(queries), clouds, own, radius, room)
        own.put([room], [counts])
    edges[:1], edges[1:] = 0, xp.cumulative_sum(counts)


def list_pairs(
    points: Array,
    queries: Array,
    offsets: Array | None,
    query_offsets: Array | None,
    edges: Array,
    radius: float,
    total: int,
    pairs: Array,
    fill: Any = _list,
) -> None:
    """`fill` may be another back end's, for a padded batch."""
    for clouds, own in pairs_of_groups(points, queries, offsets, query_offsets):
        fill(clouds.pad(points), own.pad(queries), clouds, own, radius, own.pad(edges), pairs)
