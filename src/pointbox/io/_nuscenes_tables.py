"""The labels and the vehicle's poses in nuScenes' own tables, such as those of v1.0-trainval."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .._core.operator import Array
from ._files import FormatError, naming
from ._json import open_json
from ._nuscenes import RACK, Poses, boxes_of_records, rotation_matrices, to_vehicle, yaw_of
from ._records import Boxes

_PEDESTRIANS = ("adult", "child", "construction_worker", "police_officer")
_CLASS_OF = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "motorcycle", "bicycle")},
    **{f"human.pedestrian.{name}": "pedestrian" for name in _PEDESTRIANS},
    "vehicle.bus.bendy": "bus",
    "vehicle.bus.rigid": "bus",
    "vehicle.construction": "construction_vehicle",
    "movable_object.trafficcone": "traffic_cone",
    "movable_object.barrier": "barrier",
    "static_object.bicycle_rack": RACK,
}
_LONGEST_GAP = 1.5  # seconds between two sightings that give a velocity


def read_nuscenes_poses(
    folder: str | os.PathLike[str], tokens: Iterable[str], *, level: bool = False
) -> dict[str, Array]:
    """Read the vehicle's pose at the lidar scan of each sample.

    Args:
        folder: It has nuScenes' tables, such as sample.json.
        tokens: The samples.
        level: Leave out the vehicle's pitch and roll. The benchmark measures on the map's ground,
            so boxes read with level poses get exactly its scores.

    Returns:
        By token, the 4 x 4 matrix that takes points from the vehicle's frame to the map's.
    """
    folder, tokens = Path(folder), [*tokens]
    with _reading(folder):
        sensors = {r["token"] for r in _table(folder, "sensor") if r["channel"] == "LIDAR_TOP"}
        mounts = _table(folder, "calibrated_sensor")
        lidars = {r["token"] for r in mounts if r["sensor_token"] in sensors}
        pose_of = {
            r["sample_token"]: r["ego_pose_token"]
            for r in _table(folder, "sample_data")
            if r["is_key_frame"] and r["calibrated_sensor_token"] in lidars
        }
        _check_known(folder, tokens, pose_of)
        wanted = {pose_of[token] for token in tokens}
        poses = {r["token"]: r for r in _table(folder, "ego_pose") if r["token"] in wanted}
        return {token: _matrix(poses[pose_of[token]], level) for token in tokens}


def _matrix(pose: dict[str, Any], level: bool) -> Array:
    (rotation,) = rotation_matrices(np.array([pose["rotation"]], float))
    if level:
        half = yaw_of(rotation) / 2
        (rotation,) = rotation_matrices(np.array([[np.cos(half), 0, 0, np.sin(half)]]))
    return np.vstack([np.column_stack([rotation, pose["translation"]]), [0, 0, 0, 1]])


def read_nuscenes_labels(folder: str | os.PathLike[str], poses: Poses) -> dict[str, Boxes]:
    """Read the labels that nuScenes' detection benchmark uses, for `metrics.nuscenes`.

    Args:
        folder: It has nuScenes' tables, such as sample.json.
        poses: The samples to read, as from `read_nuscenes_poses`.

    Returns:
        By token, boxes in the vehicle's frame with the fields ``vx``, ``vy``, ``attribute`` and
        ``points``. They are those of the ten classes, and the bicycle racks.
    """
    folder = Path(folder)
    with _reading(folder):
        samples = {r["token"]: r for r in _table(folder, "sample")}
        _check_known(folder, poses, samples)
        scenes = {samples[token]["scene_token"] for token in poses}
        category = {r["token"]: _CLASS_OF.get(r["name"]) for r in _table(folder, "category")}
        class_of = {r["token"]: category[r["category_token"]] for r in _table(folder, "instance")}
        attribute = {r["token"]: r["name"] for r in _table(folder, "attribute")}
        annotations = {
            r["token"]: r
            for r in _table(folder, "sample_annotation")
            if samples[r["sample_token"]]["scene_token"] in scenes and class_of[r["instance_token"]]
        }
        records: dict[str, list[dict[str, Any]]] = {token: [] for token in poses}
        for r in annotations.values():
            if r["sample_token"] in records:
                r["detection_name"] = class_of[r["instance_token"]]
                r["attribute_name"] = next(map(attribute.__getitem__, r["attribute_tokens"]), "")
                r["num_pts"] = r["num_lidar_pts"] + r["num_radar_pts"]
                r["velocity"] = _velocity(r, annotations, samples)
                records[r["sample_token"]].append(r)
    with naming(folder):
        return {t: to_vehicle(boxes_of_records(records[t]), poses, t) for t in poses}


def samples_of_scenes(folder: Path, tokens: Iterable[str]) -> list[str]:
    """All samples of the scenes that have one of these."""
    with _reading(folder):
        scene_of = {r["token"]: r["scene_token"] for r in _table(folder, "sample")}
    _check_known(folder, tokens, scene_of)
    scenes = {scene_of[token] for token in tokens}
    return [token for token, scene in scene_of.items() if scene in scenes]


def _velocity(
    record: dict[str, Any], annotations: dict[str, Any], samples: dict[str, Any]
) -> list[float]:
    """From the object's previous sighting to its next, or NaN if they are too far apart."""
    first, last = (annotations[record[k]] if record[k] else record for k in ("prev", "next"))
    start, end = (1e-6 * samples[each["sample_token"]]["timestamp"] for each in (first, last))
    gaps = bool(record["prev"]) + bool(record["next"])
    if not 0 < end - start <= gaps * _LONGEST_GAP:
        return [math.nan, math.nan]
    return [(last["translation"][k] - first["translation"][k]) / (end - start) for k in (0, 1)]


def _table(folder: Path, name: str) -> Iterator[dict[str, Any]]:
    path = folder / f"{name}.json"
    with naming(path), open_json(path) as stream:
        for _ in stream.elements():
            yield stream.value()


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    if not (folder / "sample.json").is_file():
        raise FormatError(
            f"{folder} has no sample.json. Name the folder of nuScenes' tables, such as "
            f"v1.0-trainval."
        )
    try:
        yield
    except KeyError as error:
        raise FormatError(f"{folder}: its tables lack the key or token {error}.") from None


def _check_known(folder: Path, tokens: Iterable[str], known: dict[str, Any]) -> None:
    if unknown := [token for token in tokens if token not in known]:
        raise FormatError(
            f"{folder} lacks {len(unknown):,} of the samples, such as {unknown[0]}. Are they of "
            f"another version of nuScenes?"
        )
