"""NumPy arrays, and whatever NumPy can make one of."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .._core.backend import BACKEND
from .._core.memory import check_fits
from .._core.operator import Array, Flavour, Operator

NAME = "NumPy"
xp = np


def adopt(value: Any) -> Array:
    array = np.asarray(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def dtype(array: Array) -> str:
    return _name(array.dtype)


@cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy takes microseconds to spell it


def device(array: Array) -> str:
    return "cpu"


def cast(array: Array, dtype: str) -> Array:
    return array.astype(dtype)


def upload(values: Array, like: Array) -> Array:
    return values


def flavour(array: Array) -> Flavour:
    return "cpu" if BACKEND.get() == "auto" else "portable"


def run(operator: Operator, *arguments: Any) -> Sequence[Array]:
    results = []
    for shape, kind in operator.results(*arguments):
        check_fits(operator.name, shape, np.dtype(kind).itemsize)
        results.append(np.empty(shape, kind))
    if any(result.size for result in results):
        if flavour(arguments[0]) == "cpu":
            operator.kernel("cpu")(*map(_for_numba, (*arguments, *results)))
        else:
            with np.errstate(all="ignore"):  # non-finite input is valid
                operator.kernel("portable")(*arguments, *results)
    return results


def _for_numba(value: Any) -> Any:
    is_bfloat16 = type(value) is np.ndarray and dtype(value) == "bfloat16"
    return value.view(np.uint16) if is_bfloat16 else value


def trim(array: Array, count: Array, advice: str) -> Array:
    return array[:count]
