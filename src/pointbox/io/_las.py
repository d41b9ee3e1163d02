"""LAS and LAZ, through laspy."""

import copy
import io
import multiprocessing
import os
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._core.operator import Array
from ._colour import COLOUR, find_colour, with_colour_up_to
from ._crs import add_to_las, crs_of
from ._files import FormatError, check_claim, library, parsing
from ._records import Cloud, fits, narrowed, plain_names, value_names

_CHUNK = 1_000_000  # points to read at once, so that a false count is never allocated
# Bytes: up to the end of the header's count of records, and of a record's own header.
_START, _RECORD, _EXTENDED_RECORD = 104, 54, 60
_HEADER_1_4 = 375
_MAX_EXTRAS = 341  # the dimensions that one record can describe
_SCALES = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
_STEPS = 2**31 - 1
_WITH_COLOUR = {0: 2, 1: 3, 4: 5, 6: 7, 9: 10}  # point formats
_UNCHUNKED = b"\1\0"  # starts the record of LASzip 1.2 and earlier, which wrote no table of chunks
_IMPORTED_BY = os.getpid()


def read(path: Path) -> Cloud:
    laspy, size = library("laspy"), path.stat().st_size
    with path.open("rb") as stored, parsing("LAS"):
        _check_start(stored, size)
        file = _with_ascii_names(stored, size)
        reader = laspy.open(file, read_evlrs=False, laz_backend=_laz_backend())
        header = reader.header
        if header.are_points_compressed:
            library("lazrs")
        _check_rest(file, header, size)
        file.seek(header.offset_to_point_data)
        chunks = [points.array for points in reader.chunk_iterator(_CHUNK)]
        reader.read_evlrs()
        array = np.concatenate([np.empty(0, header.point_format.dtype()), *chunks])
    points = laspy.ScaleAwarePointRecord(array, header.point_format, header.scales, header.offsets)
    fields: dict[str, Array] = {}
    for name in list(header.point_format.dimension_names)[3:]:
        values = np.array(points[name])
        columns = values.T if values.ndim == 2 else [values]
        fields |= dict(zip(_column_names(header, name), columns, strict=True))
    return Cloud(np.stack([points.x, points.y, points.z], 1), fields, _headers={"las": header})


def _laz_backend() -> Any:
    """Several threads only in a main process. A fork inherits lazrs' pool without its threads."""
    backends = library("laspy").LazBackend
    is_main = os.getpid() == _IMPORTED_BY and not multiprocessing.parent_process()
    return [backends.LazrsParallel, backends.Lazrs] if is_main else [backends.Lazrs]


def _check_start(file: BinaryIO, size: int) -> None:
    """laspy reads zeros where a header is cut off."""
    start = file.read(_START)
    if start.startswith(b"LASF"):
        header_end, points_at, records = struct.unpack_from("<HII", start, _START - 10)
        check_claim(records, records * _RECORD, size)
        if max(header_end, points_at) > size:
            raise FormatError("it is cut off within its header.")
    file.seek(0)


def _with_ascii_names(file: BinaryIO, size: int) -> BinaryIO:
    """The file, or a copy in which the records' user IDs are ASCII, as laspy needs them."""
    start = file.read(_HEADER_1_4).ljust(_HEADER_1_4, b"\0")
    header_end, _, count = struct.unpack_from("<HII", start, _START - 10)
    lists = [(header_end, count, _RECORD, 2)]
    if start[24:26] >= b"\1\4":
        first, count = struct.unpack_from("<QI", start, 235)
        lists += [(first, count, _EXTENDED_RECORD, 8)]
    names = {}
    for at, count, length, digits in lists if start.startswith(b"LASF") else ():
        while count and at + length <= size:
            file.seek(at)
            record = file.read(length)
            if not (name := record[2:18]).isascii():
                names[at + 2] = bytes(letter if letter < 128 else ord("?") for letter in name)
            at, count = at + length + int.from_bytes(record[20 : 20 + digits], "little"), count - 1
    file.seek(0)
    if not names:
        return file
    content = bytearray(file.read())
    for at, name in names.items():
        content[at : at + len(name)] = name
    return io.BytesIO(content)


def _check_rest(file: BinaryIO, header: Any, size: int) -> None:
    """Refuse a file that ends within its points, or within the records after them."""
    count, end = header.point_count, header.offset_to_point_data
    if not header.are_points_compressed:
        check_claim(count, end + count * header.point_format.size, size)
    elif count and not _is_unchunked(
        header
    ):  # they start with the place of the table that follows them
        file.seek(end)
        check_claim(count, struct.unpack("<q", file.read(8))[0] + 8, size)
    end = header.start_of_first_evlr
    for _ in range(header.number_of_evlrs):
        file.seek(min(end + 20, size))
        end += _EXTENDED_RECORD + int.from_bytes(file.read(8), "little")
        if end > size or header.start_of_first_evlr < header.offset_to_point_data:
            raise FormatError("it is cut off within the extended records after its points.")


def _is_unchunked(header: Any) -> bool:
    return any(record.record_data[:2] == _UNCHUNKED for record in header.vlrs.get("LasZipVlr"))


def _column_names(header: Any, name: str) -> list[str]:
    return value_names(name, header.point_format.dimension_by_name(name).num_elements)


def write(file: BinaryIO, cloud: Cloud, compress: bool = False) -> None:
    laspy = library("laspy")
    if compress:
        library("lazrs")
    xyz = cloud.xyz.astype(np.float64)
    if not np.isfinite(xyz).all():
        raise FormatError("LAS cannot hold a point that is not finite.")
    if "las" in cloud._headers:
        header = copy.deepcopy(cloud._headers["las"])
        if header.point_format.id not in _formats_of(header.version):
            newer = laspy.point.dims.preferred_file_version_for_point_format(header.point_format.id)
            header.version = laspy.header.Version.from_str(newer)
        for records in filter(None, (header.vlrs, header.evlrs)):  # an index of the old order
            records[:] = [record for record in records if record.user_id != "copc"]
        if (abs(xyz - header.offsets) / header.scales > _STEPS).any():
            header.offsets = _middle(xyz)
        if find_colour(cloud) and not {*COLOUR} & {*header.point_format.dimension_names}:
            header = _with_colour(header)
    else:
        header = laspy.LasHeader(version="1.4", point_format=7 if find_colour(cloud) else 6)
        header.global_encoding.wkt = True
        if crs := crs_of(cloud):
            add_to_las(header, crs)
        header.offsets = _middle(xyz)
        reach = abs(xyz - header.offsets).max(initial=0)
        header.scales = np.full(3, next((s for s in _SCALES if reach / s < _STEPS), _SCALES[-1]))
    if "red" in header.point_format.standard_dimension_names:
        cloud = with_colour_up_to(cloud, 65535)
    values = _place_fields(header, dict(cloud.fields))
    points = laspy.ScaleAwarePointRecord.zeros(len(cloud), header=header)
    try:
        for name, column in {"x": xyz[:, 0], "y": xyz[:, 1], "z": xyz[:, 2], **values}.items():
            if len(column):
                _assign(points, name, column)
    except OverflowError:
        raise FormatError(f"the values of {name!r} span more than LAS can hold.") from None
    options = {"do_compress": compress, "laz_backend": _laz_backend(), "encoding_errors": "ignore"}
    with laspy.LasWriter(file, header, closefd=False, **options) as writer:
        writer.write_points(points)
        if header.evlrs:
            writer.write_evlrs(header.evlrs)


def _with_colour(header: Any) -> Any:
    """A header whose point format also has a colour."""
    laspy = library("laspy")
    empty = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(0, header=header))
    return laspy.convert(empty, point_format_id=_WITH_COLOUR[header.point_format.id]).header


def _formats_of(version: Any) -> Any:
    """The point formats that laspy writes in a version. It writes none in LAS 1.0."""
    return library("laspy").point.dims.VERSION_TO_POINT_FMT.get(str(version), ())


def _assign(points: Any, name: str, column: Array) -> None:
    """Set a dimension. laspy would hold each of several scaled values to the others' ranges."""
    view = points[name]
    if name in ("x", "y", "z") or not hasattr(view, "scale"):
        points[name] = column
        return
    stored = (column - view.offset) / view.scale
    if view.array.dtype.kind != "f":
        stored = np.round(stored)
        if not fits(stored, view.array.dtype):
            raise OverflowError
    view.array[...] = stored


def write_compressed(file: BinaryIO, cloud: Cloud) -> None:
    write(file, cloud, compress=True)


def _middle(xyz: Array) -> Array:
    return np.round((xyz.min(0) + xyz.max(0)) / 2) if len(xyz) else np.zeros(3)


def _place_fields(header: Any, fields: dict[str, Array]) -> dict[str, Array]:
    """The fields by LAS dimension. One that no dimension holds exactly gets an extra dimension."""
    values = {}
    for dimension in list(header.point_format.dimensions)[3:]:
        names = _column_names(header, dimension.name)
        if all(name in fields and _holds(dimension, fields[name]) for name in names):
            columns = [fields.pop(name) for name in names]
            column = columns[0] if len(names) == 1 else np.stack(columns, axis=1)
            values[dimension.name] = column.astype(_type(dimension))
    taken = {*header.point_format.dimension_names, *header.point_format.dtype().names}
    extras = plain_names({f"{n}_extra" if n in taken else n: a for n, a in fields.items()}, 32)
    extras = narrowed(extras, "f4 f8 i1 u1 i2 u2 i4 u4 i8 u8", "LAS")
    count = len(extras) + len(list(header.point_format.extra_dimensions))
    if count > _MAX_EXTRAS:
        raise FormatError(
            f"LAS holds at most {_MAX_EXTRAS} fields beside its own, and the cloud has {count:,}. "
            f"Drop some, or choose another format, such as PLY."
        )
    if extras:
        parameters = library("laspy").ExtraBytesParams
        header.add_extra_dims([parameters(name, column.dtype) for name, column in extras.items()])
    return values | extras


def _type(dimension: Any) -> Any:
    if dimension.scales is not None or dimension.offsets is not None:
        return np.float64
    return np.uint8 if dimension.dtype is None else dimension.dtype.base  # None: a few bits


def _holds(dimension: Any, column: Array) -> bool:
    if not fits(column, _type(dimension)):
        return False
    return dimension.dtype is not None or bool((column <= dimension.max).all())
