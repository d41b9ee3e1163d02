"""Sampling by features or from a matrix in array code: the sequential loop, on all clouds."""

from collections.abc import Callable

from ..._core.operator import Array
from ..._primitives.portable.arrays import all_finite, at_least, device_of, namespace


def sample_features(
    features: Array,
    lengths: Array | None,
    starts: Array | None,
    start: int,
    num_samples: int,
    indices: Array,
) -> None:
    xp, device = namespace(features), device_of(features)
    batch, size, width = features.shape
    clouds = xp.arange(batch, device=device)
    columns = xp.empty((width, batch, size), dtype=features.dtype, device=device)
    columns[...] = xp.permute_dims(features, (2, 0, 1))

    def squared_distances(pick: Array) -> Array:
        squares = columns - columns[:, clouds, pick][..., None]
        squares *= squares
        return sum(squares, xp.zeros_like(keys))  # Python's sum goes from left to right

    # Non-finite rows rank below every distance.
    keys = xp.full((batch, size), xp.inf, dtype=features.dtype, device=device)
    keys = xp.where(all_finite(xp, features), keys, -1.0)
    lengths = xp.full_like(clouds, size) if lengths is None else lengths
    _sample(keys, lengths, starts, start, squared_distances, indices)


def sample_matrix(
    distances: Array, starts: Array | None, start: int, num_samples: int, indices: Array
) -> None:
    xp = namespace(distances)
    batch, size, _ = distances.shape
    clouds = xp.arange(batch, device=device_of(distances))
    keys, lengths = xp.full_like(distances[:, 0], xp.inf), xp.full_like(clouds, size)
    _sample(keys, lengths, starts, start, lambda pick: distances[clouds, pick], indices)


def _sample(
    keys: Array,
    lengths: Array,
    starts: Array | None,
    start: int,
    distances_from: Callable[[Array], Array],
    indices: Array,
) -> None:
    """Pick the free point with the highest key, lower the keys to its distances, and repeat."""
    xp, device = namespace(keys), device_of(keys)
    batch, size = keys.shape
    clouds, numbers = xp.arange(batch, device=device), xp.arange(size, device=device)
    free = numbers < lengths[:, None]
    pick = xp.full_like(clouds, start) if starts is None else starts
    pick = xp.clip(xp.minimum(pick, at_least(xp, lengths, 1) - 1), 0, size - 1)
    pick = xp.where(keys[clouds, pick] > 0, pick, _furthest(keys, free))
    for step in range(indices.shape[1]):
        indices[:, step] = xp.where(step < lengths, pick, -1)
        free &= numbers != pick[:, None]
        distances = distances_from(pick)
        keys = xp.where(distances < keys, distances, keys)
        pick = _furthest(keys, free)


def _furthest(keys: Array, free: Array) -> Array:
    xp = namespace(keys)
    highest = xp.max(xp.where(free, keys, -xp.inf), axis=1, keepdims=True)
    return xp.argmax(xp.astype(free & (keys == highest), xp.int8), axis=1)
