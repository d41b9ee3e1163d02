"""Score saved detections or segmentations against labels, and draw the curves.

Each file is one frame, and its name pairs it with the other folder's. nuScenes' result JSON holds
all frames. There are protocols for the benchmarks of KITTI, nuScenes and Waymo, for the classes of
points, and for any boxes in the lidar's frame.
"""

import argparse
import re
import warnings
from pathlib import Path

from ..io import _boxes, _classes
from ..io._files import FormatError, format_of, naming
from ..io._replacing import replacing
from ..io._table import write_rows
from ..metrics._kitti import CLASSES
from ..plot._draw import check_picture
from ._class_names import add_names_option
from ._errors import UserError
from ._frames import Frame, files_by_frame, find_frames, has_point_labels, uses_kitti
from ._named_output import check_output, recording
from ._options import add_box_columns_option, add_calibration_option, add_overwrite_option
from ._progress import count_frames, notice
from ._protocols import PROTOCOLS
from ._samples import find_tables, is_json

_ANY_BOXES = ("iou", "distance")
_OPTION_USES = {
    "classes": ("kitti",),
    "iou": ("iou",),
    **dict.fromkeys(
        ("threshold", "ranges", "ignore_classes", "ignore_field", "heading"), _ANY_BOXES
    ),
    **dict.fromkeys(("ignore", "names"), ("segmentation",)),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "detections",
        type=Path,
        metavar="DETECTIONS",
        help="a folder of scored boxes or of points' classes, or one file",
    )
    add(
        "--labels",
        type=Path,
        required=True,
        metavar="LABELS",
        help="likewise the true ones, or the folder of nuScenes' tables",
    )
    add(
        "--frames",
        type=Path,
        metavar="LIST",
        help="a file with a frame's name on each line, such as val.txt (default: all with labels)",
    )
    add(
        "--protocol",
        choices=PROTOCOLS,
        help="default: kitti for KITTI's labels, nuscenes for its JSON, segmentation for .label "
        "files, and else iou",
    )
    add("-o", "--output", type=Path, metavar="CSV", help="also write the scores here")
    add("--picture", type=Path, help="draw the curves or the confusion matrix, as in curves.png")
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
    add("--ignore-field", metavar="NAME", help="labels that have this column set may be missed")
    add("--heading", action="store_true", help="weigh each match by its heading, as APH does")
    add("--ignore", nargs="+", metavar="CLASS", help="points with these labels do not count")
    add_names_option(parser)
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
    frames = _find_frames(arguments)
    _check_options(arguments)
    inputs = [path for frame in frames or () for path in (frame.detections, frame.labels)]
    for place in (arguments.detections, arguments.labels) if frames is None else ():
        if not is_json(place) and not find_tables(place):
            inputs += files_by_frame(place, arguments.frames, arguments.output).values()
    for output in filter(None, (arguments.output, arguments.picture)):
        check_output(output, arguments.overwrite, [*inputs, arguments.frames])
    if arguments.protocol != "segmentation":
        _notice_missing(frames or [], arguments)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            scores, rows, count = PROTOCOLS[arguments.protocol](frames, arguments)
        except FormatError:
            raise
        except ValueError as error:
            raise UserError(_in_commands_terms(str(error), frames, arguments)) from None
    for warning in caught:
        notice(_in_commands_terms(str(warning.message), frames, arguments))
    print(f"{scores}\n\n{count:,} frame{'s' * (count != 1)}, by the {arguments.protocol} protocol.")
    if arguments.output:
        with recording(arguments.output), replacing(arguments.output) as file:
            write_rows(file, rows)
        print(f"Wrote {arguments.output}")
    if arguments.picture:
        with recording(arguments.picture):
            scores.plot(arguments.picture)
        print(f"Wrote {arguments.picture}")


def _find_frames(arguments: argparse.Namespace) -> list[Frame] | None:
    """Also settles the protocol. It gives None for nuScenes' JSON, which has no file a frame."""
    detections, labels = arguments.detections, arguments.labels
    if is_json(detections) or is_json(labels) or find_tables(labels):
        arguments.protocol = arguments.protocol or "nuscenes"
        if arguments.protocol not in ("nuscenes", *_ANY_BOXES):
            raise UserError(
                f"nuScenes' JSON cannot be scored by the {arguments.protocol} protocol."
            )
        return None
    if arguments.protocol is None and has_point_labels(labels):
        arguments.protocol = "segmentation"
    formats = (_classes if arguments.protocol == "segmentation" else _boxes).FORMATS
    frames = find_frames(detections, labels, arguments.frames, arguments.output, formats)
    arguments.protocol = arguments.protocol or ("kitti" if uses_kitti(frames) else "iou")
    return frames


def _check_options(arguments: argparse.Namespace) -> None:
    for option, protocols in _OPTION_USES.items():
        if getattr(arguments, option) and arguments.protocol not in protocols:
            raise UserError(
                f"--{option.replace('_', '-')} needs --protocol {' or '.join(protocols)}, not "
                f"{arguments.protocol}."
            )
    if len({bool(name) for name, _ in arguments.threshold or ()}) > 1:
        raise UserError("--threshold must name a class for every value, or for none.")
    if output := arguments.output:
        with naming(output):
            format_of(output.name, ["csv"])
        if not output.parent.is_dir():
            raise UserError(f"cannot write {output}: there is no folder {output.parent}.")


def _in_commands_terms(
    message: str, frames: list[Frame] | None, arguments: argparse.Namespace
) -> str:
    """A scoring function's message, with flags for its arguments and files for its frames."""

    def place(found: re.Match[str]) -> str:
        side = "labels" if found[1] == "labels" else "detections"
        if frames is None:
            return f"{getattr(arguments, side)}: the frame {found[2]}"
        return str(getattr(frames[int(found[2])], side))

    message = re.sub(r"`(threshold|ranges|ignore|names|labels)`", r"--\1", message)
    message = message.replace(
        "read nuScenes' JSON with `poses`", "give nuScenes' tables as --labels"
    )
    return re.sub(r"`(detections|predictions|labels)\[(.+?)\]`", place, message)


def _notice_missing(frames: list[Frame], arguments: argparse.Namespace) -> None:
    if missing := [frame.name for frame in frames if frame.detections is None]:
        notice(
            f"{arguments.detections} has no file for {count_frames(missing, frames)}. That counts "
            f"as no detections."
        )
