"""GIoU, DIoU and the options of suppression. The plain operators' cases are their baselines."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pointbox

from ..case import Case, Peer, Trial
from ..data import boxes, proposals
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
    ],
}
# fmt: on
