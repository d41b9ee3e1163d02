"""Open3D-ML's PointRCNN predicts on a scan, then trains each stage for a step.

This program knows nothing of pointbox. Its arguments are the folder of scans and an .npz to write.
"""

import sys
from pathlib import Path

import numpy as np
import open3d
import open3d.ml.torch as ml3d
import torch
from open3d import _ml3d
from open3d._ml3d.datasets.utils import BEVBox3D
from open3d.ml.datasets import KITTI
from open3d.ml.utils import Config

CONFIG = Config.load_from_file(str(Path(_ml3d.__file__).parent / "configs/pointrcnn_kitti.yml"))


def prepare(scans, mode, split):
    """The shipped model with seeded weights, and a batch of one scan."""
    torch.manual_seed(0)
    np.random.seed(0)
    model = ml3d.models.PointRCNN(**CONFIG.model, device="cpu", mode=mode, seed=0)
    calib = KITTI.read_calib(scans / "kitti_000001.calib.txt")  # of the same vehicle
    rows = np.loadtxt(scans / "kitti_000008_front.boxes.csv", delimiter=",", skiprows=1)
    cars = [BEVBox3D(r[:3], r[[4, 5, 3]], -r[6] - np.pi / 2, "Car", 1.0, **calib) for r in rows]
    points = KITTI.read_lidar(scans / "kitti_000008_front.bin")
    # Augmentation needs a database of objects, so prepare the scan as for validation.
    data = {"point": points, "calib": calib, "bounding_boxes": cars}
    data = model.preprocess(data, {"split": "validation"})
    data = model.transform(data, {"split": split})
    batcher = ml3d.dataloaders.ConcatBatcher("cpu", model.cfg.name)
    return model, batcher.collate_fn([{"data": data, "attr": {"split": split}}])


def predict(scans):
    model, batch = prepare(scans, "RCNN", "validation")
    with torch.no_grad():
        (boxes,) = model.inference_end(model.eval()(batch), batch)
    return {"boxes": [[*box.to_xyzwhlr(), *np.ravel(box.confidence)] for box in boxes]}


def train(scans, mode):
    model, batch = prepare(scans, mode, "training")
    optimizer, _ = model.get_optimizer(CONFIG.pipeline.optimizer)
    parameters = list(getattr(model, mode.lower()).parameters())
    before = torch.nn.utils.parameters_to_vector(parameters)
    losses = model.get_loss(model.train()(batch), batch)
    sum(losses.values()).backward()
    optimizer.step()
    return {
        f"{mode}_losses": [loss.item() for loss in losses.values()],
        f"{mode}_gradient": torch.cat([p.grad.ravel() for p in parameters if p.grad is not None]),
        f"{mode}_step": (torch.nn.utils.parameters_to_vector(parameters) - before).norm().item(),
    }


def operators():
    """The modules that define the operators, as the model's own modules hold them."""
    from open3d._ml3d.datasets.utils import operations
    from open3d._ml3d.torch.models import point_rcnn
    from open3d._ml3d.torch.utils.pointnet import pointnet2_utils

    held = [point_rcnn.nms, point_rcnn.iou_3d, point_rcnn.roipool3d_utils.roi_pool]
    held += [operations.iou_bev, pointnet2_utils.ball_query, pointnet2_utils.three_nn]
    return {"operators": [function.__module__ for function in held]}


if __name__ == "__main__":
    open3d.utility.set_max_threads(1)  # on more, their timing breaks the ties in its sampling
    scans = Path(sys.argv[1])
    results = predict(scans) | train(scans, "RPN") | train(scans, "RCNN") | operators()
    np.savez(sys.argv[2], **results)
