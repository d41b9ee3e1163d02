"""Reads and writes point clouds, in the format that a file's name ends in."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._core import checks
from .._core.operator import Array
from .._frameworks.numpy import unmasked
from . import _arrays, _bin, _e57, _feather, _las, _pcd, _ply, _text
from ._files import FormatError, format_of, naming, replacing, size_of
from ._records import Cloud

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
    "csv": (_text.read, _text.write_csv),
    "xyz": (_text.read, _text.write_xyz),
    "asc": (_text.read, _text.write_xyz),
    "pts": (_text.read_pts, _text.write_pts),
    "txt": (_text.read, _text.write_xyz),
}
FORMATS = (*_BIN_COLUMNS, *_CODECS)


def read_points(path: str | os.PathLike[str], *, columns: int | None = None) -> Cloud:
    """Read a point cloud.

    Args:
        path: Ends in .bin, .pcd.bin, .npy, .ply, .ply.gz, .pcd, .las, .laz, .e57, .feather, .csv,
            .xyz, .asc, .pts or .txt.
        columns: The float32 values a point of a .bin file: by default 4, or 5 for .pcd.bin.
            Without it, a file whose values plainly have another width is refused. Other formats
            ignore it.

    Returns:
        The points in the file's order, less those with a coordinate that is not finite.

    Raises:
        ValueError: The file is empty, cut off or damaged. The message names it and the cause.
    """
    return finite_points(decode_points(Path(path), columns))


def decode_points(path: Path, columns: int | None) -> Cloud:
    """All of a file's points, finite or not."""
    with naming(path):
        size = size_of(path)
        read, _ = _codec(path.name, columns)
        if size == 0:
            raise FormatError("it is empty.")
        return read(path)


def finite_points(cloud: Cloud) -> Cloud:
    x, y, z = map(np.isfinite, cloud.xyz.T)
    finite = x & y & z
    return cloud if finite.all() else cloud[finite]


def write_points(
    path: str | os.PathLike[str], cloud: Cloud | Array, *, columns: int | None = None
) -> None:
    """Write a point cloud. The file appears, or is replaced, only once it is whole.

    Args:
        path: Ends in one of the formats of `read_points`.
        cloud: A `Cloud`, or an array whose first three columns are x, y and z.
        columns: As for `read_points`. Columns of a .bin file that the cloud lacks are zero.

    Raises:
        ValueError: The format cannot hold the cloud's precision or one of its fields.
    """
    path = Path(path)
    with naming(path), replacing(path) as file:
        encode_points(file, path.name, cloud, columns)


def encode_points(file: BinaryIO, name: str, cloud: Cloud | Array, columns: int | None) -> None:
    """`write_points` into an open file."""
    _, write = _codec(name, columns)
    if not isinstance(cloud, Cloud):
        cloud = _arrays.cloud_of_matrix(unmasked(cloud))
    if "pcd" in cloud._headers and write is not _pcd.write:
        cloud = _pcd.unpack_colour(cloud)
    write(file, cloud[:])  # which checks again what the caller may have changed


def _codec(name: str, columns: int | None) -> tuple[_Reader, _Writer]:
    ending = format_of(name, FORMATS)
    if ending in _CODECS:
        return _CODECS[ending]
    width = _BIN_COLUMNS[ending] if columns is None else checks.integer("columns", columns, 3)
    return partial(_bin.read, columns=width, assumed=columns is None), partial(
        _bin.write, columns=width
    )
