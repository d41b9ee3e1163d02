"""The Point Cloud Library's PCD, through pypcd4."""

import codecs
import io
import re
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._core.operator import Array
from ._files import FormatError, check_claim, library, parsing
from ._records import Cloud, cloud_of, columns_of, narrowed, plain_names, split_records

_LZF_RATIO = 88  # the most that LZF can shrink data by
_MAX_VALUES = 65536  # a point


def read(path: Path) -> Cloud:
    pypcd4 = library("pypcd4")
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    end = re.search(rb"^[ \t]*DATA[ \t].*\n?", content, re.MULTILINE)
    if not end:
        raise FormatError("it is cut off or not a PCD file: its header has no DATA line.")
    with parsing("PCD"):
        lines = content[: end.end()].decode(errors="replace").splitlines()
        header = pypcd4.MetaData.parse_header([line.strip() for line in lines])
        body = _checked_body(header, content[end.end() :])
        stream = io.BytesIO(header.compose_header().encode() + body)
        columns = split_records(pypcd4.PointCloud.from_fileobj(stream).pc_data.reshape(-1))
    if header.data.value.endswith("compressed"):
        _regroup(header, columns)
    named = {
        name: column for name, column in columns.items() if not name.startswith("#")
    }  # padding
    return cloud_of(named, pcd=header.viewpoint)


def _checked_body(header: Any, body: bytes) -> bytes:
    """What follows the header. pypcd4 believes the header, and takes only single spaces in text."""
    if sum(header.count) > _MAX_VALUES:
        raise FormatError(f"its header claims more than {_MAX_VALUES:,} values a point.")
    count, size = header.points, header.points * header.build_dtype().itemsize
    if header.data.value == "ascii":
        rows = [b" ".join(row) for line in body.splitlines() if (row := line.split())]
        check_claim(count, count, len(rows))
        if len(rows) > count:
            raise FormatError(f"its header claims {count:,} points, but it has {len(rows):,}.")
        return b"\n".join(rows)
    if header.data.value == "binary":
        check_claim(count, size, len(body))
    elif count:
        packed, unpacked = struct.unpack_from("<II", body)
        check_claim(count, 8 + packed, len(body))
        check_claim(count, max(size, unpacked), min(unpacked, _LZF_RATIO * packed))
    return body


def _regroup(header: Any, columns: dict[str, Array]) -> None:
    """Compressed, a field of several values lies point by point. pypcd4 reads it value by value."""
    for field, count in zip(header.fields, header.count, strict=True):
        if count > 1 and field != "_" and not field.startswith("#"):
            names = [f"{field}__{i:04d}" for i in range(count)]
            values = np.concatenate([columns[name] for name in names]).reshape(-1, count)
            columns.update(zip(names, values.T, strict=True))


def write(file: BinaryIO, cloud: Cloud) -> None:
    pypcd4 = library("pypcd4")
    columns = narrowed(plain_names(columns_of(cloud)), "f4 f8 i1 u1 i2 u2 i4 u4 i8 u8", "PCD")
    arrays = list(columns.values())
    result = pypcd4.PointCloud.from_points(arrays, list(columns), [a.dtype for a in arrays])
    result.metadata.viewpoint = cloud._headers.get("pcd", result.metadata.viewpoint)
    result.save(file, pypcd4.Encoding.BINARY)


def unpack_colour(cloud: Cloud) -> Cloud:
    """A PCD file's packed ``rgb`` or ``rgba`` as the separate channels that other formats have."""
    fields = {}
    for name, column in cloud.fields.items():
        if name in ("rgb", "rgba") and column.itemsize == 4 and "red" not in cloud.fields:
            shifts = {"red": 16, "green": 8, "blue": 0, "alpha": 24}
            for channel in list(shifts)[: len(name)]:
                fields[channel] = (column.view(np.uint32) >> shifts[channel]).astype(np.uint8)
        else:
            fields[name] = column
    return Cloud(cloud.xyz, fields)
