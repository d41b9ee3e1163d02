"""Notices a table with no header whose first column is not x, but an ID or a time."""

import numpy as np

from .._core.operator import Array
from ._files import FormatError
from ._header import is_number
from ._names import ASK_FOR_NAMES
from ._table import Table

_DISTINCT = 0.8  # of a column of IDs, since a point may be measured twice
_ENOUGH = 5  # rows to show that a pattern is not there by chance
_EPOCH = 1e8  # no map coordinate in metres is as large, and a clock's seconds are
_FAR_SMALLER = 100
_LOOKED_AT = 8  # columns


def refuse_identifiers(table: Table) -> None:
    """Surveyors put a point's name first, and then either its easting or its northing."""
    first = table.values("x")
    if first.dtype.kind == "f" and not _is_whole(first) and not (first > _EPOCH).all():
        return
    others = [table.values(name) for name in table.names[1:_LOOKED_AT]]
    if not len(first) or any(column.dtype == object for column in others[:3]):
        return
    cells = table.text("x")
    if first.dtype == object:
        suspect = len(cells) > 1 and not any(is_number(c) and not c.isdecimal() for c in cells)
    else:
        numbers = [column for column in others if column.dtype != object]
        suspect = _is_time(first, numbers) or (_is_whole(first) and _is_id(first, numbers))
    if suspect:
        raise FormatError(
            f"it has no header, and its first column ({', '.join(cells[:3]):.60}, ...) looks like "
            f"an ID or a time, not x. {ASK_FOR_NAMES}, or in a first line such as: id x y z."
        )


def _is_time(first: Array, others: list[Array]) -> bool:
    return bool((first > _EPOCH).all()) and all((abs(c) < _EPOCH / 10).all() for c in others[:3])


def _is_id(first: Array, others: list[Array]) -> bool:
    """Whether whole numbers differ from the columns after them, as x would not."""
    rows, distinct = len(first), len(np.unique(first))
    enough, steps = rows >= _ENOUGH, np.diff(first)
    varied = [len(np.unique(column)) > 1 for column in others]
    fractional = [not _is_whole(column) for column in others]
    # np.savetxt spells whole numbers as floats, so there only their values tell.
    spelt_apart = first.dtype.kind == "i" and all(c.dtype.kind == "f" for c in others[:2])
    if spelt_apart and distinct >= _DISTINCT * rows and all(varied[:2]):
        return True
    if spelt_apart and all(fractional[:3]) and abs(np.stack(others[:3])).max() > 1:
        return True
    if not all(varied[:2]):  # a row of a grid
        return False
    if rows > 2 and (steps == 1).all():
        return True
    if not enough:
        return False
    if all(fractional[:2]) or (steps > 0).all() or distinct == rows == np.ptp(first) + 1:
        return True
    # As in `row column x y z`. Three values of at most 1 are a normal or a colour.
    for at in range(len(others) - 2):
        if all(fractional[at : at + 3]) and np.nanmax(abs(np.stack(others[at : at + 3]))) > 1:
            return True
    # Among whole numbers, such as millimetres: a cloud sorted by x is sorted by y next.
    if (steps >= 0).all() and distinct > 1 and (np.diff(others[0])[steps == 0] < 0).any():
        return all(len(np.unique(column)) > 2 * distinct for column in others[:3])
    return all(_FAR_SMALLER * abs(first).max() < abs(column).max() for column in others[:3])


def _is_whole(column: Array) -> bool:
    return not (abs(column - np.round(column)) > 0).any()
