"""Reads KITTI and nuScenes scans, and boxes from CSV."""

import csv
import math
from pathlib import Path

import numpy as np

from .._scene import Floats
from ._errors import UserError

_BOX_COLUMNS = ("x", "y", "z", "dx", "dy", "dz", "yaw")
_LARGEST = float(np.finfo(np.float32).max)


def read_scan(path: Path) -> Floats:
    """``(N, 4)`` float32 from a ``.bin`` file, or ``(N, 5)`` from a ``.pcd.bin`` file."""
    size, name = path.stat().st_size, path.name.lower()
    layouts = "A KITTI .bin has 4 float32 values a point, and a nuScenes .pcd.bin has 5."
    if not name.endswith(".bin"):
        raise UserError(f"{path} is not a .bin file. {layouts}")
    columns = 5 if name.endswith(".pcd.bin") else 4
    if size == 0:
        raise UserError(f"{path} is empty.")
    if size % (4 * columns):
        raise UserError(
            f"{path} is cut off or misnamed: its {size:,} bytes are not a whole number of "
            f"{columns}-value points. {layouts}"
        )
    points = np.fromfile(path, "<f4").reshape(-1, columns)
    if not np.isfinite(points[:, :3]).all(axis=1).any():
        raise UserError(f"{path} holds no finite point. {layouts}")
    return points


def read_boxes(path: Path) -> Floats:
    """``(M, 7)`` float32 from a CSV file with named columns. Other columns are ignored."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    boxes = []
    try:
        start, delimiter, header = _find_header(path, lines)
        rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        for row in rows:
            place = f"{path}, line {start + rows.line_num}"
            if any(cell.strip() for cell in row[len(header) :]):
                raise UserError(f"{place} has {len(row)} values for {len(header)} columns.")
            if any(cell.strip() for cell in row):
                cells = dict(zip(header, row, strict=False))
                boxes.append([_number(place, name, cells, delimiter) for name in _BOX_COLUMNS])
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV file: {error}.") from None
    if not boxes:
        raise UserError(f"{path} has a header but no boxes.")
    return np.array(boxes, np.float32)


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line number, its delimiter and its names. A title may stand above it."""
    for number, line in enumerate(lines[:100], 1):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = [cell.strip().lstrip("# ").lower() for cell in cells]
            if all(names.count(column) == 1 for column in _BOX_COLUMNS):
                return number, delimiter, names
    raise UserError(
        f"{path} has no header that names each of {', '.join(_BOX_COLUMNS)} once. It must be UTF-8 "
        f"text, with commas, semicolons or tabs between the columns."
    )


def _number(place: str, name: str, cells: dict[str, str], delimiter: str) -> float:
    text = cells.get(name, "").strip().replace("\N{MINUS SIGN}", "-")
    try:
        value = float(text if delimiter == "," else text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) <= _LARGEST:
        raise UserError(f"{place}: {name} must be a finite number such as -1.25, got {text!a:.40}.")
    return value
