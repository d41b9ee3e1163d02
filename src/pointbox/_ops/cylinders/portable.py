"""The cylinder query in array code: brute force, on a bounded number of pairs at a time."""

from ..._core.operator import Array
from ..._primitives.portable.arrays import chunks, device_of, namespace
from ..neighbours.portable import list_hits, scalar_like


def search_cylinder(
    points: Array,
    queries: Array,
    rotations: Array,
    lengths: Array | None,
    radius: float,
    low: float,
    high: float,
    k: int,
    indices: Array,
    count: Array,
) -> None:
    xp, size = namespace(points), points.shape[1]
    limits = [scalar_like(points, each) for each in (radius, low, high)]
    for chunk in chunks(points, count.shape, size + k):
        hits = in_cylinder(points[chunk[0], None], queries[chunk], rotations[chunk], *limits)
        if lengths is not None:
            hits &= xp.arange(size, device=device_of(points)) < lengths[chunk[0], None, None]
        indices[chunk], count[chunk] = list_hits(hits, k)


def in_cylinder(
    points: Array, queries: Array, rotations: Array, radius: Array, low: Array, high: Array
) -> Array:
    """``(..., Q, N)``, from ``(..., 1, N, 3)`` points. Whatever is not finite fails a test."""
    dx, dy, dz = (points[..., axis] - queries[..., axis, None] for axis in range(3))
    x, y, z = (
        (dx * rotations[..., 0, axis, None] + dy * rotations[..., 1, axis, None])
        + dz * rotations[..., 2, axis, None]
        for axis in range(3)
    )
    return (y * y + z * z < radius * radius) & (x > low) & (x < high)
