"""Points in bare arrays: KITTI and nuScenes .bin, and NumPy's .npy."""

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._core.operator import Array
from ._files import FormatError, parsing
from ._records import Cloud, cloud_of, columns_of, fits, join_records, split_records

_NAMES = {4: ["intensity"], 5: ["intensity", "ring"]}
_COARSEST = 1e-3  # metres by which float32 may move a point
_WIDEST = 64  # an array with more columns than this and than rows is taken to be transposed


def cloud_of_matrix(matrix: Array) -> Cloud:
    """A cloud from an array whose first three columns are x, y and z."""
    if matrix.ndim != 2 or matrix.shape[1] < 3 or matrix.shape[1] > max(_WIDEST, len(matrix)):
        raise FormatError(
            f"the points must have shape (N, 3) or a few more columns, got {matrix.shape}."
        )
    width = matrix.shape[1]
    names = _NAMES.get(width) or [f"column{i + 1}" for i in range(3, width)]
    return Cloud(matrix[:, :3], dict(zip(names, matrix.T[3:], strict=True)))


def read_bin(path: Path, columns: int) -> Cloud:
    data = np.fromfile(path, np.uint8)
    if len(data) % (4 * columns):
        raise FormatError(
            f"its {len(data):,} bytes are not a whole number of points of {columns} float32 "
            f"values. It is cut off, or needs another --columns (`columns=` in Python)."
        )
    return cloud_of_matrix(data.view("<f4").reshape(-1, columns))


def write_bin(file: BinaryIO, cloud: Cloud, columns: int) -> None:
    """Columns that the cloud lacks are zero."""
    width = 3 + len(cloud.fields)
    if width > columns:
        raise FormatError(
            f"the points have {width} columns, and this name stands for {columns}. "
            f"Pass --columns {width} (`columns=` in Python), or choose another format."
        )
    matrix = np.zeros((len(cloud), columns), "<f4")
    for index, (name, column) in enumerate(columns_of(cloud).items()):
        if column.dtype != np.float32 and not fits(column, np.float32):
            with np.errstate(all="ignore"):
                if (
                    column.dtype.kind != "f"
                    or (abs(column.astype("f4") - column) > _COARSEST).any()
                ):
                    raise FormatError(
                        f"a .bin file is float32, which cannot hold the values of {name!r} to "
                        f"within {_COARSEST}. Choose another format."
                    )
        matrix[:, index] = column
    file.write(matrix.tobytes())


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


def read_npy(path: Path) -> Cloud:
    content = load_npy(path)
    return cloud_of(content, npy="named") if isinstance(content, dict) else cloud_of_matrix(content)


def write_npy(file: BinaryIO, cloud: Cloud) -> None:
    save_npy(file, columns_of(cloud), plain="npy" not in cloud._headers)
