"""Reducing runs of rows: the public function, its operator and its gradient."""

from collections.abc import Sequence
from typing import Literal, overload

from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Backward, Operator, Result
from ..._core.typing import ArrayT, Input
from ..scatter.spec import Scattered, check_reduction, scatter_rows_backward


@overload
def reduce_segments(
    features: Input[ArrayT],
    offsets: Array,
    *,
    reduce: str = ...,
    return_indices: Literal[False] = ...,
) -> ArrayT: ...
@overload
def reduce_segments(
    features: Input[ArrayT], offsets: Array, *, reduce: str = ..., return_indices: Literal[True]
) -> Scattered[ArrayT]: ...
@overload
def reduce_segments(
    features: Input[ArrayT], offsets: Array, *, reduce: str = ..., return_indices: bool
) -> ArrayT | Scattered[ArrayT]: ...
@planned
def reduce_segments(
    features: Input[ArrayT], offsets: Array, *, reduce: str = "sum", return_indices: bool = False
) -> ArrayT | Scattered[ArrayT]:
    """`scatter_points` for groups that are runs of rows, such as the clouds of a flat batch.

    It needs no sort, and has the same results and gradients.

    Args:
        features: ``(N, C)`` floats.
        offsets: ``(B + 1,)``. Run b is ``features[offsets[b] : offsets[b + 1]]``.
        reduce: ``"sum"``, ``"mean"``, ``"max"`` or ``"min"``.
        return_indices: With ``"max"`` or ``"min"``, also give the row of each extreme.

    Returns:
        ``(B, C)``, with zeros for an empty run. ``return_indices`` makes it a named tuple
        ``(reduced, indices)``, whose indices count from the top of ``features``, or are -1.

    Examples:
        >>> reduce_segments([[1.0], [5.0], [3.0]], [0, 2, 2, 3], reduce="max").tolist()
        [[5.0], [0.0], [3.0]]
    """
    call = Call(flat=True)
    features = call.array("features", features, "NC")
    offsets = call.offsets("offsets", offsets, features)
    features = check_floats(call, features)
    check_reduction(reduce, return_indices)
    reduced, winners = call.run(reduce_runs, features, offsets, reduce, keep=2)
    return Scattered(reduced, call.cast(winners, "int64")) if return_indices else reduced


def check_floats(call: Call, features: Array) -> Array:
    """Refuse integers, which float arithmetic would round."""
    if "float" not in (dtype := call.framework.dtype(features)):
        raise TypeError(f"`features` must hold floats, got {dtype}.")
    return features


@Operator.having(flat=True)
def reduce_runs(
    features: Array, offsets: Array, reduce: str
) -> tuple[Result, Result, Result, Result]:
    """The results of `scatter_rows`, and then each row's run, or -1 if the offsets leave it out."""
    (height, channels), size = features.shape, offsets.shape[0] - 1
    return (
        ((size, channels), features.dtype),
        ((size, channels if reduce in ("max", "min") else 0), "int32"),
        ((size,), "int32"),
        ((height,), "int64"),
    )


@reduce_runs.differentiate
def _gradient(backward: Backward) -> Sequence[Array]:
    _, winners, counts, runs = backward.results
    arrays = (backward.upstream[0][None], runs[None], winners[None], counts[None])
    return [backward.run(scatter_rows_backward, *arrays, backward.arguments[2])[0][0]]
