"""LAS and LAZ, through laspy."""

import copy
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._core.operator import Array
from ._files import FormatError, check_claim, library, parsing
from ._records import Cloud, fits, narrowed, plain_names

_CHUNK = 1_000_000  # points to read at once, so that a false count is never allocated
_RECORD_COUNT_AT, _RECORD_HEADER_BYTES = 100, 54
_SCALES = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
_STEPS = 2**31 - 1


def read(path: Path) -> Cloud:
    laspy, size = library("laspy"), path.stat().st_size
    with path.open("rb") as file, parsing("LAS"):
        start = file.read(_RECORD_COUNT_AT + 4)
        if start.startswith(b"LASF"):
            (records,) = struct.unpack_from("<I", start, _RECORD_COUNT_AT)
            check_claim(records, records * _RECORD_HEADER_BYTES, size)
        file.seek(0)
        reader = laspy.open(file, read_evlrs=False)
        header, count = reader.header, reader.header.point_count
        check_claim(header.number_of_evlrs, header.number_of_evlrs * _RECORD_HEADER_BYTES, size)
        if header.are_points_compressed:
            library("lazrs")
        else:
            check_claim(count, header.offset_to_point_data + count * header.point_format.size, size)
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


def _column_names(header: Any, name: str) -> list[str]:
    count = header.point_format.dimension_by_name(name).num_elements
    return [name] if count == 1 else [f"{name}__{i:04d}" for i in range(count)]


def write(file: BinaryIO, cloud: Cloud, compress: bool = False) -> None:
    laspy = library("laspy")
    if compress:
        library("lazrs")
    xyz = cloud.xyz.astype(np.float64)
    if not np.isfinite(xyz).all():
        raise FormatError("LAS cannot hold a point that is not finite.")
    if "las" in cloud._headers:
        header = copy.deepcopy(cloud._headers["las"])
        for records in filter(None, (header.vlrs, header.evlrs)):  # an index of the old order
            records[:] = [record for record in records if record.user_id != "copc"]
        if (abs(xyz - header.offsets) / header.scales > _STEPS).any():
            header.offsets = _middle(xyz)
    else:
        colour = {"red", "green", "blue"} <= cloud.fields.keys()
        header = laspy.LasHeader(version="1.4", point_format=7 if colour else 6)
        header.offsets = _middle(xyz)
        reach = abs(xyz - header.offsets).max(initial=0)
        header.scales = np.full(3, next((s for s in _SCALES if reach / s < _STEPS), _SCALES[-1]))
    values = _place_fields(header, dict(cloud.fields))
    data = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(cloud), header=header))
    try:
        for name, column in {"x": xyz[:, 0], "y": xyz[:, 1], "z": xyz[:, 2], **values}.items():
            if len(column):
                data[name] = column
    except OverflowError:
        raise FormatError(f"the values of {name!r} span more than LAS can hold.") from None
    data.write(file, do_compress=compress)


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
