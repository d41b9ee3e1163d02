"""Generated labels and detections of whole validation sets, for the scorers."""

from typing import NamedTuple

import numpy as np

from pointbox.io import Boxes


class Kind(NamedTuple):
    share: float
    size: tuple[float, float, float]
    attributes: tuple[str, ...] = ("",)


_VEHICLE = ("vehicle.moving", "vehicle.parked", "vehicle.stopped")
_CYCLE = ("cycle.with_rider", "cycle.without_rider")
NUSCENES = {
    "car": Kind(0.42, (4.6, 1.9, 1.7), _VEHICLE),
    "truck": Kind(0.08, (6.9, 2.5, 2.8), _VEHICLE),
    "bus": Kind(0.02, (11, 2.9, 3.5), _VEHICLE),
    "trailer": Kind(0.02, (12, 2.9, 3.9), _VEHICLE),
    "construction_vehicle": Kind(0.02, (6.4, 2.8, 3.2), _VEHICLE),
    "pedestrian": Kind(0.19, (0.7, 0.7, 1.8), ("pedestrian.moving", "pedestrian.standing", "")),
    "motorcycle": Kind(0.02, (2.1, 0.8, 1.5), _CYCLE),
    "bicycle": Kind(0.02, (1.7, 0.6, 1.3), _CYCLE),
    "traffic_cone": Kind(0.08, (0.4, 0.4, 1.1)),
    "barrier": Kind(0.13, (0.5, 2.5, 1)),
}
WAYMO = {
    "Vehicle": Kind(0.65, (4.7, 2.1, 1.7)),
    "Pedestrian": Kind(0.32, (0.9, 0.9, 1.7)),
    "Cyclist": Kind(0.03, (1.8, 0.8, 1.8)),
}


def drive(
    kinds: dict[str, Kind], frames: int, labels: int, detections: int, reach: float, seed: int = 0
) -> tuple[list[Boxes], list[Boxes]]:
    """Each frame's detections and labels, within `reach` along x and y.

    Half the detections are noisy copies of labels, with higher scores the nearer they are. One in
    ten faces backwards. Names are NumPy strings, as the toolboxes have them.
    """
    rng, names = np.random.default_rng(seed), np.array([*kinds])
    shares, sizes = (np.array([kind[at] for kind in kinds.values()]) for at in (0, 1))
    attributes = np.array([np.resize(kind.attributes, 6) for kind in kinds.values()])
    found, truth = [], []
    for _ in range(frames):
        kind = rng.choice(len(names), labels + detections // 2, p=shares)
        boxes = rng.uniform(-1, 1, (len(kind), 9)) * [reach, reach, 1, 0.2, 0.2, 0.2, np.pi, 5, 5]
        boxes[:, 3:6] = sizes[kind] * (1 + boxes[:, 3:6])
        source = np.append(
            rng.integers(labels, size=detections - detections // 2), np.arange(labels, len(kind))
        )
        noise = rng.exponential(0.06, detections)
        copies = (
            boxes[source]
            + noise[:, None]
            * rng.normal(size=(detections, 9))
            * boxes[source][:, [4, 4, 5, 4, 4, 5, 5, 5, 5]]
        )
        copies[:, 3:6] = abs(copies[:, 3:6])
        copies[:, 6] += np.pi * (rng.random(detections) < 0.1)
        scores = rng.random(detections) ** 2 * np.where(source < labels, np.exp(-5 * noise), 0.4)

        sides = (
            (found, copies, kind[source], np.float32(scores)),
            (truth, boxes, kind[:labels], None),
        )
        for side, rows, own, own_scores in sides:
            rows, fields = np.float32(rows[: len(own)]), {}
            if kinds is NUSCENES:
                fields = {"vx": rows[:, 7], "vy": rows[:, 8]}
                fields["attribute"] = attributes[own, rng.integers(6, size=len(own))]
            if side is truth:
                fields["points"] = rng.geometric(0.05, len(own)) - 1
            side.append(Boxes(rows[:, :7].copy(), own_scores, names[own], fields))
    return found, truth
