"""For each protocol of `score`: reads its frames, scores them, and lays out the CSV."""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from .. import io, metrics
from ..metrics._nuscenes import ERRORS, THRESHOLDS
from ..metrics._segmentation import count_points, summarise
from ..metrics._waymo import LEVELS
from ._class_names import class_names
from ._errors import UserError
from ._frames import Frame, read_for_kitti, read_in_lidar_frame
from ._progress import frame_bar, notice
from ._samples import read_both

Row = tuple[Any, ...]


class Outcome(NamedTuple):
    scores: Any
    """It prints as a table, and has `plot`."""
    rows: list[Row]
    frames: int


def _figure(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.6f}"


def _read_boxes(frames: list[Frame] | None, arguments: argparse.Namespace) -> tuple[Any, Any]:
    """With no `frames`, one side is nuScenes' JSON."""
    if frames is None:
        return read_both(arguments)
    columns = arguments.columns, arguments.label_columns
    pairs = [*read_in_lidar_frame(frame_bar(frames), arguments.calibration, columns)]
    return dict(enumerate(pair[0] for pair in pairs)), dict(enumerate(pair[1] for pair in pairs))


def _kitti(frames: list[Frame], arguments: argparse.Namespace) -> Outcome:
    columns = arguments.columns, arguments.label_columns
    pairs = read_for_kitti(frame_bar(frames), arguments.calibration, columns)
    found, labels = zip(*pairs, strict=True)
    scores = metrics.kitti(found, labels, classes=arguments.classes)
    rows: list[Row] = [("class", "metric", "difficulty", "r11", "r40")]
    rows += [
        (c.name, c.metric, c.difficulty, *map(_figure, (c.r11, c.r40))) for c in scores if c.strict
    ]
    return Outcome(scores, rows, len(frames))


def _any_data_set(frames: list[Frame] | None, arguments: argparse.Namespace) -> Outcome:
    sides = _read_boxes(frames, arguments)
    if arguments.ignore_classes:
        for side in sides:
            side.update({key: replace(boxes, labels=None) for key, boxes in side.items()})
    given: dict[str, list[float]] = {}
    for name, value in arguments.threshold or ():
        given.setdefault(name, []).append(value)
    scores = metrics.average_precision(
        *sides,
        match="distance" if arguments.protocol == "distance" else arguments.iou or "3d",
        threshold=given.get("", given or None),
        ranges=arguments.ranges,
        ignore=arguments.ignore_field,
        heading=arguments.heading,
    )
    detected = {curve.name for curve in scores if curve.detections or not curve.labels}
    if unseen := [name for name in scores.ap if name not in detected and not given.keys() - {""}]:
        notice(
            f"no detection is of the class {', '.join(map(str, unseen)):.200}, which counts as 0 "
            f"in the mean. --threshold CLASS=T picks classes."
        )
    measure = "aph" if arguments.heading else "ap"
    rows: list[Row] = [("class", "from", "to", "threshold", "labels", "detections", measure)]
    rows += [(c.name, *c.range, c.threshold, c.labels, c.detections, _figure(c.ap)) for c in scores]
    return Outcome(scores, rows, len(sides[1]))


def _nuscenes(frames: list[Frame] | None, arguments: argparse.Namespace) -> Outcome:
    found, labels = _read_boxes(frames, arguments)
    scores = metrics.nuscenes(found, labels)
    each = [f"ap_{threshold:g}m" for threshold in THRESHOLDS]
    rows: list[Row] = [("class", "labels", "detections", "ap", *each, *ERRORS, "nds")]
    for name, ap in scores.ap.items():
        own = [curve for curve in scores if curve.name == name]
        values = ap, *(curve.ap for curve in own), *scores.class_errors[name].values()
        rows.append((name, own[0].labels, own[0].detections, *map(_figure, values), ""))
    means = scores.mean_ap, *[math.nan] * len(each), *scores.errors.values(), scores.nds
    return Outcome(scores, [*rows, ("mean", "", "", *map(_figure, means))], len(labels))


def _waymo(frames: list[Frame] | None, arguments: argparse.Namespace) -> Outcome:
    found, labels = _read_boxes(frames, arguments)
    scores = metrics.waymo(found, labels)
    rows: list[Row] = [("class", "level", "from", "to", "labels", "detections", "ap", "aph")]
    for c in scores:
        rows.append(
            (c.name, c.level, *c.range, c.labels, c.detections, *map(_figure, (c.ap, c.aph)))
        )
    for level in LEVELS:
        means = scores.mean_ap[level], scores.mean_aph[level]
        rows.append(("mean", level, 0.0, math.inf, "", "", *map(_figure, means)))
    return Outcome(scores, rows, len(labels))


def _segmentation(frames: list[Frame], arguments: argparse.Namespace) -> Outcome:
    def predictions() -> Iterator[Any]:
        for frame in frame_bar(frames):
            if frame.detections is None:
                raise UserError(f"{arguments.detections} has no file for the frame {frame.name}.")
            yield io.read_point_labels(frame.detections).classes

    counts = count_points(predictions(), (io.read_point_labels(f.labels).classes for f in frames))
    names = class_names(arguments.names, frames[0].labels, {label for label, _ in counts})
    ignore = [int(w) if w.removeprefix("-").isdecimal() else w for w in arguments.ignore or ()]
    if names is io.SEMANTIC_KITTI:
        ignore.append("unlabeled")
        if arguments.names is None:
            notice(
                "the labels have SemanticKITTI's numbers, so they count as its 19 classes. "
                "--names numbers scores each number by itself."
            )
    scores = summarise(counts, ignore, names)
    rows: list[Row] = [("class", "labelled", "predicted", "iou", "accuracy")]
    sizes = scores.counts
    rows += [(name, *sizes[name], _figure(iou), "") for name, iou in scores.iou.items()]
    rows.append(("mean", "", "", _figure(scores.mean_iou), _figure(scores.accuracy)))
    return Outcome(scores, rows, len(frames))


PROTOCOLS: dict[str, Callable[[Any, argparse.Namespace], Outcome]] = {
    "kitti": _kitti,
    "nuscenes": _nuscenes,
    "waymo": _waymo,
    "segmentation": _segmentation,
    "iou": _any_data_set,
    "distance": _any_data_set,
}
