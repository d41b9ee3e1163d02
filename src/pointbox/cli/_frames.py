"""Pairs the files of detections and labels by frame, and reads them for scoring."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .. import io
from ..io._boxes import FORMATS
from ..io._calibration import AXES_ONLY
from ..io._files import format_of, naming, open_text, split_name
from ..io._kitti import is_kitti
from ._errors import UserError
from ._inputs import Names, check_scores, find_calibration, read_labels, walk
from ._progress import count_frames

_ENDINGS = ("boxes.csv", "boxes.npy", "label.txt", *FORMATS)
_SCORES_HEADERS = tuple(b"class," + word for word in (b"metric,", b"from,", b"label", b"level,"))
_NOTHING = io.Boxes(np.empty((0, 7)))


class Frame(NamedTuple):
    name: str
    detections: Path | None
    labels: Path


def find_frames(
    detections: Path, labels: Path, listed: Path | None, output: Path | None, formats: Sequence[str]
) -> list[Frame]:
    """The listed frames, or all that have labels. Two single files are one frame."""
    if (detections / "data").is_dir() and not (labels / "data").is_dir():
        detections /= "data"  # as KITTI's devkit has it
    found, truth = (files_by_frame(each, listed, output, formats) for each in (detections, labels))
    if detections.is_file() and labels.is_file():
        found = dict.fromkeys(truth, detections)
    names = sorted(truth) if listed is None else read_list(listed)
    for name in sorted(found) if listed is None else names:
        if name not in truth:
            raise UserError(
                f"{found.get(name, listed)}: {labels} has no labels for the frame {name}."
            )
    if not any(name in found for name in names):
        which = f" for the frames of {listed}" * bool(listed)
        kind = "boxes" if formats == FORMATS else "points' classes"
        raise UserError(f"{detections} has no file of {kind}{which}.")
    if listed is None and (missing := [name for name in names if name not in found]):
        raise UserError(
            f"{detections} has no file for {count_frames(missing, names)}. List the frames to "
            f"score with --frames."
            + " One that is listed and has no file counts as no detections."
            * (formats == FORMATS)
        )
    return [Frame(name, found.get(name), truth[name]) for name in names]


def files_by_frame(
    place: Path, listed: Path | None, output: Path | None, formats: Sequence[str] = FORMATS
) -> dict[str, Path]:
    """A folder may also hold the list of frames, and the scores of an earlier run."""
    endings = _ENDINGS if formats == FORMATS else formats
    if not place.is_dir():
        place.stat()
        with naming(place):
            format_of(place.name, formats)
        return {split_name(place.name, endings)[0]: place}
    files: dict[str, Path] = {}
    for path in walk(place, endings, (), _refuse):
        if not _same(path, listed) and not (_same(path, output) and _holds_scores(path)):
            name = split_name("/".join(path.parts[len(place.parts) :]), endings)[0]
            if files.setdefault(name, path) != path:
                raise UserError(f"{files[name]} and {path} are the same frame. Keep one.")
    return files


def _same(path: Path, other: Path | None) -> bool:
    return other is not None and path.name == other.name and path.resolve() == other.resolve()


def _holds_scores(path: Path) -> bool:
    return path.read_bytes().startswith(_SCORES_HEADERS)


def _refuse(folder: Path, cause: str) -> NoReturn:
    raise UserError(cause)


def read_list(path: Path) -> list[str]:
    with naming(path), open_text(path) as file:
        lines = [line.strip() for line in file]
    names = [
        split_name(line, (*_ENDINGS, "label"))[0]
        for line in lines
        if line and not line.startswith("#")
    ]
    if not names:
        raise UserError(f"{path} lists no frame.")
    return [*dict.fromkeys(names)]


def has_point_labels(place: Path) -> bool:
    """Whether it is a .label file, or a folder with one."""
    if place.is_dir():
        return any(walk(place, ["label"], (), _refuse))
    return place.suffix.lower() == ".label"


def uses_kitti(frames: list[Frame]) -> bool:
    """Whether the labels are KITTI's. The first file with something in it decides."""
    kinds = (is_kitti(frame.labels) for frame in frames)
    return next((kind for kind in kinds if kind is not None), False)


def read_for_kitti(
    frames: Iterable[Frame], calibration: Path | None, columns: tuple[Names, Names]
) -> Iterator[tuple[Any, Any]]:
    """Each frame's detections and labels. Detections in the lidar's frame need the calibration."""
    for frame in frames:
        if is_kitti(frame.labels) is False:
            raise UserError(f"{frame.labels}: the kitti protocol needs KITTI's own labels.")
        path = frame.detections
        found: dict[str, Any] = {"name": []}
        if path and is_kitti(path) is not False:
            found = io.read_kitti(path)
        elif path and len(boxes := io.read_boxes(path, columns=columns[0])):
            with naming(path):
                found = io.to_kitti(boxes, _calibration(frame, calibration, path))
        if len(found["name"]):
            check_scores(path, found.get("score"))
        yield found, io.read_kitti(frame.labels)


def read_in_lidar_frame(
    frames: Iterable[Frame], calibration: Path | None, columns: tuple[Names, Names]
) -> Iterator[tuple[io.Boxes, io.Boxes]]:
    """Where both are KITTI's files, no overlap or distance depends on the calibration."""
    for frame in frames:
        paths = frame.detections, frame.labels
        kinds = {path: is_kitti(path) for path in paths if path}
        in_camera = [path for path, kind in kinds.items() if kind]
        in_lidar = [path for path, kind in kinds.items() if kind is False]
        camera = AXES_ONLY
        if in_camera and (in_lidar or calibration):
            camera = _calibration(frame, calibration, (in_lidar or in_camera)[0])
        first, second = (None if path in in_lidar else camera for path in paths)
        found = _NOTHING
        if frame.detections:
            found = io.read_boxes(frame.detections, calibration=first, columns=columns[0])
        labels = read_labels(frame.labels, second, columns[1], "--label-columns")
        if len(found):
            check_scores(frame.detections, found.scores)
        yield _one_frame(found, frame.detections, first), _one_frame(labels, frame.labels, second)


def _one_frame(boxes: io.Boxes, path: Path | None, camera: io.Calibration | None) -> io.Boxes:
    if camera and "frame" in boxes.fields:
        raise UserError(f"{path}: it has KITTI's tracking labels. Scoring needs a file a frame.")
    return boxes if boxes.labels is None else replace(boxes, labels=boxes.labels.astype(str))


def _calibration(frame: Frame, place: Path | None, source: Path) -> io.Calibration:
    if place is None:
        raise UserError(
            f"{source} is in the lidar's frame, and KITTI's files are in the camera's. Give "
            f"--calibration."
        )
    owner = frame.labels if frame.labels.suffix.lower() == ".txt" else frame.detections or source
    return io.read_calibration(find_calibration(owner, frame.name, place)[0])
