"""GIoU, DIoU, fusion and the options of suppression. The plain operators are their baselines."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pointbox

from ..case import Case, Peer, Target, Trial, share
from ..data import boxes, many_proposals, proposals
from ..devices import Device


def _table(count: int, variant: str, device: Device) -> Trial:
    both = device.put(boxes(count))
    return Trial(partial(pointbox.boxes_iou3d, both, both, variant=variant))


def _loss(variant: str, device: Device) -> Trial:
    import torch

    predicted, target = device.put(boxes(8192)[4096:]).requires_grad_(), device.put(boxes(4096))
    value = partial(pointbox.boxes_iou3d, predicted, target, aligned=True, variant=variant)
    return Trial(lambda: torch.autograd.grad((1 - value()).sum(), predicted)[0])


def _by_label(function: Callable[..., Any], least: float, device: Device) -> Trial:
    given = map(device.put, proposals(4096, "nuscenes"))
    labels, each = (
        device.put(np.arange(4096) % 10),
        tuple(np.linspace(least, 4 * least, 10).tolist()),
    )
    return Trial(partial(function, *given, each, labels=labels, score_threshold=0.1))


def _circles(device: Device) -> Trial:
    found, scores = proposals(4096, "nuscenes")

    def mmdet3d() -> Peer:
        pointbox.compat.activate("mmcv")
        from mmdet3d.models.layers import circle_nms

        rows = np.column_stack([found[:, :2], scores])
        return Peer([partial(circle_nms, rows, 1.0, len(rows))], np.array, compiles=True)

    ours = partial(pointbox.circle_nms, device.put(found), device.put(scores), 1.0)
    return Trial(ours, lambda a, b: len({*a} ^ {*b}) / len(a), cpu={"mmdet3d": mmdet3d})


def _fusion(make: Callable[[], tuple[Any, Any]], threshold: float, device: Device) -> Trial:
    """Its peer is pointbox's own `nms3d`, which keeps the same boxes."""
    arguments = *map(device.put, make()), threshold
    peers = {"pointbox": lambda: Peer([partial(pointbox.nms3d, *arguments)])}
    return Trial(
        partial(pointbox.fuse_boxes, *arguments),
        lambda ours, kept: share(ours.keep != kept),
        gpu=peers,
        cpu=peers,
    )


_TWICE_NMS = Target(0.5)
_FUSED = {
    "100": ("100 KITTI proposals", partial(proposals, 100), 0.1),
    "1024": ("1,024 KITTI proposals", partial(proposals, 1024), 0.7),
    "4096": ("4,096 nuScenes proposals", partial(proposals, 4096, "nuscenes"), 0.2),
    "9000": ("9,000 KITTI proposals", partial(proposals, 9000), 0.8),
    "9000_crowded": ("9,000 KITTI proposals", partial(proposals, 9000), 0.1),
    "100k": ("100,000 proposals", partial(many_proposals, 100_000, 50), 0.8),
}
_EACH = "4,096 nuScenes proposals, a score threshold and {} for each of 10 labels"

# fmt: off
CASES = {
    "general": [
        Case("giou_1024", "3D GIoU, 1,024 x 1,024 KITTI proposals", partial(_table, 1024, "giou")),
        Case("diou_1024", "3D DIoU, 1,024 x 1,024 KITTI proposals", partial(_table, 1024, "diou")),
        Case("giou_loss_4096", "3D GIoU loss and its gradient, 4,096 aligned KITTI proposals",
             partial(_loss, "giou"), devices=["gpu"]),
        Case("nms_by_label", _EACH.format("an IoU"), partial(_by_label, pointbox.nms3d, 0.1)),
        Case("circle_4096", "4,096 nuScenes proposals, within 1 m", _circles),
        Case("circle_by_label", _EACH.format("a radius"),
             partial(_by_label, pointbox.circle_nms, 0.5)),
        *(Case(f"fuse_{name}", f"`fuse_boxes` beside `nms3d`, {work} at {threshold}",
               partial(_fusion, make, threshold), _TWICE_NMS, _TWICE_NMS)
          for name, (work, make, threshold) in _FUSED.items()),
    ],
}
# fmt: on
