"""Furthest point sampling in array code: the sequential loop, on all clouds at once."""

from typing import Any

import numpy as np

from ..._core.operator import Array
from ..._primitives.portable.arrays import all_finite, at_least, device_of, namespace
from ..._primitives.portable.flat import Group, edges_of, similar

# The point with the highest key is picked next. A finite point's key is its squared distance from
# the picks so far, and the other points rank below every distance.
_NON_FINITE = -1.0
_UNAVAILABLE = -2.0  # padding, or picked already


def sample_points(
    points: Array,
    lengths: Array | None,
    starts: Array | None,
    start: int,
    num_samples: int,
    indices: Array,
    distances: Array,
) -> None:
    xp, device = namespace(points), device_of(points)
    batch, size, _ = points.shape
    clouds, numbers = xp.arange(batch, device=device), xp.arange(size, device=device)

    finite = all_finite(xp, points[..., :3])
    xyz = xp.stack([xp.where(finite, points[..., axis], 0.0) for axis in range(3)])
    keys = xp.where(finite, xp.full_like(xyz[0], xp.inf), _NON_FINITE)
    pick = xp.full_like(clouds, start) if starts is None else starts
    if lengths is not None:
        keys = xp.where(numbers < lengths[:, None], keys, _UNAVAILABLE)
        pick = xp.minimum(pick, at_least(xp, lengths, 1) - 1)
    pick = xp.clip(pick, 0, size - 1)
    pick = xp.where(keys[clouds, pick] > 0, pick, xp.argmax(keys, axis=1))

    for step in range(num_samples):
        indices[:, step], distances[:, step] = pick, keys[clouds, pick]
        squares = xyz - xyz[:, clouds, pick][..., None]
        squares *= squares
        keys = xp.minimum(keys, (squares[0] + squares[1]) + squares[2])
        keys = xp.where(numbers == pick[:, None], _UNAVAILABLE, keys)
        pick = xp.argmax(keys, axis=1)

    indices[...] = xp.where(distances == _UNAVAILABLE, -1, indices)
    distances[...] = xp.sqrt(at_least(xp, distances, 0.0))


def sample_flat_points(
    points: Array,
    offsets: Array,
    slots: Array | None,
    starts: Array | None,
    start: int,
    num_samples: int,
    indices: Array,
    distances: Array,
    sample: Any = sample_points,
) -> None:
    """`sample` may be another back end's `sample_points`."""
    xp, edges = namespace(points), edges_of(offsets, points.shape[0])
    places = np.arange(len(edges)) * num_samples if slots is None else edges_of(slots, num_samples)
    indices, distances = xp.reshape(indices, (-1,)), xp.reshape(distances, (-1,))
    indices[...], distances[...] = -1, 0
    counts = np.minimum(np.diff(edges), np.diff(places))
    for chosen in similar(np.diff(edges), counts):
        clouds = Group(points, edges[chosen], np.diff(edges)[chosen])
        picks = Group(points, places[chosen], counts[chosen])
        results = picks.room(indices), picks.room(distances)
        own = None if starts is None else starts[xp.asarray(chosen, device=device_of(points))]
        sample(clouds.pad(points), clouds.lengths, own, start, picks.height, *results)
        clouds.shift(results[0])
        picks.put(results, (indices, distances))
