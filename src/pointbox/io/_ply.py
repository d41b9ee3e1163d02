"""The vertices of a PLY file. Other elements, such as a mesh's faces, are only measured."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .._core.operator import Array
from ._files import FormatError, check_claim, parsing
from ._layout import Field, columns_from, record_type, records_from_text, text_lines
from ._records import Cloud, cloud_of, columns_of, join_records, narrowed, plain_names

_TYPES = {"int": "i4", "uint": "u4", "float": "f4", "double": "f8"}
_TYPES |= {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2"}
_OTHER_TYPES = {"bool": "u1", "half": "f2", "long": "i8", "ulong": "u8"}  # or NumPy's names
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


class _Property(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    length: np.dtype[Any] | None
    """For a list, the type of the number that comes before its values."""


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]

    def fields(self, lengths: Sequence[int]) -> list[Field]:
        """The fields of a row whose lists have these lengths."""
        fields, left = [], iter(lengths)
        for name, dtype, length in self.properties:
            if length is None:
                fields.append(Field(name, dtype))
            else:
                fields += [Field("", length), Field(name, dtype, next(left))]
        return fields

    def scalars(self) -> list[Field]:
        return [Field(name, dtype) for name, dtype, length in self.properties if length is None]


def read(path: Path) -> Cloud:
    return _decode(path.read_bytes())


def read_gzip(path: Path) -> Cloud:
    with parsing("gzip"):
        content = gzip.decompress(path.read_bytes())
    return _decode(content)


def _decode(content: bytes) -> Cloud:
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\r|\n|\Z)", content)
    if not end or not content[:16].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"ply"):
        raise FormatError("it is cut off or not a PLY file: it has no `ply` or no `end_header`.")
    with parsing("PLY"):
        encoding, elements = _parse_header(content[: end.start()])
        names = [element.name for element in elements]
        if "vertex" not in names:
            raise FormatError("it has no element `vertex`.")
        reader = _read_text if encoding == "ascii" else _read_binary
        return cloud_of(reader(content[end.end() :], elements, names.index("vertex")))


def _parse_header(header: bytes) -> tuple[str, list[_Element]]:
    """The encoding and the elements. Comments, in whatever language, are passed over."""
    encoding, elements = "", []

    def dtype(word: str) -> np.dtype[Any]:
        kind = np.dtype((_TYPES | _OTHER_TYPES).get(word, word))
        if kind.kind not in "fiu" or encoding not in _ORDERS:
            raise ValueError(f"format {encoding!r} with the type {word!r}")
        ordered: np.dtype[Any] = kind.newbyteorder(_ORDERS[encoding])  # type: ignore[arg-type]
        return ordered

    for line in header.splitlines():
        match line.decode(errors="replace").split():
            case ["format", word, *_]:
                encoding = word
            case ["element", name, rows] if rows.isdecimal():
                elements.append(_Element(name, int(rows), []))
            case ["property", "list", length, kind, *name] if name:
                elements[-1].properties.append(
                    _Property(" ".join(name), dtype(kind), dtype(length))
                )
            case ["property", kind, *name] if name:
                elements[-1].properties.append(_Property(" ".join(name), dtype(kind), None))
            case ["element" | "property", *_]:
                raise ValueError(f"the line {line!r}")
    return encoding, [element for element in elements if element.properties]


def _read_text(body: bytes, elements: list[_Element], wanted: int) -> dict[str, Array]:
    vertices, before = elements[wanted], sum(element.rows for element in elements[:wanted])
    body = body.replace(b"True", b"1").replace(b"False", b"0")  # a bool, as pyntcloud spells it
    total, lines = sum(element.rows for element in elements), text_lines(body)
    check_claim(total, total, len(body))
    rows = list(islice(lines, before, before + vertices.rows))
    check_claim(total, total - before, len(rows) + sum(1 for _ in lines))
    fields = vertices.scalars()
    if len(fields) < len(vertices.properties) and rows:
        scalars, lengths = zip(*(_split_row(row, vertices) for row in rows), strict=True)
        if len(set(lengths)) == 1:
            fields = vertices.fields(lengths[0])
        else:
            rows = list(scalars)
    return columns_from(fields, records_from_text(rows, fields))


def _split_row(row: str, element: _Element) -> tuple[str, tuple[int, ...]]:
    """A row of text without its lists, and their lengths."""
    words, scalars, lengths, at = row.split(), [], [], 0
    for _, _, length in element.properties:
        if length is None:
            scalars.append(words[at])
        else:
            lengths.append(int(words[at]))
            at += lengths[-1]
        at += 1
    if at != len(words):
        raise ValueError(f"the row {row.strip()!r}")
    return " ".join(scalars), tuple(lengths)


def _read_binary(body: bytes, elements: list[_Element], wanted: int) -> dict[str, Array]:
    at = 0
    for element in elements[: wanted + 1]:
        fields, records, at = _read_element(body, at, element)
    # What follows is whole enough if there is room for triangles. Only otherwise is it read.
    later = elements[wanted + 1 :]
    triangles = (e.rows * record_type(e.fields([3] * len(e.properties))).itemsize for e in later)
    if at + sum(triangles) > len(body):
        for element in later:
            at = _read_element(body, at, element)[2]
    return columns_from(fields, records)


def _read_element(body: bytes, start: int, element: _Element) -> tuple[list[Field], Array, int]:
    """An element's fields, its records and where it ends. Lists of varying length are left out."""
    rows, lengths = element.rows, [0] * len(element.properties)
    check_claim(rows, start + rows * record_type(element.fields(lengths)).itemsize, len(body))
    if rows:
        lengths = next(_walk(body, start, element))[1]
    fields = element.fields(lengths)
    end = start + rows * record_type(fields).itemsize
    if end <= len(body):
        records = np.frombuffer(body, record_type(fields), rows, start)
        counts = [records[f"f{place}"] for place, field in enumerate(fields) if not field.name]
        if all((column == length).all() for column, length in zip(counts, lengths, strict=False)):
            return fields, records, end
    packed = bytearray()
    for scalars, _, at in _walk(body, start, element):
        packed += scalars
        end = at
    return element.scalars(), np.ndarray(rows, record_type(element.scalars()), packed), end


def _walk(body: bytes, at: int, element: _Element) -> Iterator[tuple[bytes, list[int], int]]:
    """Each row's bytes without its lists, their lengths, and where the row ends."""
    steps, run = [], 0  # for each list: the bytes before it, and how to get past it
    for _, dtype, length in element.properties:
        if length is None:
            run += dtype.itemsize
        else:
            order: Any = "big" if length.str[0] == ">" else "little"
            steps.append((run, length.itemsize, order, dtype.itemsize))
            run = 0
    for _ in range(element.rows):
        scalars, lengths = b"", []
        for before, size, order, each in steps:
            scalars += body[at : at + before]
            at += before + size
            lengths.append(int.from_bytes(body[at - size : at], order))
            at += each * lengths[-1]
        at += run
        check_claim(element.rows, at, len(body))
        yield scalars + body[at - run : at], lengths, at


def write(file: BinaryIO, cloud: Cloud) -> None:
    columns = narrowed(plain_names(columns_of(cloud)), " ".join(_TYPES.values()), "PLY")
    words = {np.dtype(code): word for word, code in _TYPES.items()}
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(cloud)}"]
    lines += [f"property {words[column.dtype]} {name}" for name, column in columns.items()]
    file.write("\n".join([*lines, "end_header\n"]).encode())
    file.write(join_records(columns).tobytes())


def write_gzip(file: BinaryIO, cloud: Cloud) -> None:
    plain = io.BytesIO()
    write(plain, cloud)
    file.write(gzip.compress(plain.getbuffer(), 6, mtime=0))
