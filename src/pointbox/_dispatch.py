"""Picks the adapter for an array. A framework is imported only by whoever made the array."""

import sys
from typing import Any

import numpy as np

from ._frameworks import Framework, numpy


def framework_of(value: Any) -> Framework:
    """The adapter for a value. Whatever no other framework claims goes through NumPy."""
    if type(value) is not np.ndarray and _is(value, "torch", "Tensor"):
        from ._frameworks import torch

        return torch
    return numpy


def _is(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
