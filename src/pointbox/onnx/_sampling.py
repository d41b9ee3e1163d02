"""Furthest point sampling: the sequential loop, one cloud at a time."""

from collections.abc import Sequence

from .._core.operator import Array
from . import _xp as xp
from ._loops import each_cloud, each_scene, loop
from ._neighbours import squared_distances_from
from ._rows import head, rising, with_spare

# A finite point's key is its squared distance from the picks so far. The others rank below.
_NON_FINITE, _NO_POINT, _PICKED = -1.0, -2.0, -3.0


def sample_points(
    points: Array, lengths: Array | None, starts: Array | None, start: int, num_samples: int
) -> Sequence[Array]:
    return _sample_batch(points[..., :3], 3, lengths, starts, start, num_samples)


def sample_features(
    features: Array, lengths: Array | None, starts: Array | None, start: int, num_samples: int
) -> Sequence[Array]:
    return _sample_batch(features, features.shape[2], lengths, starts, start, num_samples)[:1]


def sample_flat_points(
    points: Array,
    offsets: Array,
    slots: Array | None,
    starts: Array | None,
    start: int,
    num_samples: int,
) -> Sequence[Array]:
    edges, clouds = rising(offsets, points.shape[0]), offsets.shape[0] - 1

    def sample(cloud: Array) -> list[Array]:
        count = num_samples if slots is None else slots[cloud + 1] - slots[cloud]
        own = points[edges[cloud] : edges[cloud + 1], :3]
        picks, distances = _sample(own, 3, start if starts is None else starts[cloud], count)
        return [xp.where(picks < 0, -1, picks + edges[cloud]), distances]

    if slots is None:
        return loop(clouds, sample)
    return each_cloud(clouds, sample, xp.arange(0), xp.full((0,), 0, points.dtype))


def sample_matrix(
    distances: Array, starts: Array | None, start: int, num_samples: int
) -> Sequence[Array]:
    size = distances.shape[1]
    num_samples = _checked_count(num_samples, start, size)

    def sample(matrix: Array, own_start: Array | None) -> list[Array]:
        def step(_: Array, keys: Array, free: Array, pick: Array) -> list[Array]:
            keys = xp.where(matrix[pick] < keys, matrix[pick], keys)
            free = free & (xp.arange(size) != pick)
            furthest = free & (keys == xp.highest(xp.where(free, keys, -xp.inf)))
            return [keys, free, xp.argmax(xp.astype(furthest, xp.int32)), pick]

        first = xp.clip(start if own_start is None else own_start, 0, size - 1)
        keys, free = xp.full((size,), xp.inf, matrix.dtype), xp.full((size,), True, bool)
        return loop(num_samples, step, keys, free, first)[3:]

    return each_scene(sample, distances, starts)


def _sample_batch(
    points: Array, width: int, lengths: Array | None, starts: Array | None, start: int, count: int
) -> Sequence[Array]:
    count = _checked_count(count, start, points.shape[1])

    def sample(points: Array, length: Array | None, own_start: Array | None) -> Sequence[Array]:
        return _sample(
            head(points, length), width, start if own_start is None else own_start, count
        )

    return each_scene(sample, points, lengths, starts)


def _checked_count(count: Array, start: Array, size: Array) -> Array:
    """The number of picks, or a failed run where pointbox would raise for too small a cloud."""
    count, start = xp.asarray(count), xp.asarray(start)
    too_few = (count > size) | ((start > 0) & (start >= size))
    return xp.unless(too_few, "the cloud has too few points for `num_samples` or `start`", count)


def _sample(points: Array, width: int, start: Array, count: Array) -> tuple[Array, Array]:
    """One cloud's picks and their distances. A spare point is picked once the others are."""
    size, finite = points.shape[0], xp.all(xp.isfinite(points), 1)
    keys = with_spare(xp.where(finite, xp.asarray(xp.inf, points.dtype), _NON_FINITE), _NO_POINT)
    points = with_spare(xp.where(finite[:, None], points, 0))
    squared_distances = squared_distances_from(points, width)

    def step(_: Array, keys: Array, pick: Array) -> list[Array]:
        lowered = xp.minimum(keys, squared_distances(points[pick]))
        lowered = xp.put(lowered, pick[None], xp.asarray([_PICKED], keys.dtype))
        return [lowered, xp.argmax(lowered), pick, keys[pick]]

    first = xp.clip(start, 0, size - 1)
    picks, keys = loop(count, step, keys, xp.where(keys[first] > 0, first, xp.argmax(keys)))[2:]
    return xp.where(keys > _NO_POINT, picks, -1), xp.sqrt(xp.maximum(keys, 0))
