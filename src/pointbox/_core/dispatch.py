"""Picks the adapter for an array. A framework is imported only by whoever made the array."""

import sys
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

from .._frameworks import numpy as numpy
from .framework import Framework

_Function = TypeVar("_Function", bound=Callable[..., Any])


def planned(function: _Function) -> _Function:
    """A decorator for a public function, whose calls on CUDA tensors may then reuse a plan.

    What it launches must follow from its arrays' types, shapes and strides and from its options.
    """

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        on_gpu = arguments and getattr(arguments[0], "is_cuda", False) and "torch" in sys.modules
        if not on_gpu or sys.modules["torch"].compiler.is_dynamo_compiling():
            return function(*arguments, **options)
        return _replayer()(function, arguments, options)

    # torch.compile keeps what it compiled, and counts its recompiles, by code object.
    call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
    return cast(_Function, call)


@cache
def _replayer() -> Callable[[Callable[..., Any], Sequence[Any], dict[str, Any]], Any]:
    from .._frameworks.torch.replay.calls import call

    return call


def framework_of(value: Any) -> Framework:
    """The adapter for a value. Whatever no other framework claims goes through NumPy."""
    if type(value) is np.ndarray:
        return numpy
    if _is(value, "torch", "Tensor"):
        import pointbox._frameworks.torch.adapter as torch  # a microsecond quicker than `from`

        return torch
    if isinstance(value, (list, tuple, int)):  # spares torch.compile a look into other frameworks
        return numpy
    if _is(value, "jax", "Array"):
        from .._frameworks import jax

        return jax
    if _is(value, "cupy", "ndarray"):
        from .._frameworks import cupy

        return cupy
    if "tensorflow" in sys.modules and sys.modules["tensorflow"].is_tensor(value):
        from .._frameworks import tensorflow

        return tensorflow
    return numpy


def _is(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))
