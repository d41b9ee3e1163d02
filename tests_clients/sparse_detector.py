"""Predicts and takes a training step with one of mmdetection3d's sparse models.

    python sparse_detector.py SECOND [spconv]

It runs on mmcv's layers, as if spconv were not installed, or else on the stand-in for spconv.
mmdetection3d chooses as it is imported, so each needs a process.
"""

import sys

import numpy as np
import torch

import pointbox.compat
from benchmarks import data
from benchmarks.detectors import Detector, make_batch


def make_scene(name):
    from mmdet3d.structures import PointData

    points, boxes = data.recorded("front"), data.cars()
    if name == "CenterPoint":  # it wants a time and velocities
        points, boxes = np.pad(points, [(0, 0), (0, 1)]), np.pad(boxes, [(0, 0), (0, 2)])
    batch = make_batch(points[None, :: 4 if name == "Cylinder3D" else 1], boxes, 0)
    low = batch["inputs"]["points"][0][:, 2] < -1.4
    batch["data_samples"][0].gt_pts_seg = PointData(pts_semantic_mask=low.long())
    return batch


def check(name, layers):
    detector, batch = (
        Detector(name, "cuda" if torch.cuda.is_available() else "cpu"),
        make_scene(name),
    )
    model = detector.model
    convs = [m for m in model.modules() if type(m).__name__ == "SubMConv3d"]
    assert type(convs[0]).__module__.startswith(layers)

    if name == "Cylinder3D":
        with torch.no_grad():
            (sample,) = model.eval().test_step(batch)
        assert len(sample.pred_pts_seg.pts_semantic_mask) == len(batch["inputs"]["points"][0])
    else:
        for config in (model.test_cfg, *model.test_cfg.values()):
            if isinstance(config, dict) and "score_thr" in config:
                config["score_thr"] = 0  # it is untrained
        (found,) = detector.predict(batch)
        assert len(found.bboxes_3d) == len(found.scores_3d) > 0
        assert found.bboxes_3d.tensor.isfinite().all()

    gradients, before = [], convs[0].weight.detach().clone()
    convs[0].weight.register_hook(gradients.append)
    assert all(loss.isfinite() for loss in detector.train(batch).values())
    assert gradients[0].abs().max() > 0
    assert all(weights.isfinite().all() for weights in model.parameters())
    assert not torch.equal(convs[0].weight, before)


if __name__ == "__main__":
    pointbox.compat.activate("mmcv")
    if sys.argv[2:]:
        pointbox.compat.activate("spconv")
    else:
        sys.modules["spconv"] = None
    check(sys.argv[1], "pointbox" if sys.argv[2:] else "mmcv")
