"""Points in text: CSV, XYZ, ASC, PTS and their kin."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ._colour import COLOUR, with_colour_up_to
from ._files import FormatError
from ._header import Layout, find_header, find_named, find_numbers, is_number, no_header, split
from ._identifiers import refuse_identifiers
from ._names import XYZ
from ._records import Cloud, columns_of
from ._table import read_table, write_columns, write_rows

IMPLIED = {"xyzrgb": COLOUR, "xyzn": ("nx", "ny", "nz"), "xyzi": ("intensity",)}
"""The endings that name the columns after z."""
_PTS_FIELDS = {0: [], 1: ["intensity"], 3: [*COLOUR], 4: ["intensity", *COLOUR]}
_FLOAT = re.compile(r".*[.,en].*|", re.I)  # as pandas writes one: never as a bare integer


def read(path: Path, pts: bool = False) -> Cloud:
    table = read_table(path, _find_layout)
    further = len(table.names) - len(XYZ)
    if pts and table.counted and not table.named and further in _PTS_FIELDS:
        fields = zip(_PTS_FIELDS[further], table.others(XYZ).values(), strict=True)
        return Cloud(table.numbers(XYZ), dict(fields))
    if further and not table.named:
        refuse_identifiers(table)
    return Cloud(table.numbers(XYZ), table.others(XYZ), _headers={"text": table.named})


read_pts = partial(read, pts=True)


def read_named(path: Path, names: list[str]) -> Cloud:
    table = read_table(path, partial(find_named, names=names, required=XYZ))
    return Cloud(table.numbers(XYZ), table.others(XYZ), _headers={"text": True})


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


def write_csv(file: BinaryIO, cloud: Cloud, delimiter: str = ",") -> None:
    columns = columns_of(cloud)
    if cloud._headers.get("text", True) or not len(cloud):
        write_rows(file, [list(columns)], delimiter)
    write_columns(file, columns, delimiter)


write_tsv = partial(write_csv, delimiter="\t")


def write_implied(file: BinaryIO, cloud: Cloud, fields: Sequence[str]) -> None:
    """Bare rows, as Open3D reads them. Its colours are from 0 to 1."""
    columns = columns_of(with_colour_up_to(cloud, 1) if fields == COLOUR else cloud)
    names = [*XYZ, *fields]
    if columns.keys() != {*names}:
        raise FormatError(
            f"this name stands for the columns {', '.join(names)}, and the points have "
            f"{', '.join(columns):.200}. Choose another format."
        )
    if not len(cloud):
        write_rows(file, [["#", *names]], " ")
    write_columns(file, {name: columns[name] for name in names}, " ")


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
