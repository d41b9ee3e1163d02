"""Score saved detections against labels, and draw the precision-recall curves.

Each file is one frame, and its name pairs it with the other folder's. KITTI's labels are scored by
KITTI's rules. Other boxes are scored in the lidar's frame, by IoU or by nuScenes' centre distance.
"""

import argparse
import re
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .. import metrics
from ..io._files import format_of, naming
from ..io._replacing import replacing
from ..io._table import write_rows
from ..metrics._kitti import CLASSES
from ..plot._draw import check_picture
from ._errors import UserError
from ._frames import (
    Frame,
    count_frames,
    find_frames,
    read_for_kitti,
    read_in_lidar_frame,
    uses_kitti,
)
from ._named_output import check_output, recording
from ._options import add_box_columns_option, add_calibration_option, add_overwrite_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("detections", type=Path, metavar="DETECTIONS", help="a folder of scored boxes, or one file")
    add("--labels", type=Path, required=True, metavar="LABELS", help="likewise, the true boxes")
    add(
        "--frames",
        type=Path,
        metavar="LIST",
        help="a file with a frame's name on each line, such as val.txt (default: all with labels)",
    )
    add(
        "--protocol",
        choices=("kitti", "iou", "distance"),
        help="default: kitti for KITTI's labels, and else iou",
    )
    add("-o", "--output", type=Path, metavar="CSV", help="also write the scores here")
    add("--picture", type=Path, help="draw the curves here, such as curves.png")
    add(
        "--classes",
        nargs="+",
        choices=CLASSES,
        type=str.capitalize,
        help="for kitti (default: those detected)",
    )
    add(
        "--threshold",
        type=_threshold,
        nargs="+",
        action="extend",
        metavar="[CLASS=]T",
        help="an IoU or a distance, or several to average over, for all classes or for those named "
        "(default: an IoU of 0.5, or 0.5 1 2 4 metres)",
    )
    add("--iou", choices=("3d", "bev"), help="in 3D (the default), or seen from above")
    add(
        "--ranges",
        type=float,
        nargs="+",
        metavar="M",
        help="also score each band between these distances, such as 0 30 50 inf",
    )
    add("--ignore-classes", action="store_true", help="score all boxes as one class")
    add_calibration_option(parser)
    add_box_columns_option(parser, "--columns", "detections")
    add_box_columns_option(parser, "--label-columns", "labels")
    add_overwrite_option(parser)


def _threshold(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"needs a number, or CLASS=number, got {text!r}") from None


def run(arguments: argparse.Namespace) -> None:
    if arguments.picture:
        check_picture(arguments.picture)
    frames = find_frames(arguments.detections, arguments.labels, arguments.frames, arguments.output)
    protocol = arguments.protocol or ("kitti" if uses_kitti(frames) else "iou")
    _check_options(arguments, protocol)
    for output in filter(None, (arguments.output, arguments.picture)):
        inputs = (path for frame in frames for path in (frame.detections, frame.labels))
        check_output(output, arguments.overwrite, [*inputs, arguments.frames])
    _notice_missing(frames, arguments)

    read = read_for_kitti if protocol == "kitti" else read_in_lidar_frame
    columns = arguments.columns, arguments.label_columns
    with tqdm(frames, unit="frame", leave=False, disable=None) as progress:
        found, labels = zip(*read(progress, arguments.calibration, columns), strict=True)
    if arguments.ignore_classes:
        found, labels = (tuple(replace(b, labels=None) for b in side) for side in (found, labels))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            scores, rows = _score(found, labels, protocol, arguments)
        except ValueError as error:
            raise UserError(_in_commands_terms(str(error), frames)) from None
    for warning in caught:
        _notice(str(warning.message))
    print(
        f"{scores}\n\n{len(frames):,} frame{'s' * (len(frames) != 1)}, by the {protocol} protocol."
    )
    if arguments.output:
        with recording(arguments.output), replacing(arguments.output) as file:
            write_rows(file, rows)
        print(f"Wrote {arguments.output}")
    if arguments.picture:
        with recording(arguments.picture):
            scores.plot(arguments.picture)
        print(f"Wrote {arguments.picture}")


def _check_options(arguments: argparse.Namespace, protocol: str) -> None:
    lidar = ("iou", "distance")
    uses = {"classes": ("kitti",), "threshold": lidar, "ranges": lidar, "iou": ("iou",)}
    uses["ignore_classes"] = lidar
    for option, protocols in uses.items():
        if getattr(arguments, option) and protocol not in protocols:
            flag = option.replace("_", "-")
            raise UserError(f"--{flag} needs --protocol {' or '.join(protocols)}, not {protocol}.")
    if len({bool(name) for name, _ in arguments.threshold or ()}) > 1:
        raise UserError("--threshold must name a class for every value, or for none.")
    if output := arguments.output:
        with naming(output):
            format_of(output.name, ["csv"])
        if not output.parent.is_dir():
            raise UserError(f"cannot write {output}: there is no folder {output.parent}.")


def _in_commands_terms(message: str, frames: list[Frame]) -> str:
    """A scoring function's message, with flags for its arguments and files for its frames."""
    message = re.sub(r"`(threshold|ranges)`", r"--\1", message)
    return re.sub(
        r"`(detections|labels)\[(\d+)\]`",
        lambda at: str(getattr(frames[int(at[2])], at[1])),
        message,
    )


def _notice_missing(frames: list[Frame], arguments: argparse.Namespace) -> None:
    if missing := [frame.name for frame in frames if frame.detections is None]:
        _notice(
            f"{arguments.detections} has no file for {count_frames(missing, frames)}. That counts "
            f"as no detections."
        )


def _notice(text: str) -> None:
    print(f"notice: {text}", file=sys.stderr)


def _score(
    found: Any, labels: Any, protocol: str, arguments: argparse.Namespace
) -> tuple[metrics.KittiScores | metrics.Scores, list[tuple[Any, ...]]]:
    """The scores, and the rows of their CSV."""
    if protocol == "kitti":
        table = metrics.kitti(found, labels, classes=arguments.classes)
        rows = [
            (c.name, c.metric, c.difficulty, f"{c.r11:.6f}", f"{c.r40:.6f}")
            for c in table
            if c.strict
        ]
        return table, [("class", "metric", "difficulty", "r11", "r40"), *rows]
    given: dict[str, list[float]] = {}
    for name, value in arguments.threshold or ():
        given.setdefault(name, []).append(value)
    scores = metrics.average_precision(
        found,
        labels,
        match="distance" if protocol == "distance" else arguments.iou or "3d",
        threshold=given.get("", given or None),
        ranges=arguments.ranges,
    )
    detected = {curve.name for curve in scores if curve.detections}
    if unseen := [name for name in scores.ap if name not in detected and not given.keys() - {""}]:
        _notice(
            f"no detection is of the class {', '.join(unseen):.200}, which counts as 0 in the "
            f"mean. --threshold CLASS=T picks classes."
        )
    header = ("class", "from", "to", "threshold", "labels", "detections", "ap")
    return scores, [
        header,
        *(
            (c.name, *c.range, c.threshold, c.labels, c.detections, f"{c.ap:.6f}" * bool(c.labels))
            for c in scores
        ),
    ]
