"""Arrow's Feather, as Argoverse 2 stores its sweeps, through pyarrow."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._core.operator import Array
from ._files import FormatError, library, parsing
from ._records import Cloud, cloud_of, columns_of

_EXACT = 2**53  # float64 holds the integers up to here


def read(path: Path) -> Cloud:
    arrow = library("pyarrow")
    with path.open("rb") as file, parsing("Feather"):
        table = arrow.ipc.open_file(file).read_all()
        columns = dict(zip(table.column_names, map(_values, table.columns), strict=True))
    return cloud_of(columns)


def _values(column: Any) -> Array:
    """Integers with gaps become floats or, if that would round them, text."""
    values = np.array(column)
    if column.null_count and "int" in str(column.type) and (abs(values) >= _EXACT).any():
        return np.array(["" if cell is None else str(cell) for cell in column.to_pylist()], object)
    return values


def write(file: BinaryIO, cloud: Cloud) -> None:
    arrow = library("pyarrow")
    try:
        table = arrow.table({n: np.ascontiguousarray(a) for n, a in columns_of(cloud).items()})
    except arrow.ArrowException as error:
        raise FormatError(f"Feather cannot hold one of the fields ({error!s:.100}).") from None
    with arrow.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
