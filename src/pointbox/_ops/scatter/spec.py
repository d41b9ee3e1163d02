"""Reducing rows by index: the public function, its operator and its gradient."""

from collections.abc import Sequence
from typing import Literal, overload

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import planned
from ..._core.operator import Array, Backward, Int32, Operator, Result
from ..._core.typing import ArrayT, Generic, Input, NamedTuple

_MOST = 2**30  # kernels number the rows of one call in 32 bits


class Scattered(NamedTuple, Generic[ArrayT]):
    """The reduced rows, and which input row gave each extreme."""

    reduced: ArrayT
    indices: ArrayT


@overload
def scatter_points(
    features: Input[ArrayT],
    indices: Array,
    size: int,
    *,
    reduce: str = ...,
    return_indices: Literal[False] = ...,
) -> ArrayT: ...
@overload
def scatter_points(
    features: Input[ArrayT],
    indices: Array,
    size: int,
    *,
    reduce: str = ...,
    return_indices: Literal[True],
) -> Scattered[ArrayT]: ...
@overload
def scatter_points(
    features: Input[ArrayT], indices: Array, size: int, *, reduce: str = ..., return_indices: bool
) -> ArrayT | Scattered[ArrayT]: ...
@planned
def scatter_points(
    features: Input[ArrayT],
    indices: Array,
    size: int,
    *,
    reduce: str = "sum",
    return_indices: bool = False,
) -> ArrayT | Scattered[ArrayT]:
    """Reduce the features that share an index, such as those of each voxel's points.

    It is the inverse of `gather_points`. Sums repeat bit for bit, on a GPU too. The gradient
    reaches ``features``; that of an extreme goes to the lowest row that has it.

    Args:
        features: ``(N, C)`` or ``(B, N, C)``. Half types are summed in float32 or wider.
        indices: ``(N,)`` or ``(B, N)`` integers, as from `voxelize`. A row whose index is -1 or
            otherwise out of range is left out.
        size: The number of rows in the result.
        reduce: ``"sum"``, ``"mean"``, ``"max"`` or ``"min"``. All of them pass NaN on.
        return_indices: With ``"max"`` or ``"min"``, also give the row of each extreme.

    Returns:
        ``(size, C)`` or ``(B, size, C)`` in the type of ``features``, with zeros in a row that no
        index names. ``return_indices`` makes it a named tuple ``(reduced, indices)`` of two such
        arrays, with indices of -1 in those rows. Integers are exact: their sums have 64 bits, and
        their means are floats.

    Examples:
        >>> scatter_points([[1.0], [5.0], [3.0], [9.0]], [2, 0, 2, -1], 3, reduce="mean").tolist()
        [[5.0], [0.0], [2.0]]
    """
    call = Call()
    features = call.array("features", features, "NC")
    size = checks.integer("size", size)
    check_rows(call, "features", features, size)
    indices = call.integers("indices", indices, "N")
    call.same_rows("indices", indices, "features", features)
    check_reduction(reduce, return_indices)
    if reduce == "mean" or "float" in call.framework.dtype(features):
        features = call.exact(features)
        features = call.cast(features, call.promoted(features))
        results = call.run(scatter_rows, features, indices, size, reduce, keep=1 + return_indices)
    else:
        results = _scatter_integers(call, features, indices, size, reduce)
    return Scattered(results[0], call.cast(results[1], "int64")) if return_indices else results[0]


def _scatter_integers(
    call: Call, features: Array, indices: Array, size: int, reduce: str
) -> tuple[Array, Array]:
    """The reduced rows and the rows of the extremes. Kernels take int64, and JAX has int32."""
    given, signed = call.framework.dtype(features), call.cast(features, "int64")
    wide = call.framework.dtype(signed)
    if (given, wide, reduce) == ("uint32", "int32", "sum"):
        call.framework.refuse_if(signed < 0, "A sum of such uint32 needs `jax_enable_x64`.")
    if given != f"u{wide}":
        reduced, winners = call.run(scatter_rows, signed, indices, size, reduce, keep=2)
        return reduced if reduce == "sum" else call.cast(reduced, given), winners
    # The cast made the upper half negative. Sums wrap back, and flipping the sign keeps the order.
    sign = 0 if reduce == "sum" else -(2 ** (int(wide[-2:]) - 1))
    reduced, winners = call.run(scatter_rows, signed + sign, indices, size, reduce, keep=2)
    if sign:
        reduced = reduced + call.cast(winners >= 0, wide) * sign
    return call.cast(reduced, given), winners


def check_reduction(reduce: str, return_indices: bool) -> None:
    """Check the name of a reduction, and that it has indices if they are asked for."""
    checks.choice("reduce", reduce, ("sum", "mean", "max", "min"))
    if checks.flag("return_indices", return_indices) and reduce not in ("max", "min"):
        raise ValueError(f"`return_indices` needs `reduce` to be 'max' or 'min', got {reduce!r}.")


def check_rows(call: Call, name: str, rows: Array, size: int) -> None:
    batch, height = rows.shape[:2]
    if batch is None or height is None:
        call.later(check_rows, call, name, rows, size)
    elif checks.known(batch * height > _MOST) or checks.known(batch * size > _MOST):
        raise ValueError(
            f"`{name}` and `size` may each give {_MOST:,} rows in all, got shape "
            f"{call.shape(rows)} and {size:,}."
        )


@Operator
def scatter_rows(
    features: Array, indices: Array, size: int, reduce: str
) -> tuple[Result, Result, Result]:
    """The reduced rows; the row of each extreme, with no columns for a sum or mean; and counts.

    `features` are floats or, except for a mean, int64.
    """
    batch, _, channels = features.shape
    return (
        ((batch, size, channels), features.dtype),
        ((batch, size, channels if reduce in ("max", "min") else 0), "int32"),
        ((batch, size), "int32"),
    )


@Operator
def scatter_rows_backward(
    upstream: Array, indices: Array, winners: Int32, counts: Int32, reduce: str
) -> tuple[Result]:
    """The gradient of the features."""
    return (((indices.shape[0], indices.shape[1], upstream.shape[2]), upstream.dtype),)


@scatter_rows.differentiate
def _gradient(backward: Backward) -> Sequence[Array]:
    _, indices, _, reduce = backward.arguments
    _, winners, counts = backward.results
    return backward.run(
        scatter_rows_backward, backward.upstream[0], indices, winners, counts, reduce
    )


@scatter_rows_backward.differentiate
def _second_gradient(backward: Backward) -> Sequence[Array]:
    """The gradient is linear in `upstream`, so its own gradient is the same reduction again."""
    upstream, indices, winners, counts, reduce = backward.arguments
    rows = backward.upstream[0]
    if reduce in ("max", "min"):
        (won,) = backward.run(scatter_rows_backward, upstream**0, indices, winners, counts, reduce)
        rows, reduce = rows * won, "sum"
    return backward.run(scatter_rows, rows, indices, upstream.shape[1], reduce)[:1]
