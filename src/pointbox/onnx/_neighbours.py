"""Neighbour search and the Chamfer distance, on a block of queries at a time."""

from collections.abc import Callable, Sequence
from functools import partial

from .._core.operator import Array
from .._ops.cylinders.portable import in_cylinder
from . import _xp as xp
from ._loops import Step, each_cloud, each_scene, in_blocks
from ._rows import first_hits, head, padded, rising, with_spare


def search_ball(
    points: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    radius: float,
    min_radius: float,
    k: int,
) -> Sequence[Array]:
    search = partial(_ball, radius, min_radius, k)
    return _padded(search, points[..., :3], queries[..., :3], lengths, query_lengths)


def search_nearest(
    points: Array, queries: Array, lengths: Array | None, query_lengths: Array | None, k: int
) -> Sequence[Array]:
    search = partial(_nearest, 3, k)
    return _padded(search, points[..., :3], queries[..., :3], lengths, query_lengths)


def search_features(
    features: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    k: int,
    norm: int,
) -> Sequence[Array]:
    search = partial(_nearest, features.shape[2], k, norm=norm)
    return _padded(search, features, queries, lengths, query_lengths)


def search_feature_ball(
    features: Array,
    queries: Array,
    lengths: Array | None,
    query_lengths: Array | None,
    radius: float,
    k: int,
) -> Sequence[Array]:
    search = partial(_ball, radius, 0, k, width=features.shape[2])
    return _padded(search, features, queries, lengths, query_lengths)


def search_cylinder(
    points: Array,
    queries: Array,
    rotations: Array,
    lengths: Array | None,
    radius: float,
    low: float,
    high: float,
    k: int,
) -> Sequence[Array]:
    limits = [xp.asarray(each, points.dtype) for each in (radius, low, high)]

    def scene(points: Array, queries: Array, rotations: Array, length: Array) -> Sequence[Array]:
        cloud = head(points, length)[None]

        def block(rows: Array) -> Sequence[Array]:
            return _listed(in_cylinder(cloud, queries[rows], rotations[rows], *limits), k)

        return in_blocks(queries.shape[0], cloud.shape[1] + k, block)

    return each_scene(scene, points, queries, rotations, lengths)


def search_flat_ball(
    points: Array,
    queries: Array,
    offsets: Array,
    query_offsets: Array,
    radius: float,
    min_radius: float,
    k: int,
) -> Sequence[Array]:
    search, counts = partial(_ball, radius, min_radius, k), xp.arange(0)
    return _flat(search, points[:, :3], queries[:, :3], offsets, query_offsets, k, counts)


def search_flat_nearest(
    points: Array, queries: Array, offsets: Array, query_offsets: Array, k: int
) -> Sequence[Array]:
    search, distances = partial(_nearest, 3, k), xp.full((0, k), 0, points.dtype)
    return _flat(search, points[:, :3], queries[:, :3], offsets, query_offsets, k, distances)


def search_flat_features(
    features: Array, queries: Array, offsets: Array, query_offsets: Array, k: int, norm: int
) -> Sequence[Array]:
    search = partial(_nearest, features.shape[1], k, norm=norm)
    distances = xp.full((0, k), 0, features.dtype)
    return _flat(search, features, queries, offsets, query_offsets, k, distances)


def search_flat_feature_ball(
    features: Array, queries: Array, offsets: Array, query_offsets: Array, radius: float, k: int
) -> Sequence[Array]:
    search, counts = partial(_ball, radius, 0, k, width=features.shape[1]), xp.arange(0)
    return _flat(search, features, queries, offsets, query_offsets, k, counts)


def match_clouds(
    a: Array, b: Array, lengths: Array | None, other_lengths: Array | None
) -> Sequence[Array]:
    def match(a: Array, b: Array, length: Array | None, other_length: Array | None) -> list[Array]:
        first, second = head(a, length)[:, :3], head(b, other_length)[:, :3]
        means, matches = [], []
        for own, other, whole in (first, second, a), (second, first, b):
            nearest, gaps = (each[:, 0] for each in _nearest(3, 1, other, own))
            squares = xp.where(nearest >= 0, gaps * gaps, xp.nan)
            means.append(xp.sum(squares) / xp.astype(own.shape[0], a.dtype))
            matches.append(padded(nearest, whole.shape[0], -1))
        return [xp.where(first.shape[0] * second.shape[0] > 0, means[0] + means[1], 0), *matches]

    return each_scene(match, a, b, lengths, other_lengths)


def squared_distances_from(points: Array, width: Array, norm: int = 2) -> Callable[[Array], Array]:
    """A function from ``(..., C)`` queries to ``(..., N)``. It sums from left to right.

    With a `norm` of 1 it sums absolute differences.
    """
    columns, term = points.T, (lambda gap: gap * gap) if norm == 2 else abs
    xyz = [columns[axis] for axis in range(3)] if isinstance(width, int) and width == 3 else None

    def squared_distances(queries: Array) -> Array:
        if xyz:
            x, y, z = (queries[..., axis : axis + 1] - xyz[axis] for axis in range(3))
            return (term(x) + term(y)) + term(z)
        gaps = queries.T[..., None] - (columns if queries.ndim == 1 else columns[:, None])
        return xp.cumulative_sum(term(gaps))[-1]

    return squared_distances


def _padded(
    search: Step, points: Array, queries: Array, lengths: Array | None, query_lengths: Array | None
) -> Sequence[Array]:
    def scene(points: Array, queries: Array, length: Array, query_length: Array) -> Sequence[Array]:
        if query_length is not None:
            queries = padded(head(queries, query_length), queries.shape[0], xp.nan)
        return search(head(points, length), queries)

    return each_scene(scene, points, queries, lengths, query_lengths)


def _flat(
    search: Step,
    points: Array,
    queries: Array,
    offsets: Array,
    query_offsets: Array,
    k: int,
    no_extras: Array,
) -> Sequence[Array]:
    """The queries before the first cloud, and those after the last, search a cloud of no points."""
    edges, count = rising(offsets, points.shape[0]), xp.asarray(queries.shape[0])
    edges = xp.concat([edges[:1], edges, edges[-1:]])
    own = xp.concat([[0], rising(query_offsets, count), count[None]])

    def cloud(at: Array) -> list[Array]:
        found, extras = search(points[edges[at] : edges[at + 1]], queries[own[at] : own[at + 1]])
        return [xp.where(found < 0, -1, found + edges[at]), extras]

    return each_cloud(offsets.shape[0] + 1, cloud, xp.full((0, k), -1), no_extras)


def _ball(
    radius: float, min_radius: float, k: int, points: Array, queries: Array, width: Array = 3
) -> Sequence[Array]:
    """Queries go in order of x, so that a block needs only the points of a narrow slab."""
    (usable,) = xp.nonzero(xp.all(xp.isfinite(points), 1))
    x, own_x = points[usable][:, 0], xp.where(xp.isfinite(queries[:, 0]), queries[:, 0], 0)
    order = xp.argsort(own_x)
    outer, inner = (xp.asarray(each, points.dtype) for each in (radius, min_radius))

    def block(rows: Array) -> Sequence[Array]:
        along = with_spare(own_x[order[rows]])  # the spare is for a block of no queries
        gap = x - xp.clip(x, along[0], along[rows.shape[0] - 1])
        near = usable[xp.nonzero(gap * gap <= outer * outer)[0]]
        squared = squared_distances_from(points[near], width)(queries[order[rows]])
        hits = squared < outer * outer
        if min_radius:
            hits &= squared >= inner * inner
        if min_radius or radius < 1e-18:  # whose square may round to 0
            hits |= squared == 0
        found, counts = _listed(hits, k)
        return with_spare(near, -1)[found], counts

    # Blocks may be larger than usual, since a slab seldom holds most of the points.
    results = in_blocks(queries.shape[0], usable.shape[0] * width // 12 + k, block)
    return [xp.put(each, order, each) for each in results]


def _listed(hits: Array, k: int) -> Sequence[Array]:
    """The indices and counts of a `Ball`, from a row of flags for each query."""
    slots = xp.arange(k)
    found, counts = first_hits(hits, lambda counts: xp.where(slots < counts, slots, 0))
    return found, xp.minimum(counts, k)


def _nearest(width: Array, k: int, points: Array, queries: Array, norm: int = 2) -> Sequence[Array]:
    """`k` spare points at infinity come last, and stand for no neighbour."""
    (usable,) = xp.nonzero(xp.all(xp.isfinite(points), 1))
    size, asking = usable.shape[0] + k, xp.all(xp.isfinite(queries), 1)[:, None]
    squared_distances = squared_distances_from(padded(points[usable], size, xp.inf), width, norm)
    queries = xp.where(asking, queries, 0)

    def block(rows: Array) -> Sequence[Array]:
        return xp.smallest(squared_distances(queries[rows]), k)

    squared, found = in_blocks(queries.shape[0], size * xp.maximum(width // 3, 1), block)
    indices = xp.where(asking, padded(usable, size, -1)[found], -1)
    return indices, xp.where(asking, xp.sqrt(squared) if norm == 2 else squared, xp.inf)
