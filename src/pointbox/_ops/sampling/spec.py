"""Furthest point sampling: the public function and its operator."""

from typing import Any, Literal, overload

import numpy as np

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result
from ..._core.typing import ArrayT, Generic, Input, NamedTuple

_MOST = 2**30  # kernels number points and picks in 32 bits


class Samples(NamedTuple, Generic[ArrayT]):
    """Picked points, and each one's distance from those picked before it."""

    indices: ArrayT
    distances: ArrayT


@overload
def furthest_point_sample(
    points: Input[ArrayT],
    num_samples: int | Array,
    *,
    lengths: Array | None = ...,
    offsets: Array | None = ...,
    start: int | Array = ...,
    return_distances: Literal[False] = ...,
) -> ArrayT: ...
@overload
def furthest_point_sample(
    points: Input[ArrayT],
    num_samples: int | Array,
    *,
    lengths: Array | None = ...,
    offsets: Array | None = ...,
    start: int | Array = ...,
    return_distances: Literal[True],
) -> Samples[ArrayT]: ...
@overload
def furthest_point_sample(
    points: Input[ArrayT],
    num_samples: int | Array,
    *,
    lengths: Array | None = ...,
    offsets: Array | None = ...,
    start: int | Array = ...,
    return_distances: bool,
) -> ArrayT | Samples[ArrayT]: ...
@planned
def furthest_point_sample(
    points: Input[ArrayT],
    num_samples: int | Array,
    *,
    lengths: Array | None = None,
    offsets: Array | None = None,
    start: int | Array = 0,
    return_distances: bool = False,
) -> ArrayT | Samples[ArrayT]:
    """Farthest point sampling (FPS): pick points, each the furthest from those before it.

    The picks are exactly those of the sequential loop, on every back end. Ties go to the lowest
    index. Repeated points follow the distinct ones, then non-finite points, each in index order.

    Args:
        points: ``(B, N, 3)`` or ``(N, 3)``. Further columns are ignored.
        num_samples: Points to pick from each cloud, at most ``N``. With ``offsets`` it may be any
            number, or one for each cloud. Reading those from a GPU waits for it.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` points.
        offsets: ``(B + 1,)``. Cloud b is ``points[offsets[b] : offsets[b + 1]]``, and indices count
            from the top of ``points``.
        start: The first pick within its cloud, an int or ``(B,)``. If that point is not finite, the
            first finite point takes its place.
        return_distances: Also give each pick's distance from the picks before it.

    Returns:
        ``(B, num_samples)`` distinct int64 indices in the order picked, padded with -1 where
        a cloud has too few points. One count for each cloud makes them flat, cloud after cloud.
        With ``return_distances``, a named tuple ``(indices, distances)``: inf for the first pick,
        and 0 for repeats, non-finite points and padding.

    Examples:
        >>> points = [[0, 0, 0], [1, 0, 0], [10, 0, 0], [4, 0, 0]]
        >>> furthest_point_sample(points, 3).tolist()
        [0, 2, 3]
        >>> furthest_point_sample(points, [2, 1], offsets=[0, 3, 4], start=1).tolist()
        [1, 2, 3]
    """
    call = Call(flat=offsets is not None)
    (points,) = call.geometry(call.points("points", points))
    call.one_layout(lengths, offsets)
    if call.flat:
        operator, arguments = sample_flat_points, _flat(call, points, num_samples, offsets, start)
    else:
        operator = sample_points
        arguments = sampling_arguments(call, points, num_samples, lengths, start)
    if checks.flag("return_distances", return_distances):
        return Samples(*call.run(operator, points, *arguments))
    return call.run(operator, points, *arguments, keep=1)[0]


def _flat(call: Call, points: Array, counts: Any, offsets: Array, start: Any) -> tuple[Any, ...]:
    """Gives ``(offsets, slots, starts, start, num_samples)``."""
    offsets, slots, starts = call.offsets("offsets", offsets, points), None, None
    if isinstance(counts, (list, tuple)) or len(getattr(counts, "shape", ())):
        edges = [0]
        for count in _on_host(counts):
            edges.append(edges[-1] + checks.integer("num_samples", count))
        slots, counts = call.integers("num_samples", edges, ("B",)), edges[-1]
        _check_clouds(call, "num_samples", slots, 1, offsets)
    if isinstance(start, (int, float, np.number)):
        start = min(checks.integer("start", start), _MOST)
    else:
        starts, start = call.integers("start", start, ("B",)), 0
        _check_clouds(call, "start", starts, 0, offsets)
    counts = checks.integer("num_samples", counts)
    if checks.known(counts > _MOST):
        raise ValueError(f"`num_samples` may ask for {_MOST:,} picks at most, got {counts:,}.")
    return offsets, slots, starts, start, counts


def _on_host(counts: Any) -> Any:
    if isinstance(counts, (list, tuple)):
        return counts
    try:
        return checks.on_host(
            "`num_samples`", counts if hasattr(counts, "tolist") else counts.numpy()
        )
    except (AttributeError, TypeError) as error:
        raise TypeError(
            "`num_samples` decides the result's length, so it cannot be traced. Pass a list."
        ) from error


def _check_clouds(call: Call, name: str, array: Array, spare: int, offsets: Array) -> None:
    size, edges = array.shape[0], offsets.shape[0]
    if size is None or edges is None:
        call.later(_check_clouds, call, name, array, spare, offsets)
    elif size - spare != edges - 1:
        raise ValueError(
            f"`{name}` must be one number, or one for each of the {edges - 1} clouds, "
            f"got {size - spare}."
        )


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


@Operator.having(flat=True)
def sample_flat_points(
    points: Array,
    offsets: Array,
    slots: Array | None,
    starts: Array | None,
    start: int,
    num_samples: int,
) -> tuple[Result, Result]:
    """As `sample_points`. `slots` are the offsets of flat results, `num_samples` in all."""
    shape = (offsets.shape[0] - 1, num_samples) if slots is None else (num_samples,)
    return (shape, "int64"), (shape, points.dtype)
