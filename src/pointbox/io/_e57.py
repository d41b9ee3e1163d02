"""E57, through pye57's binding of libE57Format. Its own wrapper rounds values to small types."""

import shutil
import tempfile
import uuid
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._core.operator import Array
from ._colour import find_colour
from ._crs import crs_of
from ._files import check_claim, library, parsing
from ._names import XYZ
from ._records import Cloud, cloud_of, columns_of, narrowed, plain_names

_NAMES = {"cartesianX": "x", "cartesianY": "y", "cartesianZ": "z", "intensity": "intensity"}
_NAMES |= {"colorRed": "red", "colorGreen": "green", "colorBlue": "blue"}
_NAMES |= {"rowIndex": "row", "columnIndex": "column", "timeStamp": "time"}
_CRS = "coordinateMetadata"
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_EXTENSION, _EXTENSION_URI = (
    "pointbox",
    "urn:pointbox:fields",
)  # for fields that E57 has no name for


def read(path: Path) -> Cloud:
    """All scans in one frame. A field that some of them lack is NaN there."""
    pye57 = library("pye57")
    with parsing("E57"), closing(pye57.libe57.ImageFile(str(path), "r")) as image:
        nodes = image.root()["data3D"]
        headers = [pye57.ScanHeader(nodes[number]) for number in range(len(nodes))]
        total = sum(header.point_count for header in headers)
        check_claim(total, total // 8, path.stat().st_size)
        scans = [_read_scan(image, header) for header in headers]
        crs = image.root()[_CRS].value() if image.root().isDefined(_CRS) else ""
    scans = scans or [dict.fromkeys(XYZ, np.empty(0))]
    sizes = [len(scan["x"]) for scan in scans]
    columns = {
        name: np.concatenate([s[name] if name in s else np.nan * s["x"] for s in scans])
        for name in dict.fromkeys(name for scan in scans for name in scan)
    }
    if len(scans) > 1:
        columns.setdefault("scan", np.repeat(np.arange(len(scans), dtype=np.int32), sizes))
    return cloud_of(columns, crs=crs)


def _read_scan(image: Any, header: Any) -> dict[str, Array]:
    pye57 = library("pye57")
    prototype = pye57.libe57.StructureNode(header.points.prototype())
    types = {name: _type_of(prototype[name]) for name in header.point_fields}
    raw = {name: np.empty(header.point_count) for name, dtype in types.items() if dtype is not None}
    if header.point_count:
        with closing(header.points.reader(_buffers(image, raw))) as reader:
            check_claim(header.point_count, header.point_count, reader.read())
    columns = {
        _NAMES.get(name, name.removeprefix(f"{_EXTENSION}:")): values.astype(types[name])
        for name, values in raw.items()
    }
    if "x" in columns:
        xyz = np.stack([columns.pop(axis) for axis in XYZ], axis=1)
        invalid = columns.pop("cartesianInvalidState", 0)
    else:
        spherical = np.stack([columns.pop(name) for name in _SPHERICAL], axis=1)
        xyz = pye57.utils.convert_spherical_to_cartesian(spherical.astype(float))
        invalid = columns.pop("sphericalInvalidState", 0)
    turn = _pose(header.node, "rotation", "wxyz", [1, 0, 0, 0])
    xyz = pye57.E57.to_global(xyz, turn, _pose(header.node, "translation", "xyz", [0, 0, 0]))
    xyz[invalid != 0] = np.nan
    return dict(zip(XYZ, xyz.T, strict=True)) | columns


def _pose(scan: Any, part: str, names: str, otherwise: list[int]) -> Array:
    if not (scan.isDefined("pose") and scan["pose"].isDefined(part)):
        return np.array(otherwise, float)
    return np.array([scan["pose"][part][name].value() for name in names], float)


def _type_of(node: Any) -> Any:
    """A NumPy type for a field's values, or None if they are no numbers."""
    e57 = library("pye57").libe57
    if isinstance(node, e57.IntegerNode):
        low, high = node.minimum(), node.maximum()
        return np.min_scalar_type(high if low >= 0 else min(low, -high - 1))
    if isinstance(node, e57.FloatNode) and node.precision() == e57.E57_SINGLE:
        return np.float32
    return np.float64 if isinstance(node, e57.FloatNode | e57.ScaledIntegerNode) else None


def _buffers(image: Any, columns: dict[str, Array]) -> Any:
    """Float64 columns, which the library converts and scales to and from the file's types."""
    e57 = library("pye57").libe57
    buffers = e57.VectorSourceDestBuffer()
    for name, column in columns.items():
        buffers.append(e57.SourceDestBuffer(image, name, column, len(column), True, True))
    return buffers


def write(file: BinaryIO, cloud: Cloud) -> None:
    """One scan, with no pose."""
    pye57, standard = library("pye57"), {ours: theirs for theirs, ours in _NAMES.items()}
    e57, columns = pye57.libe57, {}
    kept = narrowed(plain_names(columns_of(cloud)), "i4 u4 f8 f4 i1 u1 i2 u2", "E57")
    for name, column in kept.items():
        columns[standard.get(name) or f"{_EXTENSION}:{'_' * name[0].isdigit()}{name}"] = column
    with tempfile.TemporaryDirectory() as folder:  # the library writes only to a name
        path = Path(folder, "scan.e57")
        with closing(e57.ImageFile(str(path), "w")) as image:
            scans = _start_file(image, crs_of(cloud))
            image.extensionsAdd(_EXTENSION, _EXTENSION_URI)
            prototype, scan = e57.StructureNode(image), e57.StructureNode(image)
            for name, column in columns.items():
                prototype.set(name, _node_for(image, column.dtype))
            points = e57.CompressedVectorNode(image, prototype, e57.VectorNode(image, True))
            scan.set("guid", e57.StringNode(image, f"{{{uuid.uuid4()}}}"))
            scan.set("points", points)
            if (colour := find_colour(cloud)) and "colorRed" in columns:
                scan.set("colorLimits", _colour_limits(image, colour[1]))
            scans.append(scan)
            # The library takes no empty buffer.
            raw = {name: np.append(column, 0.0) for name, column in columns.items()}
            with closing(points.writer(_buffers(image, raw))) as writer:
                writer.write(len(cloud))
        with path.open("rb") as written:
            shutil.copyfileobj(written, file)


def _start_file(image: Any, crs: str) -> Any:
    """Fill in the root, and give its list of scans. pye57's own root has an empty system."""
    e57, root = library("pye57").libe57, image.root()
    image.extensionsAdd("", e57.E57_V1_0_URI)
    texts = {
        "formatName": "ASTM E57 3D Imaging Data File",
        "guid": f"{{{uuid.uuid4()}}}",
        _CRS: crs,
    }
    for name, text in texts.items():
        root.set(name, e57.StringNode(image, text))
    root.set("versionMajor", e57.IntegerNode(image, e57.E57_FORMAT_MAJOR))
    root.set("versionMinor", e57.IntegerNode(image, e57.E57_FORMAT_MINOR))
    scans = e57.VectorNode(image, True)
    root.set("data3D", scans)
    root.set("images2D", e57.VectorNode(image, True))
    return scans


def _colour_limits(image: Any, white: int) -> Any:
    e57 = library("pye57").libe57
    limits = e57.StructureNode(image)
    for channel in "Red", "Green", "Blue":
        limits.set(f"color{channel}Minimum", e57.IntegerNode(image, 0))
        limits.set(f"color{channel}Maximum", e57.IntegerNode(image, white))
    return limits


def _node_for(image: Any, dtype: np.dtype[Any]) -> Any:
    e57 = library("pye57").libe57
    if dtype.kind == "f":
        return e57.FloatNode(image, 0.0, e57.E57_DOUBLE)
    return e57.IntegerNode(image, 0, np.iinfo(dtype).min, np.iinfo(dtype).max)
