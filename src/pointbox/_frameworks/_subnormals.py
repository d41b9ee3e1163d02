"""Keeps subnormal floats in kernels that run on XLA's or TensorFlow's threads.

Those threads flush them to zero. A kernel would then break ties differently than in an eager call,
and the threads that it starts would inherit the setting.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_C = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)
_Environment = ctypes.c_uint64 * 16  # more than any platform's fenv_t

_ORDINARY = _Environment()
_C.fegetenv(_ORDINARY)


@contextmanager
def subnormals() -> Iterator[None]:
    """Gives this thread the floating-point settings of the one that imported the module."""
    before = _Environment()
    _C.fegetenv(before)
    _C.fesetenv(_ORDINARY)
    try:
        yield
    finally:
        _C.fesetenv(before)
