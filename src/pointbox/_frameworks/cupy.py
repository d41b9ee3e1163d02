"""CuPy arrays. Kernels work on their memory, in CuPy's current stream."""

from collections.abc import Sequence
from typing import Any

import cupy

from .._core.operator import Array, Backend, Operator
from . import numpy
from .torch import bridge

NAME = "CuPy"
xp = cupy
dtype = numpy.dtype
refuse_if = numpy.refuse_if


def adopt(value: Array) -> Array:
    return value


def device(array: Array) -> str:
    return f"GPU {array.device.id}"


def cast(array: Array, dtype: str) -> Array:
    with array.device:
        return array.astype(dtype)


def upload(values: Array, like: Array) -> Array:
    with like.device:
        return cupy.asarray(values)


def backend_of(array: Array) -> Backend:
    return bridge.backend_of()


def run(operator: Operator, *arguments: Any) -> Sequence[Array]:
    with arguments[0].device as gpu:
        results = [cupy.empty(shape, kind) for shape, kind in operator.results(*arguments)]
        if any(result.size for result in results):
            with bridge.stream(cupy.cuda.get_current_stream().ptr, gpu.id):
                bridge.fill(operator, [*map(_tensor, arguments)], [*map(_tensor, results)])
    return results


def _tensor(value: Any) -> Any:
    if not isinstance(value, cupy.ndarray):
        return value
    if min(value.strides) < 0:  # a tensor cannot run backwards
        value = value.copy()
    return bridge.borrow(value, dtype(value), value.device.id, stream=-1)


def length(count: Array, most: int | None, advice: str) -> Any:
    return count.item()
