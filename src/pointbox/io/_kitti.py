"""KITTI's object and tracking labels and results, in the camera's frame and in the lidar's."""

import os
from itertools import compress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._core.operator import Array
from ._calibration import IMAGE_SIZE, Calibration, as_calibration, wrapped
from ._files import FormatError, naming, open_text, size_of
from ._header import Layout, is_comment, is_number
from ._names import unnamed
from ._records import Boxes, Fields, rows_as_read
from ._table import Table

_TRACKING = ("frame", "track")
_FIELDS = ("truncated", "occluded", "alpha", "left", "top", "right", "bottom")
_BOX = ("height", "width", "length", "x", "y", "z", "rotation_y")
_OBJECT = ("label", *_FIELDS, *_BOX)
_IMAGE_BOX = _FIELDS[3:]
_LINE = "{} {:.2f} {:.0f}" + " {:.4f}" * 12
_STILL = 1e-3  # metres or radians by which a box that was not moved may differ, as in float32


def read_kitti(path: str | os.PathLike[str]) -> dict[str, Array]:
    """Read one frame of KITTI's labels or results as it is: in the camera's frame, with DontCare.

    Returns:
        A dict of arrays, as the toolboxes' scorers and `metrics.kitti` take it. Its keys are
        ``name``, ``truncated``, ``occluded``, ``alpha``, ``bbox``, ``dimensions`` (length, height,
        width), ``location``, ``rotation_y``, and ``score`` if the file has one.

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

    The fields that `read_boxes` gives KITTI's labels are kept. Where they are missing, or the box
    has moved since, `alpha` and the image box are computed. Scored boxes get -1 for ``truncated``
    and ``occluded``. Others get the share of their image box that is cut off, and 0.

    A box that is out of view gets an image box of zeros, which scoring ignores.
    """
    if not isinstance(boxes, Boxes):
        raise TypeError(f"`boxes` must be a Boxes with labels, got {type(boxes).__name__}.")
    names: list[Any] = [None] * len(boxes) if boxes.labels is None else boxes.labels.tolist()
    for name in names:
        if not isinstance(name, str) or name.split() != [name] or is_comment(name):
            raise FormatError(f"KITTI needs one word such as Car for each label, got {name!r:.40}.")
    calibration = as_calibration(calibration)
    camera = calibration.boxes_to_camera(boxes.boxes)
    regions = np.array([name.lower() == "dontcare" for name in names], bool)
    given = {name: boxes.fields[name] for name in _FIELDS if name in boxes.fields}
    if any(column.dtype.kind not in "biuf" for column in given.values()):
        raise FormatError(f"KITTI needs numbers for {', '.join(_FIELDS)}.")
    fields = _complete(given, boxes, camera, regions, calibration, image_size)
    columns = [*(fields[name] for name in _FIELDS), camera]
    values = np.column_stack(columns if boxes.scores is None else [*columns, boxes.scores])
    if values.dtype.kind != "f":
        raise FormatError("KITTI needs numbers for the scores.")
    if not np.isfinite(values).all():
        row = np.isfinite(values).all(1).argmin()
        raise FormatError(f"box {row} has a value that is not finite, which KITTI cannot hold.")
    values[regions, len(_OBJECT) - 2] = -10
    return _as_frame(np.array(names, object), values)


def _complete(
    given: dict[str, Array],
    boxes: Boxes,
    camera: Array,
    regions: Array,
    calibration: Calibration,
    image_size: tuple[int, int],
) -> dict[str, Array]:
    """All of `_FIELDS`. Those that are missing, or left from before a box moved, are computed."""
    unknown = np.full(len(boxes), 0 if boxes.scores is None else -1)
    alpha = wrapped(camera[:, 6] - np.arctan2(camera[:, 3], camera[:, 5]))
    computed = {"truncated": unknown, "occluded": unknown, "alpha": alpha}
    stale = _stale(given, boxes, camera, calibration) & ~regions[:, None]
    if not given.keys() >= {*_IMAGE_BOX}:
        given = {name: column for name, column in given.items() if name not in _IMAGE_BOX}
    if stale.any() or "left" not in given or (boxes.scores is None and "truncated" not in given):
        seen, whole = (calibration.boxes_to_image(boxes.boxes, size) for size in (image_size, None))
        computed |= dict(zip(_IMAGE_BOX, seen.T, strict=True))
        if boxes.scores is None:
            computed["truncated"] = 1 - _area(seen) / np.where(_area(whole) > 0, _area(whole), 1)
    return computed | {
        name: np.where(rows, computed[name], given[name]) if rows.any() else given[name]
        for name, rows in zip(_FIELDS, stale.T, strict=True)
        if name in given
    }


def _stale(given: dict[str, Array], boxes: Boxes, camera: Array, calibration: Calibration) -> Array:
    """For each box and each of `_FIELDS`, whether the value is that of another place."""
    stale = np.zeros((len(boxes), len(_FIELDS)), bool)
    if (as_read := rows_as_read(boxes)) is not None:
        change = camera - as_read[:, len(_FIELDS) :]
        change[:, 6] = wrapped(change[:, 6])
        for at, name in enumerate(_FIELDS):  # a value that the caller has set stays
            stale[:, at] = given.get(name, np.nan) == as_read[:, at]
        stale[:, 3:] = stale[:, 3:].all(1, keepdims=True)
        stale &= (abs(change) > _STILL).any(1, keepdims=True)
    elif given.keys() == {*_FIELDS} and calibration.image_from_camera is not None:
        # The fields have been copied, or been through another format, so only their values tell.
        image = np.column_stack([given[name] for name in _IMAGE_BOX])
        outline = calibration.boxes_to_image(boxes.boxes, None)
        centre = (image[:, :2] + image[:, 2:]) / 2
        stale[((centre < outline[:, :2]) | (centre > outline[:, 2:])).any(1)] = True
    stale[:, _FIELDS.index("occluded")] = False  # nothing better is known
    return stale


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
    start = _TRACKING if boxes.fields.keys() >= {*_TRACKING} else ()
    further = [name for name in boxes.fields if name not in (*start, *_FIELDS)]
    places = unnamed([*start, *_OBJECT], len(start) + len(_OBJECT) + len(further))
    if lost := [name for name in further if name not in places or boxes.scores is not None]:
        raise FormatError(
            f"KITTI's files have no column for the field {lost[0]!r}. Delete it from `fields`, or "
            f"write .csv or .npy."
        )
    columns = [frame[key] for key in (*_FIELDS[:3], "bbox")]
    columns += [frame["dimensions"][:, [1, 2, 0]], frame["location"], frame["rotation_y"]]
    lines = [
        _LINE.format(name, *row)
        for name, row in zip(frame["name"], np.column_stack(columns).tolist(), strict=True)
    ]
    if boxes.scores is not None:
        lines = [f"{line} {s}" for line, s in zip(lines, boxes.scores.astype(str), strict=True)]
    before = (boxes.fields[name].tolist() for name in start)
    after = (boxes.fields[name].tolist() for name in places if name in further)
    rows = zip(*before, lines, *after, strict=True)
    file.write("".join(" ".join(map(str, row)) + "\n" for row in rows).encode())


def is_kitti(path: Path) -> bool | None:
    """Whether a file's first row has a class where KITTI has one. None for a .txt with no row."""
    if path.suffix.lower() != ".txt":
        return False
    with naming(path):
        row = first_row(path)
    if not row:
        return None
    if is_number(row[0]):  # a tracking label
        return len(row) > 8 and not is_number(row[2]) and is_number(row[3])
    return len(row) > 9 and is_number(row[3])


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
    values = table.numbers([*_FIELDS, *_BOX], finite=True)
    boxes = calibration.boxes_to_lidar(values[:, len(_FIELDS) :])
    scores = table.numbers(["score"], finite=True)[:, 0] if "score" in table.names else None
    fields = Fields(
        zip(_FIELDS, values.T.copy(), strict=False), **table.others([*_OBJECT, "score"])
    )
    fields.as_read = values
    return Boxes(boxes, scores, table.text("label"), fields)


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
    return unnamed(names, len(first))
