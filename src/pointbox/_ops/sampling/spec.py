"""Furthest point sampling: the public function and its operator."""

from typing import Any, Literal, overload

import numpy as np

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result
from ..._core.typing import ArrayT, Generic, Input, NamedTuple


class Samples(NamedTuple, Generic[ArrayT]):
    """Picked points, and each one's distance from those picked before it."""

    indices: ArrayT
    distances: ArrayT


@overload
def furthest_point_sample(
    points: Input[ArrayT],
    num_samples: int,
    *,
    lengths: Array | None = ...,
    start: int | Array = ...,
    return_distances: Literal[False] = ...,
) -> ArrayT: ...
@overload
def furthest_point_sample(
    points: Input[ArrayT],
    num_samples: int,
    *,
    lengths: Array | None = ...,
    start: int | Array = ...,
    return_distances: Literal[True],
) -> Samples[ArrayT]: ...
@overload
def furthest_point_sample(
    points: Input[ArrayT],
    num_samples: int,
    *,
    lengths: Array | None = ...,
    start: int | Array = ...,
    return_distances: bool,
) -> ArrayT | Samples[ArrayT]: ...
@planned
def furthest_point_sample(
    points: Input[ArrayT],
    num_samples: int,
    *,
    lengths: Array | None = None,
    start: int | Array = 0,
    return_distances: bool = False,
) -> ArrayT | Samples[ArrayT]:
    """Pick well-spread points, each the furthest from those already picked.

    The picks are exactly those of the sequential loop, on every back end. Ties go to the lowest
    index. Repeated points follow the distinct ones, then non-finite points, each in index order.

    Args:
        points: ``(B, N, 3)`` or ``(N, 3)``. Further columns are ignored.
        num_samples: Points to pick from each cloud, at most ``N``.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` points.
        start: The first pick, an int or ``(B,)``. If that point is not finite, the first finite
            point takes its place.
        return_distances: Also give each pick's distance from the picks before it.

    Returns:
        ``(B, num_samples)`` distinct int64 indices in the order picked, padded with -1 where
        ``lengths`` leaves too few points. With ``return_distances``, a named tuple
        ``(indices, distances)``: inf for the first pick, and 0 for repeats, non-finite points and
        padding.

    Example:
        >>> points = [[0, 0, 0], [1, 0, 0], [10, 0, 0], [4, 0, 0]]
        >>> furthest_point_sample(points, 3).tolist()
        [0, 2, 3]
    """
    call = Call()
    (points,) = call.geometry(call.points("points", points))
    arguments = sampling_arguments(call, points, num_samples, lengths, start)
    if checks.flag("return_distances", return_distances):
        return Samples(*call.run(sample_points, points, *arguments))
    return call.run(sample_points, points, *arguments, keep=1)[0]


def sampling_arguments(
    call: Call, points: Array, num_samples: int, lengths: Array | None, start: Any
) -> tuple[Array | None, Array | None, int, int]:
    """Check what every kind of sampling takes. Gives ``(lengths, starts, start, num_samples)``."""
    num_samples = checks.integer("num_samples", num_samples)
    lengths = call.lengths("lengths", lengths)
    if isinstance(start, (int, float, np.number)):
        starts, start = None, checks.integer("start", start)
    else:
        starts, start = call.integers("start", start), 0
    _check_size(call, points, num_samples, start)
    return lengths, starts, start, num_samples


def _check_size(call: Call, points: Array, num_samples: int, start: int) -> None:
    size = points.shape[1]
    if size is None:
        call.later(_check_size, call, points, num_samples, start)
    elif num_samples > size:
        raise ValueError(
            f"`num_samples` must be at most the number of points, {size}, got {num_samples}."
        )
    elif start and start >= size:
        raise ValueError(f"`start` must be below the number of points, {size}, got {start}.")


@Operator
def sample_points(
    points: Array, lengths: Array | None, starts: Array | None, start: int, num_samples: int
) -> tuple[Result, Result]:
    """Indices and distances. Cloud b starts at ``starts[b]`` if given, and else at `start`."""
    shape = (points.shape[0], num_samples)
    return (shape, "int64"), (shape, points.dtype)
