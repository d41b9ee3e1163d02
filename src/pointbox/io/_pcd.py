"""The Point Cloud Library's PCD: a few lines of header, and then records as NumPy holds them."""

import codecs
import re
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .._core.operator import Array
from ._files import FormatError, check_claim, library, parsing
from ._layout import Field, columns_from, record_type, records_from_text, text_lines
from ._records import Cloud, cloud_of, columns_of, join_records, narrowed, plain_names, value_names

_LZF_RATIO = 88  # the most that LZF can shrink data by
_MAX_VALUES = 65536  # a point
_ORIGIN = "0 0 0 1 0 0 0"


class _Header(NamedTuple):
    fields: list[Field]
    points: int
    viewpoint: str
    encoding: str


def read(path: Path) -> Cloud:
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    end = re.search(rb"(?:^|[\r\n])[ \t]*DATA[ \t][^\r\n]*\r?\n?", content)
    if not end:
        raise FormatError("it is cut off or not a PCD file: its header has no DATA line.")
    with parsing("PCD"):
        header = _parse_header(content[: end.end()].decode(errors="replace"))
        columns = _READERS[header.encoding](header, content[end.end() :])
    return cloud_of(columns, pcd=header.viewpoint)


def _parse_header(text: str) -> _Header:
    """Any version. Early ones leave out lines, and say COLUMNS for FIELDS."""
    lines = {key.upper(): words for key, *words in filter(None, map(str.split, text.splitlines()))}
    names = lines.get("FIELDS") or lines.get("COLUMNS", [])
    usual = {"SIZE": "4", "TYPE": "F", "COUNT": "1"}
    traits = [lines.get(key, [value] * len(names)) for key, value in usual.items()]
    if any(len(words) != len(names) for words in traits):
        raise FormatError("its FIELDS, SIZE, TYPE and COUNT lines differ in length.")
    fields = [
        Field("" if name == "_" or name[0] == "#" else name, np.dtype(f"<{kind.lower()}{size}"), n)
        for name, size, kind, n in zip(names, *traits[:2], map(int, traits[2]), strict=True)
    ]
    if sum(field.values for field in fields) > _MAX_VALUES:
        raise FormatError(f"its header claims more than {_MAX_VALUES:,} values a point.")
    if "POINTS" in lines:
        points = int(lines["POINTS"][0])
    else:
        points = int(lines["WIDTH"][0]) * int(lines.get("HEIGHT", "1")[0])
    encoding = lines["DATA"][0].lower()
    if encoding not in _READERS or points < 0 or any(f.dtype.kind not in "fiu" for f in fields):
        raise FormatError("its header has a DATA, POINTS or TYPE that PCD does not allow.")
    return _Header(fields, points, " ".join(lines.get("VIEWPOINT", [_ORIGIN])), encoding)


def _stored(fields: list[Field], fits: Callable[[list[Field]], bool]) -> list[Field]:
    """The fields as the data has them. Writers drop padding, and give one value a count of 0."""
    unpadded = [field for field in fields if field.name]
    counted = [field._replace(values=field.values or int(bool(field.name))) for field in fields]
    return next(filter(fits, (fields, unpadded, counted)), fields)


def _read_text(header: _Header, body: bytes) -> dict[str, Array]:
    rows = list(text_lines(body))
    check_claim(header.points, header.points, len(rows))
    if len(rows) > header.points:
        raise FormatError(f"its header claims {header.points:,} points, but it has {len(rows):,}.")
    width = len(rows[0].split()) if rows else 0
    fields = _stored(header.fields, lambda fields: sum(f.values for f in fields) == width)
    return columns_from(fields, records_from_text(rows, fields))


def _read_binary(header: _Header, body: bytes) -> dict[str, Array]:
    count = header.points

    def size(fields: list[Field]) -> int:
        return count * record_type(fields).itemsize

    fields = _stored(header.fields, lambda fields: size(fields) == len(body))
    if size(fields) < len(body):  # PCL leaves zeros after the points
        used = len(body.rstrip(b"\0"))
        fields = _stored(header.fields, lambda fields: used <= size(fields) <= len(body))
    check_claim(count, size(fields), len(body))
    return columns_from(fields, np.frombuffer(body, record_type(fields), count))


def _read_compressed(header: _Header, body: bytes) -> dict[str, Array]:
    """One field after another, where the other encodings have one point after another."""
    count, fields, data = header.points, header.fields, b""
    if count:
        packed, unpacked = struct.unpack_from("<II", body)
        fields = _stored(fields, lambda f: count * record_type(f).itemsize == unpacked)
        check_claim(count, 8 + packed, len(body))
        check_claim(count, unpacked, _LZF_RATIO * packed)
        data = library("lzf").decompress(body[8 : 8 + packed], unpacked) or b""
        check_claim(count, count * record_type(fields).itemsize, len(data))
    arrays, at = {}, 0
    for place, field in enumerate(fields):
        values = np.frombuffer(data, field.dtype, count * field.values, at)
        arrays[f"f{place}"], at = values.reshape(count, field.values), at + values.nbytes
    return columns_from(fields, arrays)


_READERS = {"ascii": _read_text, "binary": _read_binary, "binary_compressed": _read_compressed}


def write(file: BinaryIO, cloud: Cloud) -> None:
    columns = narrowed(plain_names(columns_of(cloud)), "f4 f8 i1 u1 i2 u2 i4 u4 i8 u8", "PCD")
    fields = _joined(columns)
    lines: dict[str, list[Any]] = {
        "VERSION": [0.7],
        "FIELDS": [field.name for field in fields],
        "SIZE": [field.dtype.itemsize for field in fields],
        "TYPE": [field.dtype.kind.upper() for field in fields],
        "COUNT": [field.values for field in fields],
        "WIDTH": [len(cloud)],
        "HEIGHT": [1],
        "VIEWPOINT": [cloud._headers.get("pcd", _ORIGIN)],
        "POINTS": [len(cloud)],
        "DATA": ["binary"],
    }
    file.writelines(f"{key} {' '.join(map(str, words))}\n".encode() for key, words in lines.items())
    file.write(join_records(columns).tobytes())


def _joined(columns: Mapping[str, Array]) -> list[Field]:
    """The columns as fields. A run of name__0000, name__0001 and so on in one type is one."""
    names, fields, at = list(columns), [], 0
    while at < len(names):
        stem, dtype, values = names[at].removesuffix("__0000"), columns[names[at]].dtype, 1
        if stem not in columns and stem.strip("_"):
            for name, wanted in zip(
                names[at + 1 :], value_names(stem, len(names))[1:], strict=False
            ):
                if name != wanted or columns[name].dtype != dtype:
                    break
                values += 1
        fields.append(Field(stem if values > 1 else names[at], dtype, values))
        at += values
    return fields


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
