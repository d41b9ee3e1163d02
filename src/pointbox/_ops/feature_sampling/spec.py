"""Sampling by feature distance or from a matrix: the public functions and their operators."""

from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Operator, Result
from ..._core.typing import ArrayT, Input
from ..sampling.spec import sampling_arguments


@planned
def furthest_feature_sample(
    features: Input[ArrayT],
    num_samples: int,
    *,
    lengths: Array | None = None,
    start: int | Array = 0,
) -> ArrayT:
    """`furthest_point_sample` in all columns: 3DSSD's F-FPS, with no N x N matrix.

    The squared distance is summed over the columns from left to right, so every back end gives the
    same picks, and three columns give those of `furthest_point_sample`. Ties go to the lowest
    index. Repeated rows follow the distinct ones, then non-finite rows, each in index order.

    Args:
        features: ``(B, N, C)`` or ``(N, C)``. 3DSSD joins coordinates and features.
        num_samples: Rows to pick from each cloud, at most ``N``.
        lengths: ``(B,)``. Cloud b is its first ``lengths[b]`` rows.
        start: The first pick, an int or ``(B,)``. If that row is not finite, the first finite row
            takes its place.

    Returns:
        ``(B, num_samples)`` distinct int64 indices in the order picked, padded with -1 where
        ``lengths`` leaves too few rows.

    Examples:
        >>> features = [[0, 0, 0, 0], [3, 0, 0, 0], [1, 0, 0, 9]]
        >>> furthest_feature_sample(features, 2).tolist()
        [0, 2]
    """
    call = Call()
    (features,) = call.geometry(call.array("features", features, "NC"))
    arguments = sampling_arguments(call, features, num_samples, lengths, start)
    return call.run(sample_features, features, *arguments)[0]


@planned
def furthest_point_sample_with_dist(
    distances: Input[ArrayT], num_samples: int, *, start: int | Array = 0
) -> ArrayT:
    """`furthest_point_sample` from a matrix of distances, in any metric.

    Each step reads the row of the last pick as given: it need not be symmetric, and entries may be
    squared or negative. NaN entries are ignored. Ties go to the lowest index. For Euclidean
    distances between features, `furthest_feature_sample` needs no matrix.

    Args:
        distances: ``(B, N, N)`` or ``(N, N)``. Entry ``[i, j]`` is the distance from i to j.
        num_samples: Points to pick from each cloud, at most ``N``.
        start: The first pick, an int or ``(B,)``.

    Returns:
        ``(B, num_samples)`` distinct int64 indices in the order picked.

    Examples:
        >>> furthest_point_sample_with_dist([[0, 1, 4], [1, 0, 3], [4, 3, 0]], 3).tolist()
        [0, 2, 1]
    """
    call = Call()
    distances = call.array("distances", distances, "NN")
    _check_square(call, distances)
    _, *arguments = sampling_arguments(call, distances, num_samples, None, start)
    return call.run(sample_matrix, *call.geometry(distances), *arguments)[0]


def _check_square(call: Call, distances: Array) -> None:
    _, height, width = distances.shape
    if height is None or width is None:
        call.later(_check_square, call, distances)
    elif height != width:
        raise ValueError(
            f"`distances` must have shape (N, N) or (B, N, N), got {call.shape(distances)}. "
            f"To sample from features, use `pointbox.furthest_feature_sample`."
        )


@Operator
def sample_features(
    features: Array, lengths: Array | None, starts: Array | None, start: int, num_samples: int
) -> tuple[Result]:
    """Indices. Cloud b starts at ``starts[b]`` if given, and else at `start`."""
    return (((features.shape[0], num_samples), "int64"),)


@Operator
def sample_matrix(
    distances: Array, starts: Array | None, start: int, num_samples: int
) -> tuple[Result]:
    """Indices. A point that has not been picked ranks above those that have, even at -inf."""
    return (((distances.shape[0], num_samples), "int64"),)
