"""Reads and writes boxes, in the format that a file's name ends in."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._core.operator import Array
from .._frameworks.numpy import unmasked
from . import _kitti
from ._arrays import load_npy, save_npy
from ._calibration import IMAGE_SIZE, Calibration, as_calibration
from ._files import FormatError, format_of, naming, replacing, size_of
from ._header import Layout, find_header, find_numbers, is_number, no_header, split
from ._records import BOX, Boxes, fits, take_columns
from ._table import read_table, write_columns, write_rows

WRITABLE = ("csv", "npy")
FORMATS = (*WRITABLE, "tsv", "txt")
_ORDER = (*BOX, "score", "label")
_FURTHER = (
    "Other columns, such as velocities, need names: give `write_boxes` "
    'Boxes(array[:, :7], fields={"vx": array[:, 7], "vy": array[:, 8]}).'
)


def read_boxes(
    path: str | os.PathLike[str],
    *,
    calibration: Calibration | str | os.PathLike[str] | None = None,
    dont_care: bool = False,
) -> Boxes:
    """Read boxes, with their scores, labels and other columns.

    Args:
        path: A table (.csv, .tsv or .txt) with the columns x, y, z, dx, dy, dz, yaw and optionally
            score and label, a .npy array with those columns in that order, OpenPCDet's custom
            labels, or KITTI's object or tracking labels (.txt).
        calibration: Moves KITTI labels to the lidar's frame. A `Calibration`, or its file.
        dont_care: Keep KITTI's DontCare rows. Their boxes are empty, and their fields have the
            region of the image.

    Raises:
        ValueError: The file is empty, cut off or damaged. The message names it and the cause.
    """
    path = Path(path)
    with naming(path):
        size, ending = size_of(path), format_of(path.name, FORMATS)
        if ending == "txt" and calibration is not None:
            return _kitti.read_labels(path, as_calibration(calibration), dont_care)
        try:
            if size == 0:
                raise FormatError("it is empty.")
            return _read_npy(path) if ending == "npy" else _read_table(path)
        except FormatError as error:
            if ending != "txt":
                raise
            if not _kitti.first_row(path):  # the labels of a frame with no objects
                return Boxes(np.empty((0, 7)), labels=np.empty(0, object))
            raise FormatError(
                f"{error} KITTI labels need --calibration (`calibration=` in Python)."
            ) from None


def write_boxes(
    path: str | os.PathLike[str],
    boxes: Boxes | Array,
    *,
    calibration: Calibration | str | os.PathLike[str] | None = None,
    image_size: tuple[int, int] = IMAGE_SIZE,
) -> None:
    """Write boxes. The file appears, or is replaced, only once it is whole.

    Args:
        path: Ends in .csv or .npy, or in .txt for KITTI's labels or, with scores, its results.
        boxes: A `Boxes`, or an ``(M, 7)`` array, optionally followed by scores and then labels.
            Other columns, such as velocities, go in the ``fields`` of a `Boxes`.
        calibration: For KITTI: a `Calibration`, or its file. `to_kitti` says what is written.
        image_size: For KITTI: the width and height to which image boxes are cut.
    """
    path = Path(path)
    with naming(path), replacing(path) as file:
        if calibration is not None and path.suffix.lower() == ".txt":
            boxes = boxes if isinstance(boxes, Boxes) else from_matrix(unmasked(boxes))
            _kitti.write_labels(file, boxes, as_calibration(calibration), image_size)
        elif calibration is not None or path.suffix.lower() == ".txt":
            raise FormatError(
                "KITTI's labels need both `calibration=` and a name that ends in .txt. Other boxes "
                "go in .csv or .npy, with neither."
            )
        else:
            encode_boxes(file, path.name, boxes)


def encode_boxes(file: BinaryIO, name: str, boxes: Boxes | Array) -> None:
    """`write_boxes` into an open file."""
    boxes = boxes[:] if isinstance(boxes, Boxes) else from_matrix(unmasked(boxes))
    optional = {"score": boxes.scores, "label": boxes.labels}
    columns = dict(zip(BOX, boxes.boxes.T, strict=True))
    columns |= {key: column for key, column in optional.items() if column is not None}
    columns |= boxes.fields
    if format_of(name, WRITABLE) == "csv":
        write_rows(file, [list(columns)])
        write_columns(file, columns)
    else:
        plain = tuple(columns) == _ORDER[: len(columns)]
        if plain and boxes.labels is not None and fits(boxes.labels, boxes.boxes.dtype):
            columns["label"] = boxes.labels.astype(boxes.boxes.dtype)
        save_npy(file, columns, plain)


def _find_layout(top: Sequence[str]) -> Layout:
    """With no header, only OpenPCDet's seven numbers and a class say what they are."""
    if layout := find_header(top, BOX):
        return layout
    if layout := find_numbers(top, (*BOX, "label")):
        numbers = [*map(is_number, split(top[layout.start], layout.delimiter))]
        if numbers[7:8] == [False] and numbers.count(False) == 1:
            return layout
    raise no_header(BOX, " Without one, a row must be those seven numbers and a class's name.")


def _read_table(path: Path) -> Boxes:
    table = read_table(path, _find_layout)
    boxes = table.numbers(BOX, finite=True)
    scores = table.numbers(["score"])[:, 0] if "score" in table.names else None
    labels = None
    if "label" in table.names:
        labels = table.values("label")
        labels = labels.astype(np.int64) if fits(labels, np.int64) else table.text("label")
    return Boxes(boxes, scores, labels, table.others(_ORDER))


def _read_npy(path: Path) -> Boxes:
    content = load_npy(path)
    if not isinstance(content, dict):
        return from_matrix(content)
    boxes, names = take_columns(content, BOX), {name.lower(): name for name in content}
    scores, labels = (content.pop(names[key]) if key in names else None for key in _ORDER[7:])
    if labels is not None and labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "backslashreplace")
    return Boxes(boxes, scores, labels, content)


def from_matrix(matrix: Array) -> Boxes:
    if matrix.shape == (0,):  # np.array([])
        matrix = matrix.reshape(0, 8)
    if matrix.ndim != 2 or not 7 <= matrix.shape[1] <= 9:
        raise FormatError(
            f"the boxes must have shape (M, 7), (M, 8) with scores, or (M, 9) with scores and "
            f"labels, got {matrix.shape}. {_FURTHER}"
        )
    scores, labels = (matrix[:, i] if i < matrix.shape[1] else None for i in (7, 8))
    if labels is not None and not fits(labels, np.int64):
        raise FormatError(f"the ninth column is the label, and must hold whole numbers. {_FURTHER}")
    return Boxes(matrix[:, :7], scores, None if labels is None else labels.astype(np.int64))
