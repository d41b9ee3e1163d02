"""Turns a caller's thresholds for each label into a table by the labels' numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._core import checks
from ..._core.dispatch import framework_of, numpy
from ..._core.operator import Array

Thresholds: TypeAlias = float | Sequence[float] | NDArray[Any] | Mapping[Any, float]

_MOST_LABELS = 4096


def is_several(threshold: Any) -> bool:
    """Whether it is meant as one for each label."""
    if type(threshold) is float:
        return False
    return isinstance(threshold, (list, tuple, Mapping)) or (
        isinstance(threshold, np.ndarray) and threshold.ndim == 1
    )


def by_label(
    name: str, given: Any, labels: Array | None, most: float, harmless: float
) -> tuple[float, ...]:
    """The table, with `harmless` in its gaps. Names are numbered as `Call.labels` numbers them."""
    if labels is None:
        raise TypeError(f"`{name}` must be a number. One for each label needs `labels`.")
    pairs = given.items() if isinstance(given, Mapping) else enumerate(given)
    table = {label: checks.number(name, value, 0, most) for label, value in pairs}
    if framework_of(labels) is numpy:
        array = np.asarray(labels)
        text = array.dtype.kind in "OSTU"
        used = np.unique(array.astype(str) if text else array).tolist()
        if missing := [label for label in used if label not in table]:
            raise ValueError(
                f"`{name}` has no value for the label {missing[0]!r}, only for {[*table]!r:.200}."
            )
        if text or not used:
            return tuple([table[label] for label in used])
    for label in table:
        if not isinstance(label, (int, np.integer)) or not 0 <= label < _MOST_LABELS:
            raise ValueError(
                f"`labels` holds integers, so `{name}` must be by labels from 0 to "
                f"{_MOST_LABELS - 1:,}, got {label!r}."
            )
    return tuple([table.get(label, harmless) for label in range(max([-1, *table]) + 1)])
