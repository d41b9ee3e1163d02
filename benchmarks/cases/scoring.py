"""The scores of whole validation sets, from frames in memory.

mmdetection3d's KITTI scorer and nuScenes' devkit are in the clients' environment. Waymo's scorer
needs one of its own. Those two take minutes on a whole set, so they are timed on a part.
"""

import os
import tarfile
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import pointbox

from .. import scorers
from ..case import Case, Peer, Skip, Target, Trial, affordable, share
from ..devices import Array, Device
from ..drives import NUSCENES, WAYMO, drive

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


def _nuscenes(frames: int, device: Device) -> Trial:
    sides = drive(NUSCENES, frames, labels=35, detections=500, reach=45)

    def devkit() -> Peer:
        affordable(frames, 1000)
        return Peer([scorers.nuscenes_devkit(*sides)])

    return Trial(
        lambda: scorers.nuscenes_figures(pointbox.metrics.nuscenes(*sides)),
        lambda ours, theirs: share(abs(ours - theirs) > 1e-5),
        cpu={"nuscenes-devkit": devkit},
    )


def _waymo(frames: int, device: Device) -> Trial:
    sides = drive(WAYMO, frames, labels=60, detections=200, reach=55)

    def official() -> Peer:
        affordable(frames, 1000)
        return Peer([scorers.waymo_open_dataset(*sides)])

    return Trial(
        lambda: scorers.waymo_figures(pointbox.metrics.waymo(*sides)),
        lambda ours, theirs: share(abs(ours - theirs) > 1e-4),
        cpu={"waymo-open-dataset-tf-2-12-0": official},
    )


_NUSCENES = "NDS for {:,} generated frames of 500 detections and 35 labels"
_WAYMO = "APH by class and range for {:,} generated frames of 200 detections and 60 labels"
_CPU = ["cpu"]

# fmt: off
CASES = {
    "workloads": [
        Case("kitti_val", "KITTI's table for 3,769 frames and three classes", _score,
             cpu=Target(5, 30), devices=_CPU),
        Case("nuscenes_300", _NUSCENES.format(300), partial(_nuscenes, 300),
             cpu=Target(10, 100), devices=_CPU),
        Case("waymo_500", _WAYMO.format(500), partial(_waymo, 500),
             cpu=Target(10, 100), devices=_CPU),
    ],
    "growth": [
        Case("nuscenes_val", _NUSCENES.format(6019), partial(_nuscenes, 6019),
             base="nuscenes_300", devices=_CPU),
        Case("waymo_val", _WAYMO.format(40_000), partial(_waymo, 40_000),
             base="waymo_500", devices=_CPU),
    ],
}
# fmt: on
