"""mmdetection3d's detectors, from their shipped configs, with seeded weights.

Activate the drop-in, if it is wanted, before making one.
"""

import random
from pathlib import Path
from typing import Any

import numpy as np

from .devices import Array

CONFIGS = {
    "PointRCNN": "point_rcnn/point-rcnn_8xb2_kitti-3d-3class.py",
    "PointPillars": "pointpillars/pointpillars_hv_secfpn_sbn-all_8xb4-2x_nus-3d.py",
    "CenterPoint": "centerpoint/centerpoint_voxel0075_second_secfpn_8xb4-cyclic-20e_nus-3d.py",
    "SECOND": "second/second_hv_secfpn_8xb6-80e_kitti-3d-car.py",
    "PV-RCNN": "pv_rcnn/pv_rcnn_8xb2-80e_kitti-3d-3class.py",
}


def shipped(name: str) -> Any:
    """The config of one of `CONFIGS`."""
    import mmdet3d
    from mmengine import Config

    return Config.fromfile(Path(mmdet3d.__file__).parent / ".mim" / "configs" / CONFIGS[name])


class Detector:
    """A model and its optimiser, stepped as mmengine's runner steps them."""

    def __init__(self, config: Any, device: str) -> None:
        from mmdet3d.registry import MODELS
        from mmengine import init_default_scope
        from mmengine.optim import build_optim_wrapper

        init_default_scope("mmdet3d")
        seed()
        self.model = MODELS.build(config.model).to(device)
        self.optimiser = build_optim_wrapper(self.model, config.optim_wrapper)

    def predict(self, batch: dict[str, Any]) -> list[Any]:
        """Each scene's boxes, scores and labels."""
        import torch

        if self.model.training:
            self.model.eval()
        with torch.no_grad():
            return [sample.pred_instances_3d for sample in self.model.test_step(batch)]

    def features(self, batch: dict[str, Any]) -> Any:
        """What the neck hands to the heads, in a prediction."""
        seen = []
        neck = getattr(self.model, "pts_neck", None) or self.model.neck
        with neck.register_forward_hook(lambda module, inputs, output: seen.append(output)):
            self.predict(batch)
        return seen[0]["fp_features" if isinstance(seen[0], dict) else 0]

    def train(self, batch: dict[str, Any]) -> dict[str, Any]:
        """One step of the optimiser. Gives the losses before it."""
        if not self.model.training:
            self.model.train()
        return self.model.train_step(batch, self.optimiser)


def seed() -> None:
    """Fix the weights, and the proposals that a training step samples."""
    import torch

    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def make_batch(clouds: Array, boxes: Array, label: int, frame: str = "lidar") -> dict[str, Any]:
    """``(B, N, F)`` clouds as a data loader gives them. All have the same pointbox boxes."""
    import torch
    from mmdet3d.structures import Det3DDataSample, PointData, get_box_type
    from mmengine.structures import InstanceData

    kind, mode = get_box_type(frame)
    samples = [
        Det3DDataSample(
            metainfo={"box_type_3d": kind, "box_mode_3d": mode},
            gt_instances_3d=InstanceData(
                bboxes_3d=kind(torch.tensor(boxes), boxes.shape[1], origin=(0.5, 0.5, 0.5)),
                labels_3d=torch.full((len(boxes),), label),
            ),
            gt_pts_seg=PointData(),
        )
        for _ in clouds
    ]
    return {"inputs": {"points": list(torch.tensor(clouds))}, "data_samples": samples}
