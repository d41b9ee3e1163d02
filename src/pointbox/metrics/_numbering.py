"""Numbers the distinct values of a column, such as the class names of millions of boxes."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from .._core.operator import Array

_FEW = 32  # words, which a kernel compares one by one


class _Places(dict[Any, int]):
    def __missing__(self, value: Any) -> int:
        return self.setdefault(value, len(self))


def numbered(parts: Iterable[Array], count: int) -> tuple[list[Any], Array]:
    """The values that occur in arrays of `count` elements in all, and each element's place."""
    arrays = [*map(np.asarray, parts)]
    are_words = all(array.dtype.kind == "U" and array.dtype.isnative for array in arrays)
    if count and are_words and (found := _few_words(arrays, count)):
        return found
    places, values = _Places(), chain.from_iterable(array.tolist() for array in arrays)
    numbers = np.fromiter(map(places.__getitem__, values), np.int64, count)
    return [v.decode(errors="replace") if isinstance(v, bytes) else v for v in places], numbers


def _few_words(arrays: list[Array], count: int) -> tuple[list[str], Array] | None:
    """It makes no Python string for each element, which would take a third of scoring's time."""
    from ._cpu import number_words  # Numba is slow to import

    width = max(array.itemsize for array in arrays) // 4 + 1
    known, places = np.zeros((_FEW, width), np.uint32), np.empty(count, np.int64)
    distinct = start = 0
    for array in arrays:
        letters = np.ascontiguousarray(array).view(np.uint32).reshape(len(array), -1)
        if (distinct := number_words(letters, known, distinct, places[start:])) < 0:
            return None
        start += len(array)
    return known[:distinct].view(f"U{width}").ravel().tolist(), places
