"""Reads and writes boxes, in the format that a file's name ends in."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._core.operator import Array
from .._frameworks.numpy import unmasked
from . import _kitti
from ._arrays import load_npy, named_columns, save_npy
from ._calibration import IMAGE_SIZE, Calibration, as_calibration
from ._files import FormatError, format_of, naming, size_of
from ._header import Layout, find_header, find_named, find_numbers, is_number, no_header, split
from ._identifiers import refuse_identifiers
from ._names import ASK_FOR_NAMES, BOX, given_names
from ._records import Boxes, boxes_of, fits
from ._replacing import replacing
from ._table import Table, read_table, write_columns, write_rows

WRITABLE = ("csv", "npy")
FORMATS = (*WRITABLE, "tsv", "txt")
_ORDER = (*BOX, "score", "label")
_AS_BOXES = (
    'a `Boxes`, such as Boxes(array[:, :7], fields={"vx": array[:, 7], "vy": array[:, 8]}) '
    "or Boxes(array[:, :7], scores, labels)"
)


def read_boxes(
    path: str | os.PathLike[str],
    *,
    calibration: Calibration | str | os.PathLike[str] | None = None,
    dont_care: bool = False,
    columns: Sequence[str] | None = None,
) -> Boxes:
    """Read boxes, with their scores, labels and other columns.

    Args:
        path: A table (.csv, .tsv or .txt) with the columns x, y, z, dx, dy, dz, yaw and optionally
            score and label, a .npy array with those columns in that order, OpenPCDet's custom
            labels, or KITTI's object or tracking labels (.txt).
        calibration: Moves KITTI labels to the lidar's frame. A `Calibration`, or its file.
        dont_care: Keep KITTI's DontCare rows. Their boxes are empty, and their fields have the
            region of the image.
        columns: The names of all columns, in their order, for a table with no header or a plain
            array. Those other than the box's, ``score`` and ``label`` become fields. A file that
            names its own columns ignores it.

    Raises:
        ValueError: The file is empty, cut off or damaged, or has numbers with no names that could
            be several things. The message names it and the cause.
    """
    path = Path(path)
    with naming(path):
        size, ending = size_of(path), format_of(path.name, FORMATS)
        if ending == "txt" and calibration is not None:
            return _kitti.read_labels(path, as_calibration(calibration), dont_care)
        names = None if columns is None else given_names(columns, BOX)
        if ending == "txt" and not _kitti.first_row(path):  # a frame with no objects
            return _no_boxes(path, names)
        if size == 0:
            raise FormatError("it is empty.")
        if ending == "npy":
            return _read_npy(path, names)
        try:
            return _read_table(path, names)
        except FormatError:
            if names or not _kitti.is_kitti(path):
                raise
            raise FormatError(
                "it looks like KITTI's labels, which need --calibration (`calibration=` in Python)."
            ) from None


def write_boxes(
    path: str | os.PathLike[str],
    boxes: Boxes | Array,
    *,
    calibration: Calibration | str | os.PathLike[str] | None = None,
    image_size: tuple[int, int] = IMAGE_SIZE,
    columns: Sequence[str] | None = None,
) -> None:
    """Write boxes. The file appears, or is replaced, only once it is whole.

    Args:
        path: Ends in .csv or .npy, or in .txt for KITTI's labels or, with scores, its results.
        boxes: A `Boxes`, or an ``(M, 7)`` array, optionally followed by scores. Whole numbers
            there, or more columns, need `columns`: they could be classes or velocities.
        calibration: For KITTI: a `Calibration`, or its file. `to_kitti` says what is written.
        image_size: For KITTI: the width and height to which image boxes are cut.
        columns: The names of all of an array's columns, as for `read_boxes`.
    """
    path = Path(path)
    with naming(path), replacing(path) as file:
        boxes = boxes[:] if isinstance(boxes, Boxes) else _from_argument(unmasked(boxes), columns)
        if calibration is not None and path.suffix.lower() == ".txt":
            _kitti.write_labels(file, boxes, as_calibration(calibration), image_size)
        elif calibration is not None or path.suffix.lower() == ".txt":
            raise FormatError(
                "KITTI's labels need both `calibration=` and a name that ends in .txt. Other boxes "
                "go in .csv or .npy, with neither."
            )
        else:
            encode_boxes(file, path.name, boxes)


def encode_boxes(file: BinaryIO, name: str, boxes: Boxes) -> None:
    """`write_boxes` into an open file."""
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


def _no_boxes(path: Path, names: list[str] | None) -> Boxes:
    """With the columns that a comment names, if there is one."""
    try:
        return _read_table(path, names)
    except FormatError:
        return Boxes(np.empty((0, 7)), labels=np.empty(0, object))


def _find_layout(top: Sequence[str]) -> Layout:
    if layout := find_header(top, BOX):
        return layout
    if layout := find_numbers(top, BOX):
        cells = split(top[layout.start], layout.delimiter)
        if len(cells) > len(BOX) and all(map(is_number, cells[: len(BOX)])):
            return layout
    raise no_header(
        BOX, " Without one, a row must be those seven numbers, and then a class's name or a score."
    )


def _read_table(path: Path, names: list[str] | None) -> Boxes:
    table = read_table(
        path, partial(find_named, names=names, required=BOX) if names else _find_layout
    )
    boxes = table.numbers(BOX, finite=True)
    score, label = (name if name in table.names else None for name in _ORDER[7:])
    if not table.named:
        score, label = _find_score_and_label(table)
        if score and not label:  # or it is a yaw, after a class's number and six others
            refuse_identifiers(table)
    scores = table.numbers([score])[:, 0] if score else None
    labels = None
    if label:
        labels = table.values(label)
        labels = labels.astype(np.int64) if fits(labels, np.int64) else table.text(label)
    return Boxes(boxes, scores, labels, table.others([*BOX, score or "", label or ""]))


def _find_score_and_label(table: Table) -> tuple[str | None, str | None]:
    """With no header, words are the class. One number beside them is a score if it is like one."""
    further = table.others(BOX)
    words = [name for name, column in further.items() if column.dtype == object]
    numbers = [name for name in further if name not in words]
    score = None
    if len(numbers) == 1:
        values = further[numbers[0]]
        is_share = values.dtype.kind == "f" and ((values >= 0) & (values <= 1)).all()
        score = numbers[0] if is_share and (words or not fits(values, np.int64)) else None
    if len(words) > 1 or (numbers and not words and not score):
        raise FormatError(
            f"it has no header, and what follows a box's seven numbers could be a score, a class, "
            f"velocities or something else. {ASK_FOR_NAMES}, such as {','.join(BOX)},label,score."
        )
    return score, words[0] if words else None


def _read_npy(path: Path, names: list[str] | None) -> Boxes:
    """A plain array is laid out as `encode_boxes` writes one."""
    content = load_npy(path)
    if isinstance(content, dict):
        return boxes_of(content)
    if content.shape == (0,):  # np.array([])
        content = content.reshape(0, len(names or BOX))
    if content.ndim == 1 and content.dtype.kind in "iu":
        raise FormatError(
            f"it holds {len(content):,} integers and no boxes. If they are the classes of points, "
            f"read them with `read_point_labels`, or score them with --protocol segmentation."
        )
    if names is None:
        _check_shape(content)
        if content.shape[1] > len(_ORDER) or not fits(content[:, 8:], np.int64):
            raise FormatError(
                f"what follows a box's seven numbers is not a score and a whole-numbered label. "
                f"{ASK_FOR_NAMES}, such as {','.join(BOX)},vx,vy."
            )
    return boxes_of(named_columns(content, names or _ORDER[: content.shape[1]]))


def _from_argument(matrix: Array, columns: Sequence[str] | None) -> Boxes:
    if columns is not None:
        names = given_names(columns, BOX)
        return boxes_of(
            named_columns(matrix if matrix.size else matrix.reshape(0, len(names)), names)
        )
    scored = matrix.ndim == 2 and not fits(matrix[:, 7:], np.int64)
    return from_matrix(matrix, scored, f"Name them all with `columns=`, or pass {_AS_BOXES}.")


def from_matrix(matrix: Array, scored: bool, advice: str = f"Pass {_AS_BOXES}.") -> Boxes:
    """Boxes from an array of seven columns or, if it is known to be `scored`, of eight."""
    if matrix.shape == (0,):  # np.array([])
        matrix = matrix.reshape(0, 8)
    _check_shape(matrix)
    if len(matrix) and matrix.shape[1] > len(BOX) + scored:
        raise FormatError(
            f"the array has {matrix.shape[1]} columns, and those after the seventh could be "
            f"scores, classes or velocities. {advice}"
        )
    return Boxes(matrix[:, :7], matrix[:, 7] if matrix.shape[1] > len(BOX) else None)


def _check_shape(matrix: Array) -> None:
    if matrix.ndim != 2 or matrix.shape[1] < len(BOX):
        raise FormatError(f"the boxes must have shape (M, 7) or more columns, got {matrix.shape}.")
