"""Finds a command's input files, and reads them."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from .. import io
from .._core.operator import Array
from ..io._files import FormatError, format_of, split_name
from ..io._names import ASK_FOR_NAMES, BOX
from ..io._points import FORMATS, Columns, decode_points, finite_points
from ._errors import UserError, explain

# Beside scans, a .txt or .tsv file is more often labels or a README than points.
SCAN_FORMATS = tuple(ending for ending in FORMATS if ending not in ("txt", "tsv"))
_BOX_ENDINGS = (".boxes.csv", ".boxes.npy", ".label.txt", ".csv", ".tsv", ".npy", ".txt")
_CALIBRATION_ENDINGS = (".calib.txt", ".txt")
_LABELLED = {ending[1:] for ending in (*_BOX_ENDINGS, *_CALIBRATION_ENDINGS) if "." in ending[1:]}
Names: TypeAlias = Sequence[str] | None
INDEX = "index.csv"
INDEX_COLUMNS = ("file", "scan", "box", "label", "points", *BOX, "score")
"""Those of the table that `crop` writes beside its clouds."""


def walk(
    folder: Path,
    formats: Collection[str],
    avoid: Collection[str],
    fail: Callable[[Path, str], None],
) -> Iterator[Path]:
    """The files of these formats in and below a folder, less hidden ones and avoided folders.

    `fail` is told of each folder that cannot be listed.
    """
    avoid = {*avoid, os.path.realpath(folder)}  # so that a link to a parent is no loop
    known = {*formats, *_LABELLED}  # scan.boxes.csv is no scan
    try:
        entries = os.scandir(folder)
    except OSError as error:
        return fail(folder, explain(error))
    with entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if os.path.isdir(entry):  # unlike the entry's own test, it survives a link to itself
                if os.path.realpath(entry) not in avoid:
                    yield from walk(Path(entry), formats, avoid, fail)
            elif split_name(entry.name, known)[1] in formats:
                yield Path(entry)


def is_index(path: Path) -> bool:
    """Whether a file is the table that `crop` writes. Its x, y and z are boxes, not points."""
    if path.name != INDEX or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(256).startswith(",".join(INDEX_COLUMNS).encode())


def renamed(name: str, formats: Collection[str], wanted: str | None) -> str:
    """A name in one of `formats`, with the wanted one in its place."""
    format_of(name, formats)
    return f"{split_name(name, formats)[0]}.{wanted}" if wanted else name


def find_boxes(
    scan: Path, stem: str, boxes: Path, calibration: Path | None, option: str = "--boxes"
) -> list[Path]:
    """A scan's box file, and then its calibration if it has one."""
    found = _companion(option, boxes, stem, _BOX_ENDINGS, scan)
    return [found, *find_calibration(found, stem, calibration)]


def find_calibration(labels: Path, stem: str, calibration: Path | None) -> list[Path]:
    """The calibration of KITTI labels, or nothing for other boxes."""
    if calibration is None or labels.suffix.lower() != ".txt":
        return []
    return [_companion("--calibration", calibration, stem, _CALIBRATION_ENDINGS, labels)]


def _companion(option: str, place: Path, stem: str, endings: Sequence[str], owner: Path) -> Path:
    if not place.is_dir():
        return place
    found: list[Path] = []
    for ending in (*endings, *map(str.upper, endings)):
        path = place / f"{stem}{ending}"
        if path.is_file() and not any(map(path.samefile, [owner, *found])):
            found.append(path)
    if not found:
        raise UserError(f"{option} {place} has no {stem} that ends in {', '.join(endings)}.")
    if len(found) > 1:
        raise UserError(f"{option} has both {found[0]} and {found[1]}. Keep one.")
    return found[0]


def read_scan(path: Path, columns: Columns, may_be_empty: bool = False) -> io.Cloud:
    """A cloud with at least one point or, if it `may_be_empty`, one that was written with none."""
    return check_finite(path, decode_points(path, columns), may_be_empty)


def check_finite(path: Path, whole: io.Cloud, may_be_empty: bool = False) -> io.Cloud:
    """The finite points of a scan, which must have some."""
    cloud = finite_points(whole)
    if not len(cloud) and (len(whole) or not may_be_empty):
        raise UserError(f"{path}: it {'holds no finite point' if len(whole) else 'is empty'}.")
    return cloud


def read_labels(
    path: Path, calibration: Path | io.Calibration | None, columns: Names, option: str
) -> io.Boxes:
    """Boxes that need no scores, and whose columns the given option names."""
    try:
        boxes = io.read_boxes(path, calibration=calibration, columns=columns)
        if columns is None and _has_doubtful_scores(path, boxes):
            raise FormatError(
                f"{path}: its eighth column could be a score, a class or a velocity. "
                f"{ASK_FOR_NAMES}, such as {','.join(BOX)},vx,vy."
            )
    except FormatError as error:
        raise FormatError(str(error).replace("with --columns", f"with {option}")) from None
    return boxes


def _has_doubtful_scores(path: Path, boxes: io.Boxes) -> bool:
    if boxes.scores is None or path.suffix.lower() != ".npy" or np.load(path, "r").dtype.names:
        return False
    return not ((boxes.scores > 0) & (boxes.scores <= 1)).all()


def check_scores(path: Path | None, scores: Array | None) -> None:
    if scores is None:
        raise UserError(
            f"{path}: it has no scores. They are the 16th value in KITTI's results, and otherwise "
            f"the column `score`. Without a header, name the columns with --columns."
        )
    if np.isnan(scores).any():
        raise UserError(f"{path}: the score of box {np.isnan(scores).argmax() + 1} is missing.")


def read_boxes_of(
    scan: Path,
    boxes: Path,
    calibration: Path | None,
    columns: Names,
    options: tuple[str, str] = ("--boxes", "--box-columns"),
) -> io.Boxes:
    """The boxes of a single scan. `options` are those that gave the place and the columns."""
    stem = split_name(scan.name, FORMATS)[0]
    paths = find_boxes(scan, stem, boxes, calibration, options[0])
    return read_frame(scan, *paths, columns=columns, option=options[1])


def frames_of(boxes: io.Boxes, calibration: Path | None = None) -> Array | None:
    """Each box's frame if they are KITTI's tracking labels, which hold a whole drive."""
    return boxes.fields.get("frame") if calibration else None


def read_frame(
    scan: Path,
    path: Path,
    calibration: Path | None = None,
    *,
    columns: Names,
    option: str = "--box-columns",
) -> io.Boxes:
    """As `read_labels`. Of a drive, it gives the frame whose number is the scan's name."""
    boxes = read_labels(path, calibration, columns, option)
    stem = split_name(scan.name, FORMATS)[0]
    frames = frames_of(boxes, calibration)
    if frames is not None and stem.isdecimal():
        return boxes[frames == int(stem)]
    if frames is not None and len(set(frames)) > 1:
        raise UserError(f"{path} holds several frames, so {scan.name} needs a number for a name.")
    return boxes


def geometry(array: Array) -> Array:
    """Coordinates in a float type that holds them. The operators give integers float32 results."""
    return array if array.dtype == np.float32 else array.astype(np.float64)
