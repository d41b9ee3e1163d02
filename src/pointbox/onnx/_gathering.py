"""Gathering, grouping, interpolation, and distances to given neighbours."""

from collections.abc import Sequence

from .._core.operator import Array
from . import _xp as xp
from ._loops import each_scene, loop
from ._rows import clouds_of, read, within


def gather_rows(features: Array, indices: Array) -> Sequence[Array]:
    return each_scene(lambda rows, at: [read(rows, at)], features, indices)


def blend_rows(features: Array, indices: Array, weights: Array) -> Sequence[Array]:
    weights = xp.where(within(indices, features.shape[1]), weights, 0)

    def blend(rows: Array, at: Array, weights: Array) -> Sequence[Array]:
        def add(slot: Array, total: Array) -> list[Array]:
            return [total + weights[:, slot, None] * read(rows, at[:, slot])]

        return loop(at.shape[1], add, xp.full((at.shape[0], rows.shape[1]), 0, rows.dtype))

    return each_scene(blend, xp.astype(features, weights.dtype), indices, weights)


def measure_distances(
    features: Array, queries: Array, indices: Array, query_lengths: Array | None, norm: int
) -> Sequence[Array]:
    own, paired = queries[:, :, None], within(indices, features.shape[1])[..., None]
    gaps = own - xp.where(paired, gather_rows(features, indices)[0], own)
    terms = xp.permute_dims(gaps * gaps if norm == 2 else abs(gaps), (3, 0, 1, 2))
    distances = xp.cumulative_sum(terms)[-1]  # from left to right
    if query_lengths is None:
        return (distances,)
    real = xp.arange(queries.shape[1]) < query_lengths[:, None]
    return (xp.where(real[..., None], distances, 0),)


def group_rows(
    points: Array, centres: Array, indices: Array, features: Array | None, scale: float
) -> Sequence[Array]:
    offsets = (gather_rows(points[..., :3], indices)[0] - centres[:, :, None, :3]) * scale
    parts = [xp.where(within(indices, points.shape[1])[..., None], offsets, 0)]
    if features is not None:
        parts += gather_rows(xp.astype(features, points.dtype), indices)
    return (xp.concat(parts, -1),)


def group_stacked(
    features: Array, sizes: Array, indices: Array, index_sizes: Array
) -> Sequence[Array]:
    def edges(sizes: Array, most: Array) -> Array:
        return xp.minimum(xp.cumulative_sum(xp.concat([[0], xp.maximum(sizes, 0)])), most)

    count = indices.shape[0]
    cloud = clouds_of(edges(index_sizes, count), count)
    bounds = xp.concat([edges(sizes, features.shape[0]), [0]])  # for queries in no cloud
    found = indices + bounds[cloud, None]
    rows = xp.where((indices >= 0) & (found < bounds[cloud + 1, None]), found, -1)
    return xp.permute_dims(read(features, rows), (0, 2, 1)), rows
