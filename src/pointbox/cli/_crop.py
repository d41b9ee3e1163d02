"""Cut out the points of each labelled box, as a ground-truth database.

Each box gets a file named SCAN_BOX_LABEL, and a row in index.csv.
"""

import argparse
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import roipoint_pool3d
from .._core.operator import Array
from ..io._boxes import FORMATS as BOX_FORMATS
from ..io._crs import without_crs
from ..io._files import format_of, split_name
from ..io._points import FORMATS, Columns, encode_points
from ._device import compute
from ._inputs import INDEX_COLUMNS, SCAN_FORMATS, Names, find_boxes, geometry, read_frame, read_scan
from ._job import add_job_options, run_job
from ._options import (
    add_box_columns_option,
    add_calibration_option,
    add_columns_option,
    add_format_option,
)
from ._task import Create, NoTask, Result, Task

_SLOTS = 1 << 22  # for the boxes' points, to fill at once
_GROWTH = 4  # of the room for a box that has filled its own
_LABEL_LETTERS = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--boxes",
        type=Path,
        required=True,
        metavar="PATH",
        help="a file of boxes, or a folder with one of each scan's name",
    )
    add_job_options(parser, "point clouds", "a folder")
    parser.add_argument(
        "--relative",
        action="store_true",
        help="subtract each box's centre from its points, as OpenPCDet and mmdetection3d do",
    )
    add_calibration_option(parser)
    add_format_option(parser, FORMATS)
    add_columns_option(parser)
    add_box_columns_option(parser)


def run(arguments: argparse.Namespace) -> None:
    for path in filter(None, (arguments.boxes, arguments.calibration)):
        path.stat()  # so that a mistyped name is one error, and not one a scan
    options = arguments.relative, arguments.format, arguments.columns
    work = Crop(
        *options, arguments.boxes, arguments.calibration, arguments.device, arguments.box_columns
    )
    run_job(work, arguments, INDEX_COLUMNS)


@dataclass(frozen=True)
class Crop:
    relative: bool
    format: str | None
    columns: Columns
    boxes: Path = field(repr=False)  # each task names its own files
    calibration: Path | None = field(repr=False)
    device: str = field(repr=False)
    box_columns: Names = None
    formats = SCAN_FORMATS

    def task(self, source: Path, relative: str) -> Task:
        if self._holds_boxes(source, relative):
            raise NoTask
        stem = split_name(relative, FORMATS)[0]
        return Task(stem, source, find_boxes(source, stem, self.boxes, self.calibration))

    def _holds_boxes(self, source: Path, relative: str) -> bool:
        """Whether a file is the boxes of a scan beside it, as a.csv is of a.bin."""
        ending = format_of(relative, FORMATS)
        place = self.boxes / relative if self.boxes.is_dir() else self.boxes
        if ending not in BOX_FORMATS or not (place.exists() and place.samefile(source)):
            return False
        scans = (other for other in SCAN_FORMATS if other not in (ending, "csv"))
        return place == self.boxes or any(source.with_suffix(f".{s}").exists() for s in scans)

    def __call__(self, task: Task, create: Create) -> Result:
        cloud = read_scan(task.source, self.columns)
        boxes = read_frame(task.source, *task.companions, columns=self.box_columns)
        ending = self.format or format_of(task.source.name, FORMATS)
        scan = Path(task.name).with_name(task.source.name).as_posix()
        rows: list[list[object]] = [[]] * len(boxes)
        for number, inside in self._members(geometry(cloud.xyz), geometry(boxes.boxes)):
            box, points = boxes.boxes[number], cloud[inside]
            if self.relative:
                moved = geometry(points.xyz) - box[:3]
                points = without_crs(replace(points, xyz=moved.astype(geometry(points.xyz).dtype)))
            label = "" if boxes.labels is None else boxes.labels[number : number + 1].tolist()[0]
            score = "" if boxes.scores is None else float(boxes.scores[number])
            name = f"{task.name}_{number}_{_safe(str(label))}.{ending}"
            with create(name) as file:
                encode_points(file, name, points, self.columns)
            rows[number] = [name, scan, number, label, len(points), *box.tolist(), score]
        notice = "" if any(row[4] for row in rows) else "no box holds any of its points."
        return Result(notice if rows else "it has no boxes.", rows)

    def _members(self, xyz: Array, boxes: Array) -> Iterator[tuple[int, Array]]:
        """Each box's number and the indices of its points. A point may be in several boxes.

        Boxes start with room for twice an even share. Those that fill it try again with more.
        """
        left, room = list(range(len(boxes))), 2 * len(xyz) // max(len(boxes), 1) + 1
        while left:
            # Each step sorts the cloud, so it takes as many slots as make that worth while.
            room, full = min(room, len(xyz)), []
            step = max(_SLOTS, 3 * len(xyz)) // room
            for numbers in (left[at : at + step] for at in range(0, len(left), step)):
                listed = compute(self.device, _first_points, xyz, boxes[numbers], room)
                for number, row in zip(numbers, listed, strict=True):
                    count = row.argmax() + 1 if row[0] >= 0 else 0  # from there on they repeat
                    if count == room < len(xyz):
                        full.append(number)
                    else:
                        yield number, row[:count]
            left, room = full, room * _GROWTH


def _first_points(xyz: Array, boxes: Array, count: int) -> Array:
    return roipoint_pool3d(xyz, None, boxes, count, return_indices=True).indices


def _safe(label: str) -> str:
    """A label as the last part of a name. Having no underscore keeps all scans' names apart."""
    return re.sub(r"[\W_]+", "-", label)[:_LABEL_LETTERS].strip("-") or "box"
