"""Finds a command's input files, and reads them."""

import argparse
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from .. import io
from .._core.operator import Array
from ..io._files import format_of, split_name
from ..io._points import FORMATS, decode_points, finite_points
from ..io._records import BOX
from ._errors import UserError, explain

# Beside scans, a .txt file is more often labels or a README than points.
SCAN_FORMATS = tuple(ending for ending in FORMATS if ending != "txt")
_BOX_ENDINGS = (".boxes.csv", ".boxes.npy", ".label.txt", ".csv", ".tsv", ".npy", ".txt")
_CALIBRATION_ENDINGS = (".calib.txt", ".txt")
_LABELLED = {ending[1:] for ending in (*_BOX_ENDINGS, *_CALIBRATION_ENDINGS) if "." in ending[1:]}
INDEX = "index.csv"
INDEX_COLUMNS = ("file", "scan", "box", "label", "points", *BOX, "score")
"""Those of the table that `crop` writes beside its clouds."""


def at_least(least: int) -> Callable[[str], int]:
    """The type of an option that takes a whole number."""

    def whole_number(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"needs a whole number from {least}, got {text!r}")
        return int(text)

    return whole_number


def add_columns_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        type=at_least(3),
        metavar="N",
        help="float32 values a point in .bin files (default: 4, or 5 in a .pcd.bin)",
    )


def add_calibration_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--calibration",
        type=Path,
        metavar="PATH",
        help="for KITTI labels: their calibration file, or a folder with one of each name",
    )


def add_format_option(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    parser.add_argument(
        "--format",
        type=lambda text: text.lower().lstrip("."),
        choices=formats,
        help="the outputs' format (default: each input's)",
    )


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


def find_boxes(scan: Path, stem: str, boxes: Path, calibration: Path | None) -> list[Path]:
    """A scan's box file, and then its calibration if it has one."""
    found = _companion("--boxes", boxes, stem, _BOX_ENDINGS, scan)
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


def read_scan(path: Path, columns: int | None, may_be_empty: bool = False) -> io.Cloud:
    """A cloud with at least one point or, if it `may_be_empty`, one that was written with none."""
    if (
        may_be_empty
        and path.suffix.lower() == ".bin"
        and path.is_file()
        and not path.stat().st_size
    ):
        return io.Cloud(np.empty((0, 3), np.float32))
    whole = decode_points(path, columns)
    cloud = finite_points(whole)
    if not len(cloud) and (len(whole) or not may_be_empty):
        raise UserError(f"{path}: it holds no finite point.")
    return cloud


def read_boxes(path: Path, calibration: Path | None = None) -> io.Boxes:
    """Boxes from the files that `find_boxes` gives."""
    return io.read_boxes(path, calibration=calibration)


def read_boxes_of(scan: Path, boxes: Path, calibration: Path | None) -> io.Boxes:
    """The boxes of a single scan."""
    stem = split_name(scan.name, FORMATS)[0]
    return read_frame(scan, *find_boxes(scan, stem, boxes, calibration))


def frames_of(boxes: io.Boxes, calibration: Path | None = None) -> Array | None:
    """Each box's frame if they are KITTI's tracking labels, which hold a whole drive."""
    return boxes.fields.get("frame") if calibration else None


def read_frame(scan: Path, path: Path, calibration: Path | None = None) -> io.Boxes:
    """As `read_boxes`. Of a drive, it gives the frame whose number is the scan's name."""
    boxes, stem = read_boxes(path, calibration), split_name(scan.name, FORMATS)[0]
    frames = frames_of(boxes, calibration)
    if frames is not None and stem.isdecimal():
        return boxes[frames == int(stem)]
    if frames is not None and len(set(frames)) > 1:
        raise UserError(f"{path} holds several frames, so {scan.name} needs a number for a name.")
    return boxes


def geometry(array: Array) -> Array:
    """Coordinates in a float type that holds them. The operators give integers float32 results."""
    return array if array.dtype == np.float32 else array.astype(np.float64)
