"""Records whose fields a header lists, as PCD and PLY have them in bytes or in text."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.operator import Array
from ._files import FormatError
from ._header import plain_nans
from ._records import fits, value_names

_COMMENT = re.compile(r"(^|\s)#.*")


class Field(NamedTuple):
    name: str
    """Empty for padding."""
    dtype: np.dtype[Any]
    values: int = 1


def record_type(fields: Sequence[Field]) -> np.dtype[Any]:
    """The type of a record. Its fields are f0, f1 and so on, since a file's names may repeat."""
    return np.dtype([("", field.dtype, (field.values,)) for field in fields])


def text_lines(body: bytes) -> Iterator[str]:
    """The lines that are not blank, with any line ends."""
    stream = io.BytesIO(body.removeprefix(codecs.BOM_UTF8))
    return filter(str.strip, io.TextIOWrapper(stream, "latin-1"))


def records_from_text(rows: Sequence[str], fields: Sequence[Field]) -> Array:
    """Rows of numbers as records. Writers also spell a small integer as 255.0."""
    loose = [f._replace(dtype=np.dtype(float)) if f.dtype.itemsize < 8 else f for f in fields]
    if not rows:
        return np.empty(0, record_type(fields))
    text = "".join(rows)
    if any(sign in text for sign in "#($"):
        rows = [_COMMENT.sub("", plain_nans(row)) for row in rows]
    parsed = np.loadtxt(rows, record_type(loose), comments=None, ndmin=1)
    for place, field in enumerate(fields):
        if field.name and field.dtype.kind != "f" and not fits(parsed[f"f{place}"], field.dtype):
            raise FormatError(f"{field.name!r} has a value that is no {field.dtype.name}.")
    with np.errstate(all="ignore"):
        return parsed.astype(record_type(fields))


def columns_from(fields: Sequence[Field], records: Array) -> dict[str, Array]:
    """Copies of the values of `record_type` by name, in the machine's byte order."""
    columns: dict[str, Array] = {}
    for place, field in enumerate(fields):
        names = value_names(field.name, field.values) if field.name else []
        for name, column in zip(names, records[f"f{place}"].T, strict=False):
            name = f"{name}_{place + 1}" if name in columns else name
            columns[name] = np.array(column, field.dtype.newbyteorder("="))
    return columns
