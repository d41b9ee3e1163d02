"""KITTI's object and tracking labels and results, in the camera's frame and in the lidar's."""

import os
from itertools import compress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._core.operator import Array
from ._calibration import IMAGE_SIZE, Calibration, as_calibration, wrapped
from ._files import FormatError, naming, size_of
from ._header import Layout, is_comment, is_number
from ._records import Boxes
from ._table import Table, open_text

_TRACKING = ("frame", "track")
_FIELDS = ("truncated", "occluded", "alpha", "left", "top", "right", "bottom")
_BOX = ("height", "width", "length", "x", "y", "z", "rotation_y")
_OBJECT = ("label", *_FIELDS, *_BOX)
_IMAGE_BOX = _FIELDS[3:]
_LINE = "{} {:.2f} {:.0f}" + " {:.4f}" * 12


def read_kitti(path: str | os.PathLike[str]) -> dict[str, Array]:
    """Read one frame of KITTI's labels or results as it is: in the camera's frame, with DontCare.

    Returns:
        Arrays by the names that the toolboxes' scorers and `metrics.kitti` take: ``name``,
        ``truncated``, ``occluded``, ``alpha``, ``bbox``, ``dimensions`` (length, height, width),
        ``location``, ``rotation_y``, and ``score`` if the file has one.

    Raises:
        ValueError: The file is damaged. The message names it and the cause.
    """
    path = Path(path)
    with naming(path):
        size_of(path)
        table = _read_table(path, dont_care=True)
        if table.names[0] != "label":
            raise FormatError("it has KITTI's tracking labels, which hold more than one frame.")
        scored = ["score"] * ("score" in table.names)
        values = table.numbers([*_FIELDS, *_BOX, *scored], finite=True)
        return _as_frame(table.text("label"), values)


def to_kitti(
    boxes: Boxes,
    calibration: Calibration | str | os.PathLike[str],
    image_size: tuple[int, int] = IMAGE_SIZE,
) -> dict[str, Array]:
    """Boxes of the lidar's frame, with names for labels, as a frame like that of `read_kitti`.

    The fields that `read_boxes` gives KITTI's labels are kept. Where they are missing, `alpha` and
    the image box are computed. Scored boxes get -1 for ``truncated`` and ``occluded``. Others get
    the share of their image box that is cut off, and 0.

    A box that is out of view gets an image box of zeros, which scoring ignores.
    """
    if not isinstance(boxes, Boxes):
        raise TypeError(f"`boxes` must be a Boxes with labels, got {type(boxes).__name__}.")
    names: list[Any] = [None] * len(boxes) if boxes.labels is None else boxes.labels.tolist()
    for name in names:
        if not isinstance(name, str) or name.split() != [name] or is_comment(name):
            raise FormatError(f"KITTI needs one word such as Car for each label, got {name!r:.40}.")
    calibration = as_calibration(calibration)
    camera, fields = calibration.boxes_to_camera(boxes.boxes), dict(boxes.fields)
    if not fields.keys() >= {*_IMAGE_BOX}:
        image = calibration.boxes_to_image(boxes.boxes, image_size)
        fields.update(zip(_IMAGE_BOX, image.T, strict=True))
    if boxes.scores is None and "truncated" not in fields:
        seen, whole = (
            _area(calibration.boxes_to_image(boxes.boxes, s)) for s in (image_size, None)
        )
        fields["truncated"] = 1 - seen / np.where(whole > 0, whole, 1)
    fields.setdefault("alpha", wrapped(camera[:, 6] - np.arctan2(camera[:, 3], camera[:, 5])))
    unknown = np.full(len(boxes), 0 if boxes.scores is None else -1)
    columns = [*(fields.get(field, unknown) for field in _FIELDS), camera]
    values = np.column_stack(columns if boxes.scores is None else [*columns, boxes.scores])
    if values.dtype.kind != "f":
        raise FormatError(f"KITTI needs numbers for the score and for {', '.join(_FIELDS)}.")
    if not np.isfinite(values).all():
        row = np.isfinite(values).all(1).argmin()
        raise FormatError(f"box {row} has a value that is not finite, which KITTI cannot hold.")
    values[[name.lower() == "dontcare" for name in names], len(_OBJECT) - 2] = -10
    return _as_frame(np.array(names, object), values)


def _area(image: Array) -> Array:
    return (image[:, 2:] - image[:, :2]).prod(1)


def _as_frame(names: Array, values: Array) -> dict[str, Array]:
    """`values` has a file's columns after the name."""
    frame = {"name": names.astype(str), **dict(zip(_FIELDS[:3], values.T, strict=False))}
    frame |= {"bbox": values[:, 3:7], "dimensions": values[:, [9, 7, 8]]}
    frame |= {"location": values[:, 10:13], "rotation_y": values[:, 13]}
    return frame | ({"score": values[:, 14]} if values.shape[1] > 14 else {})


def write_labels(
    file: BinaryIO, boxes: Boxes, calibration: Calibration, image_size: tuple[int, int]
) -> None:
    """Scores keep every digit, since rounding would change their order."""
    frame = to_kitti(boxes, calibration, image_size)
    columns = [frame[key] for key in (*_FIELDS[:3], "bbox")]
    columns += [frame["dimensions"][:, [1, 2, 0]], frame["location"], frame["rotation_y"]]
    lines = [
        _LINE.format(name, *row)
        for name, row in zip(frame["name"], np.column_stack(columns).tolist(), strict=True)
    ]
    if boxes.scores is not None:
        lines = [f"{line} {s}" for line, s in zip(lines, boxes.scores.astype(str), strict=True)]
    if boxes.fields.keys() >= {*_TRACKING}:
        starts = zip(*(boxes.fields[key].tolist() for key in _TRACKING), lines, strict=True)
        lines = [" ".join(map(str, start)) for start in starts]
    file.write("".join(f"{line}\n" for line in lines).encode())


def is_kitti(path: Path) -> bool | None:
    """Whether a file's first row has a class where KITTI has one. None for a .txt with no row."""
    if path.suffix.lower() != ".txt":
        return False
    with naming(path):
        row = first_row(path)
    if not row:
        return None
    return len(row) > 8 and is_number(row[3]) and not (is_number(row[0]) and is_number(row[2]))


def first_row(path: Path) -> list[str]:
    with open_text(path) as file:
        return next((line.split() for line in file if line.strip() and not is_comment(line)), [])


def _read_table(path: Path, dont_care: bool) -> Table:
    with open_text(path) as file:
        rows = [[] if is_comment(line) else line.split() for line in file]
    regions = ["dontcare" in map(str.lower, row[:3]) for row in rows]
    objects = [[] if region else row for row, region in zip(rows, regions, strict=True)]
    names = _name_columns(rows if dont_care and not any(objects) else objects)
    for row in compress(rows, regions):  # they often lack the columns that a program has added
        row += ["-1"] * (len(names) - len(row)) * (len(row) >= len(_OBJECT))
    return Table(map(" ".join, rows if dont_care else objects), Layout(0, " ", names))


def read_labels(path: Path, calibration: Calibration, dont_care: bool) -> Boxes:
    table = _read_table(path, dont_care)
    boxes = calibration.boxes_to_lidar(table.numbers(_BOX, finite=True))
    scores = table.numbers(["score"], finite=True)[:, 0] if "score" in table.names else None
    fields = dict(zip(_FIELDS, table.numbers(_FIELDS, finite=True).T, strict=True))
    return Boxes(boxes, scores, table.text("label"), fields | table.others([*_OBJECT, "score"]))


def _name_columns(rows: list[list[str]]) -> list[str]:
    """One further number is a score. Of several further values, none is known to be."""
    first = next(filter(None, rows), None)
    if first is None:
        return [*_OBJECT, "score"]
    for number, row in enumerate(rows, 1):
        if row and (len(row) != len(first) or len(row) < len(_OBJECT)):
            raise FormatError(
                f"line {number} has {len(row)} values. KITTI labels have the same number on every "
                f"line: 15, or 16 with a score, or more."
            )
    names = list(_OBJECT)
    if len(first) >= len(_TRACKING) + len(names) and is_number(first[0]):
        if is_number(first[2]):
            raise FormatError(
                "its classes are numbers, so its rows may or may not start with a frame and a "
                "track. Give the classes names, such as Car."
            )
        names[:0] = _TRACKING
    if len(first) == len(names) + 1 and is_number(first[-1]):
        return [*names, "score"]
    return [*names, *(f"column{place + 1}" for place in range(len(names), len(first)))]
