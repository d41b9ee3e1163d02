"""Box overlap. As the peers do, a GPU measures the areas and a CPU the IoU."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import pointbox

from .. import hostile, layouts
from ..case import HOSTILE, Case, Peer, Target, Trial, affordable
from ..data import boxes, many_proposals, turned
from ..devices import Array, Device


def pairs(make: Callable[[], Sequence[Array]]) -> Callable[[Device], Trial]:
    return lambda device: (_areas if device.name == "gpu" else _ious)(device, *make())


def halves(make: Callable[[], Array]) -> Callable[[Device], Trial]:
    """Two different sets, since powerboxes panics on a box paired with itself."""
    return pairs(lambda: np.split(make(), 2))


def _areas(device: Device, first: Array, second: Array) -> Trial:
    a, b = device.put(first), device.put(second)

    def mmcv() -> Peer:
        from mmcv.ops import boxes_overlap_bev

        return Peer([lambda: boxes_overlap_bev(a, b)])

    # mmcv counts a corner up to 1 cm outside a box as inside it.
    return Trial(lambda: pointbox.boxes_overlap_bev(a, b), _off_by(0.05), 0.01, gpu={"mmcv": mmcv})


def _ious(device: Device, first: Array, second: Array) -> Trial:
    a, b = device.put(first), device.put(second)

    def powerboxes() -> Peer:
        from powerboxes import parallel_rotated_iou_distance

        affordable(len(a) * len(b), 2e7)
        run = partial(parallel_rotated_iou_distance, *map(layouts.in_degrees, (a, b)))
        return Peer([run], lambda distance: 1 - distance)

    def open3d() -> Peer:
        from open3d.ml.contrib import iou_bev_cpu

        affordable(len(a) * len(b), 5e6)
        return Peer([partial(iou_bev_cpu, *map(layouts.clockwise, (a, b)))])

    peers = {"powerboxes": powerboxes, "open3d": open3d}
    return Trial(lambda: pointbox.boxes_iou_bev(a, b), _off_by(1e-3), 0.01, cpu=peers)


def _off_by(error: float) -> Callable[[Array, Array], float]:
    """Among the pairs that overlap, the share on which a peer is off by more than this."""
    return lambda ours, theirs: int((~(abs(ours - theirs) <= error)).sum()) / int((ours > 0).sum())


_GPU, _CPU = ["gpu"], ["cpu"]

# fmt: off
CASES = {
    "workloads": [
        Case("overlap_512x64", "512 x 64 KITTI proposals",
             pairs(lambda: [boxes(512), boxes(64)]), Target(1.1, 1.5), devices=_GPU),
        Case("overlap_4096", "4,096 x 4,096 nuScenes proposals",
             pairs(lambda: [boxes(4096, "nuscenes")] * 2), Target(14, 25), devices=_GPU),
        Case("overlap_9000", "9,000 x 9,000 KITTI proposals",
             pairs(lambda: [boxes(9000)] * 2), Target(35, 80), devices=_GPU),
        Case("iou_1024", "1,024 x 1,024 KITTI proposals",
             halves(lambda: boxes(2048)), cpu=Target(14, 30), devices=_CPU),
        Case("iou_2048", "2,048 x 2,048 nuScenes proposals",
             halves(lambda: boxes(4096, "nuscenes")), cpu=Target(20, 40), devices=_CPU),
    ],
    "general": [
        Case("overlap_100", "100 x 100 KITTI proposals", halves(lambda: boxes(200))),
        Case("overlap_turned", "1,500 x 1,500 KITTI proposals, rotated",
             halves(lambda: turned(boxes(3000)))),
        Case("overlap_4000x37", "4,000 x 37 nuScenes proposals",
             pairs(lambda: np.split(boxes(4037, "nuscenes"), [4000]))),
        Case("overlap_4500", "4,500 x 4,500 KITTI proposals", halves(lambda: boxes(9000))),
    ],
    "hostile": [
        Case(f"overlap_{name}", f"{what}, 1,024 x 1,024", halves(partial(make, 2048)),
             HOSTILE, HOSTILE)
        for name, (what, make) in hostile.BOXES.items()
    ],
    "growth": [
        Case("overlap_45000", "45,000 x 4,500 KITTI proposals",
             pairs(lambda: np.split(many_proposals(49_500, 0.3)[0], [45_000])),
             base="overlap_4500"),
    ],
}
# fmt: on
