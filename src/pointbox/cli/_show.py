"""Draw a scan with its boxes, from above and from the side.

The points have their own colours, or else those of their heights. The two fullest boxes are
enlarged.
"""

import argparse
from pathlib import Path

from ..plot._draw import check_picture
from ..plot._show import VIEWS, show
from ._errors import UserError
from ._inputs import read_boxes_of, read_scan
from ._named_output import check_output, recording
from ._options import (
    add_box_columns_option,
    add_calibration_option,
    add_columns_option,
    add_overwrite_option,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("scan", type=Path, metavar="SCAN", help="a point cloud")
    add("--boxes", type=Path, metavar="PATH", help="a file of boxes, or a folder with the scan's")
    add("-o", "--output", type=Path, required=True, metavar="PICTURE", help="such as view.png")
    add(
        "--view", choices=VIEWS, default="both", help="the side view looks along +y (default: both)"
    )
    add(
        "--colour",
        "--color",
        default="auto",
        help="the cloud's own colours if it has them (the default), or by height",
    )
    add_calibration_option(parser)
    add_columns_option(parser)
    add_box_columns_option(parser)
    add_overwrite_option(parser)


def run(arguments: argparse.Namespace) -> None:
    scan, picture = arguments.scan, arguments.output
    check_picture(picture)
    check_output(picture, arguments.overwrite)
    if scan.is_dir():
        raise UserError(f"{scan} is a folder. A picture shows one scan.")
    cloud = read_scan(scan, arguments.columns)
    boxes = arguments.boxes and read_boxes_of(
        scan, arguments.boxes, arguments.calibration, arguments.box_columns
    )
    with recording(picture):
        show(
            cloud,
            boxes,
            path=picture,
            view=arguments.view,
            colour=arguments.colour,
            title=scan.name,
        )
    print(f"Wrote {picture}")
