"""The array functions that translations use. Portable code takes this module as its `xp`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from .._core.operator import Array
from ._graph import Value, add_node, alike, elementwise, emit, vector
from ._graph import asarray as asarray

nan, inf, finfo = math.nan, math.inf, np.finfo
int32, int64, float32, float64 = np.int32, np.int64, np.float32, np.float64

cos, sin, sqrt, floor, exp = map(elementwise, ("Cos", "Sin", "Sqrt", "Floor", "Exp"))
minimum, maximum, isnan = elementwise("Min"), elementwise("Max"), elementwise("IsNaN", bool)


def isfinite(values: Array) -> Array:
    return abs(values) < inf


def clip(values: Array, least: Array, most: Array) -> Array:
    """`least` wins if the bounds cross."""
    return maximum(minimum(values, most), least)


def where(condition: Array, chosen: Array, other: Array) -> Array:
    arrays = condition, *alike(chosen, other)
    return emit("Where", arrays, arrays[1].dtype, max(each.ndim for each in arrays))


def astype(values: Array, dtype: Any) -> Array:
    if values.dtype == dtype:
        return values
    return emit("Cast", [values], dtype, values.ndim, to=ir.DataType.from_numpy(np.dtype(dtype)))


def arange(size: Array) -> Array:
    return emit("Range", [0, size, 1], int64, 1)


def broadcast_to(values: Array, shape: Sequence[Any]) -> Array:
    return emit("Expand", [values, vector(shape)], values.dtype, len(shape))


def full(shape: Sequence[Any], value: Array, dtype: Any = int64) -> Array:
    return broadcast_to(asarray(value, dtype), shape)


def zeros_like(values: Array) -> Array:
    return full(values.shape, 0, values.dtype)


def reshape(values: Array, shape: Sequence[Any]) -> Array:
    return emit("Reshape", [values, vector(shape)], values.dtype, len(shape), allowzero=1)


def ravel(values: Array) -> Array:
    return values if values.ndim == 1 else emit("Reshape", [values, [-1]], values.dtype, 1)


def permute_dims(values: Array, axes: Sequence[int]) -> Array:
    return emit("Transpose", [values], values.dtype, values.ndim, perm=[*axes])


def concat(arrays: Sequence[Array], axis: int = 0) -> Array:
    arrays = alike(*arrays)
    return emit("Concat", arrays, arrays[0].dtype, arrays[0].ndim, axis=axis)


def stack(arrays: Sequence[Array]) -> Array:
    """Along a new last axis."""
    return concat([each[..., None] for each in arrays], -1)


def take_along_axis(values: Array, indices: Array, axis: int) -> Array:
    return emit("GatherElements", [values, indices], values.dtype, values.ndim, axis=axis)


def _reduce(op: str, values: Array, axis: int) -> Array:
    inputs = [values, [axis % values.ndim]]
    return emit(op, inputs, values.dtype, values.ndim - 1, keepdims=0)


def sum(values: Array, axis: int = 0) -> Array:
    return _reduce("ReduceSum", values, axis)


def any(flags: Array, axis: int = 0) -> Array:
    return sum(astype(flags, int32), axis) > 0


def all(flags: Array, axis: int = 0) -> Array:
    return ~any(~flags, axis)


def highest(values: Array) -> Array:
    return _reduce("ReduceMax", values, 0)


def argmax(values: Array) -> Array:
    """The first of equal values along the first axis."""
    return emit("ArgMax", [values], int64, values.ndim - 1, axis=0, keepdims=0)


def cumulative_sum(values: Array, exclusive: bool = False) -> Array:
    """Along the first axis. An `exclusive` sum leaves each element's own value out."""
    return emit("CumSum", [values, 0], values.dtype, values.ndim, exclusive=int(exclusive))


def nonzero(flags: Array) -> list[Array]:
    """For one axis or two. ONNX Runtime is quicker with one."""
    found = emit("NonZero", [ravel(flags)], int64, 2)[0]
    if flags.ndim == 1:
        return [found]
    width = maximum(flags.shape[1], 1)
    return [found // width, found % width]


def smallest(values: Array, k: Array) -> tuple[Array, Array]:
    """The `k` smallest of each row, and their indices. ONNX puts the lower of two ties first."""
    least, indices = add_node("TopK", [values.value, vector([k]).value], 2, largest=0)
    return Value(least, values.dtype, values.ndim), Value(indices, int64, values.ndim)


def argsort(values: Array, stable: bool = True) -> Array:
    return smallest(values, values.shape[0])[1]


def put(base: Array, rows: Array, values: Array, reduction: str = "none") -> Array:
    """`base` with `values` at `rows`. Repeated rows need an "add", "min" or "max"."""
    values = asarray(values, base.dtype)
    if base.ndim > 1 and reduction == "none":
        return emit("ScatterND", [base, rows[:, None], values], base.dtype, base.ndim)
    if base.ndim > 1:  # ScatterND's threads would race for a repeated row
        rows = broadcast_to(rows[:, None], values.shape)
    elif values.ndim == 0:
        values = broadcast_to(values, rows.shape)
    inputs = [base, rows, values]
    return emit("ScatterElements", inputs, base.dtype, base.ndim, reduction=reduction)


def unless(fault: Array, message: str, values: Array) -> Array:
    """`values`, or a failed run if there is a `fault`. ONNX can only name the node that fails."""
    checked = values[None][astype(fault, int64)]
    checked.value.producer().name += f": {message}"
    return checked
