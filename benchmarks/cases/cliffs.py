"""Pairs of inputs between which a simple method's time grows much faster than the work."""

import contextlib
import io
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import pointbox
from pointbox.cli import main

from ..case import Case, Trial
from ..devices import Array, Device

_CAR = (3.9, 1.6, 1.5)


def _cars(count: int) -> Array:
    """Ten metres apart, in a square."""
    side = int(np.ceil(np.sqrt(count)))
    boxes = np.full((count, 7), (0, 0, 0, *_CAR, 0), np.float32)
    boxes[:, :2] = 10 * np.stack(np.divmod(np.arange(count), side), axis=1)
    boxes[:, 6] = np.random.default_rng(0).uniform(-np.pi, np.pi, count)
    return boxes


def _points_in(boxes: Array, each: int) -> Array:
    """Shuffled points with an intensity."""
    rng = np.random.default_rng(0)
    points = rng.uniform(-0.5, 0.5, (len(boxes) * each, 4)).astype(np.float32)
    points[:, :3] += rng.permutation(np.repeat(boxes[:, :3], each, axis=0))
    return points


def ball(k: int) -> Callable[[Device], Trial]:
    def trial(device: Device) -> Trial:
        cube = np.random.default_rng(0).uniform(0, 100, (1_010_000, 3)).astype(np.float32)
        points, queries = device.put(cube[10_000:]), device.put(cube[:10_000])
        return Trial(partial(pointbox.ball_query, points, queries, 2.0, k))

    return trial


def suppress(wide: int) -> Callable[[Device], Trial]:
    def trial(device: Device) -> Trial:
        rng, boxes = np.random.default_rng(0), _cars(200_000)
        scores = rng.random(len(boxes), np.float32)
        boxes[rng.choice(len(boxes), wide, replace=False), 3:5] = 4000
        return Trial(partial(pointbox.nms3d, device.put(boxes), device.put(scores), 0.1))

    return trial


def pool(count: int) -> Callable[[Device], Trial]:
    def trial(device: Device) -> Trial:
        boxes = _cars(count)
        points = device.put(_points_in(boxes, 20))
        return Trial(partial(pointbox.roipoint_pool3d, points, None, device.put(boxes), 32))

    return trial


def crop(count: int) -> Callable[[Device], Trial]:
    def trial(device: Device) -> Trial:
        inputs, boxes = tempfile.TemporaryDirectory(), _cars(count)
        _points_in(boxes, 4000).tofile(Path(inputs.name, "scan.bin"))
        np.save(Path(inputs.name, "boxes.npy"), boxes)

        def run() -> None:
            command = ["crop", f"{inputs.name}/scan.bin", "--boxes", f"{inputs.name}/boxes.npy"]
            command += ["--device", "cuda" if device.name == "gpu" else "cpu"]
            with tempfile.TemporaryDirectory() as output, contextlib.redirect_stdout(io.StringIO()):
                if main([*command, "-o", output]):
                    raise RuntimeError("the command failed")

        return Trial(run)

    return trial


_BALL = "1,000,000 points in a 100 m cube x 10,000 queries, radius 2, k"

# fmt: off
CASES = {
    "cliffs": [
        Case("cliff_ball_250", f"{_BALL} 250", ball(250)),
        Case("cliff_ball_500", f"{_BALL} 500", ball(500), base="cliff_ball_250"),
        Case("cliff_ball_1000", f"{_BALL} 1,000", ball(1000), base="cliff_ball_500"),
        Case("cliff_nms_cars", "200,000 cars 10 m apart at 0.1", suppress(0)),
        Case("cliff_nms_wide", "the same, with 1,000 of them 4 km wide", suppress(1000),
             base="cliff_nms_cars"),
        Case("cliff_pool_3k", "3,000 boxes of 20 points, 32 samples", pool(3000)),
        Case("cliff_pool_30k", "30,000 boxes of 20 points, 32 samples", pool(30_000),
             base="cliff_pool_3k"),
        Case("cliff_crop_100", "`pointbox crop`, 100 boxes of 4,000 points", crop(100)),
        Case("cliff_crop_1000", "`pointbox crop`, 1,000 boxes of 4,000 points", crop(1000),
             base="cliff_crop_100"),
    ]
}
# fmt: on
