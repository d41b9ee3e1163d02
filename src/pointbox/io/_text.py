"""Points in text: CSV, XYZ, ASC and PTS."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ._files import FormatError
from ._header import Layout, find_header, find_numbers, is_number, no_header, split
from ._records import XYZ, Cloud, columns_of
from ._table import Table, read_table, write_columns, write_rows

_COLOUR = ["red", "green", "blue"]
_PTS_FIELDS = {0: [], 1: ["intensity"], 3: _COLOUR, 4: ["intensity", *_COLOUR]}
_DISTINCT = 0.8  # of a column of IDs, since a point may be measured twice
_ENOUGH = 5  # rows to show that floats are not whole by chance
_FLOAT = re.compile(r".*[.,en].*|", re.I)  # as pandas writes one: never as a bare integer


def read(path: Path, pts: bool = False) -> Cloud:
    table = read_table(path, _find_layout)
    if not table.named and len(table.names) > len(XYZ):
        _refuse_identifiers(table)
    xyz, fields = table.numbers(XYZ), table.others(XYZ)
    if pts and table.counted and not table.named and len(fields) in _PTS_FIELDS:
        return Cloud(xyz, dict(zip(_PTS_FIELDS[len(fields)], fields.values(), strict=True)))
    return Cloud(xyz, fields, _headers={"text": table.named})


read_pts = partial(read, pts=True)


def _find_layout(top: Sequence[str]) -> Layout:
    if layout := find_header(top, XYZ):
        return layout
    if top and top[0].lower().lstrip().startswith("ncols"):
        raise FormatError("it is an Esri grid of heights, not a list of points.")
    if layout := find_numbers(top, XYZ):
        return _below_numbered_header(top, layout) or layout
    raise no_header(XYZ, " Without a header, start each line above the numbers with #.")


def _below_numbered_header(top: Sequence[str], layout: Layout) -> Layout | None:
    """pandas names an array's columns 0, 1, 2 and so on, after the column of its own index."""
    start, delimiter, names, _ = layout
    first, *rows = filter(None, (split(line, delimiter) for line in top[start:]))
    if top[start].startswith(" 0 1 2") and {*map(len, rows)} == {len(first) + 1}:
        first, names = ["", *first], [*names, ""]  # the index's empty name, before a space
    indexed = first[1:4] == ["0", "1", "2"] and not is_number(first[0])
    if indexed and (not first[0] or _are_floats(rows, 1)):
        return Layout(start + 1, delimiter, ["index", *names[:-1]], named=True)
    numbered = (cell == str(place) or not is_number(cell) for place, cell in enumerate(first))
    if first[:3] != ["0", "1", "2"] or not all(numbered) or not rows:
        return None
    if _are_floats(rows, 0):
        names[3:] = [n if is_number(c) else c for n, c in zip(names[3:], first[3:], strict=True)]
        return Layout(start + 1, delimiter, names, named=not all(map(is_number, first)))
    if delimiter == " ":
        return None
    raise FormatError(
        f"line {start + 1}, which starts 0, 1, 2, may be a point or the header that pandas writes. "
        f"Put a header that names x, y and z above it, or in its place."
    )


def _are_floats(rows: list[list[str]], place: int) -> bool:
    return all(_FLOAT.fullmatch(cell) for row in rows for cell in row[place : place + 3])


def _refuse_identifiers(table: Table) -> None:
    """Surveyors put a point's name first, and then either its easting or its northing."""
    first = table.values("x")
    if len(first) < 2 or (first.dtype.kind == "f" and (first != np.round(first)).any()):
        return
    cells, others = table.text("x"), [table.values(name) for name in table.names[1:4]]
    if any(column.dtype == object for column in others) or len(set(cells)) < _DISTINCT * len(cells):
        return
    if first.dtype == object:
        suspect = not any(is_number(cell) and not cell.isdecimal() for cell in cells)
    else:
        counts_up = len(first) > 2 and (np.diff(first) == 1).all()
        varied = all(len(np.unique(column)) > 1 for column in others[:2])
        fractional = all(column.dtype.kind == "f" for column in others[:2])
        whole = first.dtype.kind == "i"
        if not whole and varied and len(first) >= _ENOUGH:  # np.savetxt writes an ID as a float
            whole = all((column != column.round()).any() for column in others[:2])
        suspect = (counts_up and varied) or (whole and fractional)
    if suspect:
        raise FormatError(
            f"it has no header, and its first column ({', '.join(cells[:3]):.60}, ...) looks like "
            f"an ID, not x. Add a first line that names the columns, such as: id x y z."
        )


def write_csv(file: BinaryIO, cloud: Cloud) -> None:
    columns = columns_of(cloud)
    if cloud._headers.get("text", True) or not len(cloud):
        write_rows(file, [list(columns)])
    write_columns(file, columns)


def write_xyz(file: BinaryIO, cloud: Cloud) -> None:
    """The header is a comment, which readers of bare numbers pass over."""
    columns = columns_of(cloud)
    if cloud._headers.get("text", bool(cloud.fields)) or not len(cloud):
        write_rows(file, [["#", *columns]], " ")
    write_columns(file, columns, " ")


def write_pts(file: BinaryIO, cloud: Cloud) -> None:
    """A count and then the rows, if PTS has these fields and the input was no bare table."""
    if list(cloud.fields) not in _PTS_FIELDS.values() or cloud._headers.get("text") is False:
        return write_xyz(file, cloud)
    write_rows(file, [[len(cloud)]])
    return write_columns(file, columns_of(cloud), " ")
