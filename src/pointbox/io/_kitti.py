"""KITTI's object and tracking labels, moved from the camera's frame to the lidar's."""

from pathlib import Path

from ._calibration import Calibration
from ._files import FormatError
from ._header import Layout, is_comment, is_number
from ._records import Boxes
from ._table import Table, open_text

_TRACKING = ("frame", "track")
_FIELDS = ("truncated", "occluded", "alpha", "left", "top", "right", "bottom")
_BOX = ("height", "width", "length", "x", "y", "z", "rotation_y")
_OBJECT = ("label", *_FIELDS, *_BOX)


def read_labels(path: Path, calibration: Calibration) -> Boxes:
    with open_text(path) as file:
        rows = [[] if is_comment(line) else line.split() for line in file]
    rows = [[] if "dontcare" in map(str.lower, row[:3]) else row for row in rows]
    table = Table(map(" ".join, rows), Layout(0, " ", _name_columns(rows)))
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
