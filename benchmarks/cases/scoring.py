"""KITTI's whole table for its validation split, from frames in memory.

The peer is mmdetection3d's own scorer on the drop-in, so it needs the clients' environment.
"""

import os
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import pointbox

from ..case import Case, Peer, Skip, Target, Trial, share
from ..devices import Array, Device

CLASSES = ["Car", "Pedestrian", "Cyclist"]
_METRICS = {"bbox": "2D", "bev": "BEV", "3d": "3D"}


def kitti_val() -> list[list[dict[str, Array]]]:
    """The generated detections of three classes, and the real labels."""
    if not os.environ.get("POINTBOX_DATA"):
        raise Skip("POINTBOX_DATA does not name the folder with KITTI's labels")
    path = Path(os.environ["POINTBOX_DATA"], "kitti_val.tar.xz")
    with TemporaryDirectory() as folder, tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")
        return [
            [*map(pointbox.io.read_kitti, sorted(Path(folder, name).iterdir()))]
            for name in ("generated_detections", "labels")
        ]


def _score(device: Device) -> Trial:
    detections, labels = kitti_val()

    def ours() -> Array:
        scores = pointbox.metrics.kitti(detections, labels)
        return np.array([scores[name, m, "moderate"].r40 for name in CLASSES for m in _METRICS])

    def mmdet3d() -> Peer:
        pointbox.compat.activate("mmcv")
        from mmdet3d.evaluation.functional.kitti_utils import kitti_eval

        def theirs() -> Array:
            table = kitti_eval(labels, detections, CLASSES, [*_METRICS])[1]
            keys = (
                f"KITTI/{n}_{m}_AP40_moderate_strict" for n in CLASSES for m in _METRICS.values()
            )
            return np.array([table[key] for key in keys])

        return Peer([theirs], compiles=True)

    return Trial(
        ours, lambda ours, theirs: share(abs(ours - theirs) > 0.01), cpu={"mmdet3d": mmdet3d}
    )


_WORK = "KITTI's table for 3,769 frames and three classes"

CASES = {"workloads": [Case("kitti_val", _WORK, _score, cpu=Target(5, 30), devices=["cpu"])]}
