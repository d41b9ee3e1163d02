"""Writes a small data set in the tables of nuScenes, on a tilted vehicle far from the origin."""

import json
from collections import defaultdict

import numpy as np
from scipy.spatial.transform import Rotation

_CATEGORIES = {
    "vehicle.car": ("car", "vehicle.moving"),
    "vehicle.bus.rigid": ("bus", "vehicle.parked"),
    "human.pedestrian.child": ("pedestrian", "pedestrian.moving"),
    "vehicle.bicycle": ("bicycle", "cycle.with_rider"),
    "movable_object.barrier": ("barrier", ""),
    "static_object.bicycle_rack": ("bicycle", ""),
    "animal": ("pedestrian", ""),
}
_TIMES = (0, 0.5, 1, 3.5, 7)  # the last gaps are too long for a velocity


def quaternion(*angles):
    return np.roll(Rotation.from_euler("ZYX", angles).as_quat(), 1).tolist()


def write_data_set(root, scenes=("scene-0103", "scene-0916")):
    """The tables in v1.0-mini, and results.json with noisy copies of the labels."""
    rng, tables, results = np.random.default_rng(0), defaultdict(list), defaultdict(list)

    def add(table, token, **record):
        tables[table].append({"token": token, **record})

    for name in ("LIDAR_TOP", "CAM_FRONT"):
        add("sensor", name, channel=name, modality="")
        add("calibrated_sensor", name, sensor_token=name)
    for name, (_, attribute) in _CATEGORIES.items():
        add("category", name, name=name, description='{"}')
        add("attribute", attribute, name=attribute)
    add("log", "log")
    add("visibility", "1")
    add("map", "map", log_tokens=["log"], filename="results.json")
    for scene in scenes:
        add("scene", scene, name=scene)
        origin, samples = rng.uniform(500, 2000, 3) * [1, 1, 0], [f"{scene}-{t}" for t in _TIMES]
        for sample, time in zip(samples, _TIMES, strict=True):
            add("sample", sample, scene_token=scene, timestamp=int(1.5e15 + 1e6 * time))
            for sensor, key in (("LIDAR_TOP", True), ("LIDAR_TOP", False), ("CAM_FRONT", True)):
                token, place = f"{sample}{sensor}{key}", origin + rng.normal(0, 3, 3) * [1, 1, 0]
                turn = quaternion(*rng.normal(0, [2, 0.03, 0.03]))
                add("ego_pose", token, translation=place.tolist(), rotation=turn)
                links = {"ego_pose_token": token, "calibrated_sensor_token": sensor}
                add("sample_data", token, sample_token=sample, is_key_frame=key, **links)
        for number, category in enumerate([*_CATEGORIES] * 6):
            name, attribute = _CATEGORIES[category]
            add("instance", f"{scene}{number}", category_token=category)
            start, speed = origin + rng.uniform(-40, 40, 3) * [1, 1, 0.03], rng.normal(0, [1, 1, 0])
            size = (
                [30, 30, 9] if "rack" in category and number < 7 else rng.uniform(1, 4, 3).tolist()
            )
            tokens = ["", *(f"{sample}#{number}" for sample in samples), ""]
            for at, (sample, time) in enumerate(zip(samples, _TIMES, strict=True)):
                place, yaw = start + speed * time, rng.uniform(-3, 3)
                add(
                    "sample_annotation",
                    tokens[at + 1],
                    sample_token=sample,
                    instance_token=f"{scene}{number}",
                    attribute_tokens=[attribute] * bool(attribute),
                    translation=place.tolist(),
                    size=size,
                    rotation=quaternion(yaw, 0, 0),
                    prev=tokens[at],
                    next=tokens[at + 2],
                    num_lidar_pts=int(rng.integers(4)),
                    num_radar_pts=int(rng.integers(2)),
                )
                detection = {
                    "sample_token": sample,
                    "translation": (place + rng.normal(0, 0.5, 3)).tolist(),
                    "size": (size * rng.uniform(0.8, 1.2, 3)).tolist(),
                    "rotation": quaternion(*rng.normal([yaw, 0, 0], [0.5, 0.03, 0.03])),
                    "velocity": rng.normal(speed[:2], 0.3).tolist(),
                    "detection_name": name,
                    "detection_score": round(rng.random(), 2),
                    "attribute_name": attribute * (rng.random() < 0.8),
                }
                results[sample].append(detection)
    (root / "v1.0-mini").mkdir()
    for name, records in tables.items():
        (root / f"v1.0-mini/{name}.json").write_text(json.dumps(records, indent=0))
    (root / "results.json").write_text(json.dumps({"results": results, "meta": {}}))
