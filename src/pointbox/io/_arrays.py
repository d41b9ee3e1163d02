"""Points in arrays, and NumPy's .npy."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._core.operator import Array
from ._files import FormatError, parsing
from ._names import XYZ, check_width, unnamed
from ._records import Cloud, cloud_of, columns_of, fits, join_records, split_records

_NAMES = {4: ["intensity"], 5: ["intensity", "ring"]}
_WIDEST = 64  # an array with more columns than this and than rows is taken to be transposed


def named_columns(matrix: Array, names: Sequence[str]) -> dict[str, Array]:
    if matrix.ndim != 2:
        raise FormatError(f"the array must have shape (N, {len(names)}), got {matrix.shape}.")
    check_width(names, matrix.shape[1])
    return dict(zip(names, matrix.T, strict=True))


def cloud_of_matrix(matrix: Array, names: Sequence[str] | None = None) -> Cloud:
    """A cloud from an array whose columns have these names, or start with x, y and z."""
    if names:
        return cloud_of(named_columns(matrix, names), npy="named")
    if matrix.ndim != 2 or matrix.shape[1] < 3 or matrix.shape[1] > max(_WIDEST, len(matrix)):
        raise FormatError(
            f"the points must have shape (N, 3) or a few more columns, got {matrix.shape}."
        )
    width = matrix.shape[1]
    further = _NAMES.get(width) or unnamed(XYZ, width)[3:]
    return Cloud(matrix[:, :3], dict(zip(further, matrix.T[3:], strict=True)))


def load_npy(path: Path) -> Array | dict[str, Array]:
    """A plain array, or a structured one's columns. Mapping it checks its header's claim."""
    with parsing("NumPy .npy"):
        array = np.lib.format.open_memmap(path, "r")
    if array.dtype.names:
        return split_records(array.reshape(-1))
    return np.array(array, array.dtype.newbyteorder("="))


def save_npy(file: BinaryIO, columns: Mapping[str, Array], plain: bool) -> None:
    """A plain array if that is wanted and one type holds all columns, or else a structured one."""
    if plain and all(column.dtype.kind in "biuf" for column in columns.values()):
        matrix = np.stack(list(columns.values()), axis=1)
        if all(c.dtype == matrix.dtype or fits(c, matrix.dtype) for c in columns.values()):
            return np.save(file, matrix)
    return np.save(file, join_records(columns))


def read_npy(path: Path, names: Sequence[str] | None = None) -> Cloud:
    content = load_npy(path)
    if isinstance(content, dict):
        return cloud_of(content, npy="named")
    return cloud_of_matrix(content, names)


def write_npy(file: BinaryIO, cloud: Cloud) -> None:
    save_npy(file, columns_of(cloud), plain="npy" not in cloud._headers)
