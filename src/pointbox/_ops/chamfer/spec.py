"""The Chamfer distance: the public function, its operator and its gradient."""

from collections.abc import Sequence

from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Backward, Operator, Result
from ..._core.typing import ArrayT, Input


@planned
def chamfer_distance(
    a: Input[ArrayT], b: Array, *, lengths: Array | None = None, other_lengths: Array | None = None
) -> ArrayT:
    """How far two clouds are from each other: the usual loss of a model that makes points.

    It is the mean squared distance from a point of ``a`` to its nearest in ``b``, plus the same
    from ``b`` to ``a``. Gradients reach both. It is 0 if a cloud is empty, and otherwise NaN if a
    point is not finite, so that a model which has diverged shows it.

    Args:
        a: ``(B, N, 3)`` or ``(N, 3)``. Further columns are ignored.
        b: ``(B, M, 3)``. Further columns are ignored.
        lengths: ``(B,)``. Cloud i of ``a`` is its first ``lengths[i]`` points.
        other_lengths: ``(B,)``. Likewise for ``b``.

    Returns:
        ``(B,)`` distances.

    Examples:
        >>> chamfer_distance([[0, 0, 0], [4, 0, 0]], [[1, 0, 0]]).tolist()
        6.0
    """
    call = Call()
    clouds = call.geometry(call.points("a", a), call.points("b", b))
    counts = call.lengths("lengths", lengths), call.lengths("other_lengths", other_lengths)
    return call.run(match_clouds, *clouds, *counts, keep=1)[0]


@Operator
def match_clouds(
    a: Array, b: Array, lengths: Array | None, other_lengths: Array | None
) -> tuple[Result, Result, Result]:
    """The distances, and for each point of `a` and of `b` its nearest in the other, or -1."""
    batch = a.shape[0]
    return ((batch,), a.dtype), ((batch, a.shape[1]), "int64"), ((batch, b.shape[1]), "int64")


@Operator
def match_clouds_backward(
    upstream: Array,
    a: Array,
    b: Array,
    lengths: Array | None,
    other_lengths: Array | None,
    in_b: Array,
    in_a: Array,
) -> tuple[Result, Result]:
    """The gradients of `a` and `b`."""
    return (a.shape, a.dtype), (b.shape, b.dtype)


@match_clouds.differentiate
def _gradient(backward: Backward) -> Sequence[Array]:
    arguments = (backward.upstream[0], *backward.arguments, *backward.results[1:])
    return backward.run(match_clouds_backward, *arguments)
