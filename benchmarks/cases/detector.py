"""mmdetection3d's whole PointRCNN, unmodified, on mmcv's kernels and on pointbox's drop-in.

An activation lasts as long as its process, so each side has a process of its own.
"""

import multiprocessing
import statistics
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import pointbox.compat

from .. import data, devices
from ..case import Options, Row, Skip, Target, describe, share, version
from ..detectors import Detector, make_batch, seed
from ..devices import Device, Work

# All that PointRCNN takes from mmcv.ops.
_FUNCTIONS = (
    *("box_iou_rotated", "gather_points", "nms_rotated", "points_in_boxes_part"),
    *("sigmoid_focal_loss", "three_interpolate", "three_nn"),
)
_LAYERS = ("GroupAll", "PointsSampler", "QueryAndGroup", "RoIPointPool3d")
_BATCH = {"predict": 1, "train": 2}  # as in the config
_CAR = 2
_RUNS = {"gpu": 9, "cpu": 1}
_TOLERANCE = 0.02  # of the first stage's features: a point on a ball's rim changes some


@dataclass(frozen=True)
class Step:
    name: str
    work: str
    step: str
    part: str
    """``"whole"``, ``"operators"``, or ``"kernels"``: the operators without the host's time."""
    gpu: Target | None = None
    devices: Sequence[str] = ("gpu", "cpu")

    def measure(self, device: Device, options: Options) -> Row:
        if not find_spec("mmdet3d"):
            raise Skip("mmdetection3d is not installed; `make bench-detector` installs it")
        ours, theirs = _both_sides(device.name)
        steps = {"pointbox": ours[self.step]}
        peer = theirs
        if "note" not in theirs:
            steps["mmcv"] = theirs[self.step]
            peer = {"ms": self._ms(steps["mmcv"]), **{k: theirs[k] for k in ("differs", "version")}}
        row = {"ms": self._ms(steps["pointbox"]), "peers": {"mmcv": peer}}
        if self.part == "operators":
            shares = (f"{self._ms(step) / step['ms']:.0%} with {n}" for n, step in steps.items())
            row["work"] = f"{self.work} {' and '.join(shares)}"
        if self.part != "whole":
            row["operators"] = {name: step[self.part] for name, step in steps.items()}
        elif device.name == "gpu":  # on a CPU, PyTorch's allocations are not traced
            row["peak_mb"] = steps["pointbox"]["peak_mb"]
        if self.gpu and device.name == "gpu":
            row |= self.gpu._replace(against="mmcv")._asdict()
        return row

    def _ms(self, step: Row) -> float:
        return step["ms"] if self.part == "whole" else sum(step[self.part].values())


@cache
def _both_sides(device: str) -> tuple[Row, Row]:
    """The sides start up together, and are then timed one after the other."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        mine, other = ours.submit(_start, device, True), theirs.submit(_start, device, False)
        features, _ = mine.result()
        try:
            peer_features, peer_version = other.result()
            differs = share(abs(features - peer_features) > 0.01 * abs(peer_features).max())
            peer = {"note": f"disagrees on {differs:.1%} of the answer", "disagrees": True}
            if differs <= _TOLERANCE:
                peer = theirs.submit(_time, device, False).result()
                peer |= {"differs": differs, "version": peer_version}
        except Skip as reason:
            peer = {"note": str(reason)}
        except Exception as error:
            traceback.print_exc()
            peer = {"note": f"failed: {describe(error)}"}
        return ours.submit(_time, device, True).result(), peer


def _start(device: str, drop_in: bool) -> tuple[Any, str]:
    """The first stage's features, by which the sides are compared, and mmcv's version."""
    return _side(device, drop_in).features, version("mmcv")


def _time(device: str, drop_in: bool) -> Row:
    return {step: _side(device, drop_in).time(step) for step in _BATCH}


@cache
def _side(device: str, drop_in: bool) -> "_Side":
    if drop_in:
        pointbox.compat.activate("mmcv")
    elif device == "cpu":
        raise Skip("has no CPU kernels")
    elif not find_spec("mmcv._ext"):
        raise Skip("not installed")
    return _Side(devices.by_name(device))


class _Side:
    """PointRCNN on this process's mmcv, warmed up, with a stopwatch around its operators."""

    def __init__(self, device: Device) -> None:
        import torch
        from mmcv import ops

        from ..stopwatch import Stopwatch

        self._device, self._watch = device, Stopwatch(device.name == "gpu")
        for name in _FUNCTIONS:
            setattr(ops, name, self._watch.wrap(name, getattr(ops, name)))
        for name in _LAYERS:
            getattr(ops, name).forward = self._watch.wrap(name, getattr(ops, name).forward)

        where = "cuda" if device.name == "gpu" else "cpu"
        clouds = np.pad(data.subsets(max(_BATCH.values()), 16384), ((0, 0), (0, 0), (0, 1)))
        self._steps = {}
        for step, size in _BATCH.items():
            detector = Detector("PointRCNN", where)
            # The optimiser does all its work but moves nothing, so every run meets the same boxes.
            detector.optimiser.param_groups[0]["lr"] = 0.0
            batch = make_batch(clouds[:size], data.cars(), _CAR)
            self._steps[step] = partial(getattr(detector, step), batch)
            self._steps[step]()
            if step == "predict":
                with torch.no_grad():
                    inputs = {"points": [torch.tensor(clouds[0], device=where)]}
                    features = detector.model.extract_feat(inputs)["fp_features"]
                self.features = features.numpy(force=True)

    def time(self, step: str) -> Row:
        """Medians of the whole step, and then of each operator's part in it."""
        work, runs = self._steps[step], range(_RUNS[self._device.name])
        seed()
        peak = self._device.peak_bytes(work)
        whole = statistics.median(self._device.once(work)[1] for _ in runs)
        row = {"ms": whole, "operators": self._parts(work, False), "peak_mb": peak / 1e6}
        if step == "predict" and self._device.name == "gpu":
            row["kernels"] = self._parts(work, True)
        return row

    def _parts(self, work: Work, stalls: bool) -> dict[str, float]:
        parts = []
        for _ in range(_RUNS[self._device.name]):
            with self._watch.running(stalls) as totals:
                work()
            parts.append(totals)
        return {name: statistics.median(p.get(name, 0) for p in parts) for name in parts[0]}


_SHARE = "its mmcv operators alone, whose share is"

# fmt: off
CASES = {
    "detector": [
        Step("pointrcnn", "inference on 16,384 points", "predict", "whole", Target(1.5, 3)),
        Step("pointrcnn_ops", _SHARE, "predict", "operators", Target(8)),
        Step("pointrcnn_kernels", "the same, without the host's time to launch them", "predict",
             "kernels", devices=["gpu"]),
        Step("pointrcnn_train", "a training step on 2 such clouds", "train", "whole"),
        Step("pointrcnn_train_ops", _SHARE, "train", "operators"),
    ]
}
# fmt: on
