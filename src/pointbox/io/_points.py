"""Reads and writes point clouds, in the format that a file's name ends in."""

import os
from collections.abc import Callable, Sequence, Sized
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from .._core import checks
from .._core.operator import Array
from .._frameworks.numpy import unmasked
from . import _arrays, _bin, _e57, _feather, _las, _pcd, _ply, _text
from ._files import FormatError, format_of, naming, size_of
from ._names import XYZ, given_names
from ._records import Cloud
from ._replacing import replacing

Columns: TypeAlias = int | Sequence[str] | None
"""How many columns a .bin file has, or the names of a file's columns."""

_Reader = Callable[[Path], Cloud]
_Writer = Callable[[BinaryIO, Cloud], None]
_BIN_COLUMNS = {"bin": 4, "pcd.bin": 5}
_CODECS: dict[str, tuple[_Reader, _Writer]] = {
    "npy": (_arrays.read_npy, _arrays.write_npy),
    "ply": (_ply.read, _ply.write),
    "ply.gz": (_ply.read_gzip, _ply.write_gzip),
    "pcd": (_pcd.read, _pcd.write),
    "las": (_las.read, _las.write),
    "laz": (_las.read, _las.write_compressed),
    "e57": (_e57.read, _e57.write),
    "feather": (_feather.read, _feather.write),
}
_TEXT_CODECS: dict[str, tuple[_Reader, _Writer]] = {
    "csv": (_text.read, _text.write_csv),
    "tsv": (_text.read, _text.write_tsv),
    "xyz": (_text.read, _text.write_xyz),
    "asc": (_text.read, _text.write_xyz),
    "pts": (_text.read_pts, _text.write_pts),
    "txt": (_text.read, _text.write_xyz),
    **{
        ending: (
            partial(_text.read_named, names=[*XYZ, *fields]),
            partial(_text.write_implied, fields=fields),
        )
        for ending, fields in _text.IMPLIED.items()
    },
}
_CODECS |= _TEXT_CODECS
FORMATS = (*_BIN_COLUMNS, *_CODECS)


def read_points(path: str | os.PathLike[str], *, columns: Columns = None) -> Cloud:
    """Read a point cloud.

    Args:
        path: Ends in .bin, .pcd.bin, .npy, .ply, .ply.gz, .pcd, .las, .laz, .e57, .feather, .csv,
            .tsv, .xyz, .xyzrgb, .xyzn, .xyzi, .asc, .pts or .txt.
        columns: The float32 values a point of a .bin file: by default 4, or 5 for .pcd.bin.
            Without it, a file whose values plainly have another width is refused. Or the names
            of all columns, in their order, for a .bin, a plain .npy or a table. A file that
            names its own x, y and z ignores it.

    Returns:
        The points in the file's order, less those with a coordinate that is not finite.

    Raises:
        ValueError: The file is empty, cut off or damaged. The message names it and the cause.
    """
    return finite_points(decode_points(Path(path), columns))


def decode_points(path: Path, columns: Columns) -> Cloud:
    """All of a file's points, finite or not."""
    with naming(path):
        size = size_of(path)
        read, _ = _codec(path.name, columns)
        if size == 0 and not path.name.lower().endswith(".bin"):  # which has no header
            raise FormatError("it is empty.")
        return read(path)


def finite_points(cloud: Cloud) -> Cloud:
    x, y, z = map(np.isfinite, cloud.xyz.T)
    finite = x & y & z
    return cloud if finite.all() else cloud[finite]


def write_points(
    path: str | os.PathLike[str], cloud: Cloud | Array, *, columns: Columns = None
) -> None:
    """Write a point cloud. The file appears, or is replaced, only once it is whole.

    Args:
        path: Ends in one of the formats of `read_points`.
        cloud: A `Cloud`, or an array whose first three columns are x, y and z.
        columns: As for `read_points`. Names are those of an array's columns, and give a .bin
            file its order. Columns of a .bin file that the cloud lacks are zero.

    Raises:
        ValueError: The format cannot hold the cloud's precision or one of its fields.
    """
    path = Path(path)
    with naming(path), replacing(path) as file:
        encode_points(file, path.name, cloud, columns)


def encode_points(file: BinaryIO, name: str, cloud: Cloud | Array, columns: Columns) -> None:
    """`write_points` into an open file."""
    _, write = _codec(name, columns)
    if not isinstance(cloud, Cloud):
        cloud = _arrays.cloud_of_matrix(unmasked(cloud), _names(columns))
    if "pcd" in cloud._headers and write is not _pcd.write:
        cloud = _pcd.unpack_colour(cloud)
    write(file, cloud[:])  # which checks again what the caller may have changed


def _names(columns: Columns) -> list[str] | None:
    return given_names(columns, XYZ) if isinstance(columns, Sized) else None


def _codec(name: str, columns: Columns) -> tuple[_Reader, _Writer]:
    ending, names = format_of(name, FORMATS), _names(columns)
    if ending in _CODECS:
        read, write = _CODECS[ending]
        if names and (ending == "npy" or ending in _TEXT_CODECS):
            read = partial(_arrays.read_npy if ending == "npy" else _text.read_named, names=names)
        return read, write
    width = _BIN_COLUMNS[ending]
    if columns is not None:
        width = len(names) if names else checks.integer("columns", columns, 3)
    read = partial(_bin.read, columns=width, assumed=columns is None, names=names)
    return read, partial(_bin.write, columns=width, names=names)
