"""What keeps the Triton kernels from running on a GPU. Each answer names the cause and its cure."""

import os
import sys
from importlib import import_module
from types import ModuleType

from ..._core import versions

_OLDEST_CARD = (7, 0)  # relaxed atomics do not compile below it
_TRITON = "triton-windows" if sys.platform == "win32" else "triton"

BUILD_TOOLS = "Install a C compiler and Python's headers (`apt install gcc python3-dev`)."


def in_triton() -> str | None:
    """Triton is missing or too old. Finding out does not start CUDA."""
    try:
        triton = _import_triton()
    except ImportError as error:
        return f"Triton does not load: {error}. Install it (`pip install {_TRITON}`)."
    if message := versions.shortfall("triton", triton.__version__):
        return f"{message} Upgrade to PyTorch 2.8 or newer, which comes with such a Triton."
    return None


def _import_triton() -> ModuleType:
    """TensorFlow 2.20 and 2.21 export their LLVM. The process dies if Triton's binds to it."""
    flags = sys.getdlopenflags() if sys.platform == "linux" else None
    tensorflow = getattr(sys.modules.get("tensorflow"), "__version__", "")
    if flags is None or not tensorflow.startswith(("2.20.", "2.21.")):
        return import_module("triton")
    sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
    try:
        return import_module("triton")
    finally:
        sys.setdlopenflags(flags)


def in_card(capability: tuple[int, ...]) -> str | None:
    """The GPU is too old."""
    if capability < _OLDEST_CARD:
        return (
            f"Triton needs a card of sm_70 (V100, T4, GTX 16) or newer, and this is "
            f"sm_{capability[0]}{capability[1]}. Use another card, or the CPU."
        )
    return None


def in_driver() -> str | None:
    """Triton cannot build or load its C helpers. This starts CUDA."""
    try:
        from triton.runtime import driver

        driver.active.get_current_target()
    except Exception as error:
        return f"Triton does not work: {error!r}. {BUILD_TOOLS}"
    return None
