"""The annotations of public functions: an array in gives that type of array out.

    def f(points: Input[ArrayT], boxes: Array) -> ArrayT: ...
    def g(points: Input[ArrayT]) -> Pair[ArrayT]: ...

    class Pair(NamedTuple, Generic[ArrayT]):
        first: ArrayT

The first array decides, as it decides the framework. Take `NamedTuple` from here: Python 3.10's
cannot be generic. Export each named tuple from `pointbox`.
"""

from collections.abc import Sequence
from typing import Any, Generic, TypeAlias

from numpy.typing import NDArray
from typing_extensions import NamedTuple, TypeVar

__all__ = ["ArrayT", "Generic", "Input", "NamedTuple"]

ArrayT = TypeVar("ArrayT", default=NDArray[Any])

Input: TypeAlias = ArrayT | NDArray[Any] | Sequence[Any]
"""Lists and NumPy arrays leave `ArrayT` at its default, so no result takes their element type."""
