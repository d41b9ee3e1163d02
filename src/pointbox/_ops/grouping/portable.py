"""Grouping and its gradient in array code. Nothing waits for the device."""

from typing import Any

from ..._core.operator import Array
from ..._primitives.portable.arrays import at_least, chunks, device_of, namespace
from ..gathering.portable import gather_rows, gather_rows_backward


def group_rows(
    points: Array, centres: Array, indices: Array, features: Array | None, scale: float, out: Array
) -> None:
    xp = namespace(points)
    gather_rows(points[..., :3], indices, out[..., :3])
    offsets = (out[..., :3] - centres[:, :, None, :3]) * scale
    out[..., :3] = xp.where(_valid(indices, points), offsets, 0)
    if features is not None:
        gather_rows(features, indices, out[..., 3:])


def group_rows_backward(
    upstream: Array,
    indices: Array,
    points: Array,
    centres: Array,
    scale: float,
    of_points: Array,
    of_centres: Array,
    scatter: Any = gather_rows_backward,
) -> None:
    """`scatter` may be another back end's."""
    xp = namespace(points)
    pulls = xp.where(_valid(indices, points), upstream[..., :3] * scale, 0)
    of_centres[..., :3], of_centres[..., 3:] = -xp.sum(pulls, axis=2), 0
    if points.shape[1]:
        sums = xp.empty((*points.shape[:2], 3), dtype=points.dtype, device=device_of(points))
        scatter(pulls, indices, points[..., :3], sums)
        of_points[..., :3], of_points[..., 3:] = sums, 0


def _valid(indices: Array, points: Array) -> Array:
    return ((indices >= 0) & (indices < points.shape[1]))[..., None]


def group_stacked(
    features: Array, sizes: Array, indices: Array, index_sizes: Array, out: Array, rows: Array
) -> None:
    xp = namespace(features)
    find_stacked_rows(features.shape[0], sizes, indices, index_sizes, rows)
    for (chunk,) in chunks(features, rows.shape[:1], rows.shape[1] * features.shape[1]):
        gather_rows(features[None], rows[None, chunk], xp.permute_dims(out[chunk], (0, 2, 1))[None])


def find_stacked_rows(
    size: int, sizes: Array, indices: Array, index_sizes: Array, rows: Array
) -> None:
    """Fill the second result of `group_stacked`."""
    xp, device = namespace(rows), device_of(rows)
    edges, index_edges = (
        xp.cumulative_sum(at_least(xp, each, 0), dtype=xp.int64, include_initial=True)
        for each in (sizes, index_sizes)
    )
    edges = xp.concat([xp.where(edges < size, edges, size), edges[:1]])  # for queries in no cloud
    cloud = xp.searchsorted(index_edges, xp.arange(rows.shape[0], device=device), side="right")
    found = indices + edges[cloud - 1, None]
    rows[...] = xp.where((indices >= 0) & (found < edges[cloud, None]), found, -1)
