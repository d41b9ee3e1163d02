"""Half types in CPU kernels. Numba has none, so bfloat16 goes as uint16 and float16 as int16."""

from typing import Any

import numpy as np
from numba import extending
from numba.core import types

from ..._core.operator import Array
from .jit import Strided, kernel


def as_bits(array: Array) -> Array:
    """An array of any float type as kernels take it."""
    return array.view(np.int16) if array.dtype == np.float16 else array


def widened(array: Array) -> Array:
    """An array of any float type in float32, or as it is if it has float64."""
    if array.dtype == np.uint16:
        return np.left_shift(array, 16, dtype=np.uint32).view(np.float32)
    return array.astype(np.float32) if array.dtype == np.float16 else array


def packed(array: Array) -> Array:
    """A `widened` array as a kernel's plain parameter: contiguous, aligned and writable."""
    return np.require(widened(array), requirements=["C", "A", "W"])


def narrow_into(result: Array, values: Array) -> None:
    """Fill a contiguous array of any float type with as many values, unless it is they."""
    if result is not values:
        _narrow_all(values.reshape(-1), as_bits(result).reshape(-1))


@kernel
def _narrow_all(values: Strided, result: Array) -> None:
    for at in range(len(result)):
        result[at] = narrow(values[at], result)


def widen(element: Any) -> Any:
    """In a kernel: the value of an element of such an array."""
    raise NotImplementedError("Only kernels can call this.")


def narrow(value: Any, like: Array) -> Any:
    """In a kernel: the element for such an array that is nearest to a value."""
    raise NotImplementedError("Only kernels can call this.")


def _from_bfloat16(element: Any) -> Any:
    return np.uint32(element << 16).view(np.float32)


def _from_float16(element: Any) -> Any:
    size = element & 0x7FFF
    if size < 0x400:  # subnormal
        value = np.float32(size) * np.float32(2.0**-24)
    else:
        bias = 0x70000000 if size >= 0x7C00 else 0x38000000
        value = np.uint32((size << 13) + bias).view(np.float32)
    return -value if element < 0 else value


def _to_bfloat16(value: Any, like: Array) -> Any:
    bits = np.int64(np.float32(value).view(np.uint32))
    return np.uint16((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 if value == value else 0x7FC0)


def _to_float16(value: Any, like: Array) -> Any:
    bits = np.int64(np.float32(value).view(np.uint32))
    size: Any = bits & 0x7FFFFFFF
    if size < 0x38800000:  # subnormal: adding a half rounds it at the right bit
        size = np.float32(abs(np.float32(value)) + np.float32(0.5)).view(np.int32) - 0x3F000000
    else:
        size = min((size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00)
    return np.int16(size | (bits >> 16 & 0x8000) if value == value else 0x7E00)


@extending.overload(widen, jit_options={"forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _choose_widen(element: Any) -> Any:
    halves = {types.uint16: _from_bfloat16, types.int16: _from_float16}
    return halves.get(element, lambda element: element)


@extending.overload(narrow, jit_options={"forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _choose_narrow(value: Any, like: Any) -> Any:
    halves = {types.uint16: _to_bfloat16, types.int16: _to_float16}
    return halves.get(like.dtype, lambda value, like: value)
