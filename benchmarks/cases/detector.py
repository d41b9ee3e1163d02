"""mmdetection3d's whole detectors, unmodified, on mmcv's and spconv's kernels and on the drop-ins.

An activation lasts as long as its process, so each side has a process of its own. mmcv's side is
timed with its ordered voxeliser, which the configs ship with, and with its quicker, unordered one.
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
from ..detectors import Detector, make_batch, seed, shipped
from ..devices import Device, Work

# All that PointRCNN takes from mmcv.ops.
_FUNCTIONS = (
    *("box_iou_rotated", "gather_points", "nms_rotated", "points_in_boxes_part"),
    *("sigmoid_focal_loss", "three_interpolate", "three_nn"),
)
_LAYERS = ("GroupAll", "PointsSampler", "QueryAndGroup", "RoIPointPool3d")
_BATCH = {"predict": 1, "train": 2}
_RUNS = {"gpu": 9, "cpu": 1}
_WARM_UP = {"gpu": 20, "cpu": 0}  # steps, after which calls of a fixed shape have their plans
_TOLERANCE = 0.02  # of the neck's features: a point on a ball's rim changes some


@dataclass(frozen=True)
class Step:
    name: str
    work: str
    model: str
    step: str
    part: str
    """``"whole"``, ``"operators"``, or ``"kernels"``: the operators without the host's time."""
    gpu: Target | None = None
    devices: Sequence[str] = ("gpu", "cpu")

    def measure(self, device: Device, options: Options) -> Row:
        if not find_spec("mmdet3d"):
            raise Skip("mmdetection3d is not installed; `make bench-detector` installs it")
        ours, theirs = _both_sides(self.model, device.name)
        steps = {"pointbox": ours[self.step]}
        peer = theirs
        if "note" not in theirs:
            steps["mmcv"] = theirs[self.step]
            peer = {"ms": self._ms(steps["mmcv"]), **{k: theirs[k] for k in ("differs", "version")}}
        row = {"ms": self._ms(steps["pointbox"]), "peers": {"mmcv": peer}}
        if "unordered" in theirs:
            unordered = peer | {"ms": self._ms(theirs["unordered"][self.step])}
            row["peers"] = {"mmcv": unordered, "mmcv, ordered voxels": peer}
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
def _both_sides(model: str, device: str) -> tuple[Row, Row]:
    """The sides start up together, and are then timed one after the other."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        mine = ours.submit(_start, model, device, True)
        other = theirs.submit(_start, model, device, False)
        features, _ = mine.result()
        try:
            peer_features, peer_version = other.result()
            differs = share(abs(features - peer_features) > 0.01 * abs(peer_features).max())
            peer = {"note": f"disagrees on {differs:.1%} of the answer", "disagrees": True}
            if differs <= _TOLERANCE:
                peer = theirs.submit(_time, model, device, False).result()
                peer |= {"differs": differs, "version": peer_version}
        except Skip as reason:
            peer = {"note": str(reason)}
        except Exception as error:
            traceback.print_exc()
            peer = {"note": f"failed: {describe(error)}"}
        return ours.submit(_time, model, device, True).result(), peer


def _start(model: str, device: str, drop_in: bool) -> tuple[Any, str]:
    """The neck's features, by which the sides are compared, and mmcv's version."""
    return _side(model, device, drop_in).features, version("mmcv")


def _time(model: str, device: str, drop_in: bool) -> Row:
    side = _side(model, device, drop_in)
    times = {step: side.time(step) for step in _BATCH}
    if side.voxelisers and not drop_in:  # pointbox's voxels are ordered under either setting
        for layer in side.voxelisers:
            layer.deterministic = False
        times["unordered"] = {step: side.time(step) for step in _BATCH}
    return times


@cache
def _side(model: str, device: str, drop_in: bool) -> "_Side":
    clients = ["mmcv", "spconv"] if model == "CenterPoint" else ["mmcv"]
    if drop_in:
        for client in clients:
            pointbox.compat.activate(client)
    elif device == "cpu":
        raise Skip("has no CPU kernels")
    elif not all(map(find_spec, ["mmcv._ext", *clients])):
        raise Skip("not installed")
    return _Side(model, devices.by_name(device))


def _batch(model: str, size: int) -> dict[str, Any]:
    """The labels are always the cars of KITTI's front scan: only their number matters here."""
    if model == "PointRCNN":
        return make_batch(
            np.pad(data.subsets(size, 16384), [(0, 0), (0, 0), (0, 1)]), data.cars(), 2
        )
    cloud = data.ten_sweeps()[:, : 5 if model == "CenterPoint" else 4]
    return make_batch(np.stack([cloud] * size), np.pad(data.cars(), [(0, 0), (0, 2)]), 0)


class _Side:
    """A detector on this process's mmcv, warmed up, with a stopwatch around its point operators."""

    def __init__(self, model: str, device: Device) -> None:
        from mmcv import ops

        from ..stopwatch import Stopwatch

        self._device, self._watch = device, Stopwatch(device.name == "gpu")
        self._has_parts = model == "PointRCNN"
        for name in _FUNCTIONS:
            setattr(ops, name, self._watch.wrap(name, getattr(ops, name)))
        for name in _LAYERS:
            getattr(ops, name).forward = self._watch.wrap(name, getattr(ops, name).forward)

        self._steps, self.voxelisers = {}, []
        for step, size in _BATCH.items():
            detector = Detector(shipped(model), "cuda" if device.name == "gpu" else "cpu")
            # The optimiser does all its work but moves nothing, so every run meets the same boxes.
            detector.optimiser.param_groups[0]["lr"] = 0.0
            self.voxelisers += [m for m in detector.model.modules() if hasattr(m, "deterministic")]
            batch = _batch(model, size)
            self._steps[step] = partial(getattr(detector, step), batch)
            self._steps[step]()
            if step == "predict":
                self.features = detector.features(batch).numpy(force=True)

    def time(self, step: str) -> Row:
        """Medians of the whole step, and then of each operator's part in it."""
        work, runs = self._steps[step], range(_RUNS[self._device.name])
        for _ in range(_WARM_UP[self._device.name]):
            work()
        seed()
        peak = self._device.peak_bytes(work)
        whole = statistics.median(self._device.once(work)[1] for _ in runs)
        row: Row = {"ms": whole, "peak_mb": peak / 1e6}
        if self._has_parts:
            row["operators"] = self._parts(work, False)
        if self._has_parts and step == "predict" and self._device.name == "gpu":
            row["kernels"] = self._parts(work, True)
        return row

    def _parts(self, work: Work, stalls: bool) -> dict[str, float]:
        parts = []
        for _ in range(_RUNS[self._device.name]):
            with self._watch.running(stalls) as totals:
                work()
            parts.append(totals)
        return {name: statistics.median(p.get(name, 0) for p in parts) for name in parts[0]}


_SHARE, _GPU = "its mmcv operators alone, whose share is", ["gpu"]

# fmt: off
CASES = {
    "detector": [
        Step("pointrcnn", "PointRCNN, inference on 16,384 points",
             "PointRCNN", "predict", "whole", Target(1.5, 3)),
        Step("pointrcnn_ops", _SHARE, "PointRCNN", "predict", "operators", Target(10, 20)),
        Step("pointrcnn_kernels", "the same, without the host's time to launch them",
             "PointRCNN", "predict", "kernels", devices=_GPU),
        Step("pointrcnn_train", "a training step on 2 such clouds", "PointRCNN", "train", "whole"),
        Step("pointrcnn_train_ops", _SHARE, "PointRCNN", "train", "operators"),
        Step("pointpillars_whole", "PointPillars, ten copies of one sweep to boxes",
             "PointPillars", "predict", "whole", Target(1.3, 2), _GPU),
        Step("pointpillars_train", "a training step on 2 such clouds",
             "PointPillars", "train", "whole", devices=_GPU),
        Step("centerpoint_whole",
             "CenterPoint at 0.075 m, ten copies of one sweep to boxes; mmcv with spconv",
             "CenterPoint", "predict", "whole", Target(1.8, 3), _GPU),
        Step("centerpoint_train", "a training step on 2 such clouds",
             "CenterPoint", "train", "whole", devices=_GPU),
    ]
}
# fmt: on
