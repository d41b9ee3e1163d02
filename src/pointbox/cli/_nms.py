"""Drop the duplicates among saved detections, by non-maximum suppression.

Each file is one scene. Its output holds the kept boxes with all their columns, best score first.
"""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .. import nms3d
from ..io import read_boxes
from ..io._boxes import FORMATS, WRITABLE, encode_boxes
from ..io._files import format_of, split_name
from ._device import compute
from ._errors import UserError
from ._inputs import Names, check_scores, find_calibration, frames_of, geometry, renamed
from ._job import add_job_options, run_job, run_one
from ._options import add_box_columns_option, add_calibration_option, add_format_option, at_least
from ._task import Create, Result, Task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--iou-threshold",
        type=float,
        required=True,
        metavar="T",
        help="a box goes when its IoU with a better box of its label is above this",
    )
    add_job_options(parser, "files of boxes with scores", "a folder or, for one input, a file")
    add(
        "--iou",
        choices=("bev", "3d", "normal"),
        default="bev",
        help="seen from above (the default), in 3D, or from above ignoring yaw",
    )
    add("--ignore-labels", action="store_true", help="let boxes of any labels suppress each other")
    add("--max-keep", type=at_least(1), metavar="N", help="keep at most this many boxes a file")
    add_calibration_option(parser)
    add_format_option(parser, WRITABLE)
    add_box_columns_option(parser, "--columns")


def run(arguments: argparse.Namespace) -> None:
    threshold = arguments.iou_threshold
    if not 0 <= threshold <= 1:
        raise UserError(f"--iou-threshold must be from 0 to 1, got {threshold:g}.")
    options = arguments.iou, arguments.ignore_labels, arguments.max_keep, arguments.format
    work = Nms(threshold, *options, arguments.calibration, arguments.device, arguments.columns)
    if not run_one(work, arguments, FORMATS):
        run_job(work, arguments)


@dataclass(frozen=True)
class Nms:
    iou_threshold: float
    iou: str
    ignore_labels: bool
    max_keep: int | None
    format: str | None
    calibration: Path | None = field(repr=False)  # each task names its own file
    device: str = field(repr=False)
    columns: Names = None

    @property
    def formats(self) -> tuple[str, ...]:
        return ("boxes.csv", "boxes.npy", "label.txt", *FORMATS)

    def task(self, source: Path, relative: str) -> Task:
        fallback = None if format_of(relative, FORMATS) in WRITABLE else "csv"
        stem = split_name(relative, self.formats)[0]
        calibration = find_calibration(source, stem, self.calibration)
        return Task(renamed(relative, FORMATS, self.format or fallback), source, calibration)

    def __call__(self, task: Task, create: Create) -> Result:
        found = read_boxes(
            task.source, calibration=next(iter(task.companions), None), columns=self.columns
        )
        if len(found):
            check_scores(task.source, found.scores)
            labels = None
            if found.labels is not None and not self.ignore_labels:
                labels = np.unique(found.labels, return_inverse=True)[1]
            if (frames := frames_of(found, *task.companions)) is not None:
                frames = np.unique(frames, return_inverse=True)[1]
                labels = frames if labels is None else frames * len(found) + labels
            arguments = geometry(found.boxes), geometry(found.scores), self.iou_threshold
            options = {"iou": self.iou, "labels": labels, "max_keep": self.max_keep}
            found = found[compute(self.device, nms3d, *arguments, **options)]
        with create(task.name) as file:
            encode_boxes(file, task.name, found)
        return Result()
