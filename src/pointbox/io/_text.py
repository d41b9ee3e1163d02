"""Points in CSV or XYZ text."""

from pathlib import Path
from typing import BinaryIO

from ._records import XYZ, Cloud, columns_of
from ._table import Table, write_columns, write_rows


def read(path: Path) -> Cloud:
    table = Table(path, XYZ, bare=True)
    return Cloud(table.numbers(XYZ), table.others(XYZ), _headers={"text": table.has_header})


def write_csv(file: BinaryIO, cloud: Cloud) -> None:
    columns = columns_of(cloud)
    if cloud._headers.get("text", True):
        write_rows(file, [list(columns)])
    write_columns(file, columns)


def write_xyz(file: BinaryIO, cloud: Cloud) -> None:
    """The header is a comment, which readers of bare numbers pass over."""
    columns = columns_of(cloud)
    if cloud._headers.get("text", bool(cloud.fields)):
        write_rows(file, [["#", *columns]], " ")
    write_columns(file, columns, " ")
