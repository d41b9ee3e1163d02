"""Lets ``torch.load`` read the toolboxes' checkpoints while it still refuses to run their code.

From PyTorch 2.6 it loads only what is on a list. Both toolboxes save NumPy numbers, and mmengine
saves the history of its log and parts of the config too.
"""

from types import ModuleType
from typing import Any

import numpy as np
import torch

_STATISTICS = ("current", "max", "mean", "min")


def allow_openpcdet(module: ModuleType) -> None:
    """Its schedules leave NumPy numbers in the optimiser's state."""
    _allow(*_numpy_numbers())


def allow_mmengine(module: ModuleType) -> None:
    from mmengine.config import ConfigDict
    from mmengine.logging import HistoryBuffer

    def statistic(owner: object, name: str) -> Any:
        """Pickle finds methods with `getattr`, through which a file could reach any function."""
        if owner is not HistoryBuffer or name not in _STATISTICS:
            raise ValueError(f"The checkpoint asks for `{name}` of {owner!r}, which is not safe.")
        return getattr(owner, name)

    arrays = _numpy_names(np.empty(0).__reduce__()[0])
    _allow(*_numpy_numbers(), np.ndarray, *arrays)
    _allow(ConfigDict, HistoryBuffer, (statistic, "builtins.getattr"))


def _numpy_numbers() -> list[Any]:
    types = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    return [np.dtype, *types, *_numpy_names(np.float64().__reduce__()[0])]


def _numpy_names(function: Any) -> list[tuple[Any, str]]:
    """A function that unpickles, as NumPy 1 and NumPy 2 name it."""
    return [(function, f"numpy.{c}.multiarray.{function.__name__}") for c in ("core", "_core")]


def _allow(*entries: Any) -> None:
    if torch.__version__ >= "2.6":
        torch.serialization.add_safe_globals(list(entries))
