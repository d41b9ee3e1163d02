"""PLY, through plyfile."""

import gzip
import io
import re
import shutil
import tempfile
from pathlib import Path
from typing import BinaryIO

from ._files import FormatError, check_claim, library, parsing
from ._records import (
    Cloud,
    cloud_of,
    columns_of,
    join_records,
    narrowed,
    plain_names,
    split_records,
)
from ._table import open_text

_HEADER_BYTES = 1 << 20


def read(path: Path) -> Cloud:
    plyfile = library("plyfile")
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES).partition(b"end_header")[0]
    # plyfile allocates what the header claims, before it reads.
    count = sum(map(int, re.findall(rb"[\r\n]\s{0,9}element\s+\S+\s+(\d{1,99})", header)))
    check_claim(count, count, path.stat().st_size)
    with parsing("PLY"):
        if re.search(rb"[\r\n]format\s+ascii", header):
            with open_text(path) as text:  # plyfile takes no blank line, and only ASCII comments
                lines = (line.strip() for line in text)
                kept = "".join(f"{x}\n" for x in lines if x and not x.startswith("comment"))
            content = plyfile.PlyData.read(io.BytesIO(kept.encode()))
        else:
            content = plyfile.PlyData.read(str(path), mmap="r")
    if "vertex" not in content:
        raise FormatError("it has no element `vertex`.")
    columns = split_records(content["vertex"].data)
    if lists := [name for name, column in columns.items() if column.dtype == object]:
        raise FormatError(f"the vertices' property {lists[0]!r} is a list, which is not supported.")
    return cloud_of(columns)


def write(file: BinaryIO, cloud: Cloud) -> None:
    plyfile = library("plyfile")
    columns = narrowed(plain_names(columns_of(cloud)), "i4 u4 f4 f8 i1 u1 i2 u2", "PLY")
    vertices = plyfile.PlyElement.describe(join_records(columns), "vertex")
    plyfile.PlyData([vertices], byte_order="<").write(file)


def read_gzip(path: Path) -> Cloud:
    with tempfile.TemporaryDirectory() as folder:  # plyfile is fast only on a file that it can map
        plain = Path(folder, "plain.ply")
        with parsing("gzip"), gzip.open(path) as packed, plain.open("wb") as file:
            shutil.copyfileobj(packed, file)
        return read(plain)


def write_gzip(file: BinaryIO, cloud: Cloud) -> None:
    plain = io.BytesIO()
    write(plain, cloud)
    file.write(gzip.compress(plain.getbuffer(), 6, mtime=0))
