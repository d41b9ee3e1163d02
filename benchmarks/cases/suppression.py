"""Non-maximum suppression."""

from collections.abc import Callable
from functools import partial

import numpy as np

import pointbox

from .. import data, hostile, layouts
from ..case import HOSTILE, Case, Peer, Target, Trial, affordable
from ..data import many_proposals, proposals, scored, turned
from ..devices import Array, Device


def suppress(
    make: Callable[[], tuple[Array, Array]], threshold: float, function: str = "nms3d"
) -> Callable[[Device], Trial]:
    """`function` has the same name and arguments in pointbox and mmcv."""
    return lambda device: _trial(device, *make(), threshold, function)


def _trial(device: Device, boxes: Array, scores: Array, threshold: float, function: str) -> Trial:
    arguments = device.put(boxes), device.put(scores), threshold

    def mmcv() -> Peer:
        import mmcv.ops

        return Peer([partial(getattr(mmcv.ops, function), *arguments)])

    def powerboxes() -> Peer:
        from powerboxes import rotated_nms, rtree_rotated_nms

        affordable(len(boxes), 20_000)
        inputs = layouts.in_degrees(boxes), scores.astype(np.float64), threshold, 0.0
        return Peer([partial(rtree_rotated_nms, *inputs), partial(rotated_nms, *inputs)])

    def open3d() -> Peer:
        import torch
        from open3d.ml.torch.ops import nms

        affordable(len(boxes), 4096)
        inputs = map(torch.tensor, (layouts.clockwise_corners(boxes), scores))
        return Peer([partial(nms, *inputs, threshold)])

    def differs(ours: Array, theirs: Array) -> float:
        mine, other = set(ours.tolist()), set(theirs.tolist())
        return len(mine ^ other) / len(mine | other)

    return Trial(
        partial(getattr(pointbox, function), *arguments),
        differs,
        tolerance=0.03,  # mmcv's 1 cm margin moves pairs across the threshold
        gpu={"mmcv": mmcv},
        cpu={"powerboxes": powerboxes, "open3d": open3d},
    )


def scenes(batch: int) -> Callable[[Device], Trial]:
    """PointRCNN's proposal layer on a batch, which no peer takes in one call."""

    def trial(device: Device) -> Trial:
        boxes, scores = many_proposals(batch * 9000, 0)
        arrays = device.put(boxes.reshape(batch, -1, 7)), device.put(scores.reshape(batch, -1))
        return Trial(lambda: pointbox.nms3d_padded(*arrays, 0.8, 512))

    return trial


def _with_scores(make: Callable[[int], Array], count: int) -> tuple[Array, Array]:
    return scored(make(count))


_9000 = partial(proposals, 9000)

# fmt: off
CASES = {
    "workloads": [
        Case("nms_100", "100 KITTI proposals at 0.1",
             suppress(lambda: proposals(100), 0.1), Target(8, 15)),
        Case("nms_1024", "1,024 KITTI proposals at 0.7",
             suppress(lambda: proposals(1024), 0.7), Target(10, 20), Target(22, 50)),
        Case("nms_4096", "4,096 nuScenes proposals at 0.2",
             suppress(lambda: proposals(4096, "nuscenes"), 0.2), Target(18, 30), Target(10, 25)),
        Case("nms_9000", "9,000 KITTI proposals at 0.8",
             suppress(_9000, 0.8), Target(60, 120), Target(100, 200)),
        Case("nms_normal_9000", "9,000 KITTI proposals at 0.8, ignoring yaw",
             suppress(_9000, 0.8, "nms3d_normal"), Target(7, 15), devices=["gpu"]),
    ],
    "general": [
        Case("nms_500", "500 nuScenes proposals at 0.2",
             suppress(lambda: proposals(500, "nuscenes"), 0.2)),
        Case("nms_turned", "2,500 KITTI proposals at 0.5, rotated",
             suppress(lambda: scored(turned(data.boxes(2500))), 0.5)),
        Case("nms_6000", "6,000 KITTI proposals at 0.85", suppress(lambda: proposals(6000), 0.85)),
        Case("nms_8x9000", "8 scenes of 9,000 at 0.8, keeping 512", scenes(8)),
    ],
    "hostile": [
        *(Case(f"nms_{name}", f"{what}, 2,048 at 0.7",
               suppress(partial(_with_scores, make, 2048), 0.7), HOSTILE, HOSTILE)
          for name, (what, make) in hostile.BOXES.items()),
        Case("nms_star", "thin boxes that all cross and are all kept, 1,024 at 0.7",
             suppress(lambda: scored(hostile.star(1024)), 0.7), HOSTILE, HOSTILE),
        Case("nms_chain", "a line, each box overlapping the next, 2,048 at 0.5",
             suppress(lambda: hostile.chain(2048), 0.5), HOSTILE, HOSTILE),
    ],
    "growth": [
        Case("nms_100k", "100,000 proposals on 11 times the area at 0.8",
             suppress(lambda: many_proposals(100_000, 50), 0.8), base="nms_9000"),
        Case("nms_100k_dense", "100,000 proposals on the same area at 0.8",
             suppress(lambda: many_proposals(100_000, 0.03), 0.8), base="nms_9000"),
        Case("nms_64x9000", "64 scenes of 9,000 at 0.8, keeping 512", scenes(64),
             base="nms_8x9000"),
    ],
}
# fmt: on
