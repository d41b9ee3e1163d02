"""nuScenes' result JSON. Its boxes are in the map's frame, with a quaternion for a heading."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .. import convert_boxes
from .._core.operator import Array
from ._files import FormatError, format_of, naming
from ._json import JsonStream, open_json
from ._records import Boxes
from ._replacing import replacing

Poses: TypeAlias = Mapping[str, Array]
"""By sample token, the 4 x 4 matrix that takes points from the vehicle's frame to the map's."""
Records: TypeAlias = Sequence[Mapping[str, Any]]

CLASSES = (
    *("car", "truck", "bus", "trailer", "construction_vehicle"),
    *("pedestrian", "motorcycle", "bicycle", "traffic_cone", "barrier"),
)
RACK = "bicycle_rack"
ATTRIBUTES = (
    *("", "vehicle.moving", "vehicle.parked", "vehicle.stopped"),
    *("cycle.with_rider", "cycle.without_rider"),
    *("pedestrian.moving", "pedestrian.standing", "pedestrian.sitting_lying_down"),
)
MOST_DETECTIONS = 500
_LIDAR_ONLY = {f"use_{s}": s == "lidar" for s in ("camera", "lidar", "radar", "map", "external")}


def read_nuscenes(path: str | os.PathLike[str], *, poses: Poses | None = None) -> dict[str, Boxes]:
    """Read a result file of nuScenes' detection benchmark.

    Args:
        path: JSON whose ``results`` list the boxes of each sample.
        poses: Move the boxes from the map's frame to the vehicle's. By sample token, it has the
            4 x 4 matrix that does the opposite, as from `read_nuscenes_poses`.

    Returns:
        By sample token, boxes with scores, classes and the fields ``vx``, ``vy`` and
        ``attribute``. Labels in this format have no scores, and ``num_pts`` as ``points``.

    Raises:
        ValueError: The file is cut off, or a box lacks a key. The message names the sample.
    """
    return {token: to_vehicle(boxes, poses, token) for token, boxes in read_samples(Path(path))}


def read_samples(path: Path) -> Iterator[tuple[str, Boxes]]:
    """Each sample's boxes in the file's own frame."""
    with naming(path), open_json(path) as stream:
        found = False
        for key in stream.keys():  # noqa: SIM118
            if key == "results":
                found = True
                yield from _samples(stream)
            else:
                stream.value()
        if not found:
            raise FormatError("it has no `results`, so it is no result file of nuScenes.")


def _samples(stream: JsonStream) -> Iterator[tuple[str, Boxes]]:
    seen = set()
    for token in stream.keys():  # noqa: SIM118
        records = stream.value()
        with naming(f"sample {token}"):
            if token in seen:
                raise FormatError("it is listed twice.")
            if not isinstance(records, list) or not all(isinstance(r, dict) for r in records):
                raise FormatError("it must be a list of boxes.")
            if strays := {str(r.get("sample_token", token)) for r in records} - {token}:
                raise FormatError(f"it lists a box whose `sample_token` is {strays.pop()!r}.")
            boxes = boxes_of_records(records)
        seen.add(token)
        yield token, boxes


def boxes_of_records(records: Records) -> Boxes:
    yaw = yaw_of(rotation_matrices(numbers_of(records, "rotation", 4)))
    rows = np.column_stack(
        [numbers_of(records, "translation", 3), numbers_of(records, "size", 3), yaw]
    )
    vx, vy = numbers_of(records, "velocity", 2).T
    fields = {"vx": vx, "vy": vy, "attribute": _words(records, "attribute_name")}
    scores = None
    # The devkit gives labels a score of -1, and detections -1 points.
    if any(record.get("num_pts", -1) != -1 for record in records):
        fields["points"] = numbers_of(records, "num_pts").astype(np.int64)
    if not records or any(record.get("detection_score", -1) != -1 for record in records):
        scores = numbers_of(records, "detection_score")
    boxes = convert_boxes(rows, "nuscenes", "pointbox")
    return Boxes(boxes, scores, _words(records, "detection_name"), fields)


def _values(records: Records, key: str) -> list[Any]:
    try:
        return [record[key] for record in records]
    except KeyError:
        at = next(at for at, record in enumerate(records) if key not in record)
        raise FormatError(f"box {at + 1} has no `{key}`.") from None


def numbers_of(records: Records, key: str, *width: int) -> Array:
    values = _values(records, key)
    try:
        array = np.array(values, np.float64) if values else np.empty((0, *width))
    except (TypeError, ValueError):
        array = np.empty(())
    if array.shape != (len(records), *width):
        raise FormatError(f"each `{key}` must be {f'{width[0]} numbers' if width else 'a number'}.")
    return array


def _words(records: Records, key: str) -> Array:
    """As objects, among which equal words are one. NumPy's own strings take ten times as much."""
    words: dict[str, str] = {}
    values = _values(records, key)
    if {*map(type, values)} - {str}:
        raise FormatError(f"each `{key}` must be a string.")
    return np.array([*map(words.setdefault, values, values)], object)


def rotation_matrices(quaternions: Array) -> Array:
    """``(N, 3, 3)`` from ``(N, 4)`` as w, x, y, z."""
    norms = np.linalg.norm(quaternions, axis=1)
    if not (np.isfinite(norms) & (norms > 0)).all():
        raise FormatError("a `rotation` is zero or not finite.")
    w, x, y, z = quaternions.T / norms
    rows = [
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    ]
    return 2 * np.transpose(rows, (2, 0, 1))


def yaw_of(rotations: Array) -> Array:
    return np.arctan2(rotations[..., 1, 0], rotations[..., 0, 0])


def to_vehicle(boxes: Boxes, poses: Poses | None, token: str) -> Boxes:
    return boxes if poses is None else _moved(boxes, np.linalg.inv(_pose(poses, token)))


def _pose(poses: Poses, token: str) -> Array:
    if token not in poses:
        raise FormatError(f"`poses` has no sample {token}.")
    pose = np.asarray(poses[token])
    if pose.shape != (4, 4) or not np.allclose(pose[:, :3].T @ pose[:, :3], np.eye(3), atol=1e-4):
        raise FormatError(f"the pose of sample {token} must be a 4 x 4 rotation and translation.")
    return pose.astype(np.float64)


def _moved(boxes: Boxes, pose: Array) -> Boxes:
    """They stay upright. Headings and velocities turn as level vectors, seen from above."""
    rows, level = boxes.boxes.astype(np.float64), pose[:2, :2]
    rows[:, :3] = rows[:, :3] @ pose[:3, :3].T + pose[:3, 3]
    ahead = level @ np.stack([np.cos(rows[:, 6]), np.sin(rows[:, 6])])
    rows[:, 6] = np.arctan2(ahead[1], ahead[0])
    vx, vy = level @ np.stack([boxes.fields["vx"], boxes.fields["vy"]])
    return Boxes(rows, boxes.scores, boxes.labels, {**boxes.fields, "vx": vx, "vy": vy})


def write_nuscenes(
    path: str | os.PathLike[str],
    results: Mapping[str, Boxes],
    *,
    poses: Poses | None = None,
    meta: Mapping[str, Any] | None = None,
) -> None:
    """Write a result file for nuScenes' detection benchmark. It appears only once it is whole.

    Args:
        path: Ends in .json.
        results: By sample token, at most 500 boxes with scores, nuScenes' classes and the fields
            ``vx``, ``vy`` and ``attribute``. Labels have the field ``points`` in place of scores.
        poses: Move the boxes to the map's frame, in which the benchmark wants them. By sample
            token, it has the 4 x 4 matrix that does so. Without it they are written as they are.
        meta: Entries such as ``{"use_camera": True}``. By default only the lidar is declared.

    Raises:
        ValueError: The benchmark would refuse a box, or the format has no place for a field.
    """
    path = Path(path)
    if not isinstance(results, Mapping) or not all(isinstance(b, Boxes) for b in results.values()):
        raise TypeError("`results` must be a dict of `Boxes` by sample token.")
    with naming(path):
        format_of(path.name, ["json"])
        with replacing(path) as file:
            file.write(
                f'{{"meta": {json.dumps({**_LIDAR_ONLY, **(meta or {})})}, "results": {{'.encode()
            )
            for at, (token, boxes) in enumerate(results.items()):
                with naming(f"sample {token}"):
                    records = _records(
                        str(token), boxes, None if poses is None else _pose(poses, token)
                    )
                file.write(
                    f"{',' * (at > 0)}\n{json.dumps(str(token))}: {json.dumps(records)}".encode()
                )
            file.write(b"\n}}\n")


def _records(token: str, boxes: Boxes, pose: Array | None) -> list[dict[str, Any]]:
    if not len(boxes):
        return []
    _check_writable(boxes[:])
    boxes = boxes if pose is None else _moved(boxes, pose)
    rows = convert_boxes(boxes.boxes.astype(np.float64), "pointbox", "nuscenes")
    half, zero = rows[:, 6] / 2, np.zeros(len(rows))
    columns = {
        "sample_token": np.full(len(rows), token),
        "translation": rows[:, :3],
        "size": rows[:, 3:6],
        "rotation": np.column_stack([np.cos(half), zero, zero, np.sin(half)]),
        "velocity": np.column_stack([boxes.fields["vx"], boxes.fields["vy"]]).astype(float),
        "detection_name": boxes.labels,
        "attribute_name": np.array([*map(as_attribute, boxes.fields["attribute"].tolist())]),
    }
    if boxes.scores is not None:
        columns["detection_score"] = boxes.scores.astype(float)
    if "points" in boxes.fields:
        columns["num_pts"] = boxes.fields["points"].astype(np.int64)
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]


def as_attribute(value: Any) -> Any:
    """A table's empty cell, which may have been read as None or NaN, is no attribute."""
    return "" if value is None or value != value else value


def _check_writable(boxes: Boxes) -> None:
    needed, are_labels = ("vx", "vy", "attribute"), boxes.scores is None
    if lacking := [name for name in needed if name not in boxes.fields]:
        raise FormatError(f"its boxes have no field {lacking[0]!r}.")
    if spare := [name for name in boxes.fields if name not in (*needed, "points")]:
        raise FormatError(f"the format has no place for the field {spare[0]!r}. Delete it.")
    if boxes.labels is None or (are_labels and "points" not in boxes.fields):
        raise FormatError(f"its boxes have no {'classes' if boxes.labels is None else 'scores'}.")
    for what, values, known in (
        ("class", boxes.labels.tolist(), (*CLASSES, RACK) if are_labels else CLASSES),
        ("attribute", map(as_attribute, boxes.fields["attribute"].tolist()), ATTRIBUTES),
    ):
        if unknown := {*values} - {*known}:
            raise FormatError(f"it has the {what} {unknown.pop()!r}. nuScenes has only {known}.")
    if not all(np.isfinite(a).all() for a in (boxes.boxes, boxes.scores) if a is not None):
        raise FormatError("it has a box or a score that is not finite.")
    if not are_labels and len(boxes) > MOST_DETECTIONS:
        raise FormatError(f"it has {len(boxes):,} boxes, and nuScenes allows {MOST_DETECTIONS}.")
