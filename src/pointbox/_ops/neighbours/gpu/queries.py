"""What the searches on a GPU share: a call's points and queries, and the rule of a ball."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ...._geometry.gpu.grid import cloud_of
from ...._geometry.gpu.points import load_points, squared
from ...._geometry.gpu.tiles import gap
from ...._primitives.gpu.batches import count_clouds, rising
from ...._runtime.gpu.jit import packed


class Clouds(NamedTuple):
    """Contiguous arrays, in the order in which kernels take them. Flat ones are ``(1, N, 3)``."""

    points: Tensor
    queries: Tensor
    lengths: Tensor | None
    query_lengths: Tensor | None
    offsets: Tensor | None
    query_offsets: Tensor | None

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of clouds, and the rows and columns of the points and of the queries."""
        clouds = count_clouds(self.points, self.offsets)
        return (clouds, *self.points.shape[1:], *self.queries.shape[1:])

    @property
    def total(self) -> int:
        """The queries of all clouds."""
        return self.queries.shape[0] * self.queries.shape[1]


class Query(NamedTuple):
    """A point, and the squared radii of its ball."""

    x: Any
    y: Any
    z: Any
    outer: Any
    inner: Any


def padded(
    points: Tensor, queries: Tensor, lengths: Tensor | None, query_lengths: Tensor | None
) -> Clouds:
    """The clouds of a padded batch."""
    return Clouds(
        points.contiguous(),
        queries.contiguous(),
        packed(lengths),
        packed(query_lengths),
        None,
        None,
    )


def flat(points: Tensor, queries: Tensor, offsets: Tensor, query_offsets: Tensor) -> Clouds:
    """The clouds of a flat batch."""
    edges = rising(offsets, points.shape[0], query_offsets, queries.shape[0])
    return Clouds(points.contiguous()[None], queries.contiguous()[None], None, None, *edges)


@triton.jit
def load_query(queries, lengths, offsets, row, clouds, count, width, radii):
    """For one or more rows of all the queries: the cloud, whether it is real, and the `Query`."""
    scene, _, _, present = cloud_of(row, lengths, offsets, clouds, count)
    x, y, z, real = load_points(queries + row.to(tl.int64) * width, present)
    outer, inner = tl.full((), radii[0], x.dtype), tl.full((), radii[1], x.dtype)
    return scene.to(tl.int64), real, Query(x, y, z, outer * outer, inner * inner)


@triton.jit
def in_ball(distance, query):
    return (distance == 0) | ((query.inner <= distance) & (distance < query.outer))


@triton.jit
def holds(query, x, y, z):
    return in_ball(squared(x - query.x, y - query.y, z - query.z), query)


@triton.jit
def meets(query, bounds):
    distance = gap(bounds, query.x, query.y, query.z)
    return (distance == 0) | (distance < query.outer)
