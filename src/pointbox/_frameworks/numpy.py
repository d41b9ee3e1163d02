"""NumPy arrays, and whatever NumPy can make one of."""

import math
import sys
from collections.abc import Sequence
from functools import cache
from operator import getitem
from typing import Any

import numpy as np

from .._core.backend import BACKEND
from .._core.memory import check_fits
from .._core.operator import Array, Backend, Operator

NAME = "NumPy"
xp = np

_ALIGNMENT = 64


def adopt(value: Any) -> Array:
    array = value if type(value) is np.ndarray else unmasked(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def unmasked(value: Any) -> Array:
    """``np.asarray``, with NaN for masked numbers, which therefore become floats."""
    if not has_masked(value):
        return np.asarray(value)
    masked: Array = np.ma.array(value)
    if masked.dtype.kind not in "biuf":
        return masked.filled("")
    if masked.dtype.kind != "f":
        masked = masked.astype(np.promote_types(masked.dtype, np.float32))
    return masked.filled(np.nan)


def has_masked(value: Any) -> bool:
    """Whether an array, or one in a list, has a masked value."""
    masks = sys.modules.get("numpy.ma")
    parts = value if isinstance(value, (list, tuple)) else [value]
    return masks is not None and any(
        isinstance(part, masks.MaskedArray) and masks.is_masked(part) for part in parts
    )


def dtype(array: Array) -> str:
    return _name(array.dtype)


@cache
def _name(dtype: np.dtype[Any]) -> str:
    return str(dtype.name)  # NumPy takes microseconds to spell it


def device(array: Array) -> str:
    return "cpu"


def cast(array: Array, dtype: str) -> Array:
    return array.astype(dtype)


def upload(values: Array, like: Array) -> Array:
    return values


index = getitem  # as the defaults do, but a missing name takes a microsecond to look for


def head(array: Array, length: int) -> Array:
    return array[:length]


def backend_of(array: Array) -> Backend:
    return "cpu" if BACKEND.get() == "auto" else "portable"


def run(operator: Operator, *arguments: Any) -> Sequence[Array]:
    results, filled = [], False
    for shape, kind in operator.results(*arguments):
        kind = np.dtype(kind)
        check_fits(operator.name, shape, kind.itemsize)
        results.append(np.empty(shape, kind))
        filled = filled or 0 not in shape
    if filled:
        fill(operator, arguments, results)
    return results


def fill(operator: Operator, arguments: Sequence[Any], results: Sequence[Array]) -> None:
    """Run an operator's kernel into contiguous `results`, which must not all be empty."""
    if backend_of(arguments[0]) == "cpu":
        values = [*arguments, *results]
        if "ml_dtypes" in sys.modules:  # without it, NumPy has no bfloat16
            values = [*map(_for_numba, values)]
        operator.kernel("cpu")(*values)
    else:
        with np.errstate(all="ignore"):  # non-finite input is valid
            operator.kernel("portable")(*arguments, *results)


def empty_to_share(operator: Operator, shape: tuple[int, ...], kind: Any) -> Array:
    """Room for a result, aligned so that JAX and TensorFlow can take it over with no copy."""
    kind = np.dtype(kind)
    check_fits(operator.name, shape, kind.itemsize)
    memory = np.empty(math.prod(shape) * kind.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, kind, memory.data, -memory.ctypes.data % _ALIGNMENT)


def _for_numba(value: Any) -> Any:
    is_bfloat16 = type(value) is np.ndarray and value.itemsize == 2 and dtype(value) == "bfloat16"
    return value.view(np.uint16) if is_bfloat16 else value


def refuse_if(faults: Array, message: str) -> None:
    if faults.any():
        raise ValueError(message)


def length(count: Array, most: int | None, advice: str) -> Any:
    return count.item()
