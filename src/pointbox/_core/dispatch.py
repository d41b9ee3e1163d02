"""Picks the adapter for an array. A framework is imported only by whoever made the array."""

import sys
from typing import Any

import numpy as np

from .._frameworks import numpy as numpy
from .framework import Framework


def framework_of(value: Any) -> Framework:
    """The adapter for a value. Whatever no other framework claims goes through NumPy."""
    if type(value) is np.ndarray:
        return numpy
    if _is(value, "torch", "Tensor"):
        import pointbox._frameworks.torch as torch  # a microsecond quicker than `from`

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
