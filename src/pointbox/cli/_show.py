"""Draw a scan with its boxes, from above and from the side.

The points have their own colours, or those of their heights, classes or any field. True boxes can
be drawn beside detections. The two fullest boxes are enlarged.
"""

import argparse
from pathlib import Path

import numpy as np

from .. import io
from ..io._files import split_name
from ..io._points import FORMATS, decode_points
from ..plot._draw import check_picture
from ..plot._show import VIEWS, show
from ._class_names import add_names_option, class_names
from ._errors import UserError
from ._inputs import check_finite, read_boxes_of, read_scan
from ._named_output import check_output, recording
from ._options import (
    add_box_columns_option,
    add_calibration_option,
    add_columns_option,
    add_overwrite_option,
)

_LABEL_OPTIONS = ("--labels", "--label-columns")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("scan", type=Path, metavar="SCAN", help="a point cloud")
    add("--boxes", type=Path, metavar="PATH", help="a file of boxes, or a folder with the scan's")
    add(
        "--labels",
        type=Path,
        metavar="PATH",
        help="likewise the true boxes, drawn dashed; or a .label file with each point's class",
    )
    add("-o", "--output", type=Path, required=True, metavar="PICTURE", help="such as view.png")
    add(
        "--view", choices=VIEWS, default="both", help="the side view looks along +y (default: both)"
    )
    add(
        "--colour",
        "--color",
        default="auto",
        metavar="FIELD",
        help="height, or a field such as intensity (default: the classes of a .label file, the "
        "cloud's own colours, or height)",
    )
    add_names_option(parser)
    add_calibration_option(parser)
    add_columns_option(parser)
    add_box_columns_option(parser)
    add_box_columns_option(parser, "--label-columns", "labels")
    add_overwrite_option(parser)


def run(arguments: argparse.Namespace) -> None:
    scan, picture = arguments.scan, arguments.output
    check_picture(picture)
    check_output(picture, arguments.overwrite)
    if scan.is_dir():
        raise UserError(f"{scan} is a folder. A picture shows one scan.")
    classes = arguments.labels and _find_point_labels(scan, arguments.labels)
    cloud = (
        _with_classes(scan, classes, arguments) if classes else read_scan(scan, arguments.columns)
    )
    colour, labels = arguments.colour, None
    if classes:
        colour = "class" if colour == "auto" else colour
    elif arguments.labels:
        labels = read_boxes_of(
            scan, arguments.labels, arguments.calibration, arguments.label_columns, _LABEL_OPTIONS
        )
    boxes = arguments.boxes and read_boxes_of(
        scan, arguments.boxes, arguments.calibration, arguments.box_columns
    )
    choices = [*dict.fromkeys(["auto", "height", *cloud.fields])]
    if colour not in choices:
        raise UserError(f"{scan} has no field {colour}. --colour takes {', '.join(choices):.300}.")
    names = None
    if arguments.names and colour in ("auto", "height"):
        raise UserError("--names needs classes: a .label file as --labels, or a field as --colour.")
    if arguments.names or (classes and colour == "class"):
        names = class_names(
            arguments.names, classes or scan, np.unique(cloud.fields[colour]).tolist()
        )
    with recording(picture):
        show(
            cloud,
            boxes,
            path=picture,
            view=arguments.view,
            colour=colour,
            title=scan.name,
            names=names,
            labels=labels,
        )
    print(f"Wrote {picture}")


def _find_point_labels(scan: Path, labels: Path) -> Path | None:
    if labels.is_dir():
        labels /= f"{split_name(scan.name, FORMATS)[0]}.label"
        return labels if labels.is_file() else None
    return labels if labels.suffix.lower() == ".label" else None


def _with_classes(scan: Path, path: Path, arguments: argparse.Namespace) -> io.Cloud:
    """A .label file also has a row for each point that is not finite."""
    cloud, (classes, instances) = decode_points(scan, arguments.columns), io.read_point_labels(path)
    if len(classes) != len(cloud):
        raise UserError(
            f"{path} has {len(classes):,} labels, and {scan} has {len(cloud):,} points."
        )
    return check_finite(scan, cloud.with_fields({"class": classes, "instance": instances}))
