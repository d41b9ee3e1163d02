"""Checks of scalar arguments. Each returns the value as a plain Python one."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


def integer(name: str, value: Any, least: int = 0) -> int:
    """A whole number of at least `least`. A tracer's symbolic size passes through."""
    if type(value) is not int and type(value).__name__ != "SymInt":
        if isinstance(value, bool) or not isinstance(value, int | np.integer):
            untraced(f"`{name}`")  # sizes are tensors there
            raise TypeError(f"`{name}` must be an integer, got {_describe(value)}.")
        value = int(value)
    if value < least:
        raise ValueError(f"`{name}` must be at least {least}, got {value}.")
    return value  # type: ignore[no-any-return]


def number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """A real number from `least` to `most`."""
    if type(value) is not float:
        if isinstance(value, bool) or not isinstance(value, (int, float, np.integer, np.floating)):
            raise TypeError(f"`{name}` must be a number, got {_describe(value)}.")
        value = float(value)
    if not least <= value <= most:
        raise ValueError(f"`{name}` must be a number from {least:g} to {most:g}, got {value}.")
    return value  # type: ignore[no-any-return]


def finite(name: str, value: Any) -> float:
    """A real number that is not infinite."""
    real = number(name, value)
    if abs(real) == math.inf:
        raise ValueError(f"`{name}` must be finite, got {real}.")
    return real


def untraced(what: str) -> None:
    """Refuse ``torch.jit.trace``, which keeps the example's value of what is read on the host."""
    if "torch" in sys.modules and sys.modules["torch"].jit.is_tracing():
        raise RuntimeError(
            f"pointbox cannot be traced here: {what} is read from a tensor, and `torch.jit.trace` "
            f"would keep the example's. Use `torch.export` or `torch.compile`."
        )


def on_host(what: str, array: Any) -> Any:
    """An array's values as Python's."""
    if not isinstance(array, (np.ndarray, np.generic)):
        untraced(what)
    return array.tolist()


def several(name: str, value: Any, count: int, repeat: bool = False) -> Sequence[Any]:
    """The `count` values of a sequence or an array. With `repeat`, one value serves for all."""
    plain = isinstance(value, (tuple, list, int, float))
    values = value if plain or not hasattr(value, "tolist") else on_host(f"`{name}`", value)
    if not isinstance(values, (tuple, list)):
        if repeat:
            return (values,) * count
        raise TypeError(f"`{name}` must be {count} numbers, got {_describe(value)}.")
    if len(values) != count:
        wanted = f"1 number or {count}" if repeat else f"{count} numbers"
        raise ValueError(f"`{name}` must be {wanted}, got {len(values)}.")
    return values


def numbers(name: str, value: Any, count: int, repeat: bool = False) -> tuple[float, ...]:
    """As `several`, for real numbers."""
    given = several(name, value, count, repeat)
    return tuple([each if type(each) is float else number(name, each) for each in given])


def flag(name: str, value: Any) -> bool:
    """True or False."""
    if type(value) is not bool and not isinstance(value, np.bool_):
        raise TypeError(f"`{name}` must be True or False, got {_describe(value)}.")
    return bool(value)


def choice(name: str, value: Any, choices: Sequence[str]) -> str:
    """One of some names."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def known(condition: Any) -> bool:
    """Whether a comparison of sizes is plainly true. ``bool`` would bind a symbolic size to it."""
    return condition is True


def _describe(value: Any) -> str:
    kind = type(value).__name__
    if hasattr(value, "shape") and not np.isscalar(value):
        return f"{kind} of shape {tuple(value.shape)}"
    return f"{kind} {value!r:.40}"
