"""The IoU loss of aligned boxes, forward and backward."""

from collections.abc import Callable
from functools import partial

import numpy as np

import pointbox

from ..case import Case, Peer, Target, Trial, share
from ..data import boxes
from ..devices import Array, Device


def _loss(count: int, device: Device) -> Trial:
    import torch

    labelled = boxes(count)[None]
    noise = np.random.default_rng(0).normal(0, 0.05, labelled.shape).astype(np.float32)
    predicted, target = device.put(labelled + noise).requires_grad_(), device.put(labelled)

    def gradient(iou: Callable[[Array, Array], Array]) -> Array:
        return torch.autograd.grad((1 - iou(predicted, target)).sum(), predicted)[0]

    def mmcv() -> Peer:
        from mmcv.ops import diff_iou_rotated_3d

        return Peer([partial(gradient, diff_iou_rotated_3d)])

    # mmcv works in the scene's coordinates, so far-off boxes lose digits in float32.
    return Trial(
        partial(gradient, partial(pointbox.boxes_iou3d, aligned=True)),
        lambda ours, theirs: share(~(abs(ours - theirs) <= 0.02)),
        0.02,
        gpu={"mmcv": mmcv},
    )


_WORK = "3D IoU loss and its gradient, {:,} aligned KITTI proposals"

CASES = {
    "workloads": [
        Case(
            "iou_loss_4096",
            _WORK.format(4096),
            partial(_loss, 4096),
            Target(5, 20),
            devices=["gpu"],
        )
    ],
    "general": [Case("iou_loss_300", _WORK.format(300), partial(_loss, 300), devices=["gpu"])],
}
